//! A chain's own record: its head, which blocks are indexed, and the work that spans all its generators.

use super::{Draft, Key, Wanted};
use crate::domain::{
    chain::blocks::{Block, BlockRange, BlockSet, Coverage, KeptBlock, Source},
    facts::{Covered, Head, Recheck},
    generator::plan::Rules,
    ids::{BlockNumber, Epoch, EventId, WallTime},
    part::Clock,
};

const GENERATORS_AT_ONCE: usize = 500;
const TRADE_BLOCKS_AT_ONCE: usize = 500;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChainRecord {
    pub epoch: Epoch,
    pub head: Option<Block>,
    /// The first head of all. The change log starts after it.
    pub first_head: Option<Block>,
    /// The first head after the last stretch that nobody watched. What lies before it is history.
    pub history_end: Option<Block>,
    pub coverage: Coverage,
    /// Blocks that get a second look: soon, and once they are final.
    pub doubtful: BlockSet,
    pub unverified: BlockSet,
    /// When history was last completed.
    pub indexed_at: Option<WallTime>,
    pub reorgs: u64,
    /// The highest `updatedAtBlock` issued, and the number of commits that raised a row's.
    pub stamp: BlockNumber,
    pub revision: u64,
    /// The change log's last entry, and the highest stamp of one that it no longer holds.
    pub sequence: u64,
    pub forgotten_stamp: Option<BlockNumber>,
    /// The settings under which generators are outlined, and how far they have been applied to the stored ones.
    pub rules: Option<Rules>,
    pub replan_after: Option<EventId>,
    /// Unmatched trades from this block on are to be offered to their owners' generators again.
    pub rematch_from: Option<BlockNumber>,
}

impl Draft<'_> {
    pub(super) fn head(&self) -> Block {
        self.chain.head.unwrap_or_default()
    }

    pub(super) fn history_end(&self) -> Block {
        self.chain.history_end.unwrap_or_default()
    }

    pub(super) fn clock(&self) -> Clock {
        let head = self.head();
        Clock {
            head: head.number,
            head_time: head.timestamp,
            trades_from: self.chain.coverage.unbroken_from(Source::Trades, head.number),
            history_time: self.history_end().timestamp,
            wall: self.now,
        }
    }

    pub(super) fn start(&mut self) {
        self.chain.coverage.configure(self.policy.sources);
        if self.chain.rules.replace(self.policy.rules).is_some_and(|before| before != self.policy.rules) {
            self.chain.replan_after = Some(EventId::default());
        }
    }

    pub(super) fn record_heads(&mut self, heads: &[Head], with_facts: &[Block]) -> Result<(), Wanted> {
        for &Head { block, after_gap } in heads {
            (self.chain.head, self.chain.stamp) = (Some(block), self.chain.stamp.max(block.number));
            (self.effects.has_new_head, self.clock_moved) = (true, true);
            self.chain.first_head.get_or_insert(block);
            self.keep_block(block, false);
            if after_gap || self.chain.history_end.is_none() {
                self.chain.history_end = Some(block);
                self.note_gap()?;
            }
        }
        with_facts.iter().for_each(|block| self.keep_block(*block, true));
        Ok(())
    }

    pub(super) fn keep_block(&mut self, block: Block, holds_facts: bool) {
        let kept = self.effects.kept_blocks.entry(block.number).or_insert(KeptBlock { block, holds_facts });
        kept.holds_facts |= holds_facts;
    }

    pub(super) fn record_coverage(&mut self, covered: &[Covered], rechecks: &[Recheck]) -> Result<(), Wanted> {
        self.need(
            covered.iter().filter(|covered| covered.owners.is_some()).map(|covered| Key::OwnersAlive(covered.range)),
        )?;
        for Covered { source, range, owners } in covered {
            // A generator may have turned up while the logs were being fetched.
            let unasked = |asked: &Vec<_>| {
                let edited = self.generators.edited().map(|(_, generator)| &generator.state);
                let new = edited.filter(|state| self.effects.creations.contains_key(&state.event_id));
                let new = new.filter(|state| state.block_number <= range.last).map(|state| &state.owner);
                let alive = self.records.owners_alive.get(range).into_iter().flatten();
                alive.chain(new).any(|owner| asked.binary_search(owner).is_err())
            };
            if !owners.as_ref().is_some_and(unasked) {
                self.chain.coverage.cover(*source, *range);
                self.clock_moved |= *source == Source::Trades;
            }
        }
        for recheck in rechecks {
            match *recheck {
                Recheck::Unverified(range) => self.chain.unverified.insert(range),
                Recheck::Doubtful(range) => self.chain.doubtful.insert(range),
                Recheck::Rechecked(range) => self.chain.doubtful.remove(range),
                Recheck::Verified(range) => {
                    self.chain.unverified.remove(range);
                    self.effects.stale_hashes =
                        Some((range.last, self.head().timestamp.minus(self.policy.reorg_window)));
                    self.expire_log()?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn note_completeness(&mut self) {
        let complete = self.chain.history_end.is_some_and(|end| self.chain.coverage.is_complete(end.number, |_| true));
        self.chain.indexed_at = complete.then(|| self.chain.indexed_at.unwrap_or(self.now));
    }

    /// The next slice of what new rules, or a new format, ask of the stored records.
    pub(super) fn take_up_chain_work(&mut self) -> Result<(), Wanted> {
        if let Some(after) = self.chain.replan_after.take() {
            self.need([Key::GeneratorsAfter(after.clone(), GENERATORS_AT_ONCE)])?;
            let later = self.records.generators.keys().filter(|id| **id > after);
            let ids: Vec<_> = later.take(GENERATORS_AT_ONCE).cloned().collect();
            self.chain.replan_after = ids.last().filter(|_| ids.len() == GENERATORS_AT_ONCE).cloned();
            self.follow_roots(&ids)?;
            self.count_against_budgets(&ids)?;
            self.to_outline.extend(ids);
        } else if let Some(from) = self.chain.rematch_from.take() {
            self.need([Key::UnmatchedTrades(from, TRADE_BLOCKS_AT_ONCE)])?;
            let unmatched = self.records.order_events.values().filter(|events| !events.matched);
            let mut trades: Vec<_> = unmatched.flat_map(|events| &events.trades).collect();
            trades.retain(|trade| BlockRange::onwards(from).contains(trade.block_number));
            trades.sort_by_key(|trade| trade.block_number);
            let mut blocks = trades.chunk_by(|a, b| a.block_number == b.block_number);
            let slice: Vec<_> = blocks.by_ref().take(TRADE_BLOCKS_AT_ONCE).collect();
            self.chain.rematch_from = slice.get(TRADE_BLOCKS_AT_ONCE - 1).map(|last| last[0].block_number.plus(1));
            self.strays.extend(slice.into_iter().flatten().map(|trade| super::assignment::Stray::traded(trade)));
        }
        Ok(())
    }
}
