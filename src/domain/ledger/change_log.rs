//! Names what a commit did. Withdrawals are always logged, and the rest only from the chain's first head on.

use std::time::Duration;

use alloy::primitives::{Address, B256};
use serde::{Deserialize, Serialize};

use super::{Draft, Key, Wanted};
use crate::domain::{
    generator::{Generator, GeneratorStatus},
    ids::{Amount, BlockNumber, EventId, OrderUid, WallTime},
    listing::OrderStatus,
    obstacle::ObstacleKind,
    part::{Part, Queue},
};

const RETENTION: Duration = Duration::from_secs(30 * 86_400);
const EXPIRED_AT_ONCE: usize = 2_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Created,
    Completed,
    Cancelled,
    Reactivated,
    GeneratorWithdrawn,
    PartPosted,
    PartTraded,
    PartExpired,
    PartCancelled,
    /// It is gone, or is a candidate again.
    PartWithdrawn,
    FlashLoanTraded,
    /// It is new, or a reorg has taken its end back.
    ObstacleOpened,
    ObstacleClosed,
    ObstacleWithdrawn,
    ScheduleWithdrawn,
    TokenWithdrawn,
}

impl ChangeKind {
    fn is_withdrawal(self) -> bool {
        use ChangeKind::*;
        matches!(self, GeneratorWithdrawn | PartWithdrawn | ObstacleWithdrawn | ScheduleWithdrawn | TokenWithdrawn)
    }
}

/// The key of a row that is neither a generator nor an order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LoggedRow {
    Obstacle(ObstacleKind, BlockNumber),
    Schedule(B256, Amount),
    Token(Address),
}

#[derive(Clone, Debug, PartialEq)]
pub struct LogEntry {
    pub sequence: u64,
    pub kind: ChangeKind,
    pub generator_id: Option<EventId>,
    pub order_uid: Option<OrderUid>,
    pub row: Option<LoggedRow>,
    pub updated_at_block: BlockNumber,
    pub revision: u64,
    pub recorded_at: WallTime,
}

/// What must be known of an entry to let it go.
#[derive(Clone, Copy, Debug)]
pub struct LogMark {
    pub sequence: u64,
    pub kind: ChangeKind,
    pub updated_at_block: BlockNumber,
}

impl Draft<'_> {
    pub(super) fn log(&mut self, kind: ChangeKind, generator_id: Option<&EventId>, order_uid: Option<OrderUid>) {
        self.chain.sequence += 1;
        let (updated_at_block, revision) = self.stamp();
        self.effects.log.push(LogEntry {
            sequence: self.chain.sequence,
            kind,
            generator_id: generator_id.cloned(),
            order_uid,
            row: None,
            updated_at_block,
            revision,
            recorded_at: self.now,
        });
    }

    pub(super) fn log_row(&mut self, kind: ChangeKind, generator_id: Option<&EventId>, row: LoggedRow) {
        self.log(kind, generator_id, None);
        self.effects.log.last_mut().into_iter().for_each(|entry| entry.row = Some(row));
    }

    /// The `updatedAtBlock` and the revision of whatever this commit changes.
    pub(super) fn stamp(&mut self) -> (BlockNumber, u64) {
        self.chain.revision = self.records.chain.revision + 1;
        (self.chain.stamp, self.chain.revision)
    }

    pub(super) fn is_watched(&self, block: BlockNumber) -> bool {
        self.chain.first_head.is_some_and(|first| block > first.number)
    }

    pub(super) fn log_generator(&mut self, id: &EventId) {
        let (before, after) = (self.records.generators.get(id), self.generators.get(id));
        let status = |generator: &Generator| generator.public.order_status;
        // What the first read of the contract finds is history.
        let was_watched = |generator: &Generator| {
            self.is_watched(generator.state.block_number)
                || !generator.state.history.stretches.is_empty() && generator.state.tally.unasked_count == 0
        };
        let kind = match (before, after) {
            (Some(_), None) => ChangeKind::GeneratorWithdrawn,
            (None, Some(new)) if self.is_watched(new.state.block_number) => ChangeKind::Created,
            (Some(before), Some(after)) if status(before) != status(after) && was_watched(before) => {
                match status(after) {
                    GeneratorStatus::Active => ChangeKind::Reactivated,
                    GeneratorStatus::Completed => ChangeKind::Completed,
                    GeneratorStatus::Cancelled => ChangeKind::Cancelled,
                }
            }
            _ => return,
        };
        self.log(kind, Some(id), None);
    }

    pub(super) fn log_part(&mut self, uid: OrderUid) {
        let (before, after) = (self.records.parts.get(&uid), self.parts.get(&uid));
        let status = |part: Option<&Part>| part.and_then(|part| part.state.status);
        let Some(part) = after.or(before).filter(|_| status(before) != status(after)) else { return };
        let first_answer = self.records.jobs.get(&uid).is_some_and(|job| job.queue == Some(Queue::First));
        let parent_is_watched = self.records.generators.get(&part.generator_id).is_some_and(|parent| {
            self.is_watched(parent.state.block_number) || !parent.state.history.stretches.is_empty()
        });
        let watched = self.chain.first_head.is_some_and(|first| match first_answer {
            true => part.available_at() > first.timestamp,
            false => part.valid_to() > first.timestamp && parent_is_watched,
        });
        let kind = match status(after) {
            None => ChangeKind::PartWithdrawn,
            Some(OrderStatus::Open) if watched && status(before).is_none() => ChangeKind::PartPosted,
            Some(OrderStatus::Expired) if watched => ChangeKind::PartExpired,
            Some(OrderStatus::Cancelled) if watched => ChangeKind::PartCancelled,
            // A fill is logged with its trade.
            _ => return,
        };
        let generator_id = part.generator_id.clone();
        self.log(kind, Some(&generator_id), Some(uid));
    }

    pub(super) fn log_trades(&mut self, uid: OrderUid) {
        let public = self.records.order_events.get(&uid).filter(|stored| stored.matched);
        let Some((events, part)) = self.order_events.get(&uid).zip(self.parts.get(&uid)) else { return };
        let new = events.trades.iter().filter(|trade| public.is_none_or(|stored| !stored.trades.contains(trade)));
        let (count, generator_id) =
            (new.filter(|trade| self.is_watched(trade.block_number)).count(), part.generator_id.clone());
        (0..count).for_each(|_| self.log(ChangeKind::PartTraded, Some(&generator_id), Some(uid)));
    }

    pub(super) fn expire_log(&mut self) -> Result<(), Wanted> {
        self.need([Key::OldChanges(self.now.minus(RETENTION), EXPIRED_AT_ONCE)])?;
        let old = &self.records.old_changes;
        let withdrawals = old.iter().filter(|mark| mark.kind.is_withdrawal());
        self.chain.forgotten_stamp =
            self.chain.forgotten_stamp.max(withdrawals.map(|mark| mark.updated_at_block).max());
        self.effects.expired_log = old.iter().map(|mark| mark.sequence).max();
        Ok(())
    }
}
