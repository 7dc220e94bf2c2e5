//! How far each owner's orders have been read from the orderbook.

use std::time::Duration;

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
    /// The last of the three reads that follow a [`Self::Trade`].
    TradeThirdRead,
    TradeSecondRead,
    /// The owner may have had orders that polling did not see.
    Gap,
    /// The owner has traded an order that we do not know. If a solver filled it without posting it, the orderbook lists
    /// it only once its own indexer has seen the trade. So the first read is followed by two later ones.
    Trade,
}

impl OwnerRecord {
    /// Whether the owner is stale, and has waited long enough since the last read.
    pub fn is_read_due(&self, now: WallTime) -> bool {
        let wait = match self.stale {
            None => return false,
            Some(Staleness::Gap | Staleness::Trade) => return true,
            Some(Staleness::TradeSecondRead) => Duration::from_secs(10),
            Some(Staleness::TradeThirdRead) => Duration::from_secs(40),
        };
        self.read.running.is_some() || self.tried_at.is_none_or(|tried_at| tried_at.plus(wait) <= now)
    }

    /// Takes in a page of the owner's orders that was read at `now`. Returns whether that has ended its staleness.
    pub fn note_read(&mut self, read: &OwnerRead, now: WallTime) -> bool {
        let is_recent = read.finished.is_some_and(|pass| Some(pass.began_block) >= self.stale_block);
        let counts = self.is_read_due(now) && is_recent && read.running.is_none();
        (self.read, self.tried_at) = (read.clone(), Some(now));
        if counts {
            self.stale = match self.stale {
                Some(Staleness::Trade) => Some(Staleness::TradeSecondRead),
                Some(Staleness::TradeSecondRead) => Some(Staleness::TradeThirdRead),
                _ => None,
            };
            self.stale_block = self.stale.and(self.stale_block);
        }
        counts && self.stale.is_none()
    }

    /// The newest block that this record depends on.
    pub fn last_block(&self) -> BlockNumber {
        let passes = [self.read.running, self.read.finished].into_iter().flatten();
        passes.map(|pass| pass.began_block).chain(self.stale_block).max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_trade_gets_three_reads_with_growing_waits() {
        let never = Timestamp(0);
        let pass = Pass {
            began_block: BlockNumber(7),
            began_at: never,
            back_to: never,
            next_offset: 0,
            pages: 1,
            failures: 0,
            has_holes: false,
            newest_order_at: never,
        };
        let read = OwnerRead { finished: Some(pass), ..OwnerRead::default() };
        let mut record =
            OwnerRecord { stale: Some(Staleness::Trade), stale_block: Some(BlockNumber(7)), ..OwnerRecord::default() };

        let mut reads = Vec::new();
        for second in 100..300 {
            if record.is_read_due(WallTime(second)) {
                reads.push((second, record.note_read(&read, WallTime(second))));
            }
        }

        assert_eq!(reads, [(100, false), (110, false), (150, true)]);
    }
}
