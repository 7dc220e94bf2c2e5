//! ComposableCowPoller's schedules, under which a funder pays for each of an owner's orders just in time.

use alloy::primitives::{Address, B256};
use serde::Serialize;

use crate::domain::ids::{Amount, BlockNumber, EventId};

/// A schedule's key. It includes the poller, because two pollers can issue the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ScheduleId {
    pub poller: Address,
    pub id: B256,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogPosition {
    pub block_number: BlockNumber,
    pub tx_index: u64,
    pub log_index: u64,
}

/// One registration of a schedule. After a revocation, the same id can be registered again in a later epoch.
#[derive(Clone, Debug, PartialEq)]
pub struct FundingSchedule {
    pub schedule: ScheduleId,
    pub auth_epoch: Amount,
    pub position: LogPosition,
    pub owner: Address,
    pub funder: Address,
    pub params_hash: B256,
    pub generator_id: Option<EventId>,
    pub revoked_block: Option<BlockNumber>,
    pub pulled_amount: Amount,
    pub updated_at_block: BlockNumber,
    pub revision: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ScheduleStatus {
    Live,
    Revoked,
}

impl FundingSchedule {
    pub fn key(&self) -> (ScheduleId, Amount) {
        (self.schedule, self.auth_epoch)
    }

    pub fn status(&self) -> ScheduleStatus {
        if self.revoked_block.is_some() { ScheduleStatus::Revoked } else { ScheduleStatus::Live }
    }
}

/// A pull or a revocation. Neither event names an epoch, so it belongs to the registration before it.
#[derive(Clone, Debug, PartialEq)]
pub struct FundingEvent {
    pub schedule: ScheduleId,
    pub position: LogPosition,
    /// The digest of the order that was pulled for. `None` for a revocation.
    pub order_digest: Option<B256>,
    pub amount: Amount,
}

impl FundingEvent {
    pub fn key(&self) -> (ScheduleId, LogPosition) {
        (self.schedule, self.position)
    }
}
