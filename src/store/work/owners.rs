//! Owners whose orderbook history is to be read, or whose trades are to be fetched.

use alloy::primitives::{Address, B256};

use crate::{
    domain::{
        chain::blocks::BlockRange,
        ids::{BlockNumber, ChainId, EventId, WallTime},
        orderbook::owner_history::OwnerRecord,
        part::job::Queue,
        scheduling::priority::UnaskedOwner,
    },
    store::{
        DbError, Sql,
        binary::{from_columns, params, select, select_column},
    },
};

/// Adds to each row of `owners` that owner's record, which is empty if its history was never read.
fn with_records(owners: &str) -> String {
    format!(
        "select o.*, running, finished, stale, stale_block, tried_at from ({owners}) o
         left join lateral (select * from owner_history where chain_id = $1 and owner = o.owner offset 0) h on true"
    )
}

pub async fn stale_owners(sql: &impl Sql, chain: ChainId) -> Result<Vec<OwnerRecord>, DbError> {
    select(sql, "select * from owner_history where chain_id = $1 and stale is not null", params![chain]).await
}

/// The owners with a generator that waits for their history, the longest waiting first.
pub async fn owners_wanting_history(sql: &impl Sql, chain: ChainId, limit: usize) -> Result<Vec<OwnerRecord>, DbError> {
    let owners = with_records("select distinct owner from generator_state where chain_id = $1 and wants_history");
    select(sql, &format!("{owners} order by tried_at nulls first limit $2"), params![chain, limit]).await
}

/// The owners with a job in `queue`, the longest waiting first. The recursion skips from owner to owner along the
/// index.
pub async fn owners_in_queue(
    sql: &impl Sql,
    chain: ChainId,
    queue: Queue,
    limit: usize,
) -> Result<Vec<OwnerRecord>, DbError> {
    const FIRST: &str =
        "select min(owner) from part_job where chain_id = $1 and queue = $2 and counts_from is not null";
    let owners = with_records(&format!(
        "with recursive hop(owner) as ({FIRST} union all select ({FIRST} and owner > hop.owner) from hop where owner is not null)
         select owner from hop where owner is not null"
    ));
    select(sql, &format!("{owners} order by tried_at nulls first limit $3"), params![chain, queue, limit]).await
}

from_columns!(UnaskedOwner { orders wants_history ..record: OwnerRecord, });

/// Up to `limit` of the owners above `after` that have more than `fewest` orders never asked about, by address.
pub async fn unasked_owners(
    sql: &impl Sql,
    chain: ChainId,
    after: Option<Address>,
    fewest: usize,
    limit: usize,
) -> Result<Vec<UnaskedOwner>, DbError> {
    let owners = "select owner, sum(unasked_count)::bigint as orders,
                         exists (select from generator_state where chain_id = $1 and owner = s.owner and wants_history offset 0) as wants_history
                  from generator_state s where chain_id = $1 and unasked_count > 0 and owner > coalesce($2, '')
                  group by owner having sum(unasked_count) > $3 order by owner limit $4";
    select(sql, &with_records(owners), params![chain, after, fewest, limit]).await
}

/// The owner of an active polled generator whose history was read longest ago, and not since `before`.
pub async fn next_in_rotation(
    sql: &impl Sql,
    chain: ChainId,
    before: WallTime,
) -> Result<Option<OwnerRecord>, DbError> {
    let owners = with_records(
        "select distinct owner from generator_state where chain_id = $1 and polled and watch = 'often' and needs_history",
    );
    let query = format!("{owners} where coalesce(tried_at < $2, true) order by tried_at nulls first limit 1");
    Ok(select(sql, &query, params![chain, before]).await?.pop())
}

#[derive(Clone, Debug)]
pub struct WantingHistory {
    pub event_id: EventId,
    pub hash: B256,
    pub block_number: BlockNumber,
}

from_columns!(WantingHistory { event_id hash block_number });

pub async fn generators_wanting_history(
    sql: &impl Sql,
    chain: ChainId,
    owner: Address,
    limit: usize,
) -> Result<Vec<WantingHistory>, DbError> {
    let query = "select event_id, block_number, (select hash from conditional_order_generator where chain_id = $1 and event_id = s.event_id)
                 from generator_state s where chain_id = $1 and owner = $2 and wants_history limit $3";
    select(sql, query, params![chain, owner, limit]).await
}

/// The owners known to have had an order alive in `range`, sorted. The time of the last stored block before the range
/// stands in for that of its first block.
pub async fn owners_alive(sql: &impl Sql, chain: ChainId, range: BlockRange) -> Result<Vec<Address>, DbError> {
    let query = "select distinct owner from generator_state
                 where chain_id = $1 and block_number <= $3 and coalesce(removed_block >= $2, true) and alive_until >= coalesce(
                     (select timestamp from block where chain_id = $1 and number <= $2 and timestamp > 0 order by number desc limit 1), 1)
                 order by owner";
    select_column(sql, query, params![chain, range.first, range.last]).await
}

/// The owners of the newest `limit` generators up to this block.
pub async fn latest_owners(
    sql: &impl Sql,
    chain: ChainId,
    up_to: BlockNumber,
    limit: usize,
) -> Result<Vec<Address>, DbError> {
    let query = "select owner from generator_state where chain_id = $1 and block_number <= $2 order by block_number desc limit $3";
    select_column(sql, query, params![chain, up_to, limit]).await
}
