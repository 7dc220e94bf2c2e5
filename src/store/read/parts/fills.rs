//! A user's fills in the order of time, a slice at a time.

use alloy::primitives::Address;
use serde::Serialize;

use crate::domain::ids::{ChainId, Timestamp};
use crate::store::{
    DbError, Sql,
    binary::{from_columns, params, select, select_column},
};

/// Whose fills to list, and which.
#[derive(Clone, Copy)]
pub struct Scope {
    /// A user, or one of a user's proxies or adapters.
    pub owner: Address,
    pub chain: Option<ChainId>,
    /// The first and the last second of the period.
    pub from: Timestamp,
    pub to: Timestamp,
}

/// One fill. An amount in whole tokens is null if its token does not give its decimals.
#[derive(Default, Serialize, utoipa::ToSchema)]
pub struct Fill {
    /// In UTC. Null if it is not known yet.
    #[schema(example = "2026-02-03T14:05:09Z")]
    time: Option<String>,
    #[schema(example = "mainnet")]
    chain: Option<String>,
    /// The generator's type, or `FlashLoan`.
    #[schema(example = "TWAP")]
    order_type: String,
    order_uid: String,
    /// Null while only the orderbook has reported the fill.
    tx_hash: Option<String>,
    #[schema(example = "USDC")]
    sell_symbol: Option<String>,
    #[schema(example = "WETH")]
    buy_symbol: Option<String>,
    /// In whole tokens.
    #[schema(example = "200")]
    sell_amount: Option<String>,
    #[schema(example = "0.066")]
    buy_amount: Option<String>,
    /// Whole buy tokens for one whole sell token.
    #[schema(example = "0.00033")]
    price: Option<String>,
    /// The price that the orderbook's quote at posting promised, after the network fee. Null without a quote.
    #[schema(example = "0.0003296")]
    quoted_price: Option<String>,
    /// How much better than that quote it did, in basis points. Negative if worse.
    #[schema(example = "12.14")]
    versus_quote_bps: Option<String>,
    /// The whole order's fee on its first fill, and 0 on later ones. The amounts already allow for it. Null if unknown.
    #[schema(example = "0.412")]
    fee: Option<String>,
    #[schema(example = "USDC")]
    fee_symbol: Option<String>,
    /// In the token's smallest unit.
    #[schema(example = "200000000")]
    sell_units: String,
    #[schema(example = "66000000000000000")]
    buy_units: Option<String>,
    #[schema(example = "412000")]
    fee_units: Option<String>,
    sell_token: Option<String>,
    buy_token: Option<String>,
    fee_token: Option<String>,
    #[schema(example = 1)]
    chain_id: u32,
    /// The account that traded, which may be a proxy or an adapter.
    owner: String,
    /// The `eventId` of its generator. Null for a flash loan.
    conditional_order_generator_id: Option<String>,
    #[schema(example = 3)]
    part_number: Option<u64>,
    #[schema(example = "CoW Swap")]
    app_code: Option<String>,
    #[serde(skip)]
    pub position: Position,
}

/// A fill's sort key, for paging. The default comes before every fill.
#[derive(Clone, Default)]
pub struct Position {
    sort_time: u64,
    chain_id: ChainId,
    sort_block: u64,
    sort_log: u64,
    order_uid: String,
    sort_hash: String,
}

from_columns!(Position { sort_time chain_id sort_block sort_log order_uid sort_hash });
from_columns!(Fill {
    time chain order_type order_uid tx_hash sell_symbol buy_symbol sell_amount buy_amount price fee fee_symbol sell_units
    buy_units fee_units sell_token buy_token fee_token chain_id owner conditional_order_generator_id part_number app_code
    quoted_price versus_quote_bps
    ..position: Position,
});

