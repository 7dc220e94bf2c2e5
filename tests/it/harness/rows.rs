//! Queries for the rows that tests look at most.

use cow_indexer::devnet::{Generator, Order};

/// One row for each creation of these params, oldest first.
pub fn generator(generator: &Generator, columns: &str) -> String {
    format!("select {columns} from programmatic_order where hash = '{}' order by event_id", generator.hash)
}

/// Its candidates and discrete orders, by `validTo`.
pub fn parts(generator: &Generator, columns: &str) -> String {
    format!(
        "select {columns} from part_order where conditional_order_generator_id in
         (select event_id from conditional_order_generator where hash = '{}') order by sort_key",
        generator.hash
    )
}

pub fn order(order: &Order, columns: &str) -> String {
    format!("select {columns} from part_order where order_uid = '{}'", order.uid())
}

/// A TWAP's executed sell amount, buy amount and fee.
pub const TOTALS: &str =
    "additional_data->>'executedSellAmount', additional_data->>'executedBuyAmount', additional_data->>'executedFee'";
/// An order's status and what was executed.
pub const PROGRESS: &str = "status, executed_sell_amount, executed_buy_amount, executed_fee";
