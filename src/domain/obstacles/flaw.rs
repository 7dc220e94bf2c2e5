//! Faults in an order's own terms, for which the orderbook refuses it whoever posts it.

use std::time::Duration;

use strum::VariantArray;

use crate::domain::{chain::contracts::OrderData, ids::Timestamp};

/// The orderbook accepts an order only if the time that it has left is between these two.
const SHORTEST_VALIDITY: Duration = Duration::from_secs(60);
const LONGEST_VALIDITY: Duration = Duration::from_secs(31_557_600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, VariantArray)]
pub enum Flaw {
    SellsNothing,
    BuysNothing,
    SameToken,
    SignedFee,
    Expired,
    WindowTooShort,
    ValidityTooLong,
}

impl Flaw {
    /// The first flaw in an order that its handler offers at `now`.
    pub fn of_order(order: &OrderData, now: Timestamp) -> Option<Self> {
        let flaws = [
            (Self::SellsNothing, order.sellAmount.is_zero()),
            (Self::BuysNothing, order.buyAmount.is_zero()),
            (Self::SameToken, order.sellToken == order.buyToken),
            (Self::SignedFee, !order.feeAmount.is_zero()),
            (Self::Expired, u64::from(order.validTo) < now.0),
        ];
        flaws.into_iter().find_map(|(flaw, applies)| applies.then_some(flaw))
    }

    /// The flaw in the timing of an order that has been on offer since `available_at`, if it has one.
    pub fn of_window(available_at: Timestamp, valid_to: Timestamp, now: Timestamp) -> Option<Self> {
        if valid_to.since(available_at) < SHORTEST_VALIDITY {
            Some(Self::WindowTooShort)
        } else {
            (valid_to.since(now) > LONGEST_VALIDITY).then_some(Self::ValidityTooLong)
        }
    }

    pub fn from_detail(detail: &str) -> Option<Self> {
        Self::VARIANTS.iter().copied().find(|flaw| flaw.detail() == detail)
    }

    /// The `detail` of the obstacle that reports it.
    pub fn detail(self) -> &'static str {
        match self {
            Self::SellsNothing => "the order sells nothing",
            Self::BuysNothing => "the order buys nothing",
            Self::SameToken => "the order buys the token that it sells",
            Self::SignedFee => "the order has a signed fee",
            Self::Expired => "the order's deadline has passed",
            Self::WindowTooShort => "the order is valid for a minute or less",
            Self::ValidityTooLong => "the order is valid for over a year",
        }
    }

    pub fn advice(self) -> &'static str {
        match self {
            Self::SellsNothing => {
                "The owner can add funds if the order sells its whole balance, or else replace the order."
            }
            Self::BuysNothing | Self::SameToken | Self::SignedFee => {
                "The owner can replace the order, because the orderbook refuses these terms."
            }
            Self::Expired => "The owner can renew the order with a later deadline, or remove it.",
            Self::WindowTooShort => {
                "The owner can choose a longer window, because the orderbook refuses an order with under a minute left."
            }
            Self::ValidityTooLong => {
                "The owner can choose an earlier deadline, because the orderbook refuses one that is over a year away."
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_orderbook_takes_an_order_with_between_a_minute_and_a_year_left() {
        let flaws = [159, 160, 31_557_700, 31_557_701]
            .map(|valid_to| Flaw::of_window(Timestamp(100), Timestamp(valid_to), Timestamp(100)));
        assert_eq!(flaws, [Some(Flaw::WindowTooShort), None, None, Some(Flaw::ValidityTooLong)]);
    }
}
