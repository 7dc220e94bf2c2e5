//! Generators that are due for a call to ComposableCoW, or for a scan of their owner's trades.
//!
//! A commit can land between a turn's start and its query. A generator that it created would read as removed at the
//! turn's older head, so the queries take the range of blocks whose generators the turn may check.

use alloy::primitives::{Address, B256, Bytes};

use crate::{
    domain::{
        chain::blocks::BlockRange,
        generator::{
            Watch,
            facts::Creation,
            input::{LARGE_INPUT_BYTES, LimitHit},
            order_types::{Handlers, OrderType},
        },
        ids::{BlockNumber, ChainId, EventId, Timestamp},
        scheduling::{
            active::{ChangeCursor, GeneratorRow, MOST_REMEMBERED},
            priority::{DuePoll, LastCheck},
        },
    },
    store::{
        DbError, Sql,
        binary::{Columns, from_columns, params, select, select_column, select_with},
    },
};

/// Selects [`Creation`]s.
pub(in crate::store) const CREATIONS: &str = "
    select event_id, s.owner, handler, salt, static_input, hash, order_type, constants, merkle_root, proof, event_limit,
           tx_hash, block_number, block_timestamp
    from generator_state s join conditional_order_generator g using (chain_id, event_id)";

/// A join that adds the public row `g` to a selection from `generator_state s`.
const WITH_PUBLIC: &str =
    "lateral (select * from conditional_order_generator where chain_id = $1 and event_id = s.event_id offset 0) g";

/// Selects [`GeneratorRow`]s from `conditional_order_generator g`, given the limit on an input's size as `$2`.
const GENERATOR_ROWS: &str = "
    select event_id, owner, updated_at_block, revision, order_status = 'Active' as is_active, s.polled as is_polled,
           next_check_block is null as was_never_polled,
           octet_length(static_input) / 2 - 1 <= $2 and coalesce(limit_hit, '') not in ('gas', 'owner_generators')
               as is_checkable
    from conditional_order_generator g,
         lateral (select polled from generator_state where chain_id = $1 and event_id = g.event_id offset 0) s
    where chain_id = $1";

from_columns!(GeneratorRow { event_id owner updated_at_block revision is_active is_polled was_never_polled is_checkable });

/// The position of the last change to any generator.
pub async fn change_cursor(sql: &impl Sql, chain: ChainId) -> Result<ChangeCursor, DbError> {
    let query = "select updated_at_block, revision from conditional_order_generator where chain_id = $1
                 order by updated_at_block desc, revision desc limit 1";
    let read = |row: &Columns<'_>| Ok((row.get("updated_at_block")?, row.get("revision")?));
    Ok(select_with(sql, query, params![chain], read).await?.pop().unwrap_or_default())
}

/// The active generators, or the newest of them if there are more than we remember.
pub async fn active_generators(sql: &impl Sql, chain: ChainId) -> Result<Vec<GeneratorRow>, DbError> {
    let query = format!("{GENERATOR_ROWS} and order_status = 'Active' order by event_id desc limit {MOST_REMEMBERED}");
    select(sql, &query, params![chain, LARGE_INPUT_BYTES]).await
}

/// The generators that have changed since the cursor, active or not. The `order by` makes Postgres use the index of
/// changes.
pub async fn changed_generators(
    sql: &impl Sql,
    chain: ChainId,
    (block, revision): ChangeCursor,
) -> Result<Vec<GeneratorRow>, DbError> {
    let query = format!(
        "{GENERATOR_ROWS} and (updated_at_block, revision) > ($3::bigint::numeric, $4) order by updated_at_block, revision"
    );
    select(sql, &query, params![chain, LARGE_INPUT_BYTES, block, revision]).await
}

/// The next active generators after `after`, by event id.
pub async fn next_generators(
    sql: &impl Sql,
    chain: ChainId,
    only_polled: bool,
    after: &EventId,
    limit: usize,
) -> Result<Vec<GeneratorRow>, DbError> {
    let query = format!(
        "{GENERATOR_ROWS} and order_status = 'Active' and event_id > $3 and (s.polled or not $4) order by event_id limit $5"
    );
    select(sql, &query, params![chain, LARGE_INPUT_BYTES, after, only_polled, limit]).await
}

pub async fn deleted_among(sql: &impl Sql, chain: ChainId, ids: &[EventId]) -> Result<Vec<EventId>, DbError> {
    let query = "select id from unnest($2::text[]) as key(id)
                 where not exists (select from generator_state where chain_id = $1 and event_id = id offset 0)";
    select_column(sql, query, params![chain, ids]).await
}

pub struct PollState {
    pub poll: DuePoll,
    pub is_due: bool,
}

from_columns!(DuePoll {
    event_id owner next_check_block
    + expensive = |row| row.get::<Option<_>>("poll_limit")? == Some(LimitHit::Gas) || row.get::<usize>("input_bytes")? > LARGE_INPUT_BYTES,
});
from_columns!(PollState { is_due ..poll: DuePoll, });

/// The polling state of each of the generators that still exists.
pub async fn poll_states(
    sql: &impl Sql,
    chain: ChainId,
    ids: &[EventId],
    created: BlockRange,
    now: Timestamp,
) -> Result<Vec<PollState>, DbError> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let query = format!(
        "select s.event_id, s.owner, next_check_block, poll_limit, octet_length(static_input) / 2 - 1 as input_bytes,
                polled and block_number between $3 and $4 and order_status = 'Active'
                and coalesce(next_check_block, 0) <= $4 and coalesce(next_check_timestamp, 0) <= $5 as is_due
         from unnest($2::text[]) as key(id),
              lateral (select * from generator_state where chain_id = $1 and event_id = id offset 0) s, {WITH_PUBLIC}"
    );
    select(sql, &query, params![chain, ids, created.first, created.last, now]).await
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

