//! Takes facts away: after a reorg, for a repair, or to start afresh.

use std::collections::BTreeSet;

use super::{ChainRecord, Draft, Key, Wanted};
use crate::domain::{
    chain::blocks::{Block, BlockRange},
    generator::Generator,
    ids::BlockNumber,
    part::{Origin, cause},
};

impl Draft<'_> {
    pub(super) fn unwind(&mut self, ancestor: Block) -> Result<(), Wanted> {
        let lost = BlockRange::onwards(ancestor.number.plus(1));
        self.need([Key::EventsIn(lost), Key::SeenAfter(ancestor.number)])?;
        let chain = &mut self.chain;
        let rewound = |block: Block| if block.number > ancestor.number { ancestor } else { block };
        (chain.head, chain.reorgs) = (Some(ancestor), chain.reorgs + 1);
        (chain.history_end, chain.first_head) = (chain.history_end.map(rewound), chain.first_head.map(rewound));
        chain.coverage.0.values_mut().for_each(|known| known.blocks.remove(lost));
        chain.unverified.remove(lost);
        chain.doubtful.remove(lost);
        // Logs that were read during the reorg may be of either branch, so the true fork can lie below the ancestor.
        chain.unverified.ranges().for_each(|range| chain.doubtful.insert(range));
        self.keep_block(ancestor, true);

        self.rewind_reads(ancestor)?;
        self.rewind_obstacles(ancestor);
        for address in self.tokens.keys_where(|token| token.named_block > ancestor.number) {
            self.tokens.set(address, None);
        }
        self.retract(&[lost])
    }

    /// Nobody has been polling for what a repair stores next, so that counts as history.
    pub(super) fn retract_for_repair(&mut self, ranges: &[BlockRange]) -> Result<(), Wanted> {
        self.chain.history_end = self.chain.head;
        self.retract(ranges)
    }

    /// The stamp and the change log stay, so that clients who follow `updatedAtBlock` miss nothing.
    pub(super) fn reset(&mut self) {
        let ChainRecord { epoch, reorgs, stamp, revision, sequence, forgotten_stamp, .. } = self.chain;
        self.chain =
            ChainRecord { epoch, reorgs, stamp, revision, sequence, forgotten_stamp, ..ChainRecord::default() };
        self.stamp();
        self.effects.wipes = true;
    }

    /// Forgets what calls to the contracts and the orderbook found on the lost branch.
    fn rewind_reads(&mut self, ancestor: Block) -> Result<(), Wanted> {
        let is_lost = |block: Option<BlockNumber>| block > Some(ancestor.number);
        let was_read = |g: &Generator| g.state.last_block() > ancestor.number || is_lost(g.polling.last_check_block);
        for id in self.generators.keys_where(was_read) {
            let Some(Generator { state, polling, .. }) = self.generators.edit(&id) else { continue };
            state.history.rewind_to(ancestor);
            cause::rewind_to(&mut state.watched, ancestor);
            state.check_after = state.check_after.map(|time| time.min(ancestor.timestamp));
            state.unscanned =
                state.unscanned.and_then(|owed| BlockRange::new(owed.first, owed.last.min(ancestor.number)));
            if is_lost(state.never_block) {
                (state.never_block, state.never_reason) = (None, None);
            }
            if is_lost(polling.last_check_block) {
                polling.last_check_block = Some(ancestor.number);
                (polling.next_check_block, polling.next_check_timestamp) = (None, None);
            }
            self.to_outline.insert(id);
        }
        for owner in self.owners.keys_where(|record| record.last_block() > ancestor.number) {
            self.owners.edit(&owner).into_iter().for_each(|record| record.rewind_to(ancestor));
        }

        // The new branch's clock may be behind the lost one's, so no answer counts as given after the close.
        let time = Some(ancestor.timestamp);
        for uid in self
            .parts
            .keys_where(|part| is_lost(part.closed_block) || part.closed_block.is_none() && part.asked_at > time)
        {
            let Some(part) = self.parts.edit(&uid) else { continue };
            (part.closed_block, part.asked_at, part.searched_at) =
                (None, part.asked_at.min(time), part.searched_at.min(time));
            self.to_derive.insert(uid);
        }
        self.drop_parts(self.parts.keys_where(|part| is_lost(part.found_block) && !part.is_posted()))
    }

    /// Deletes the events of these blocks, and whatever rests on them alone.
    fn retract(&mut self, ranges: &[BlockRange]) -> Result<(), Wanted> {
        self.need(ranges.iter().copied().map(Key::EventsIn))?;
        let is_lost = |block| ranges.iter().any(|range| range.contains(block));
        self.effects.lost_blocks = ranges.to_vec();

        self.retract_order_events(is_lost)?;
        self.retract_generators(is_lost)?;
        self.retract_funding(is_lost)?;
        let roots: Vec<_> = self.records.roots.values().filter(|set| is_lost(set.block_number)).collect();
        roots.iter().for_each(|set| self.roots.set(set.event_id.clone(), None));
        self.follow_changed_roots(&roots)?;

        let unmapped = BTreeSet::from_iter(self.mappings.keys_where(|mapping| is_lost(mapping.block_number)));
        unmapped.iter().for_each(|address| self.mappings.set(*address, None));
        self.resolve_owners(&unmapped)?;
        for uid in self.flash_loans.keys_where(|record| is_lost(record.loan.block_number)) {
            self.flash_loans.set(uid, None);
        }
        for hash in self.transactions.keys_where(|transaction| is_lost(transaction.block_number)) {
            self.transactions.set(hash, None);
        }
        Ok(())
    }

    fn retract_order_events(&mut self, is_lost: impl Fn(BlockNumber) -> bool) -> Result<(), Wanted> {
        let uids = self.order_events.keys_where(|events| {
            let invalidations = events.invalidations.iter().map(|event| event.block_number);
            events.trades.iter().map(|trade| trade.block_number).chain(invalidations).any(&is_lost)
        });
        self.need_parts(uids.iter().copied())?;
        let mut unfounded = Vec::new();
        for uid in uids {
            if let Some(events) = self.order_events.edit(&uid) {
                events.trades.retain(|trade| !is_lost(trade.block_number));
                events.invalidations.retain(|event| !is_lost(event.block_number));
            }
            self.count_events_of(uid);
            self.jobs.edit(&uid).into_iter().for_each(|job| job.looked_at = None);
            let Some(part) = self.parts.edit(&uid) else { continue };
            part.doubt_the_orderbook(self.now);
            if !part.is_posted() {
                self.to_recount.insert(part.generator_id.clone());
                unfounded
                    .extend((part.origin == Origin::Poll && part.found_block.is_some_and(&is_lost)).then_some(uid));
            }
        }
        self.drop_parts(unfounded)
    }

    fn retract_generators(&mut self, is_lost: impl Fn(BlockNumber) -> bool) -> Result<(), Wanted> {
        let ids = BTreeSet::from_iter(self.generators.keys_where(|generator| is_lost(generator.state.block_number)));
        self.need(ids.iter().cloned().map(Key::PartsOf))?;
        self.drop_parts(self.parts.keys_where(|part| ids.contains(&part.generator_id)))?;
        let lost = || ids.iter().filter_map(|id| self.generators.get(id));
        let names = lost().map(|generator| (generator.state.owner, generator.hash)).collect();
        let usages = lost().map(|generator| self.usage_of(generator)).collect();
        ids.into_iter().for_each(|id| self.generators.set(id, None));
        self.link_namesakes(names)?;
        self.recount_budgets(usages)
    }
}
