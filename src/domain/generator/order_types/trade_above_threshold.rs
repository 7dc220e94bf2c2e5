//! Sells the whole balance each time it reaches a threshold.

use super::{Decoded, Definition, Input, Orders, Param};

pub const DEFINITION: Definition = Definition::decoded("TradeAboveThreshold", decode);

layout! {
    address sellToken;
    address buyToken;
    address receiver;
    uint32 validityBucketSeconds;
    uint256 threshold;
    bytes32 appData;
}

fn decode(input: &Input<'_>) -> Option<Decoded> {
    Some(Decoded::new(Layout::decode(input)?.params(), Orders::Polled))
}
