//! Sells whatever balance the owner has.

use super::{Decoded, Definition, Input, Orders, Param};

pub const DEFINITION: Definition = Definition::decoded("SwapOrderHandler", decode);

layout! {
    address sellToken;
    address buyToken;
    address receiver;
    uint32 validityPeriod;
    bytes32 appData;
}

fn decode(input: &Input<'_>) -> Option<Decoded> {
    Some(Decoded::new(Layout::decode(input)?.params(), Orders::Polled))
}
