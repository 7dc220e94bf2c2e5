//! What the indexer has looked at. From this the judge tells what the index must know, and what it cannot.

use std::collections::{BTreeMap, BTreeSet};

use alloy::primitives::B256;

use crate::domain::{
    chain::blocks::Block,
    ids::{BlockNumber, EventId, OrderUid},
};

/// A reindex does not clear it, because a reindex must not lose what was observed.
#[derive(Default)]
pub struct Diary {
    /// Events are owed for what happens after this block.
    pub first_head: Block,
    /// The hashes of the blocks that were taken in straight after their parent, with no reorg or restart between.
    pub unbroken: BTreeSet<B256>,
    /// The orders that the orderbook has said it lacks.
    pub found_unposted: BTreeSet<OrderUid>,
    /// The posted orders that the index listed when it was last reindexed.
    pub posted_before_reindex: BTreeSet<OrderUid>,
    pub reads: Visits,
    pub polls: Visits,
    pub obstacle_checks: Visits,
    /// The lowest block at which each generator was checked for obstacles, on any branch.
    pub first_obstacle_checks: BTreeMap<EventId, BlockNumber>,
}

/// The blocks at which one kind of call was made for each generator. Hashes tell the branches of a reorg apart.
#[derive(Default)]
pub struct Visits(BTreeMap<EventId, BTreeSet<B256>>);

impl Visits {
    pub fn add(&mut self, id: &EventId, block: Block) {
        self.0.entry(id.clone()).or_default().insert(block.hash);
    }

    pub fn has(&self, id: &EventId, block: Block) -> bool {
        self.0.get(id).is_some_and(|hashes| hashes.contains(&block.hash))
    }
}
