//! Sells the fees that a vault has collected in one token.

use crate::domain::order_types::{Decoded, Definition, Input, Orders, Param};

inventory::submit!(Definition::decoded("ERC4626CowSwapFeeBurner", 7, decode));

layout! {
    address tokenIn;
}

fn decode(input: &Input<'_>) -> Option<Decoded> {
    Some(Decoded::new(Layout::decode(input)?.params(), Orders::Polled))
}
