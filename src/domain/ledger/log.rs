//! The entries of the change log: the timeline's events, and notices of deleted rows.

use std::fmt::Display;

use alloy::primitives::{Address, B256};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::domain::{
    ids::{Amount, BlockNumber, EventId, OrderUid, Timestamp},
    obstacle_kind::ObstacleKind,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ChangeKind {
    Created,
    PartPosted,
    PartTraded,
    PartExpired,
    PartCancelled,
    ObstacleOpened,
    ObstacleClosed,
    Completed,
    Cancelled,
    FlashLoanTraded,
    Retracted,
    GeneratorWithdrawn,
    /// A discrete order is gone, or is a candidate again.
    PartWithdrawn,
    CandidateWithdrawn,
    TradeWithdrawn,
    ObstacleWithdrawn,
    ScheduleWithdrawn,
    TokenWithdrawn,
}

impl ChangeKind {
    pub fn is_withdrawal(self) -> bool {
        self > Self::Retracted
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LogEntry {
    pub sequence: u64,
    pub kind: ChangeKind,
    pub generator_id: Option<EventId>,
    pub order_uid: Option<OrderUid>,
    pub row: Option<LoggedRow>,
    pub event: Option<Event>,
    pub updated_at_block: BlockNumber,
    pub revision: u64,
    /// The head's time when the entry was written. Retention uses it, so that a jump of the machine's clock cannot
    /// delete anything.
    pub recorded_at: Timestamp,
}

impl LogEntry {
    /// An entry whose position in the log is filled in when it is appended.
    pub(super) fn new(kind: ChangeKind, generator_id: Option<EventId>, order_uid: Option<OrderUid>) -> Self {
        let (sequence, updated_at_block, revision, recorded_at) = Default::default();
        Self {
            sequence,
            kind,
            generator_id,
            order_uid,
            row: None,
            event: None,
            updated_at_block,
            revision,
            recorded_at,
        }
    }
}

/// The key of a deleted row that is neither a generator nor an order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LoggedRow {
    Obstacle(ObstacleKind, BlockNumber),
    Schedule(B256, Amount),
    Token(Address),
    Trade { block_number: BlockNumber, log_index: u64, tx_hash: B256 },
}

/// Identifies what an event says, such as that one part has expired. A retraction has the key of the event that it
/// undoes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventKey(pub String);

impl EventKey {
    pub(super) fn new(kind: ChangeKind, subject: impl Display) -> Self {
        Self(format!("{} {subject}", <&str>::from(kind)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub key: EventKey,
    pub owner: Address,
    pub resolved_owner: Option<Address>,
    pub tx_hash: Option<B256>,
    pub block_number: BlockNumber,
    pub timestamp: Timestamp,
    pub data: Value,
    pub retracts: Option<u64>,
}

/// An event that is in the log already.
#[derive(Clone, Debug)]
pub struct PastEvent {
    pub key: EventKey,
    pub sequence: u64,
    pub kind: ChangeKind,
    pub generator_id: Option<EventId>,
    pub order_uid: Option<OrderUid>,
    pub owner: Address,
    pub resolved_owner: Option<Address>,
    pub data: Value,
}
