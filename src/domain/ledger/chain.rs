//! A chain's own record: its head, which blocks are indexed, and the work that spans all its generators.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::domain::{
    chain::blocks::{Block, BlockRange, BlockSet, Coverage, KeptBlock, Source},
    generator::{GeneratorState, input::Rules},
    ids::{BlockNumber, Epoch, EventId, Timestamp, WallTime},
    part::Clock,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChainRecord {
    pub epoch: Epoch,
    pub head: Option<Block>,
    /// The head when indexing first began. Only what happened after it gets events.
    pub first_head: Option<Block>,
    /// The first head after the last downtime. Everything before it counts as history.
    pub history_end: Option<Block>,
    pub coverage: Coverage,
    /// Blocks that a node may not have had yet when they were read. They are read again soon.
    pub doubtful: BlockSet,
    /// Blocks that were read before they were final. They are read again once they are.
    pub unverified: BlockSet,
    /// When history was last completed. `None` while some of it is missing.
    pub indexed_at: Option<WallTime>,
    pub reorgs: u64,
    /// The highest `updatedAtBlock` that may have been given out. The next one will be higher.
    pub stamp: BlockNumber,
    /// The number of commits that have given out an `updatedAtBlock`.
    pub revision: u64,
    /// The sequence number of the change log's last entry.
    pub sequence: u64,
    /// The highest `updatedAtBlock` of an entry that the change log no longer holds.
    pub forgotten_stamp: Option<BlockNumber>,
    /// The settings under which schedules are derived.
    pub rules: Option<Rules>,
    /// Set during a pass that derives every generator again. Those after this id are still to be done.
    pub replan_after: Option<EventId>,
    pub removal: Option<Removal>,
    /// Whether a reindex has kept observations that are still to be restored.
    pub is_rebuilding: bool,
}

/// Facts that are being removed, a slice in each commit. No new facts are accepted until that is done.
#[derive(Clone, Debug, PartialEq)]
pub struct Removal {
    pub cause: RemovalCause,
    pub blocks: BlockSet,
    /// Generators of those blocks that stay. It is not stored, because only a repair has any, and that is one transaction.
    pub spared: Vec<EventId>,
}

impl Removal {
    pub fn has_block(&self, block: BlockNumber) -> bool {
        self.blocks.overlaps(BlockRange::single(block))
    }

    pub fn has_generator(&self, generator: &GeneratorState) -> bool {
        self.has_block(generator.block_number) && !self.spared.contains(&generator.event_id)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RemovalCause {
    /// The blocks are no longer on the chain, so what was observed in them is removed too.
    Reorg,
    /// The blocks' events were stored wrongly.
    Repair,
    Reindex,
}

/// A commit's changes to the stored block hashes, which are used to detect reorgs.
#[derive(Default)]
pub struct BlockChanges {
    pub lost: BlockSet,
    pub kept: BTreeMap<BlockNumber, KeptBlock>,
    /// The hashes of blocks below this one and older than this time are dropped, unless the blocks hold facts.
    pub stale: Option<(BlockNumber, Timestamp)>,
    pub has_new_head: bool,
}

impl BlockChanges {
    pub fn keep(&mut self, block: Block, holds_facts: bool) {
        self.kept.entry(block.number).or_insert(KeptBlock { block, holds_facts }).holds_facts |= holds_facts;
    }
}

impl ChainRecord {
    pub fn head(&self) -> Block {
        self.head.unwrap_or_default()
    }

    pub fn history_end(&self) -> Block {
        self.history_end.unwrap_or_default()
    }

    pub fn clock(&self) -> Clock {
        let head = self.head();
        Clock {
            head: head.number,
            head_time: head.timestamp,
            trades_from: self.coverage.unbroken_from(Source::Trades, head.number),
            history_time: self.history_end().timestamp,
            first_time: self.first_head.unwrap_or_default().timestamp,
        }
    }

    /// Whether a removal that is under way takes this generator.
    pub fn is_removing(&self, generator: &GeneratorState) -> bool {
        self.removal.as_ref().is_some_and(|removal| removal.has_generator(generator))
    }

    pub fn has_due_work(&self) -> bool {
        self.removal.is_some() || self.replan_after.is_some() || self.is_rebuilding && self.indexed_at.is_some()
    }

    pub(super) fn configure(&mut self, sources: &BTreeMap<Source, BlockNumber>, rules: Rules) {
        self.coverage.configure(sources);
        if self.rules.replace(rules).is_some_and(|before| before != rules) {
            self.replan_all();
        }
    }

    pub(super) fn replan_all(&mut self) {
        self.replan_after = Some(EventId::default());
    }

    pub(super) fn unwind(&mut self, ancestor: Block) {
        let lost = BlockRange::onwards(ancestor.number.plus(1));
        let rewound = |block: Block| if block.number > ancestor.number { ancestor } else { block };
        (self.head, self.reorgs) = (Some(ancestor), self.reorgs + 1);
        (self.history_end, self.first_head) = (self.history_end.map(rewound), self.first_head.map(rewound));
        self.coverage.0.values_mut().for_each(|known| known.blocks.remove(lost));
        self.unverified.remove(lost);
        self.doubtful.remove(lost);
        // Logs that were read during the reorg may be from either branch, so read the blocks that are not final again.
        self.unverified.ranges().for_each(|range| self.doubtful.insert(range));
        self.removal = Some(Removal { cause: RemovalCause::Reorg, blocks: vec![lost].into(), spared: Vec::new() });
    }

    /// Begins a repair. The generators that it brings in count as history, because nobody has been polling them.
    pub(super) fn repair(&mut self, ranges: &[BlockRange], spared: &[EventId]) {
        self.history_end = self.head;
        self.removal =
            Some(Removal { cause: RemovalCause::Repair, blocks: ranges.to_vec().into(), spared: spared.to_vec() });
    }

    /// Begins a reindex. The cursors and the change log stay, so that clients who follow them miss nothing.
    pub(super) fn reindex(&mut self) {
        let Self { epoch, reorgs, stamp, revision, sequence, forgotten_stamp, .. } = *self;
        // The log is what keeps an event from being repeated. If it has been pruned, the past must get no events at
        // all.
        let first_head = if forgotten_stamp.is_some() { self.head.or(self.first_head) } else { self.first_head };
        let everything = vec![BlockRange::onwards(BlockNumber(0))].into();
        *self = Self {
            first_head,
            removal: Some(Removal { cause: RemovalCause::Reindex, blocks: everything, spared: Vec::new() }),
            is_rebuilding: true,
            ..Self { epoch, reorgs, stamp, revision, sequence, forgotten_stamp, ..Self::default() }
        };
    }

    pub(super) fn note_completeness(&mut self, now: WallTime) {
        let is_complete = self.history_end.is_some_and(|end| self.coverage.is_complete(end.number, |_| true));
        self.indexed_at = is_complete.then(|| self.indexed_at.unwrap_or(now));
    }
}
