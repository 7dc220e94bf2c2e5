//! The quote that the orderbook stored when an order was posted, and what it says of the order's limit.
//!
//! We never ask for a new quote, because CoW's terms of use forbid that for analytics.

use alloy::primitives::{U256, ruint::UintTryFrom};

use crate::domain::{
    decimal::U1024,
    format::{incomplete_share, percent},
    ids::Amount,
    obstacle_kind::ObstacleKind,
    order::{OrderKind, Terms},
};

/// An order that misses the market is too small if its fee is over one part in this many, or 5%, of what it sells.
const TOLERATED_FEE_SHARE: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quote {
    /// The kind of the order that was quoted.
    pub kind: OrderKind,
    /// It includes the fee for a sell order, and does not for a buy order.
    pub sell_amount: Amount,
    pub buy_amount: Amount,
    /// The network fee, in the sell token.
    pub fee_amount: Amount,
}

/// What a response says of an order's quote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QuoteAnswer {
    /// The response is of a kind that never has quotes, such as a page of an owner's orders.
    #[default]
    Unknown,
    /// The order has none, as when no solver could price it.
    Absent,
    Given(Quote),
}

impl QuoteAnswer {
    /// The one of the two that says more. An order's quote never changes, so their age does not matter.
    pub fn or(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unknown, _) | (Self::Absent, Self::Given(_)) => other,
            _ => self,
        }
    }

    pub fn given(self) -> Option<Quote> {
        if let Self::Given(quote) = self { Some(quote) } else { None }
    }
}

/// How a quote failed to meet an order's limit.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortfall {
    /// `TooSmall` or `Price`.
    pub kind: ObstacleKind,
    /// By how much, as the end of a sentence.
    pub detail: String,
}

impl Quote {
    /// What it promised for the whole order after the network fee: the buy tokens that a sell order gets, or the sell
    /// tokens that a buy order pays. `None` if the quote is for nothing, or the result fits no token amount.
    ///
    /// It is rounded against the owner, so it meets the limit exactly when the orderbook's own comparison does.
    pub fn amount_for(&self, order: &Terms) -> Option<Amount> {
        let [sell, buy, fee] = [self.sell_amount, self.buy_amount, self.fee_amount].map(wide);
        let promised = match self.kind {
            OrderKind::Sell => buy.saturating_sub((fee * buy).checked_div(sell)?) * wide(order.sell_amount) / sell,
            OrderKind::Buy if buy.is_zero() => return None,
            OrderKind::Buy => ((sell + fee) * wide(order.buy_amount)).div_ceil(buy),
        };
        U256::uint_try_from(promised).ok().map(Amount)
    }

    /// What it promised that the order would sell and buy.
    pub fn exchange_for(&self, order: &Terms) -> Option<(Amount, Amount)> {
        let promised = self.amount_for(order)?;
        Some(match self.kind {
            OrderKind::Sell => (order.sell_amount, promised),
            OrderKind::Buy => (promised, order.buy_amount),
        })
    }

    /// `None` if the order was inside the market.
    pub fn shortfall(&self, order: &Terms) -> Option<Shortfall> {
        let (promised, fee) = (wide(self.amount_for(order)?), wide(self.fee_amount));
        let (more, less, sold) = match self.kind {
            OrderKind::Sell => (wide(order.buy_amount), promised, wide(self.sell_amount)),
            OrderKind::Buy => (promised, wide(order.sell_amount), wide(self.sell_amount) + fee),
        };
        if more <= less {
            return None;
        }
        // For both kinds, this is how far the quoted price lay below the limit price.
        let gap = incomplete_share(f64::from(more - less) / f64::from(more));
        let market = format!("the market was {gap} short of its limit when it was posted");
        Some(if fee * U1024::from(TOLERATED_FEE_SHARE) <= sold {
            Shortfall { kind: ObstacleKind::Price, detail: market }
        } else if fee >= sold {
            let times = percent(f64::from(fee) / f64::from(sold));
            let detail = format!("the network fee was {times} of the amount sold when it was posted");
            Shortfall { kind: ObstacleKind::TooSmall, detail }
        } else {
            let share = incomplete_share(f64::from(fee) / f64::from(sold));
            let detail = format!("{market}, after a network fee of {share} of the amount sold");
            Shortfall { kind: ObstacleKind::TooSmall, detail }
        })
    }
}

