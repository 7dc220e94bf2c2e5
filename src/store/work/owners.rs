//! Owners whose orderbook history is to be read, or whose trades are to be fetched.

use alloy::primitives::{Address, B256};
use serde::Deserialize;

use super::{ACTIVE, Pending};
use crate::{
    domain::{
        blocks::BlockRange,
        facts::{OwnerRead, Pass},
        ids::{BlockNumber, ChainId, EventId, Timestamp},
        lifecycle::Look,
        listing::UIDS_PER_REQUEST,
    },
    store::{DbError, Sql},
};

pub(super) const UNASKED: &str = "known_order where chain_id = $1 and look = 'first'";

/// Each `owner` with unasked orders, the `pages` of its history that the running pass has asked for, and whether
/// another page is likely to take fewer requests than asking by UID: `by_account`. With each page the bar
/// rises, which ends the reading of a vast history. The recursion hops from owner to owner along the index.
pub(super) fn owners_with_unasked_orders() -> String {
    format!(
        "(with recursive hop(owner) as (
              select min(owner) from {UNASKED}
              union all select (select min(owner) from {UNASKED} and owner > hop.owner) from hop where owner is not null
          )
          select owner, pages,
                 exists (select from {UNASKED} and owner = hop.owner offset {UIDS_PER_REQUEST} * (1 + pages)) as by_account
          from hop, lateral (
              select coalesce(max((running ->> 'pages')::bigint), 0) as pages from owner_history where chain_id = $1 and owner = hop.owner
          ) pass
          where owner is not null)"
    )
}

/// The reasons to read an owner's history, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, strum::VariantNames)]
pub enum Reason {
    UnknownTrade,
    PolledGenerator,
    ManyOrders,
    Search,
    Gap,
    LastLook,
    Rotation,
}

#[derive(Clone, Debug, Deserialize)]
pub struct WantedOwner {
    pub reason: Reason,
    #[serde(flatten)]
    pub read: OwnerRead,
    /// A pass must begin at this block or later.
    pub stale_block: Option<BlockNumber>,
}

const OWNER_COLUMNS: &str =
    "wanted.owner, running, finished, case when stale is not null then stale_block end as stale_block";

/// `all_orders_known` says that no more generators are to be found in history, so that counts of orders are final.
pub async fn wanted_owners(
    sql: &impl Sql,
    chain: ChainId,
    all_orders_known: bool,
    except: &[Address],
    limit: usize,
) -> Result<Vec<WantedOwner>, DbError> {
    let query = format!(
        "select ($5::text[])[rank] as reason, {OWNER_COLUMNS}
         from (
             select owner, min(array_position($5, reason)) as rank from (
                 select owner, case stale when 'trade' then 'UnknownTrade' else 'Gap' end as reason from owner_history where chain_id = $1 and stale is not null
                 union all select owner, 'PolledGenerator' from conditional_order_generator where chain_id = $1 and not history_backfilled
                 union all select owner, 'ManyOrders' from {} many where $2 and by_account
                 union all select owner, case look when 'search' then 'Search' else 'LastLook' end
                           from known_order where chain_id = $1 and look in ('search', 'last_look')
             ) reasons where owner <> all($4) group by owner
         ) wanted left join owner_history h on h.chain_id = $1 and h.owner = wanted.owner
         order by rank, tried_at nulls first limit $3",
        owners_with_unasked_orders()
    );
    sql.rows(&query, &[&chain, &all_orders_known, &limit, &except, &<Reason as strum::VariantNames>::VARIANTS]).await
}

/// The owner of an active polled generator whose history was read longest ago, and not within the last minute.
pub async fn next_in_rotation(sql: &impl Sql, chain: ChainId) -> Result<Option<WantedOwner>, DbError> {
    let query = format!(
        "select 'Rotation' as reason, {OWNER_COLUMNS}
         from (select g.owner from {ACTIVE} and needs_history) wanted
         left join owner_history h on h.chain_id = $1 and h.owner = wanted.owner
         where coalesce(tried_at < now() - interval '1 minute', true)
         order by tried_at nulls first limit 1"
    );
    Ok(sql.rows(&query, &[&chain]).await?.pop())
}

#[derive(Clone, Debug, Deserialize)]
pub struct Unbackfilled {
    pub event_id: EventId,
    pub hash: B256,
    pub block_number: BlockNumber,
}

#[derive(Debug, Deserialize)]
pub struct OwnerNeeds {
    pub generators: Vec<Unbackfilled>,
    /// Some of the orders that wait for a first answer or a search.
    pub orders: Vec<WaitingOrder>,
    pub oldest_order: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct WaitingOrder {
    #[serde(flatten)]
    pub pending: Pending,
    pub look: Look,
    look_at: Timestamp,
    creation_date: Timestamp,
}

impl WaitingOrder {
    /// Whether the order would have been in `pass` if the orderbook had it.
    pub fn is_answered_by(&self, pass: &Pass) -> bool {
        self.look_at <= pass.began_at && self.creation_date >= pass.back_to
    }
}

pub async fn owner_needs(sql: &impl Sql, chain: ChainId, owner: Address, limit: usize) -> Result<OwnerNeeds, DbError> {
    const WAITING: &str = "known_order where chain_id = $1 and look in ('first', 'search', 'last_look') and owner = $2";
    let query = format!(
        "select array(select g from (
                    select s.event_id, hash, block_number from conditional_order_generator g join generator_state s using (event_id)
                    where g.chain_id = $1 and g.owner = $2 and not history_backfilled limit $3) g) as generators,
                array(select k from (select order_uid, book_fetched_at, look, look_at, creation_date from {WAITING} limit $3) k) as orders,
                (select min(creation_date) from {WAITING}) as oldest_order"
    );
    sql.row(&query, &[&chain, &owner, &limit]).await
}

/// Owners who may have had an order alive in `range`, sorted. The time of the last block that we know
/// before the range stands in for the time of its first.
pub async fn owners_alive(sql: &impl Sql, chain: ChainId, range: BlockRange) -> Result<Vec<Address>, DbError> {
    let query = "select distinct owner from generator_state
                 where chain_id = $1 and block_number <= $3 and coalesce(removed_block >= $2, true) and alive_until >= coalesce(
                     (select timestamp from block where chain_id = $1 and number <= $2 and timestamp > 0 order by number desc limit 1), 1)
                 order by owner";
    sql.column(query, &[&chain, &range.first, &range.last]).await
}
