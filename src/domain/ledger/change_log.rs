//! The log of a chain's commits: the timeline's events, and each public row that was withdrawn.

use alloy::primitives::{Address, B256};
use serde::{Deserialize, Serialize};

use super::{Draft, Event, Key, OrderEvents, Wanted};
use crate::domain::{
    ids::{Amount, BlockNumber, EventId, OrderUid, WallTime},
    obstacles::obstacle::ObstacleKind,
    part::Part,
};

const EXPIRED_AT_ONCE: usize = 2_000;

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

/// The key of a row that is neither a generator nor an order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LoggedRow {
    Obstacle(ObstacleKind, BlockNumber),
    Schedule(B256, Amount),
    Token(Address),
    Trade { block_number: BlockNumber, log_index: u64, tx_hash: B256 },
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
    pub recorded_at: WallTime,
}

/// What must be known of an entry to let it go.
#[derive(Clone, Copy, Debug)]
pub struct LogMark {
    pub sequence: u64,
    pub updated_at_block: BlockNumber,
}

impl Draft<'_> {
    pub(super) fn log(
        &mut self,
        kind: ChangeKind,
        generator_id: Option<EventId>,
        order_uid: Option<OrderUid>,
    ) -> &mut LogEntry {
        self.chain.sequence += 1;
        let (updated_at_block, revision) = self.stamp();
        self.effects.log.push_mut(LogEntry {
            sequence: self.chain.sequence,
            kind,
            generator_id,
            order_uid,
            row: None,
            event: None,
            updated_at_block,
            revision,
            recorded_at: self.now,
        })
    }

    /// The `updatedAtBlock` and the revision of whatever this commit changes.
    pub(super) fn stamp(&mut self) -> (BlockNumber, u64) {
        self.chain.revision = self.records.chain.revision + 1;
        (self.chain.stamp, self.chain.revision)
    }

    /// Also takes the stamp that new trades get.
    pub(super) fn log_withdrawals(&mut self) {
        let mut lost = Vec::new();
        for (before, _) in self.generators.changes().filter(|(_, after)| after.is_none()) {
            lost.extend(
                before.map(|gone| (ChangeKind::GeneratorWithdrawn, Some(gone.state.event_id.clone()), None, None)),
            );
        }
        for (before, after) in self.parts.changes().filter_map(|(before, after)| Some((before?, after))) {
            let is_order = |part: &Part| part.state.status.is_some();
            let kind = match after {
                _ if is_order(before) && !after.is_some_and(is_order) => ChangeKind::PartWithdrawn,
                None => ChangeKind::CandidateWithdrawn,
                Some(_) => continue,
            };
            lost.push((kind, Some(before.generator_id.clone()), Some(before.uid()), None));
        }
        let mut has_new_trades = false;
        for (before, after) in self.order_events.changes() {
            let [before, after] = [before, after].map(OrderEvents::public_trades);
            has_new_trades |= before != after;
            for trade in before.iter().filter(|trade| !after.contains(trade)) {
                let (block_number, log_index, tx_hash) = (trade.block_number, trade.log_index, trade.tx_hash);
                let row = LoggedRow::Trade { block_number, log_index, tx_hash };
                lost.push((ChangeKind::TradeWithdrawn, None, Some(trade.order_uid), Some(row)));
            }
        }
        for gone in self.obstacles.changes().filter_map(|(before, after)| before.filter(|_| after.is_none())) {
            let row = LoggedRow::Obstacle(gone.kind, gone.since_block);
            lost.push((ChangeKind::ObstacleWithdrawn, Some(gone.generator_id.clone()), None, Some(row)));
        }
        if has_new_trades {
            self.stamp();
        }
        lost.into_iter().for_each(|(kind, generator_id, uid, row)| self.log(kind, generator_id, uid).row = row);
    }

    pub(super) fn expire_log(&mut self) -> Result<(), Wanted> {
        self.need([Key::OldChanges(self.now.minus(self.policy.retention), EXPIRED_AT_ONCE)])?;
        let old = &self.records.old_changes;
        self.chain.forgotten_stamp = self.chain.forgotten_stamp.max(old.iter().map(|mark| mark.updated_at_block).max());
        self.effects.expired_log = old.iter().map(|mark| mark.sequence).max();
        Ok(())
    }
}
