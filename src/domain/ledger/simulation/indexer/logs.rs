//! Fetches logs: those of each new block, and those of history in random pieces.

use alloy::primitives::Address;

use super::Indexer;
use crate::domain::{
    chain::blocks::{BlockRange, Source},
    facts::{Covered, Facts, Head, OwnerScan},
    ids::{BlockNumber, OrderUid},
    ledger::simulation::world::World,
};

impl Indexer {
    pub(super) fn take_in_head(&mut self, world: &World, after_gap: bool) {
        let block = world.head().block;
        let range = BlockRange::single(block.number);
        let mut facts = registry_logs(world, range);
        // A slow stream is left behind, to be caught up as history.
        if self.random.u8(..8) > 0 {
            facts.append(self.trade_logs(world, range, None));
        }
        facts.heads.push(Head { block, after_gap });
        self.write(world, facts.into());
    }

    pub(super) fn scan_history(&mut self, world: &World) -> bool {
        let (coverage, head) = (self.index.coverage(), world.head().block.number);
        let gaps = |source, up_to| Vec::from_iter(coverage.missing(source, up_to).ranges().map(|gap| (source, gap)));
        let mut missing = gaps(Source::ComposableCow, head);
        // Trades are fetched by owner, and an owner is known only once every earlier generator is.
        if gaps(Source::ComposableCow, BlockNumber(0)).is_empty() {
            missing.extend(gaps(Source::Trades, coverage.complete_up_to(Source::ComposableCow, head)));
        }
        let Some((source, gap)) = self.random.choice(missing) else { return false };
        let first = BlockNumber(self.random.u64(gap.first.0..=gap.last.0)).minus(8).max(gap.first);
        let (range, _) = BlockRange { first, ..gap }.split(self.random.u64(4..25));
        let facts = match source {
            Source::Trades => {
                self.partly_scanned.push(range);
                self.trade_logs(world, range, Some(self.index.owners_to_scan(range, self.owners_per_request)))
            }
            _ => registry_logs(world, range),
        };
        self.report(world, facts)
    }

    pub(super) fn scan_an_owner_again(&mut self, world: &World) -> bool {
        let Some((id, owner, range)) = self.index.to_scan_again() else { return false };
        let owner_scans = vec![OwnerScan { generators: vec![id], range }];
        let logs = self.trade_logs(world, range, Some(vec![owner]));
        self.report(world, Facts { owner_scans, covered: Vec::new(), ..logs })
    }

    /// Once all else is done, the blocks that were scanned for some owners' trades are scanned for everyone's.
    pub(super) fn complete_partial_scans(&mut self, world: &World) {
        while let Some(range) = self.partly_scanned.pop() {
            let logs = self.trade_logs(world, range, None);
            self.report(world, Facts { covered: Vec::new(), ..logs });
        }
    }

    pub(super) fn fetch_block_times(&mut self, world: &World) -> bool {
        let numbers = self.index.blocks_without_a_time().into_iter().rev().take(5);
        let trade_times = numbers.map(|number| world.blocks[number.0 as usize].block).collect();
        self.report(world, Facts { trade_times, ..Facts::default() })
    }

    /// The trades and invalidations of these owners, or of everyone.
    fn trade_logs(&self, world: &World, range: BlockRange, owners: Option<Vec<Address>>) -> Facts {
        let Facts { mut trades, mut invalidations, .. } = logs_in(world, range);
        let is_wanted = |uid: OrderUid| owners.as_ref().is_none_or(|owners| owners.contains(&uid.owner()));
        trades.retain(|trade| is_wanted(trade.order_uid));
        invalidations.retain(|invalidation| is_wanted(invalidation.order_uid));
        if !self.logs_have_times {
            trades.iter_mut().for_each(|trade| trade.block_timestamp = None);
            invalidations.iter_mut().for_each(|invalidation| invalidation.block_timestamp = None);
        }
        let covered = vec![Covered { source: Source::Trades, range, owners }];
        Facts { trades, invalidations, covered, ..Facts::default() }
    }
}

fn logs_in(world: &World, range: BlockRange) -> Facts {
    let mut facts = Facts::default();
    for mined in world.blocks.iter().filter(|mined| range.contains(mined.block.number)) {
        let Facts { creations, roots, mappings, .. } = &mined.events;
        facts.blocks.extend((creations.len() + roots.len() + mappings.len() > 0).then_some(mined.block));
        facts.append(mined.events.clone());
    }
    facts
}

/// All but the trades and invalidations.
fn registry_logs(world: &World, range: BlockRange) -> Facts {
    let covered = vec![Covered { source: Source::ComposableCow, range, owners: None }];
    Facts { covered, trades: Vec::new(), invalidations: Vec::new(), ..logs_in(world, range) }
}
