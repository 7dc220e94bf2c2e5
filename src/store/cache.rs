//! The `cow_cache` schema: what the orderbook said, kept across reindexing and shared with the reference.

use alloy::primitives::{Address, B256};

use super::{
    DbError, Sql,
    binary::{Columns, FromColumns, Outcome, from_columns, params, select, select_with, to_columns},
    commit::records::intent,
};
use crate::domain::{
    generator::order_types::OrderType,
    ids::{ChainId, OrderUid, Timestamp, WallTime},
    order::Terms,
    orderbook::{
        answers::SignedOrder,
        listing::{Details, Listing, Progress},
        quote::{Quote, QuoteAnswer},
        trust::{CLOCK_TOLERANCE, Cached},
    },
};

fn cached(row: &Columns<'_>) -> Outcome<Cached> {
    let unversioned = Cached::unversioned(row.get("order_uid")?, Progress::from_columns(row)?, row.get("fetched_at")?);
    Ok(Cached {
        intent: intent(row, "sell_amount", "buy_amount")?,
        details: match row.get::<Option<String>>("app_code")? {
            Some(code) => Some(Details {
                fee_token: row.get("executed_fee_token")?,
                app_code: code.parse().unwrap_or_default(),
                pre_hook: row.get("pre_hook")?,
            }),
            None => None,
        },
        quote: quote(row)?,
        terminal_since: row.get::<Option<_>>("terminal_since")?.or(unversioned.terminal_since),
        version: row.get::<Option<_>>("cache_version")?.unwrap_or(unversioned.version),
        ..unversioned
    })
}

fn quote(row: &Columns<'_>) -> Outcome<QuoteAnswer> {
    Ok(match row.get::<Option<bool>>("has_quote")? {
        None => QuoteAnswer::Unknown,
        Some(false) => QuoteAnswer::Absent,
        Some(true) => QuoteAnswer::Given(Quote {
            kind: row.get("quote_kind")?,
            sell_amount: row.get("quote_sell_amount")?,
            buy_amount: row.get("quote_buy_amount")?,
            fee_amount: row.get("quote_fee_amount")?,
        }),
    })
}

/// Loads the newer of each UID's two possible rows. Other programs write here too, so a row that cannot be read counts
/// as a miss.
pub async fn load(sql: &impl Sql, chain: ChainId, uids: &[OrderUid]) -> Result<Vec<Cached>, DbError> {
    let query = "
        select newest.* from unnest($2::text[]) as wanted(uid), lateral (
            select order_uid, status, executed_sell_amount, executed_buy_amount, executed_fee, kind, receiver,
                   sell_amount, buy_amount, fetched_at, terminal_since, cache_version, executed_fee_token, app_code,
                   pre_hook, has_quote, quote_kind, quote_sell_amount, quote_buy_amount, quote_fee_amount
            from cow_cache.order_uid_cache where chain_id = $1 and order_uid = uid
            union all
            select order_uid, status, executed_sell_amount, executed_buy_amount, executed_fee, null, null,
                   null, null, fetched_at, terminal_since, cache_version, executed_fee_token, app_code, pre_hook,
                   has_quote, quote_kind, quote_sell_amount, quote_buy_amount, quote_fee_amount
            from cow_cache.composable_order where chain_id = $1 and order_uid = uid
            order by fetched_at desc, kind limit 1
        ) newest";
    Ok(select_with(sql, query, params![chain, uids], |row| Ok(cached(row).ok())).await?.into_iter().flatten().collect())
}

pub struct Fetched {
    pub cached: Cached,
    pub listing: Listing,
    /// Set for an order from its owner's history that names a generator.
    pub signed_for: Option<OrderType>,
}

