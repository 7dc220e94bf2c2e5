//! One order, which becomes tradeable when a price reaches its strike.

use super::{Decoded, Definition, Input, Param};
use crate::domain::{
    chain::contracts::OrderData,
    order::{OrderKind, Schedule},
};

pub const DEFINITION: Definition = Definition::decoded("StopLoss", decode);

layout! {
    address sellToken;
    address buyToken;
    uint256 sellAmount;
    uint256 buyAmount;
    bytes32 appData;
    address receiver;
    bool isSellOrder;
    bool isPartiallyFillable;
    uint32 validTo;
    address sellTokenPriceOracle;
    address buyTokenPriceOracle;
    int256 strike;
    uint256 maxTimeSinceLastOracleUpdate;
}

fn decode(input: &Input<'_>) -> Option<Decoded> {
    let stop = Layout::decode(input)?;
    let kind = if stop.isSellOrder { OrderKind::Sell } else { OrderKind::Buy };
    let order = OrderData {
        sellToken: stop.sellToken,
        buyToken: stop.buyToken,
        receiver: stop.receiver,
        sellAmount: stop.sellAmount,
        buyAmount: stop.buyAmount,
        validTo: stop.validTo,
        appData: stop.appData,
        kind: kind.hash(),
        partiallyFillable: stop.isPartiallyFillable,
        ..OrderData::plain()
    };
    Some(Decoded::new(stop.params(), Schedule::single(order).into()))
}
