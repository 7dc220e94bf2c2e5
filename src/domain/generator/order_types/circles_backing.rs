//! One order that buys backing for a Circles token. What it sells is fixed in the handler.

use alloy::primitives::{Address, U256};

use super::{Decoded, Definition, Input, Orders, Param};
use crate::domain::{chain::contracts::OrderData, order::Schedule};

pub const DEFINITION: Definition =
    Definition { constants: &["SELL_TOKEN()", "SELL_AMOUNT()"], ..Definition::decoded("CirclesBackingOrder", decode) };

layout! {
    address buyToken;
    uint256 buyAmount;
    uint32 validTo;
    bytes32 appData;
}

fn decode(input: &Input<'_>) -> Option<Decoded> {
    let backing = Layout::decode(input)?;
    let mut params = backing.params();
    // If the handler's constants could not be read, the order can still be found by polling.
    let &[sell_token, sell_amount] = input.constants else {
        return Some(Decoded::new(params, Orders::Polled));
    };
    let order = OrderData {
        sellToken: Address::from_word(sell_token),
        buyToken: backing.buyToken,
        receiver: input.owner,
        sellAmount: U256::from_be_bytes(sell_amount.0),
        buyAmount: backing.buyAmount,
        validTo: backing.validTo,
        appData: backing.appData,
        ..OrderData::plain()
    };
    params.insert("sellToken".into(), order.sellToken.json());
    params.insert("sellAmount".into(), order.sellAmount.json());
    Some(Decoded::new(params, Schedule::single(order).into()))
}