fn wide(amount: Amount) -> U1024 {
    U1024::from(amount.0)
}

#[cfg(test)]
mod tests {
    use super::{ObstacleKind::*, OrderKind::*, *};

    fn case(kind: OrderKind, quote: [u64; 3], limit: [u64; 2]) -> (Quote, Terms) {
        let amount = |units: u64| Amount(U256::from(units));
        let ([sell_amount, buy_amount, fee_amount], [to_sell, to_buy]) = (quote.map(amount), limit.map(amount));
        let terms = Terms { sell_amount: to_sell, buy_amount: to_buy, ..Terms::default() };
        (Quote { kind, sell_amount, buy_amount, fee_amount }, terms)
    }

    fn verdict(kind: OrderKind, quote: [u64; 3], limit: [u64; 2]) -> Option<ObstacleKind> {
        let (quote, terms) = case(kind, quote, limit);
        quote.shortfall(&terms).map(|shortfall| shortfall.kind)
    }

    #[test]
    fn a_limit_that_the_quote_just_meets_is_inside_the_market() {
        assert_eq!([1_980, 1_981].map(|least| verdict(Sell, [1_000, 2_000, 10], [1_000, least])), [None, Some(Price)]);
        assert_eq!([1_010, 1_009].map(|most| verdict(Buy, [1_000, 2_000, 10], [most, 2_000])), [None, Some(Price)]);
    }

    #[test]
    fn an_order_is_too_small_only_if_it_misses_the_market_with_a_fee_of_over_a_twentieth() {
        let sells = |fee, least| verdict(Sell, [1_000, 2_000, fee], [1_000, least]);
        assert_eq!([sells(50, 2_000), sells(51, 2_000), sells(500, 1_000)], [Some(Price), Some(TooSmall), None]);
        let buys = |fee| verdict(Buy, [950, 2_000, fee], [900, 2_000]);
        assert_eq!([buys(50), buys(51)], [Some(Price), Some(TooSmall)]);
    }

    #[test]
    fn the_text_says_by_how_much_and_when() {
        let detail = |fee| {
            let (quote, terms) = case(Sell, [1_000, 1_940, fee], [1_000, 2_000]);
            quote.shortfall(&terms).unwrap().detail
        };
        assert_eq!(
            [0, 100, 3_000].map(detail),
            [
                "the market was 3% short of its limit when it was posted",
                "the market was 12.7% short of its limit when it was posted, after a network fee of 10% of the amount sold",
                "the network fee was 300% of the amount sold when it was posted",
            ]
        );
    }

    #[test]
    fn a_quote_for_another_amount_is_scaled_and_an_absurd_one_promises_nothing() {
        let promised = |kind, quote, limit| {
            let (quote, terms) = case(kind, quote, limit);
            quote.amount_for(&terms).map(|amount| amount.0.to::<u64>())
        };
        assert_eq!([promised(Sell, [3, 10, 0], [2, 1]), promised(Buy, [10, 3, 0], [1, 2])], [Some(6), Some(7)]);
        assert_eq!([promised(Sell, [0, 10, 1], [2, 1]), promised(Buy, [10, 0, 1], [1, 2])], [None, None]);
        let (most, (quote, terms)) = (Amount(U256::MAX), case(Buy, [1, 1, 1], [1, 1]));
        assert_eq!(Quote { sell_amount: most, fee_amount: most, ..quote }.shortfall(&terms), None);
    }
}
