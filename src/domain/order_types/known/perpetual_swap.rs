//! Keeps swapping whichever of two tokens the owner holds more of.

use crate::domain::order_types::{Decoded, Definition, Input, Orders, Param};

inventory::submit!(Definition::decoded("PerpetualSwap", 2, decode));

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
