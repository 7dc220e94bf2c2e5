//! Generators that are due for a call to ComposableCoW, or for a scan of their owner's trades.
//!
//! A commit can land between a turn's start and its query. What that commit created would read as removed at the
//! turn's head, so the queries take the range of blocks whose generators the turn may judge.

use alloy::primitives::{Address, B256, Bytes};

use crate::{
    domain::{
        chain::{blocks::BlockRange, events::Handlers},
        facts::Creation,
        generator::{
            Watch,
            order_types::OrderType,
            plan::{LARGE_INPUT_BYTES, LimitHit},
        },
        ids::{ChainId, EventId, Timestamp},
        scheduling::priority::{DuePoll, LastCheck},
    },
    store::{
        DbError, Sql,
        binary::{from_columns, params, select},
    },
};

/// Selects [`Creation`]s.
pub(in crate::store) const CREATIONS: &str = "
    select event_id, s.owner, handler, salt, static_input, hash, order_type, constants, merkle_root, proof, event_limit,
           tx_hash, block_number, block_timestamp
    from generator_state s join conditional_order_generator g using (chain_id, event_id)";

/// Follows a selection from `generator_state s`, and adds its public row `g`.
const WITH_PUBLIC: &str =
    "lateral (select * from conditional_order_generator where chain_id = $1 and event_id = s.event_id offset 0) g";

from_columns!(DuePoll {
    event_id owner next_check_block
    + expensive = |row| row.get::<Option<_>>("poll_limit")? == Some(LimitHit::Gas) || row.get::<usize>("input_bytes")? > LARGE_INPUT_BYTES,
});

pub async fn due_polls(
    sql: &impl Sql,
    chain: ChainId,
    created: BlockRange,
    now: Timestamp,
) -> Result<Vec<DuePoll>, DbError> {
    let query = format!(
        "select s.event_id, s.owner, next_check_block, poll_limit, octet_length(static_input) / 2 - 1 as input_bytes
         from generator_state s, {WITH_PUBLIC}
         where s.chain_id = $1 and watch in ('first', 'often') and polled and block_number + 0 between $2 and $3
           and order_status = 'Active' and coalesce(next_check_block, 0) <= $3 and coalesce(next_check_timestamp, 0) <= $4"
    );
    select(sql, &query, params![chain, created.first, created.last, now]).await
}

pub struct Pollable {
    pub event_id: EventId,
    pub owner: Address,
    pub handler: Address,
    pub salt: B256,
    pub static_input: Bytes,
    pub proof: Vec<B256>,
    pub order_type: OrderType,
    pub consecutive_try_next_block: u32,
    pub limit_hit: Option<LimitHit>,
}

from_columns!(Pollable { event_id owner handler salt static_input proof order_type consecutive_try_next_block limit_hit });

pub async fn pollable(sql: &impl Sql, chain: ChainId, ids: &[EventId]) -> Result<Vec<Pollable>, DbError> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let query = format!(
        "select s.*, g.owner, handler, salt, static_input, order_type, consecutive_try_next_block, limit_hit
         from unnest($2::text[]) as key(id),
              lateral (select event_id, proof from generator_state where chain_id = $1 and event_id = id offset 0) s, {WITH_PUBLIC}"
    );
    select(sql, &query, params![chain, ids]).await
}

pub struct Watched {
    pub event_id: EventId,
    pub owner: Address,
    pub hash: B256,
    pub merkle_root: Option<B256>,
    pub uses_cabinet: bool,
    pub is_active: bool,
    pub last_check: LastCheck,
}

from_columns!(LastCheck { stretch check_after last_valid_to segment cadence });
from_columns!(Watched { event_id owner hash merkle_root uses_cabinet is_active ..last_check: LastCheck, });

/// The next ones after `after`, by event id.
pub async fn watched(
    sql: &impl Sql,
    chain: ChainId,
    created: BlockRange,
    watch: Watch,
    after: &EventId,
    limit: usize,
) -> Result<Vec<Watched>, DbError> {
    let query = format!(
        "select s.*, hash, merkle_root, order_status = 'Active' as is_active from (
             select event_id, owner, start is not null as uses_cabinet, stretches[cardinality(stretches)] as stretch, check_after,
                    last_valid_to, segments[cardinality(segments)] as segment, cadence
             from generator_state where chain_id = $1 and watch = $4 and event_id > $5 and block_number + 0 between $2 and $3
             order by event_id limit $6
         ) s, {WITH_PUBLIC}"
    );
    select(sql, &query, params![chain, created.first, created.last, watch, after, limit]).await
}

pub async fn watched_count(sql: &impl Sql, chain: ChainId, watch: Watch) -> Result<u64, DbError> {
    sql.execute("select from generator_state where chain_id = $1 and watch = $2", params![chain, watch]).await
}

pub struct Unscanned {
    pub event_id: EventId,
    pub owner: Address,
    pub unscanned: BlockRange,
}

from_columns!(Unscanned { event_id owner unscanned });

/// Those that reach furthest back first.
pub async fn unscanned(sql: &impl Sql, chain: ChainId, limit: usize) -> Result<Vec<Unscanned>, DbError> {
    let query = "select event_id, owner, unscanned from generator_state
                 where chain_id = $1 and unscanned is distinct from null order by unscanned limit $2";
    select(sql, query, params![chain, limit]).await
}

/// Some of the generators whose handler is now configured as another order type than is stored.
pub async fn mistyped(sql: &impl Sql, chain: ChainId, handlers: &Handlers) -> Result<Vec<Creation>, DbError> {
    let (addresses, types): (Vec<&Address>, Vec<&OrderType>) = handlers.iter().unzip();
    let query = format!(
        "{CREATIONS} where chain_id = $1
         and order_type::text <> coalesce(($3::text[])[array_position($2::text[], handler collate \"default\")], $4) limit 200"
    );
    select(sql, &query, params![chain, addresses, types, OrderType::UNKNOWN]).await
}