from_columns!(LastCheck { period = "stretch" check_after last_valid_to latest_valid_to ends_at part_range = "segment" cadence });
from_columns!(Watched { event_id owner hash merkle_root uses_cabinet is_active ..last_check: LastCheck, });

/// The columns of [`Watched`] that come from `generator_state`.
const WATCHED_COLUMNS: &str = "
    event_id, owner, start is not null as uses_cabinet, stretches[cardinality(stretches)] as stretch, check_after,
    last_valid_to, latest_valid_to, (goal).ends_at, segments[cardinality(segments)] as segment, cadence";

/// Selects [`Watched`] from the rows of `generator_state` that `source` gives, if their block is between `$2` and `$3`.
fn select_watched(source: &str) -> String {
    format!(
        "select s.*, hash, merkle_root, order_status = 'Active' as is_active from (
             select {WATCHED_COLUMNS}
             from generator_state where chain_id = $1 and block_number + 0 between $2 and $3 and {source}
         ) s, {WITH_PUBLIC}"
    )
}

/// The next generators in the `watch` class after `after`, by event id.
pub async fn watched(
    sql: &impl Sql,
    chain: ChainId,
    created: BlockRange,
    watch: Watch,
    after: &EventId,
    limit: usize,
) -> Result<Vec<Watched>, DbError> {
    // With `watch = $4`, a crowd in one class makes the planner read all generators by their key for the other classes too.
    let query = select_watched("(watch, event_id) > ($4, $5) and watch <= $4 order by watch, event_id limit $6");
    select(sql, &query, params![chain, created.first, created.last, watch, after, limit]).await
}

/// Those of these generators that are in the class [`Watch::Often`].
pub async fn watched_among(
    sql: &impl Sql,
    chain: ChainId,
    created: BlockRange,
    ids: &[EventId],
) -> Result<Vec<Watched>, DbError> {
    let query = select_watched("event_id = any($4) and watch || '' = 'often'");
    select(sql, &query, params![chain, created.first, created.last, ids]).await
}

/// Some of the generators whose status or parts wait for a read. The query scans all active generators.
pub async fn awaiting_a_read(
    sql: &impl Sql,
    chain: ChainId,
    created: BlockRange,
    now: Timestamp,
    limit: usize,
) -> Result<Vec<Watched>, DbError> {
    let query = select_watched(
        "watch = 'often' and (check_after < $4 or last_valid_to < $4 and (stretches[cardinality(stretches)]).last_at <= last_valid_to)
         limit $5",
    );
    select(sql, &query, params![chain, created.first, created.last, now, limit]).await
}

/// A generator that was removed at some block from `first` to `last`.
pub struct UndatedRemoval {
    pub generator: Watched,
    pub first: BlockNumber,
    pub last: BlockNumber,
}

from_columns!(UndatedRemoval { first last ..generator: Watched, });

/// The next generator after `after` whose end is an estimate because nobody saw its removal. The contract no longer
/// describes one that was created again, and a Merkle leaf's end has an event. One without an end time is left out,
/// because its handler may have given up long before.
pub async fn undated_removal(
    sql: &impl Sql,
    chain: ChainId,
    after: &EventId,
) -> Result<Option<UndatedRemoval>, DbError> {
    let query = format!(
        "select s.*, hash, merkle_root, false as is_active from (
             select {WATCHED_COLUMNS}, removed_block as last,
                    coalesce((stretches[cardinality(stretches) - 1]).last_block + 1, block_number) as first
             from generator_state where chain_id = $1 and event_id > $2 and replaced_at is null and (goal).ends_at is not null
         ) s, {WITH_PUBLIC}
         where first < last and ended_at_is_estimate and merkle_root is null order by s.event_id limit 1"
    );
    Ok(select(sql, &query, params![chain, after]).await?.pop())
}

pub struct Unscanned {
    pub event_id: EventId,
    pub owner: Address,
    pub unscanned: BlockRange,
}

from_columns!(Unscanned { event_id owner unscanned });

/// Generators whose owners' past trades are still to be fetched, the earliest blocks first.
pub async fn unscanned(sql: &impl Sql, chain: ChainId, limit: usize) -> Result<Vec<Unscanned>, DbError> {
    let query = "select event_id, owner, unscanned from generator_state
                 where chain_id = $1 and unscanned is distinct from null order by unscanned limit $2";
    select(sql, query, params![chain, limit]).await
}

/// Some of the generators whose handler is now configured as another order type than is stored.
pub async fn mistyped(sql: &impl Sql, chain: ChainId, handlers: &Handlers) -> Result<Vec<Creation>, DbError> {
    let (addresses, types): (Vec<&Address>, Vec<&str>) =
        handlers.iter().map(|(address, order_type)| (address, order_type.0.config_name)).unzip();
    let query = format!(
        "{CREATIONS} where chain_id = $1
         and coalesce(layout, order_type::text) <> coalesce(($3::text[])[array_position($2::text[], handler collate \"default\")], $4) limit 200"
    );
    select(sql, &query, params![chain, addresses, types, OrderType::UNKNOWN]).await
}