to_columns!(Fetched {
    + order_uid = |row| row.cached.uid,
    + owner = |row| row.cached.uid.owner(),
    + valid_to = |row| Some(row.cached.uid.valid_to()).filter(|time| i32::try_from(time.0).is_ok()),
    + status = |row| row.cached.progress.status,
    + executed_sell_amount = |row| row.cached.progress.executed_sell_amount,
    + executed_buy_amount = |row| row.cached.progress.executed_buy_amount,
    + executed_fee = |row| row.cached.progress.executed_fee,
    + fetched_at = |row| row.cached.fetched_at,
    + terminal_since = |row| row.cached.terminal_since,
    + cache_version = |row| row.cached.version,
    + executed_fee_token = |row| row.cached.details.and_then(|details| details.fee_token),
    + app_code = |row| row.cached.details.as_ref().map(|details| details.app_code.as_str()),
    + pre_hook = |row| row.cached.details.and_then(|details| details.pre_hook),
    + has_quote = |row| (row.cached.quote != QuoteAnswer::Unknown).then_some(row.cached.quote != QuoteAnswer::Absent),
    + quote_kind = |row| row.cached.quote.given().map(|quote| quote.kind),
    + quote_sell_amount = |row| row.cached.quote.given().map(|quote| quote.sell_amount),
    + quote_buy_amount = |row| row.cached.quote.given().map(|quote| quote.buy_amount),
    + quote_fee_amount = |row| row.cached.quote.given().map(|quote| quote.fee_amount),
    + sell_token = |row| row.listing.tokens.map(|[sold, _]| sold),
    + buy_token = |row| row.listing.tokens.map(|[_, bought]| bought),
    + kind = |row| row.listing.intent.kind,
    + receiver = |row| row.listing.intent.receiver,
    + sell_amount = |row| row.listing.intent.sell_amount,
    + buy_amount = |row| row.listing.intent.buy_amount,
    + fee_amount = |row| row.listing.fee_amount,
    + creation_date = |row| row.listing.created_at,
    + creation_date_is_estimate = |row| row.listing.created_at_is_estimate,
    + generator_hash = |row| row.listing.signer.map(|signer| signer.hash),
    + order_type = |row| row.signed_for,
});

/// Saves responses in one statement, so that the two tables cannot disagree. `known` says which UIDs had a row.
///
/// If two responses are saved at once, the one that was requested later wins. A row dated after `now` was written under
/// a wrong clock, and is replaced.
pub async fn save(
    sql: &impl Sql,
    chain: ChainId,
    fetched: &[Fetched],
    known: impl Fn(&OrderUid) -> bool,
    now: WallTime,
) -> Result<(), DbError> {
    const ANSWER: &str = "status, fetched_at, executed_sell_amount, executed_buy_amount, executed_fee, terminal_since, cache_version, \
         executed_fee_token, app_code, pre_hook, has_quote, quote_kind, quote_sell_amount, quote_buy_amount, quote_fee_amount";
    const BY_UID: &str = "kind, receiver, sell_amount, buy_amount, valid_to";
    const SIGNED: &str = "owner, generator_hash, order_type, sell_amount, buy_amount, fee_amount, valid_to, creation_date, creation_date_is_estimate, sell_token, buy_token";
    let of = |alias: &str, columns: &str| format!("{alias}.{}", columns.replace(", ", &format!(", {alias}.")));
    let (new_answer, new_by_uid, refreshed) = (of("excluded", ANSWER), of("excluded", BY_UID), of("new", ANSWER));
    let statement = format!(
        "with terminal as (
             insert into cow_cache.order_uid_cache as c (chain_id, order_uid, {ANSWER}, {BY_UID})
             select $1, order_uid, {ANSWER}, {BY_UID} from unnest($2::cow_cache.order_uid_cache[])
             on conflict (chain_id, order_uid) do update set ({ANSWER}, {BY_UID}) = ({new_answer}, {new_by_uid})
                 where (c.fetched_at <= excluded.fetched_at or c.fetched_at > $6)
         ), contradicted as (
             delete from cow_cache.order_uid_cache c using unnest($3::cow_cache.order_uid_cache[]) new
             where c.chain_id = $1 and c.order_uid = new.order_uid and (c.fetched_at <= new.fetched_at or c.fetched_at > $6)
         ), refreshed as (
             update cow_cache.composable_order c set ({ANSWER}, sell_token, buy_token) = ({refreshed}, new.sell_token, new.buy_token)
             from unnest($4::cow_cache.composable_order[]) new
             where c.chain_id = $1 and c.order_uid = new.order_uid and (c.fetched_at <= new.fetched_at or c.fetched_at > $6)
         )
         insert into cow_cache.composable_order as c (chain_id, order_uid, {ANSWER}, {SIGNED})
         select $1, order_uid, {ANSWER}, {SIGNED} from unnest($5::cow_cache.composable_order[])
         on conflict (chain_id, order_uid) do update set ({ANSWER}, sell_token, buy_token) = ({new_answer}, excluded.sell_token, excluded.buy_token)
             where (c.fetched_at <= excluded.fetched_at or c.fetched_at > $6)"
    );
    let (terminal, open): (Vec<_>, Vec<_>) = fetched.iter().partition(|row| row.cached.progress.status.is_terminal());
    let (signed, unsigned): (Vec<_>, Vec<_>) = fetched.iter().partition(|row| row.signed_for.is_some());
    let [open, unsigned] =
        [open, unsigned].map(|rows| Vec::from_iter(rows.into_iter().filter(|row| known(&row.cached.uid))));
    let latest = now.plus(CLOCK_TOLERANCE);
    sql.execute(&statement, params![chain, terminal, open, unsigned, signed, latest]).await.map(drop)
}

