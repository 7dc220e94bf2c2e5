//! Keeps track of whose orderbook history has been read, and whose must be read again.

use std::collections::BTreeMap;

use alloy::primitives::Address;
use serde::{Deserialize, Serialize};

use super::{Draft, Key, Wanted};
use crate::domain::{
    chain::blocks::Block,
    facts::OwnerRead,
    ids::{BlockNumber, EventId, WallTime},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct OwnerRecord {
    pub read: OwnerRead,
    /// Why its newer orders must be read, by a pass that begins at `stale_block` or later.
    pub stale: Option<Staleness>,
    pub stale_block: Option<BlockNumber>,
    pub tried_at: Option<WallTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Staleness {
    /// For a time nobody polled its generators.
    Gap,
    /// It has traded an order that we do not know.
    Trade,
}

impl OwnerRecord {
    pub fn unread(owner: Address) -> Self {
        Self { read: OwnerRead { owner, ..OwnerRead::default() }, ..Self::default() }
    }

    /// The newest block that anything in here rests on.
    pub fn last_block(&self) -> BlockNumber {
        let passes = [self.read.running, self.read.finished].into_iter().flatten();
        passes.map(|pass| pass.began_block).chain(self.stale_block).max().unwrap_or_default()
    }

    pub(super) fn rewind_to(&mut self, ancestor: Block) {
        for pass in [&mut self.read.running, &mut self.read.finished].into_iter().flatten() {
            if pass.began_block > ancestor.number {
                (pass.began_block, pass.began_at) = (ancestor.number, ancestor.timestamp);
            }
        }
        self.stale_block = self.stale_block.map(|block| block.min(ancestor.number));
    }
}

impl Draft<'_> {
    pub(super) fn record_owner_reads(&mut self, reads: &[OwnerRead], backfilled: &[EventId]) -> Result<(), Wanted> {
        self.need(
            reads.iter().map(|read| Key::Owner(read.owner)).chain(backfilled.iter().cloned().map(Key::Generator)),
        )?;
        for read in reads {
            let record = self.owners.edit_or(&read.owner, OwnerRecord::default);
            (record.read, record.tried_at) = (read.clone(), Some(self.now));
            if read.finished.is_some_and(|pass| Some(pass.began_block) >= record.stale_block) {
                (record.stale, record.stale_block) = (None, None);
            }
        }
        for id in backfilled {
            if let Some(generator) = self.generators.edit(id) {
                generator.state.history_read = true;
            }
        }
        Ok(())
    }

    /// Orders of polled generators can come and go unseen while nobody polls.
    pub(super) fn note_gap(&mut self) -> Result<(), Wanted> {
        self.need([Key::OwnersOfActivePolled])?;
        self.read_again_after_gap(&self.records.owners_of_active_polled)
    }

    pub(super) fn read_again_after_gap(&mut self, owners: &[Address]) -> Result<(), Wanted> {
        self.mark_stale(&owners.iter().map(|owner| (*owner, self.head().number)).collect(), Staleness::Gap)
    }

    /// A trade whose UID we do not know may be of an order that polling missed.
    pub(super) fn read_again_after_trades(
        &mut self,
        last_trades: &BTreeMap<Address, BlockNumber>,
    ) -> Result<(), Wanted> {
        self.mark_stale(last_trades, Staleness::Trade)
    }

    fn mark_stale(&mut self, owners: &BTreeMap<Address, BlockNumber>, why: Staleness) -> Result<(), Wanted> {
        self.need(owners.keys().copied().map(Key::Owner))?;
        for (owner, block) in owners {
            let record = self.owners.edit_or(owner, || OwnerRecord::unread(*owner));
            (record.stale, record.stale_block) = (record.stale.max(Some(why)), record.stale_block.max(Some(*block)));
        }
        Ok(())
    }
}
