//! Orders that the orderbook is to be asked about, and trades that lack a time.

use std::ops::RangeInclusive;

use alloy::primitives::Address;

use crate::{
    domain::{
        ids::{BlockNumber, ChainId, OrderUid, WallTime},
        part::{Job, Queue},
    },
    store::{
        DbError, Sql,
        binary::{from_columns, params, select, select_column},
    },
};

#[derive(Clone, Copy)]
pub enum End {
    Oldest,
    Newest,
}

/// Of each queue, up to `limit` jobs from one end of those that fall due `within` these times.
pub async fn due_jobs(
    sql: &impl Sql,
    chain: ChainId,
    queues: &[Queue],
    within: RangeInclusive<WallTime>,
    end: End,
    limit: usize,
) -> Result<Vec<Job>, DbError> {
    let query = format!(
        "select j.* from unnest($2::text[]) as key(queue), lateral (
             select * from part_job where chain_id = $1 and queue = key.queue and due_at between $3 and $4 order by due_at {} limit $5) j",
        if let End::Newest = end { "desc" } else { "" }
    );
    select(sql, &query, params![chain, queues, within.start(), within.end(), limit]).await
}

/// These owners' jobs in queues that their history can answer.
pub async fn jobs_of(
    sql: &impl Sql,
    chain: ChainId,
    owners: &[Address],
    queues: &[Queue],
    limit: usize,
) -> Result<Vec<Job>, DbError> {
    let query = "select j.* from unnest($2::text[]) as o(owner), unnest($3::text[]) as q(queue), lateral (
                     select * from part_job where chain_id = $1 and queue = q.queue and owner = o.owner and counts_from is not null offset 0) j
                 limit $4";
    select(sql, query, params![chain, owners, queues, limit]).await
}

pub async fn known_among(sql: &impl Sql, chain: ChainId, uids: &[OrderUid]) -> Result<Vec<OrderUid>, DbError> {
    let query = "select uid from unnest($2::text[]) as key(uid) where exists (select from part where chain_id = $1 and order_uid = uid offset 0)";
    select_column(sql, query, params![chain, uids]).await
}

#[derive(Clone, Copy)]
pub struct Unenriched {
    pub order_uid: OrderUid,
    pub enrichment_attempts: u32,
}

from_columns!(Unenriched { order_uid enrichment_attempts });

/// Flash-loan orders that are due, the longest waiting first.
pub async fn unenriched(
    sql: &impl Sql,
    chain: ChainId,
    from_history: bool,
    now: WallTime,
    limit: usize,
) -> Result<Vec<Unenriched>, DbError> {
    let query = "select order_uid, (select enrichment_attempts from flash_loan_order where chain_id = $1 and order_uid = j.order_uid)
                 from flash_loan_job j where chain_id = $1 and from_history = $2 and due_at <= $3 order by due_at limit $4";
    select(sql, query, params![chain, from_history, now, limit]).await
}

pub async fn untimed_trade_blocks(sql: &impl Sql, chain: ChainId, limit: usize) -> Result<Vec<BlockNumber>, DbError> {
    let query = "select distinct block_number from trade where chain_id = $1 and block_timestamp is null order by block_number desc limit $2";
    select_column(sql, query, params![chain, limit]).await
}
