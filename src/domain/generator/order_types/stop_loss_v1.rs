//! The stop-loss of 2023. Its order is valid to the end of a time bucket, so it yields a new one in each bucket.

use super::{Decoded, Definition, Input, Orders, Param};

pub const DEFINITION: Definition = Definition { config_name: "StopLossV1", ..Definition::decoded("StopLoss", decode) };

layout! {
    address sellToken;
    address buyToken;
    uint256 sellAmount;
    uint256 buyAmount;
    bytes32 appData;
    address receiver;
    bool isSellOrder;
    bool isPartiallyFillable;
    uint32 validityBucketSeconds;
    address sellTokenPriceOracle;
    address buyTokenPriceOracle;
    int256 strike;
    uint256 maxTimeSinceLastOracleUpdate;
}

fn decode(input: &Input<'_>) -> Option<Decoded> {
    Some(Decoded::new(Layout::decode(input)?.params(), Orders::Polled))
}
