//! Sells equal parts at equal intervals.

use alloy::primitives::U256;

use super::{Decoded, Definition, Input, Orders, Param};
use crate::domain::{chain::contracts::OrderData, ids::Timestamp, order::Schedule};

const LONGEST_INTERVAL_SECONDS: u32 = 365 * 86_400;

pub const DEFINITION: Definition = Definition::decoded("TWAP", decode);

layout! {
    address sellToken;
    address buyToken;
    address receiver;
    uint256 partSellAmount;
    uint256 minPartLimit;
    uint256 t0;
    uint256 n;
    uint256 t;
    uint256 span;
    bytes32 appData;
}

fn decode(input: &Input<'_>) -> Option<Decoded> {
    let mut twap = Layout::decode(input)?;
    let uses_cabinet = twap.t0.is_zero();
    if uses_cabinet {
        twap.t0 = input.cabinet;
    }
    let orders = schedule(&twap).map_or_else(Orders::Rejected, Orders::from);
    Some(Decoded { params: twap.params(), orders, uses_cabinet })
}

/// Validates the input as the contract does, in the same order and with the same messages.
fn schedule(twap: &Layout) -> Result<Schedule, &'static str> {
    let require = |holds: bool, fault| if holds { Ok(()) } else { Err(fault) };
    let within = |value: U256, least: u32, most: u32, fault| {
        u32::try_from(value).ok().filter(|value| (least..=most).contains(value)).ok_or(fault)
    };
    require(twap.sellToken != twap.buyToken, "same token")?;
    require(!twap.sellToken.is_zero() && !twap.buyToken.is_zero(), "invalid token")?;
    require(!twap.partSellAmount.is_zero(), "invalid part sell amount")?;
    require(!twap.minPartLimit.is_zero(), "invalid min part limit")?;
    let start = within(twap.t0, 0, u32::MAX - 1, "invalid start time")?;
    let count = within(twap.n, 2, u32::MAX, "invalid num parts")?;
    let interval = within(twap.t, 1, LONGEST_INTERVAL_SECONDS, "invalid frequency")?;
    let span = within(twap.span, 0, interval, "invalid span")?;

    let window = if span == 0 { interval } else { span };
    let first = OrderData {
        sellToken: twap.sellToken,
        buyToken: twap.buyToken,
        receiver: twap.receiver,
        sellAmount: twap.partSellAmount,
        buyAmount: twap.minPartLimit,
        validTo: start.checked_add(window - 1).ok_or("validTo does not fit in 32 bits")?,
        appData: twap.appData,
        ..OrderData::plain()
    };
    Ok(Schedule::repeating(first, Timestamp(start.into()), interval, count))
}
