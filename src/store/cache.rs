//! The `cow_cache` schema: what the orderbook said, kept across reindexing and shared with the reference.

use alloy::primitives::{Address, B256};
use serde::{Deserialize, Serialize};

use super::{DbError, Sql, db::Tx};
use crate::domain::{
    facts::SignedOrder,
    ids::{Amount, ChainId, OrderUid, Timestamp},
    listing::{Intent, Listing, OrderStatus, Progress},
    order::{OrderKind, Terms},
    order_types::OrderType,
    trust::Cached,
};

const SHAPE: &str = include_str!("cache.sql");
/// The columns of today's three tables.
const COLUMNS: u64 = 14 + 17 + 6;

pub(super) async fn prepare(tx: &Tx) -> Result<(), DbError> {
    // Altering a table locks it against other deployments, so it is done only when something is missing.
    let present = "select from information_schema.columns
                   where table_schema = 'cow_cache' and table_name in ('order_uid_cache', 'composable_order', 'owner_drain')";
    if tx.execute(present, &[]).await? < COLUMNS {
        tx.script(SHAPE).await?;
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
struct Row {
    order_uid: OrderUid,
    #[serde(flatten)]
    progress: Progress,
    kind: Option<OrderKind>,
    receiver: Option<Address>,
    sell_amount: Option<Amount>,
    buy_amount: Option<Amount>,
    fetched_at: Timestamp,
    terminal_since: Option<Timestamp>,
    cache_version: Option<u32>,
}

impl From<Row> for Cached {
    /// Rows from before versions existed are given theirs here, and are rewritten when next fetched.
    fn from(row: Row) -> Self {
        let lacks_fee = row.progress.status == OrderStatus::Fulfilled && row.progress.executed_fee.is_none();
        let intent = || {
            Some(Intent {
                kind: row.kind?,
                receiver: row.receiver,
                sell_amount: row.sell_amount?,
                buy_amount: row.buy_amount?,
            })
        };
        Self {
            uid: row.order_uid,
            progress: row.progress,
            intent: intent(),
            fetched_at: row.fetched_at,
            terminal_since: row.terminal_since.or(row.progress.status.is_terminal().then_some(row.fetched_at)),
            version: row.cache_version.unwrap_or(if lacks_fee { 0 } else { 1 }),
        }
    }
}

/// The newer of each UID's two possible rows. A row that cannot be read is a miss.
pub async fn load(sql: &impl Sql, chain: ChainId, uids: &[OrderUid]) -> Result<Vec<Cached>, DbError> {
    let query = "
        select newest.* from unnest($2::text[]) as wanted(uid), lateral (
            select order_uid, status, executed_sell_amount, executed_buy_amount, executed_fee, kind, receiver,
                   sell_amount, buy_amount, fetched_at, terminal_since, cache_version
            from cow_cache.order_uid_cache where chain_id = $1 and order_uid = uid
            union all
            select order_uid, status, executed_sell_amount, executed_buy_amount, executed_fee, null, null,
                   null, null, fetched_at, terminal_since, cache_version
            from cow_cache.composable_order where chain_id = $1 and order_uid = uid
            order by fetched_at desc, kind limit 1
        ) newest";
    let rows: Vec<Lenient<Row>> = sql.rows(query, &[&chain, &uids]).await?;
    Ok(rows.into_iter().filter_map(Lenient::readable).map(Cached::from).collect())
}

/// Other programs write to this schema too.
#[derive(Deserialize)]
#[serde(untagged)]
enum Lenient<T> {
    Readable(T),
    Unreadable(serde::de::IgnoredAny),
}

impl<T> Lenient<T> {
    fn readable(self) -> Option<T> {
        if let Self::Readable(row) = self { Some(row) } else { None }
    }
}

pub struct Fetched {
    pub cached: Cached,
    pub listing: Listing,
    /// Set for an order from its owner's history that names a generator.
    pub signed_for: Option<OrderType>,
}

/// One statement, so the two tables cannot come to disagree.
pub async fn save(sql: &impl Sql, chain: ChainId, fetched: &[Fetched]) -> Result<(), DbError> {
    #[derive(Serialize)]
    struct Saved {
        #[serde(flatten)]
        row: Row,
        valid_to: Option<i32>,
        generator_hash: Option<B256>,
        order_type: Option<OrderType>,
        fee_amount: Amount,
        creation_date: Timestamp,
    }
    let saved = |Fetched { cached, listing, signed_for }: &Fetched| Saved {
        row: Row {
            order_uid: cached.uid,
            progress: cached.progress,
            kind: Some(listing.intent.kind),
            receiver: listing.intent.receiver,
            sell_amount: Some(listing.intent.sell_amount),
            buy_amount: Some(listing.intent.buy_amount),
            fetched_at: cached.fetched_at,
            terminal_since: cached.terminal_since,
            cache_version: Some(cached.version),
        },
        valid_to: cached.uid.valid_to().0.try_into().ok(),
        generator_hash: signed_for.and(listing.signer).map(|signer| signer.hash),
        order_type: *signed_for,
        fee_amount: listing.fee_amount,
        creation_date: listing.created_at,
    };
    let statement = "
        with f as (
            select * from json_to_recordset($2) as f(
                order_uid text, status text, executed_sell_amount text, executed_buy_amount text, executed_fee text,
                kind text, receiver text, sell_amount text, buy_amount text, fetched_at bigint, terminal_since bigint,
                cache_version integer, valid_to integer, generator_hash text, order_type text, fee_amount text,
                creation_date bigint)
        ), contradicted as (
            delete from cow_cache.order_uid_cache c using f
            where f.status = 'open' and c.chain_id = $1 and c.order_uid = f.order_uid
        ), terminal as (
            insert into cow_cache.order_uid_cache (
                chain_id, order_uid, status, fetched_at, executed_sell_amount, executed_buy_amount, executed_fee,
                kind, receiver, sell_amount, buy_amount, valid_to, terminal_since, cache_version)
            select $1, order_uid, status, fetched_at, executed_sell_amount, executed_buy_amount, executed_fee,
                   kind, receiver, sell_amount, buy_amount, valid_to, terminal_since, cache_version
            from f where status <> 'open'
            on conflict (chain_id, order_uid) do update set
                (status, fetched_at, executed_sell_amount, executed_buy_amount, executed_fee, kind, receiver,
                 sell_amount, buy_amount, valid_to, terminal_since, cache_version)
              = (excluded.status, excluded.fetched_at, excluded.executed_sell_amount, excluded.executed_buy_amount,
                 excluded.executed_fee, excluded.kind, excluded.receiver, excluded.sell_amount, excluded.buy_amount,
                 excluded.valid_to, excluded.terminal_since, excluded.cache_version)
        ), refreshed as (
            update cow_cache.composable_order c set
                (status, fetched_at, executed_sell_amount, executed_buy_amount, executed_fee, terminal_since, cache_version)
              = (f.status, f.fetched_at, f.executed_sell_amount, f.executed_buy_amount, f.executed_fee,
                 f.terminal_since, f.cache_version)
            from f where c.chain_id = $1 and c.order_uid = f.order_uid
        )
        insert into cow_cache.composable_order (
            chain_id, order_uid, owner, generator_hash, order_type, status, sell_amount, buy_amount, fee_amount, valid_to,
            creation_date, executed_sell_amount, executed_buy_amount, executed_fee, fetched_at, terminal_since, cache_version)
        select $1, order_uid, '0x' || substr(order_uid, 67, 40), generator_hash, order_type, status, sell_amount,
               buy_amount, fee_amount, valid_to, creation_date, executed_sell_amount, executed_buy_amount, executed_fee,
               fetched_at, terminal_since, cache_version
        from f where generator_hash is not null
        on conflict (chain_id, order_uid) do nothing";
    sql.execute(statement, &[&chain, &fetched.iter().map(saved).collect::<Vec<_>>()]).await.map(drop)
}

/// The owner's cached orders that name one of `hashes`, by UID, after `after`.
pub async fn signed_orders(
    sql: &impl Sql,
    chain: ChainId,
    owner: Address,
    hashes: &[B256],
    after: Option<OrderUid>,
    limit: usize,
) -> Result<Vec<SignedOrder>, DbError> {
    #[derive(Deserialize)]
    struct Signed {
        #[serde(flatten)]
        terms: Terms,
        generator_hash: B256,
        creation_date: Timestamp,
    }
    let query = "
        with owned as materialized (
            select order_uid, sell_amount, buy_amount, fee_amount, generator_hash, creation_date
            from cow_cache.composable_order where chain_id = $1 and owner = $2 and generator_hash = any($3)
        )
        select * from owned where order_uid > coalesce($4, '') order by order_uid limit $5";
    let rows: Vec<Lenient<Signed>> = sql.rows(query, &[&chain, &owner, &hashes, &after, &limit]).await?;
    let order = |row: Signed| SignedOrder { terms: row.terms, hash: row.generator_hash, created_at: row.creation_date };
    Ok(rows.into_iter().filter_map(Lenient::readable).map(order).collect())
}

/// How much of an owner's history is in the cache.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Drain {
    pub next_offset: u64,
    pub fully_drained: bool,
    /// The newest creation time that is covered, once `fully_drained`.
    pub delta_cursor: Option<Timestamp>,
}

pub async fn drain(sql: &impl Sql, chain: ChainId, owner: Address) -> Result<Drain, DbError> {
    let query =
        "select next_offset, fully_drained, delta_cursor from cow_cache.owner_drain where chain_id = $1 and owner = $2";
    Ok(sql.rows(query, &[&chain, &owner]).await?.pop().unwrap_or_default())
}

pub async fn save_drain(sql: &impl Sql, chain: ChainId, owner: Address, drain: Drain) -> Result<(), DbError> {
    let statement = "
        insert into cow_cache.owner_drain (chain_id, owner, next_offset, fully_drained, delta_cursor, last_attempt_at)
        values ($1, $2, $3, $4, $5, $6)
        on conflict (chain_id, owner) do update set
            (next_offset, fully_drained, delta_cursor, last_attempt_at) = ($3, $4, $5, $6)";
    let Drain { next_offset, fully_drained, delta_cursor } = drain;
    sql.execute(statement, &[&chain, &owner, &next_offset, &fully_drained, &delta_cursor, &Timestamp::now()])
        .await
        .map(drop)
}
