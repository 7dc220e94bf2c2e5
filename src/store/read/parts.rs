//! Parts as people read them: as lines of a table, in groups for a chart, and as the fills of a statement.

pub mod fills;

use serde::{Deserialize, Serialize};

use crate::{
    domain::{
        ids::{Amount, EventId, OrderUid, Timestamp},
        orderbook::quote::Quote,
    },
    store::{
        DbError, Sql,
        binary::{from_columns, params, select},
    },
};

/// The most transactions that one line lists, so that they fit into a spreadsheet's cell.
const MOST_TRANSACTIONS: usize = 400;

pub struct PartLine {
    pub order_uid: OrderUid,
    pub part_number: Option<u64>,
    pub status: String,
    pub status_reason: Option<String>,
    pub status_is_estimate: bool,
    pub cause: Option<String>,
    pub window_start: Timestamp,
    pub creation_date_is_estimate: bool,
    pub sell_token: Option<String>,
    pub buy_token: Option<String>,
    pub sell_symbol: Option<String>,
    pub buy_symbol: Option<String>,
    pub sell_decimals: Option<u32>,
    pub buy_decimals: Option<u32>,
    pub sell_amount: Option<Amount>,
    pub buy_amount: Option<Amount>,
    pub executed_sell_amount: Option<Amount>,
    pub executed_buy_amount: Option<Amount>,
    pub executed_fee: Option<Amount>,
    pub executed_fee_token: Option<String>,
    /// The fee in whole tokens. `None` unless the part has traded and its whole fee is known.
    pub fee: Option<String>,
    pub fee_symbol: Option<String>,
    /// The time of its last fill.
    pub fill_time: Option<Timestamp>,
    /// The transactions of its fills, oldest first, with spaces between them.
    pub tx_hashes: Option<String>,
    pub quote: Option<Quote>,
}

from_columns!(PartLine {
    order_uid part_number status status_reason cause window_start sell_token buy_token sell_symbol buy_symbol
    sell_decimals buy_decimals sell_amount buy_amount executed_sell_amount executed_buy_amount executed_fee executed_fee_token
    fee fee_symbol fill_time tx_hashes creation_date_is_estimate status_is_estimate quote
});

/// A page of the generator's parts, in the order of its schedule.
pub async fn lines(
    sql: &impl Sql,
    id: &EventId,
    status: Option<&str>,
    after: Option<OrderUid>,
    limit: usize,
) -> Result<Vec<PartLine>, DbError> {
    let query = "
        select p.*, s.symbol as sell_symbol, s.decimals as sell_decimals, b.symbol as buy_symbol, b.decimals as buy_decimals,
               fills.*, (select quote from part q where (q.chain_id, q.order_uid) = (p.chain_id, p.order_uid))
        from (select * from part_order where conditional_order_generator_id = $1 and valid_to >= $2
              and (valid_to, order_uid) > ($2, $3) and ($5::text is null or status = $5) order by valid_to, order_uid limit $4) p
        left join token s on (s.chain_id, s.address) = (p.chain_id, p.sell_token)
        left join token b on (b.chain_id, b.address) = (p.chain_id, p.buy_token)
        cross join lateral (
            select max(block_timestamp) as fill_time, sum(fee)::text as fee, min(fee_symbol) as fee_symbol,
                   array_to_string((array_agg(tx_hash order by block_number, log_index))[:$6::integer], ' ') as tx_hashes
            from fill f where (f.chain_id, f.order_uid) = (p.chain_id, p.order_uid)
        ) fills
        order by valid_to, order_uid";
    let after = after.unwrap_or_default();
    select(sql, query, params![id, after.valid_to(), after, limit, status, MOST_TRANSACTIONS]).await
}

/// Parts that follow one another. Times are Unix seconds.
#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all(serialize = "camelCase"))]
#[schema(rename_all = "camelCase")]
pub struct PartGroup {
    /// The place of its first part, from 1.
    first: u64,
    parts: u64,
    opens_at: u64,
    closes_at: u64,
    filled: u64,
    expired: u64,
    cancelled: u64,
    open: u64,
    /// The mean price of its fills over their limit: 1.01 is 1% better.
    price_over_limit: Option<f64>,
    /// The same for the quotes of its parts that have one, whether they filled or not. Below 1, they missed the limit.
    quote_over_limit: Option<f64>,
}

/// The generator's parts in at most `most` groups of nearly equal size.
pub async fn groups(sql: &impl Sql, id: &EventId, most: u32) -> Result<Vec<PartGroup>, DbError> {
    let query = "
        select min(place) as first, count(*) as parts, min(opens_at) as opens_at, max(valid_to) + 1 as closes_at,
               count(*) filter (where status = 'fulfilled') as filled, count(*) filter (where status = 'expired') as expired,
               count(*) filter (where status = 'cancelled') as cancelled, count(*) filter (where status = 'open') as open,
               avg(price_over_limit) as price_over_limit, avg(quote_over_limit) as quote_over_limit
        from (
            select row_number() over (order by valid_to) as place, coalesce(opens_at, creation_date)::bigint as opens_at, valid_to, status,
                   executed_buy_amount::float8 * sell_amount::float8 / nullif(executed_sell_amount::float8 * buy_amount::float8, 0)
                       as price_over_limit,
                   case (quote).kind when 'sell' then quoted_amount::float8 / nullif(buy_amount::float8, 0)
                                     else sell_amount::float8 / nullif(quoted_amount::float8, 0) end as quote_over_limit
            from part where generator_id = $1
        ) parts
        group by (place - 1) * $2 / (select greatest(max(order_count), $2) from generator_state
                                     where chain_id = any(array(select chain_id from chain_state)) and event_id = $1)
        order by first";
    sql.rows(query, &[id, &most]).await
}
