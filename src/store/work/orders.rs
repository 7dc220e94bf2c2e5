//! Orders that the orderbook is to be asked about, and trades that lack a time.

use std::ops::RangeInclusive;

use alloy::primitives::Address;

use crate::{
    domain::{
        ids::{BlockNumber, ChainId, OrderUid, Timestamp, WallTime},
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

/// The jobs of parts from history that were never asked about, and whose generator can still trade at `now`.
pub async fn unasked_of_living(
    sql: &impl Sql,
    chain: ChainId,
    now: Timestamp,
    limit: usize,
) -> Result<Vec<Job>, DbError> {
    let query = "select j.* from generator_state s, lateral (select order_uid from part where generator_id = s.event_id offset 0) p, lateral (
                     select * from part_job where chain_id = $1 and order_uid = p.order_uid and queue || '' = 'first' offset 0) j
                 where s.chain_id = $1 and unasked_count > 0 and watch = 'often' and alive_until >= $2 limit $3";
    select(sql, query, params![chain, now, limit]).await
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

pub async fn next_enrichment(sql: &impl Sql, chain: ChainId, from_history: bool) -> Result<Option<WallTime>, DbError> {
    let query = "select due_at from flash_loan_job where chain_id = $1 and from_history = $2 order by due_at limit 1";
    Ok(select_column(sql, query, params![chain, from_history]).await?.pop())
}

pub async fn untimed_trade_blocks(sql: &impl Sql, chain: ChainId, limit: usize) -> Result<Vec<BlockNumber>, DbError> {
    let query = "select distinct block_number from matched_trade where chain_id = $1 and block_timestamp is null order by block_number desc limit $2";
    select_column(sql, query, params![chain, limit]).await
}
