//! Orders that the orderbook is to be asked about, and trades that lack a time.

use serde::Deserialize;

use super::owners::{UNASKED, owners_with_unasked_orders};
use crate::{
    domain::{
        ids::{BlockNumber, ChainId, OrderUid, Timestamp},
        lifecycle::Look,
    },
    store::{DbError, Sql},
};

/// Orders that are due this soon may fill the spare room of a request.
const EARLY_SECONDS: u64 = 45;
/// An order that opened or changed this recently is live work.
const FRESH_SECONDS: u64 = 120;
/// Orders wait for their owner's history if that is being read anyway, unless it is long or keeps failing.
const PAGES_WORTH_WAITING_FOR: u64 = 3;

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Pending {
    pub order_uid: OrderUid,
    /// A cached answer from before this is no news.
    pub book_fetched_at: Option<Timestamp>,
    #[serde(default)]
    pub due: bool,
    #[serde(default)]
    pub fresh: bool,
}

/// Due ones first, and among those owners take turns, each with its newest unasked order first.
pub async fn pending(sql: &impl Sql, chain: ChainId, looks: &[Look], limit: usize) -> Result<Vec<Pending>, DbError> {
    const QUEUED: &str =
        "known_order where chain_id = $1 and look in ('confirm', 'track', 'verify') and look = any($2)";
    let query = format!(
        "select order_uid, book_fetched_at, look_at <= $3 as due,
                looked_at is null or coalesce(changed_at, greatest(opens_at, creation_date)) > $3 - {FRESH_SECONDS} as fresh
         from {QUEUED} and look_at <= $3 + {EARLY_SECONDS} and exists (select from {QUEUED} and look_at <= $3)
         order by look_at > $3, look = 'verify', row_number() over (
             partition by owner order by looked_at is not null, case when looked_at is null then -look_at else look_at end
         ), looked_at is not null, look_at
         limit $4"
    );
    sql.rows(&query, &[&chain, &looks, &Timestamp::now(), &limit]).await
}

/// Orders from history that were never asked about, unless their owner's history will answer for them.
pub async fn unasked(sql: &impl Sql, chain: ChainId, limit: usize) -> Result<Vec<Pending>, DbError> {
    let query = format!(
        "select order_uid, book_fetched_at, true as due
         from {} o, lateral (select order_uid, book_fetched_at from {UNASKED} and owner = o.owner offset 0) k
         where not by_account and (pages >= {PAGES_WORTH_WAITING_FOR} or o.owner not in (
             select owner from conditional_order_generator where chain_id = $1 and not history_backfilled))
         limit $2",
        owners_with_unasked_orders()
    );
    sql.rows(&query, &[&chain, &limit]).await
}

pub async fn known_among(sql: &impl Sql, chain: ChainId, uids: &[OrderUid]) -> Result<Vec<OrderUid>, DbError> {
    sql.column("select order_uid from known_order where chain_id = $1 and order_uid = any($2)", &[&chain, &uids]).await
}

#[derive(Clone, Copy, Deserialize)]
pub struct Unenriched {
    pub order_uid: OrderUid,
    pub enrichment_attempts: u32,
}

/// Flash-loan orders that are due, oldest first.
pub async fn unenriched(
    sql: &impl Sql,
    chain: ChainId,
    from_history: bool,
    limit: usize,
) -> Result<Vec<Unenriched>, DbError> {
    let query =
        "select order_uid, enrichment_attempts from flash_loan_look l, lateral (
                     select enrichment_attempts, block_number from flash_loan_order where chain_id = $1 and order_uid = l.order_uid offset 0) f
                 where chain_id = $1 and from_history = $2 and look_at <= $3 order by look_at, block_number limit $4";
    sql.rows(query, &[&chain, &from_history, &Timestamp::now(), &limit]).await
}

pub async fn untimed_trade_blocks(sql: &impl Sql, chain: ChainId, limit: usize) -> Result<Vec<BlockNumber>, DbError> {
    let query = "select distinct block_number from trade where chain_id = $1 and block_timestamp is null order by block_number desc limit $2";
    sql.column(query, &[&chain, &limit]).await
}
