//! Counts and sums over a generator's parts, adjusted at each change of one.

use alloy::primitives::{Address, U512};

use crate::domain::{
    ids::Amount,
    orderbook::listing::OrderStatus,
    part::{Part, job::Queue},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub order_count: u64,
    pub settled_count: u64,
    pub fulfilled_count: u64,
    pub expired_count: u64,
    pub cancelled_count: u64,
    /// Parts from history that await the orderbook's first answer.
    pub unasked_count: u64,
    /// Parts that have traded and whose whole fee is not known.
    pub unknown_fee_count: u64,
    /// Parts of which the orderbook reports a trade that we have not indexed yet.
    pub awaited_trade_count: u64,
    pub sold: U512,
    pub bought: U512,
    /// The sum of the fees regardless of their tokens, as the reference computes it.
    pub fees: U512,
    /// Sorted by token, and without zero amounts.
    pub fees_by_token: Vec<FeeTotal>,
    pub quoted: QuotedFills,
}

/// Sums over the filled parts that have a quote.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct QuotedFills {
    pub quoted_count: u64,
    /// What their quotes said that they would sell.
    pub promised_sold: U512,
    pub promised_bought: U512,
    /// What they did sell.
    pub delivered_sold: U512,
    pub delivered_bought: U512,
}

impl QuotedFills {
    fn of(part: &Part) -> Option<Self> {
        let quote = part.facts.quote.filter(|_| part.state.status == Some(OrderStatus::Fulfilled))?;
        let (sold, bought) = quote.exchange_for(&part.terms)?;
        Some(Self {
            quoted_count: 1,
            promised_sold: U512::from(sold.0),
            promised_bought: U512::from(bought.0),
            delivered_sold: U512::from(part.state.executed_sell_amount?.0),
            delivered_bought: U512::from(part.state.executed_buy_amount?.0),
        })
    }

    /// How much better than their quotes they did, in hundredths of a percent, to two decimals.
    ///
    /// A sell order sells what was promised and a buy order buys it, so one of the two gains is always zero.
    pub fn gain_in_bps(&self) -> Option<f64> {
        let excess = |delivered: U512, promised: U512| {
            let share = f64::from(delivered.abs_diff(promised)) / f64::from(promised);
            (!promised.is_zero()).then_some(if delivered < promised { -share } else { share })
        };
        let gain =
            excess(self.delivered_bought, self.promised_bought)? - excess(self.delivered_sold, self.promised_sold)?;
        // Adding zero turns a negative zero into a plain one.
        Some((gain * 1e6).round() / 100.0 + 0.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FeeTotal {
    /// `None` for fees whose token the orderbook has not named.
    pub token: Option<Address>,
    pub amount: U512,
}

impl Tally {
    /// One part's contribution to the tally.
    pub fn of(part: &Part) -> Self {
        let wide = |amount: Option<Amount>| U512::from(amount.unwrap_or_default().0);
        let (is, fees) = (|status| (part.state.status == Some(status)).into(), wide(part.state.executed_fee));
        Self {
            order_count: 1,
            settled_count: part.is_settled().into(),
            fulfilled_count: is(OrderStatus::Fulfilled),
            expired_count: is(OrderStatus::Expired),
            cancelled_count: is(OrderStatus::Cancelled),
            unasked_count: part.job.is_some_and(|job| job.queue == Some(Queue::First)).into(),
            unknown_fee_count: part.has_unknown_fee().into(),
            awaited_trade_count: part.facts.book_is_ahead().into(),
            sold: wide(part.state.executed_sell_amount),
            bought: wide(part.state.executed_buy_amount),
            fees,
            fees_by_token: Vec::from_iter(
                (!fees.is_zero()).then_some(FeeTotal { token: part.fee_token, amount: fees }),
            ),
            quoted: QuotedFills::of(part).unwrap_or_default(),
        }
    }

    /// The parts that are neither candidates nor open.
    pub fn ended_count(&self) -> u64 {
        self.fulfilled_count + self.expired_count + self.cancelled_count
    }

    pub fn add(&mut self, other: Self) {
        self.combine(other, u64::saturating_add, U512::saturating_add);
    }

    pub fn subtract(&mut self, other: Self) {
        self.combine(other, u64::saturating_sub, U512::saturating_sub);
    }

    fn combine(&mut self, other: Self, count: fn(u64, u64) -> u64, sum: fn(U512, U512) -> U512) {
        let mut fees_by_token = std::mem::take(&mut self.fees_by_token);
        for FeeTotal { token, amount } in other.fees_by_token {
            let place = fees_by_token.binary_search_by_key(&token, |fee| fee.token).unwrap_or_else(|place| {
                fees_by_token.insert(place, FeeTotal { token, amount: U512::ZERO });
                place
            });
            fees_by_token[place].amount = sum(fees_by_token[place].amount, amount);
        }
        fees_by_token.retain(|fee| !fee.amount.is_zero());
        *self = Self {
            order_count: count(self.order_count, other.order_count),
            settled_count: count(self.settled_count, other.settled_count),
            fulfilled_count: count(self.fulfilled_count, other.fulfilled_count),
            expired_count: count(self.expired_count, other.expired_count),
            cancelled_count: count(self.cancelled_count, other.cancelled_count),
            unasked_count: count(self.unasked_count, other.unasked_count),
            unknown_fee_count: count(self.unknown_fee_count, other.unknown_fee_count),
            awaited_trade_count: count(self.awaited_trade_count, other.awaited_trade_count),
            sold: sum(self.sold, other.sold),
            bought: sum(self.bought, other.bought),
            fees: sum(self.fees, other.fees),
            fees_by_token,
            quoted: QuotedFills {
                quoted_count: count(self.quoted.quoted_count, other.quoted.quoted_count),
                promised_sold: sum(self.quoted.promised_sold, other.quoted.promised_sold),
                promised_bought: sum(self.quoted.promised_bought, other.quoted.promised_bought),
                delivered_sold: sum(self.quoted.delivered_sold, other.quoted.delivered_sold),
                delivered_bought: sum(self.quoted.delivered_bought, other.quoted.delivered_bought),
            },
        };
    }
}
