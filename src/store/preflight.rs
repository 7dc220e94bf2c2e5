//! What the index knows that bears on a preflight.

use alloy::primitives::{Address, B256};

use super::{
    DbError, Sql,
    binary::{from_columns, params, select, select_column},
};
use crate::domain::{
    generator::input::LARGE_INPUT_BYTES,
    ids::{ChainId, EventId, Timestamp},
    obstacles::{diagnosis::MOST_FUNDERS, funding::FundingSchedule},
    preflight::Sibling,
};

/// An input is stored as hex, after `0x`.
const LARGE_INPUT_CHARS: usize = 2 + 2 * LARGE_INPUT_BYTES;
/// The states in which a generator has not ended.
const ACTIVE: &str = "g.state in ('trading', 'blocked', 'scheduled', 'waiting')";

from_columns!(Sibling { event_id hash static_input start });

pub struct Standing {
    pub is_active: bool,
    pub has_large_input: bool,
}

from_columns!(Standing { is_active has_large_input });

pub async fn standing(sql: &impl Sql, chain: ChainId, id: &EventId) -> Result<Option<Standing>, DbError> {
    let query = format!(
        "select {ACTIVE} as is_active, octet_length(static_input) > {LARGE_INPUT_CHARS} as has_large_input
         from conditional_order_generator g where chain_id = $1 and event_id = $2"
    );
    Ok(select(sql, &query, params![chain, id]).await?.pop())
}

/// The `validTo` of a generator's parts that are filled or cancelled, and close at `now` or later.
pub async fn settled_early(sql: &impl Sql, id: &EventId, now: Timestamp) -> Result<Vec<Timestamp>, DbError> {
    let query =
        "select valid_to from part where generator_id = $1 and valid_to >= $2 and status in ('fulfilled', 'cancelled')";
    select_column(sql, query, params![id, now]).await
}

/// The newest `most` of an owner's active generators with this handler.
pub async fn siblings(
    sql: &impl Sql,
    chain: ChainId,
    owner: Address,
    handler: Address,
    most: usize,
) -> Result<Vec<Sibling>, DbError> {
    let query = format!(
        "select event_id, hash, static_input, s.start
         from conditional_order_generator g join generator_state s using (chain_id, event_id)
         where chain_id = $1 and g.owner = $2 and handler = $3 and {ACTIVE}
           and octet_length(static_input) <= {LARGE_INPUT_CHARS}
         order by event_id desc limit $4"
    );
    select(sql, &query, params![chain, owner, handler, most]).await
}

/// The user behind an owner, which is the owner itself unless it is a known proxy.
pub async fn resolved_owner(sql: &impl Sql, chain: ChainId, owner: Address) -> Result<Address, DbError> {
    let query = "select owner from owner_mapping where chain_id = $1 and address = $2";
    Ok(select_column(sql, query, params![chain, owner]).await?.pop().unwrap_or(owner))
}

/// The live schedules for an order that may not exist yet: those of `user` first, and then the oldest.
pub async fn schedules(
    sql: &impl Sql,
    chain: ChainId,
    (owner, hash): (Address, B256),
    user: Address,
) -> Result<Vec<FundingSchedule>, DbError> {
    let query = format!(
        "select * from funding_registration
         where chain_id = $1 and owner = $2 and params_hash = $3 and revoked_block is null
         order by funder <> $4, block_number limit {MOST_FUNDERS}"
    );
    select(sql, &query, params![chain, owner, hash, user]).await
}