/// The next fills after `after`. One whose time is unknown counts as within the period if its order's window overlaps
/// that.
pub async fn list(sql: &impl Sql, scope: Scope, after: &Position, limit: usize) -> Result<Vec<Fill>, DbError> {
    // The inner query sorts all the user's later fills, so it selects only their keys.
    let query = r#"
           with slice as materialized (
               select * from (
                   select coalesce(block_timestamp, window_start) as sort_time, chain_id, coalesce(block_number, 0) as sort_block,
                          coalesce(log_index, 0) as sort_log, order_uid, coalesce(tx_hash, '') as sort_hash
                   from fill
                   where $1 in (owner, resolved_owner) and ($2::integer is null or chain_id = $2)
                     and coalesce(block_timestamp, valid_to) >= $3 and coalesce(block_timestamp, window_start) <= $4
               ) keys
               where (sort_time, chain_id, sort_block, sort_log, order_uid, sort_hash) > ($5, $6, $7, $8, $9, $10)
               order by 1, 2, 3, 4, 5, 6 limit $11
           )
           select slice.*, f.* from slice, lateral (
               select to_char(time at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"') as time, chain, order_type, tx_hash,
                      sell_symbol, buy_symbol, sell_amount::text, buy_amount::text, price::text, fee::text, fee_symbol,
                      sell_units::text, buy_units::text, fee_units::text, sell_token, buy_token, fee_token, owner,
                      conditional_order_generator_id, part_number, app_code, quoted_price::text, versus_quote_bps::text
               from fill
               where (chain_id, order_uid) = (slice.chain_id, slice.order_uid)
                 and (coalesce(block_number, 0), coalesce(log_index, 0), coalesce(tx_hash, '')) = (sort_block, sort_log, sort_hash)
               limit 1
           ) f
           order by 1, 2, 3, 4, 5, 6"#;
    let Scope { owner, chain, from, to } = scope;
    let Position { sort_time, chain_id, sort_block, sort_log, order_uid, sort_hash } = after;
    let values =
        params![owner, chain, from, to, sort_time, chain_id, sort_block, sort_log, order_uid, sort_hash, limit];
    select(sql, query, values).await
}

/// The chains on which the past orders or trades of one of the user's generators are still being fetched.
pub async fn chains_lacking_history(sql: &impl Sql, owner: Address) -> Result<Vec<ChainId>, DbError> {
    let query =
        "select distinct chain_id from conditional_order_generator g join generator_state using (chain_id, event_id)
                 where $1 in (g.owner, resolved_owner) and (not history_backfilled or unscanned is distinct from null)";
    select_column(sql, query, params![owner]).await
}

/// The reasons why a statement may lack fills although its chains' history is indexed.
#[derive(Default)]
pub struct Gaps {
    /// The user has a generator whose past parts are not read, and a later trade that is no known part.
    pub has_unmatched_trade: bool,
    /// The user has a generator that can be restarted unseen, and not all owners' past trades are fetched yet.
    pub awaits_trade_scan: bool,
    /// The user has a polled generator, and its newer orders are still to be read from the orderbook.
    pub awaits_orderbook: bool,
}

from_columns!(Gaps { has_unmatched_trade awaits_trade_scan awaits_orderbook });

pub async fn gaps(sql: &impl Sql, Scope { owner, chain, from, to }: Scope) -> Result<Gaps, DbError> {
    // A UID is 0x, a digest of 64 digits, and then its owner.
    let query = "
        with own as materialized (
            select chain_id, s.owner, s.block_number, polled and not needs_history as may_lack_parts, needs_history, start
            from conditional_order_generator g join generator_state s using (chain_id, event_id)
            where $1 in (g.owner, resolved_owner) and ($2::integer is null or chain_id = $2)
        )
        select exists (
                   select from (select chain_id, owner, min(block_number) as since from own where may_lack_parts group by 1, 2) o
                   join unmatched_trade t
                     on t.chain_id = o.chain_id and substr(t.order_uid, 67, 40) = substr(o.owner, 3) and t.block_number >= o.since
                   where coalesce(t.block_timestamp between $3 and $4, true)
               ) as has_unmatched_trade,
               exists (
                   select from own join partial_trade_scan scan using (chain_id)
                   where start is not null and scan.blocks && int8range(own.block_number, null)
               ) as awaits_trade_scan,
               exists (
                   select from own join owner_history using (chain_id, owner) where needs_history and stale is not null
               ) as awaits_orderbook";
    Ok(select(sql, query, params![owner, chain, from, to]).await?.pop().unwrap_or_default())
}
