//! Orders that the orderbook is to be asked about, and trades that lack a time.

use std::ops::RangeInclusive;

use alloy::primitives::Address;

use crate::{
    domain::{
        ids::{BlockNumber, ChainId, OrderUid, Timestamp, WallTime},
        part::{
            Part,
            job::{Job, Queue},
        },
    },
    store::{
        DbError, Sql,
        binary::{from_columns, params, select, select_column, select_with},
        db::Params,
    },
};

#[derive(Clone, Copy)]
pub enum QueueEnd {
    Oldest,
    Newest,
}

/// For each queue, up to `limit` of the jobs that are due `within` these times, taken from one `end`.
pub async fn due_jobs(
    sql: &impl Sql,
    chain: ChainId,
    queues: &[Queue],
    within: RangeInclusive<WallTime>,
    end: QueueEnd,
    limit: usize,
) -> Result<Vec<Job>, DbError> {
    let query = format!(
        "select j.* from unnest($2::text[]) as key(queue), lateral (
             select * from part_job where chain_id = $1 and queue = key.queue and due_at between $3 and $4 order by due_at {} limit $5) j",
        if let QueueEnd::Newest = end { "desc" } else { "" }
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

/// The jobs of these owners' parts from history that were never asked about.
pub async fn unasked_of(sql: &impl Sql, chain: ChainId, owners: &[Address], limit: usize) -> Result<Vec<Job>, DbError> {
    let generators = "unnest($2::text[]) as o(owner), lateral (
                          select event_id from generator_state where chain_id = $1 and owner = o.owner and unasked_count > 0 offset 0)";
    unasked(sql, generators, params![chain, owners, limit]).await
}

/// Like `unasked_of`, for the generators that can still trade at `now`.
pub async fn unasked_of_running(
    sql: &impl Sql,
    chain: ChainId,
    now: Timestamp,
    limit: usize,
) -> Result<Vec<Job>, DbError> {
    let generators = "(select event_id from generator_state where chain_id = $1 and unasked_count > 0 and watch = 'often' and alive_until >= $2)";
    unasked(sql, generators, params![chain, now, limit]).await
}

/// Builds the jobs of unasked parts, which have no rows of their own. `$3` is the limit.
async fn unasked(sql: &impl Sql, generators: &str, params: Params<'_>) -> Result<Vec<Job>, DbError> {
    let query = format!(
        "select p.* from {generators} s, lateral (
             select order_uid, opens_at, creation_date, book_fetched_at from part where generator_id = s.event_id and is_unasked offset 0) p
         limit $3"
    );
    select_with(sql, &query, params, |row| {
        let mut part =
            Part { opens_at: row.get("opens_at")?, creation_date: row.get("creation_date")?, ..Part::default() };
        (part.terms.order_uid, part.facts.book_fetched_at) = (row.get("order_uid")?, row.get("book_fetched_at")?);
        Ok(Job::first(&part))
    })
    .await
}

/// The next listed orders, by UID, whose quote is not known.
pub async fn lacking_quotes(
    sql: &impl Sql,
    chain: ChainId,
    after: Option<OrderUid>,
    limit: usize,
) -> Result<Vec<OrderUid>, DbError> {
    let query = "select order_uid from part where chain_id = $1 and not quote_is_known and book is distinct from null
                 and order_uid > coalesce($2, '') order by order_uid limit $3";
    select_column(sql, query, params![chain, after, limit]).await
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

/// Blocks with a trade or an invalidation that has no time. Those after the first head come first and in order, because
/// events wait for them. Then come the blocks of generators' last trades, which give `endedAt`, and then the newest.
pub async fn untimed_trade_blocks(sql: &impl Sql, chain: ChainId, limit: usize) -> Result<Vec<BlockNumber>, DbError> {
    let untimed =
        |table| format!("select distinct block_number from {table} where chain_id = $1 and block_timestamp is null");
    let (trades, invalidations) = (untimed("matched_trade"), untimed("invalidation"));
    let by_urgency = [
        format!("{trades} and block_number > (select (first_head).number from chain_state where chain_id = $1) order by 1"),
        format!("{invalidations} order by 1 desc"),
        "select distinct untimed_block from generator_state where chain_id = $1 and untimed_block is not null order by 1 desc".into(),
        format!("{trades} order by 1 desc"),
    ];
    for query in by_urgency {
        let blocks = select_column(sql, &format!("{query} limit $2"), params![chain, limit]).await?;
        if !blocks.is_empty() {
            return Ok(blocks);
        }
    }
    Ok(Vec::new())
}
