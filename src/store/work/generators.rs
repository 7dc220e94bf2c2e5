//! Generators that are due for a call to ComposableCoW.
//!
//! A commit can land between a turn's start and its query. What that commit authorised would read as removed at
//! the turn's head, so it is left for the next turn.

use alloy::primitives::{Address, B256, Bytes};
use serde::Deserialize;

use crate::{
    domain::{
        blocks::Block,
        events::Handlers,
        facts::Creation,
        ids::{BlockNumber, ChainId, EventId},
        order_types::OrderType,
        plan::{LARGE_INPUT_BYTES, LimitHit},
    },
    store::{DbError, Sql},
};

/// A chain's active generators `g` with their state `s`. They are few among many, so the join is made to
/// start from their partial index, whatever the statistics say.
pub(in crate::store) const ACTIVE: &str = "conditional_order_generator g,
    lateral (select * from generator_state where event_id = g.event_id offset 0) s
    where g.chain_id = $1 and order_status = 'Active'";

/// A generator whose authorisation is checked at least this often has `lastCheckBlock` written.
const RECORD_EVERY_BLOCKS: u64 = 100;
/// Generators in one turn that are expensive to poll.
const EXPENSIVE_PER_TURN: u32 = 4;
/// An owner's generators in one turn that were never polled, and so may turn out to be expensive.
const NEW_PER_OWNER: u32 = 16;

#[derive(Deserialize)]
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

/// Owners take turns, so one with many generators delays nobody else's.
pub async fn pollable(
    sql: &impl Sql,
    chain: ChainId,
    head: Block,
    created_from: BlockNumber,
    limit: u32,
) -> Result<Vec<Pollable>, DbError> {
    let query = format!(
        "with due as (
             select g.event_id, g.owner, next_check_block,
                    poll_limit is not distinct from $6 or octet_length(static_input) > 2 * {LARGE_INPUT_BYTES} as expensive
             from {ACTIVE} and not all_candidates_known and polled and block_number between $4 and $2
               and coalesce(next_check_block, 0) <= $2 and coalesce(next_check_timestamp, 0) <= $3
         ), ranked as (
             select *, row_number() over (partition by owner order by next_check_block nulls first) as turn,
                    row_number() over (partition by expensive order by next_check_block nulls first) as place
             from due
         ), chosen as (
             select event_id from ranked where (not expensive or place <= {EXPENSIVE_PER_TURN})
               and (next_check_block is not null or turn <= {NEW_PER_OWNER})
             order by turn, next_check_block nulls first limit $5
         )
         select event_id, g.owner, handler, salt, static_input, proof, order_type, consecutive_try_next_block, limit_hit
         from chosen, lateral (
             select g.owner, handler, salt, static_input, proof, order_type, consecutive_try_next_block, limit_hit
             from generator_state s join conditional_order_generator g using (chain_id, event_id) where s.event_id = chosen.event_id offset 0
         ) g"
    );
    sql.rows(&query, &[&chain, &head.number, &head.timestamp, &created_from, &limit, &LimitHit::Gas]).await
}

#[derive(Deserialize)]
pub struct Watched {
    pub event_id: EventId,
    pub owner: Address,
    pub hash: B256,
    pub merkle_root: Option<B256>,
    pub read_cabinet: bool,
    /// Whether "still authorised" would be news: it never was checked, or a window has closed since.
    pub worth_recording: bool,
}

pub enum WatchList<'a> {
    NeverChecked,
    /// In a ring, starting after this one.
    After(Option<&'a EventId>),
}

pub async fn watched(
    sql: &impl Sql,
    chain: ChainId,
    head: Block,
    created_from: BlockNumber,
    list: WatchList<'_>,
    limit: u64,
) -> Result<Vec<Watched>, DbError> {
    let (only_new, after) = match list {
        WatchList::NeverChecked => (true, None),
        WatchList::After(after) => (false, after),
    };
    let query = format!(
        "select event_id, owner, hash, merkle_root, uses_cabinet and (overdue or cabinet_block is null) as read_cabinet,
                overdue or uses_cabinet and cabinet_block is null or alive_until between authorised_at and $3::bigint - 1
                    or exists (select from known_order where generator_id = event_id and valid_to between authorised_at and $3 - 1)
                    as worth_recording
         from (
             select g.event_id, g.owner, hash, merkle_root, uses_cabinet, cabinet_block, alive_until, authorised_at,
                    coalesce(authorised_block + {RECORD_EVERY_BLOCKS} <= $2, true) as overdue
             from {ACTIVE} and block_number between $4 and $2 and (not $5 or authorised_block is null)
               and (merkle_root is null or not exists (
                   select from root_set r where r.owner = g.owner and r.chain_id = $1 and r.block_number > $2))
             order by g.event_id <= coalesce($6, ''), g.event_id limit $7
         ) active"
    );
    sql.rows(&query, &[&chain, &head.number, &head.timestamp, &created_from, &only_new, &after, &limit]).await
}

pub async fn active_count(sql: &impl Sql, chain: ChainId) -> Result<u64, DbError> {
    let query = "select count(*) from conditional_order_generator where chain_id = $1 and order_status = 'Active'";
    Ok(sql.column(query, &[&chain]).await?.pop().unwrap_or(0))
}

/// The columns of a [`Creation`], for a query on `conditional_order_generator g join generator_state s`.
pub(in crate::store) const CREATION_COLUMNS: &str = "s.event_id, s.owner, handler, salt, static_input, hash, order_type, \
    constants, merkle_root, proof, event_limit, tx_hash, block_number, block_timestamp";

/// Some of the generators whose handler is now configured as another order type than is stored.
pub async fn mistyped(sql: &impl Sql, chain: ChainId, handlers: &Handlers) -> Result<Vec<Creation>, DbError> {
    let query = format!(
        "select {CREATION_COLUMNS} from conditional_order_generator g join generator_state s using (event_id)
         where g.chain_id = $1 and order_type::text <> coalesce($2::json ->> handler, $3) limit 200"
    );
    sql.rows(&query, &[&chain, handlers, &OrderType::UNKNOWN]).await
}
