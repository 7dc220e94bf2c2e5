//! Keeps swapping whichever of two tokens the owner holds more of.

use super::{Decoded, Definition, Input, Orders, Param};

pub const DEFINITION: Definition = Definition::decoded("PerpetualSwap", decode);

layout! {
    address tokenA;
    address tokenB;
    uint32 validityBucketSeconds;
    uint256 halfSpreadBps;
    bytes32 appData;
}

fn decode(input: &Input<'_>) -> Option<Decoded> {
    Some(Decoded::new(Layout::decode(input)?.params(), Orders::Polled))
}
