//! What a generator sets out to trade, and when.

use alloy::primitives::Address;
use serde_json::{Map, Value};

use crate::domain::{
    ids::{Amount, Timestamp},
    order::{Cadence, OrderKind, Schedule},
};

/// The terms from a generator's input. A field is `None` if the order type does not fix it. Amounts are those of one
/// order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct OrderTerms {
    pub sell_token: Option<Address>,
    pub buy_token: Option<Address>,
    pub kind: Option<OrderKind>,
    pub sell_amount: Option<Amount>,
    pub buy_amount: Option<Amount>,
    pub count: Option<u32>,
    pub starts_at: Option<Timestamp>,
    pub ends_at: Option<Timestamp>,
    pub cadence: Option<Cadence>,
}

impl OrderTerms {
    pub fn of_schedule(schedule: &Schedule) -> Self {
        let (order, starts_at) = schedule.part(0);
        Self {
            sell_token: Some(order.sellToken),
            buy_token: Some(order.buyToken),
            kind: Some(order.order_kind()),
            sell_amount: Some(Amount(order.sellAmount)),
            buy_amount: Some(Amount(order.buyAmount)),
            count: Some(schedule.count()),
            starts_at,
            ends_at: Some(schedule.last_valid_to()),
            cadence: schedule.cadence(),
        }
    }

    /// The terms of a polled type. Handlers use the same names for their fields, so no type needs its own code for
    /// this.
    pub fn of_params(params: &Map<String, Value>) -> Self {
        fn field<T: std::str::FromStr>(params: &Map<String, Value>, name: &str) -> Option<T> {
            params.get(name)?.as_str()?.parse().ok()
        }
        let time = |name| field(params, name).filter(|time| *time < Timestamp::NEVER);
        let sell_amount = field(params, "sellAmount").map(Amount);
        let buys = params.get("isSellOrder") == Some(&Value::Bool(false));
        Self {
            sell_token: field(params, "sellToken").or_else(|| field(params, "tokenIn")),
            buy_token: field(params, "buyToken"),
            kind: sell_amount.map(|_| if buys { OrderKind::Buy } else { OrderKind::Sell }),
            sell_amount,
            buy_amount: field(params, "buyAmount").map(Amount),
            starts_at: time("startTime"),
            ends_at: time("endTime"),
            ..Self::default()
        }
    }

    /// The number, from 1, of the scheduled order that closes at `valid_to`.
    pub fn number_of(&self, valid_to: Timestamp) -> Option<u32> {
        let cadence = self.cadence?;
        Some(cadence.index(cadence.closing(self.starts_at?), valid_to)? + 1)
    }
}
