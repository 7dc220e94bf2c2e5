//! Sells whatever balance the owner has.

use crate::domain::order_types::{Decoded, Definition, Input, Orders, Param};

inventory::submit!(Definition::decoded("SwapOrderHandler", 6, decode));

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
