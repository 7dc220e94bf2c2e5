//! What events and calls tell us about a generator.

use alloy::primitives::{Address, B256, Bytes};

use super::{input::LimitHit, order_types::OrderType, poll::NextPoll};
use crate::domain::{
    ids::{Amount, BlockNumber, EventId, Timestamp},
    order::Terms,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Creation {
    pub event_id: EventId,
    pub owner: Address,
    pub handler: Address,
    pub salt: B256,
    pub static_input: Bytes,
    pub hash: B256,
    pub order_type: OrderType,
    pub constants: Vec<B256>,
    pub merkle_root: Option<B256>,
    pub proof: Vec<B256>,
    pub event_limit: Option<LimitHit>,
    pub tx_hash: B256,
    pub block_number: BlockNumber,
    pub block_timestamp: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RootSet {
    pub event_id: EventId,
    pub owner: Address,
    pub root: B256,
    pub block_number: BlockNumber,
    pub block_timestamp: Timestamp,
}

/// What ComposableCoW said of a generator at one block.
#[derive(Clone, Debug)]
pub struct Authorisation {
    pub event_id: EventId,
    pub authorised: bool,
    pub cabinet: Option<Amount>,
    pub block_number: BlockNumber,
    pub block_timestamp: Timestamp,
}

#[derive(Clone, Debug)]
pub struct Poll {
    pub event_id: EventId,
    pub block_number: BlockNumber,
    pub block_timestamp: Timestamp,
    pub next: NextPoll,
    /// The reason given with `PollNever`.
    pub never: Option<String>,
    pub exhausted: bool,
    pub order: Option<Terms>,
    /// The sell token and the buy token of `order`.
    pub tokens: Option<[Address; 2]>,
}
