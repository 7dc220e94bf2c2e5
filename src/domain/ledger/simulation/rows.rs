//! What a client can read of an index, as plain values. The judge reads nothing else of it.

use std::{collections::BTreeMap, ops::Deref};

pub use crate::domain::{
    generator::{GeneratorStatus, outcome::LifecycleState as State},
    ledger::ChangeKind as EventKind,
    obstacle_kind::ObstacleKind,
    orderbook::listing::OrderStatus,
    part::{StatusReason, cause::Cause},
};
use alloy::primitives::Address;
use serde_json::Value;

use crate::domain::{
    chain::events::{FlashLoan, Trade},
    ids::{EventId, OrderUid},
    orderbook::listing::Intent,
};

#[derive(Clone, Debug, Default)]
pub struct Rows {
    pub generators: BTreeMap<EventId, Stamped<GeneratorRow>>,
    pub parts: BTreeMap<OrderUid, Stamped<PartRow>>,
    /// By block number and log index.
    pub trades: BTreeMap<(u64, u64), Stamped<Trade>>,
    /// By generator, kind and first block.
    pub obstacles: BTreeMap<(EventId, ObstacleKind, u64), Stamped<ObstacleRow>>,
    pub flash_loans: BTreeMap<OrderUid, (FlashLoan, Option<Intent>)>,
}

#[derive(Clone, Debug)]
pub struct Stamped<Row> {
    pub row: Row,
    pub updated_at_block: u64,
}

impl<Row> Deref for Stamped<Row> {
    type Target = Row;

    fn deref(&self) -> &Row {
        &self.row
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct GeneratorRow {
    pub resolved_owner: Option<Address>,
    pub status: GeneratorStatus,
    pub state: State,
    pub state_is_estimate: bool,
    pub end: Option<End>,
    pub orders_held_by: Option<EventId>,
    /// Under the names that GraphQL gives its fields.
    pub summary: Value,
}

/// When a generator ended. The bounds are inclusive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct End {
    pub at: u64,
    pub is_estimate: bool,
    pub after: u64,
    pub by: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PartRow {
    pub generator_id: EventId,
    pub number: Option<u32>,
    pub creation_date: u64,
    /// `None` for a candidate.
    pub status: Option<OrderStatus>,
    pub reason: Option<StatusReason>,
    pub status_is_estimate: bool,
    pub cause: Option<Cause>,
    pub sold: Option<u64>,
    pub bought: Option<u64>,
    pub fee: Option<u64>,
    pub fee_token: Option<Address>,
    pub quoted: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ObstacleRow {
    pub since: u64,
    pub until_block: Option<u64>,
    pub until: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EventRow {
    pub sequence: u64,
    pub kind: EventKind,
    pub owner: Address,
    pub generator_id: Option<EventId>,
    pub order_uid: Option<OrderUid>,
    pub block_number: u64,
    pub timestamp: u64,
    pub data: Value,
    pub retracts: Option<u64>,
}
