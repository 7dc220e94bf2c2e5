//! How far each owner's orders have been read from the orderbook.

use alloy::primitives::Address;
use serde::{Deserialize, Serialize};

use crate::domain::ids::{BlockNumber, Timestamp, WallTime};

/// How far the reading of an owner's orders has got. A pass runs from the newest order backwards.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OwnerRead {
    pub owner: Address,
    pub running: Option<Pass>,
    pub finished: Option<Pass>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pass {
    /// The head when the first page was requested. Zero for a pass that was resumed from `cow_cache`.
    pub began_block: BlockNumber,
    pub began_at: Timestamp,
    /// The pass may stop at orders created before this time.
    pub back_to: Timestamp,
    pub next_offset: u64,
    pub pages: u64,
    /// Failed requests make the next page smaller, in case its size was the cause.
    pub failures: u32,
    /// Whether the pass met orders that could not be read or were not kept. An order that it lacks may then still
    /// exist.
    pub has_holes: bool,
    pub newest_order_at: Timestamp,
}

/// How far an owner's orders have been read from the orderbook.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OwnerRecord {
    pub read: OwnerRead,
    /// Why the owner's newer orders must be read again.
    pub stale: Option<Staleness>,
    /// Only a pass that begins at this block or later clears `stale`.
    pub stale_block: Option<BlockNumber>,
    pub tried_at: Option<WallTime>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Staleness {
    /// The owner's generators were not polled for a time.
    Gap,
    /// The owner has traded an order that we do not know.
    Trade,
}

impl OwnerRecord {
    /// The newest block that this record depends on.
    pub fn last_block(&self) -> BlockNumber {
        let passes = [self.read.running, self.read.finished].into_iter().flatten();
        passes.map(|pass| pass.began_block).chain(self.stale_block).max().unwrap_or_default()
    }
}
