//! ComposableCowPoller's schedules, under which a funder pays for each of an owner's orders just in time.

use alloy::primitives::{Address, B256, U256};
use serde::Serialize;

use crate::domain::{
    chain::{
        events::Log,
        periphery::{Pulled, ScheduleRegistered, ScheduleRevoked},
    },
    facts::Facts,
    ids::{Amount, BlockNumber, EventId},
};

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

/// Turns the pollers' logs into facts. The logs need no timestamps.
pub fn facts<'a>(logs: impl IntoIterator<Item = &'a Log>) -> Facts {
    let mut facts = Facts::default();
    for log in logs {
        let position = LogPosition { block_number: log.block_number, tx_index: log.tx_index, log_index: log.log_index };
        let schedule = |id| ScheduleId { poller: log.address, id };
        if let Some(event) = log.decode::<ScheduleRegistered>() {
            facts.registrations.push(FundingSchedule {
                schedule: schedule(event.id),
                auth_epoch: Amount(U256::from(event.authEpoch)),
                position,
                owner: event.owner,
                funder: event.funder,
                params_hash: event.paramsHash,
                generator_id: None,
                revoked_block: None,
                pulled_amount: Amount::default(),
                updated_at_block: BlockNumber(0),
                revision: 0,
            });
        } else if let Some(Pulled { id, orderDigest, amount }) = log.decode() {
            let (order_digest, amount) = (Some(orderDigest), Amount(amount));
            facts.funding_events.push(FundingEvent { schedule: schedule(id), position, order_digest, amount });
        } else if let Some(ScheduleRevoked { id, .. }) = log.decode() {
            let (order_digest, amount) = (None, Amount::default());
            facts.funding_events.push(FundingEvent { schedule: schedule(id), position, order_digest, amount });
        } else {
            continue;
        }
        let timestamp = log.timestamp.unwrap_or_default();
        facts.funding_blocks.push(crate::domain::chain::blocks::Block {
            number: log.block_number,
            hash: log.block_hash,
            timestamp,
        });
    }
    facts
}
