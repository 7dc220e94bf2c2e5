//! Sells the fees that a vault has collected in one token.

use super::{Decoded, Definition, Input, Orders, Param};

pub const DEFINITION: Definition = Definition::decoded("ERC4626CowSwapFeeBurner", decode);

layout! {
    address tokenIn;
}

fn decode(input: &Input<'_>) -> Option<Decoded> {
    Some(Decoded::new(Layout::decode(input)?.params(), Orders::Polled))
}
