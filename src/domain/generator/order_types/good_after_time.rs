//! One order from a start time on. Its poster picks the buy amount, so only the orderbook shows it.

use super::{Decoded, Definition, Input, Orders, Param};

pub const DEFINITION: Definition = Definition::decoded("GoodAfterTime", decode);

layout! {
    address sellToken;
    address buyToken;
    address receiver;
    uint256 sellAmount;
    uint256 minSellBalance;
    uint256 startTime;
    uint256 endTime;
    bool allowPartialFill;
    bytes priceCheckerPayload;
    bytes32 appData;
}

fn decode(input: &Input<'_>) -> Option<Decoded> {
    Some(Decoded::new(Layout::decode(input)?.params(), Orders::Polled))
}