/// A page of the owner's cached orders that name one of `hashes`, sorted by UID and starting after `after`.
pub async fn signed_orders(
    sql: &impl Sql,
    chain: ChainId,
    owner: Address,
    hashes: &[B256],
    after: Option<String>,
    limit: usize,
) -> Result<SignedOrderPage, DbError> {
    let query = "
        with owned as materialized (
            select order_uid, sell_amount, buy_amount, fee_amount, null::text as kind, generator_hash, creation_date, sell_token, buy_token,
                   coalesce(creation_date_is_estimate, false) as creation_date_is_estimate
            from cow_cache.composable_order where chain_id = $1 and owner = $2 and generator_hash = any($3)
        )
        select * from owned where order_uid > coalesce($4, '') order by order_uid limit $5";
    let order = |row: &Columns<'_>| -> Outcome<_> {
        Ok(SignedOrder {
            tokens: row.get::<Option<_>>("sell_token")?.zip(row.get("buy_token")?).map(Into::into),
            terms: Terms::from_columns(row)?,
            hash: row.get("generator_hash")?,
            created_at: row.get("creation_date")?,
            created_at_is_estimate: row.get("creation_date_is_estimate")?,
        })
    };
    let read = |row: &Columns<'_>| Ok((row.get::<String>("order_uid")?, order(row).ok()));
    let rows = select_with(sql, query, params![chain, owner, hashes, after, limit], read).await?;
    let next = rows.get(limit - 1).map(|(uid, _)| uid.clone());
    Ok(SignedOrderPage { orders: rows.into_iter().filter_map(|(_, order)| order).collect(), next })
}

pub struct SignedOrderPage {
    /// The rows that could be read.
    pub orders: Vec<SignedOrder>,
    /// The key after which the next page begins, if there may be one.
    pub next: Option<String>,
}

/// How much of an owner's history is in the cache.
#[derive(Clone, Copy, Debug, Default)]
pub struct Drain {
    pub next_offset: u64,
    pub fully_drained: bool,
    /// The newest creation time that is covered, once `fully_drained`.
    pub delta_cursor: Option<Timestamp>,
}

from_columns!(Drain { next_offset fully_drained delta_cursor });

pub async fn drain(sql: &impl Sql, chain: ChainId, owner: Address) -> Result<Drain, DbError> {
    let query =
        "select next_offset, fully_drained, delta_cursor from cow_cache.owner_drain where chain_id = $1 and owner = $2";
    Ok(select(sql, query, params![chain, owner]).await?.pop().unwrap_or_default())
}

pub async fn save_drain(
    sql: &impl Sql,
    chain: ChainId,
    owner: Address,
    drain: Drain,
    now: WallTime,
) -> Result<(), DbError> {
    let statement = "
        insert into cow_cache.owner_drain (chain_id, owner, next_offset, fully_drained, delta_cursor, last_attempt_at)
        values ($1, $2, $3, $4, $5, $6)
        on conflict (chain_id, owner) do update set
            (next_offset, fully_drained, delta_cursor, last_attempt_at) = ($3, $4, $5, $6)";
    let Drain { next_offset, fully_drained, delta_cursor } = drain;
    sql.execute(statement, params![chain, owner, next_offset, fully_drained, delta_cursor, now]).await.map(drop)
}
