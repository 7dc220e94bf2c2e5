//! The columns that describe a part's outcome. `status` derives them.

use serde::{Deserialize, Serialize};

use crate::domain::{ids::Amount, orderbook::listing::OrderStatus};

/// A candidate has the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OrderState {
    pub status: Option<OrderStatus>,
    pub status_reason: Option<StatusReason>,
    /// Whether we cannot tell if the part expired or was cancelled with its generator.
    pub status_is_estimate: bool,
    pub executed_sell_amount: Option<Amount>,
    pub executed_buy_amount: Option<Amount>,
    pub executed_fee: Option<Amount>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StatusReason {
    Filled,
    PartiallyFilled,
    NeverPosted,
    PostedNotFilled,
    ParentRemoved,
    Invalidated,
    CancelledOnOrderbook,
}
