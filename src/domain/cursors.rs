//! Where a chain's cursors continue after its database has lost commits, as in a restore or a failover.
//!
//! Readers have seen values that the database no longer knows of. If we issued those again, a receiver would drop a new
//! event as a repeat, and a reader who polls from its last value would miss changes. So each cursor skips past the
//! highest value that the lost commits can have used.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Deserialize;

use super::{chain::blocks::Block, ids::BlockNumber};

/// Added to the lost time, because commits go on between blocks.
const MARGIN_SECONDS: u64 = 60;
/// We assume at most this many commits a second during the first hour that was lost, which leaves room for a backfill,
/// and one a second after that. A higher guess would put `updatedAtBlock` further ahead of the real block number.
const BURST_COMMITS: u64 = 10;
const BURST_SECONDS: u64 = 3_600;
/// Far more entries than the change log can take in a second.
const ENTRIES_PER_SECOND: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Cursors {
    /// The highest `updatedAtBlock`.
    pub stamp: BlockNumber,
    /// The number of the last commit that changed a row.
    pub revision: u64,
    /// The change log's last entry.
    pub sequence: u64,
}

impl Cursors {
    /// The cursors to continue from. `stored` is the head that the database has, and `current` is the chain's real
    /// head.
    pub fn after_loss(self, stored: Option<Block>, current: Block) -> Self {
        let lost = stored.map_or(Duration::ZERO, |stored| current.timestamp.since(stored.timestamp));
        let commits = most_commits_in(lost);
        Self {
            stamp: self.stamp.max(current.number).plus(commits),
            revision: self.revision + commits,
            sequence: self.sequence + (lost.as_secs() + MARGIN_SECONDS) * ENTRIES_PER_SECOND,
        }
    }

    /// Every new leader raises `sequence` to the time in microseconds. That keeps events' ids unique even after a loss
    /// that leaves no trace, as when a copy of a stopped server's files is put back.
    pub fn at_takeover(self, now: SystemTime) -> Self {
        let microseconds = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        Self { sequence: self.sequence.max(microseconds), ..self }
    }
}

/// The most commits that a chain can have had in this time.
pub fn most_commits_in(time: Duration) -> u64 {
    let seconds = time.as_secs() + MARGIN_SECONDS;
    BURST_COMMITS * seconds.min(BURST_SECONDS) + seconds.saturating_sub(BURST_SECONDS)
}

/// Estimates the chain's head, for when no node answers. `age` is that of the `stored` head.
pub fn estimated_head(stored: Block, age: Duration, block_time: Duration) -> Block {
    let blocks = age.div_duration_f64(block_time) as u64;
    Block { number: stored.number.plus(blocks), timestamp: stored.timestamp.plus(age), ..stored }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::ids::Timestamp;

    fn block(number: u64, time: u64) -> Block {
        Block { number: BlockNumber(number), timestamp: Timestamp(time), ..Block::default() }
    }

    #[test]
    fn a_dump_that_is_restored_twice_goes_on_above_its_first_use() {
        let (dumped, head) = (Cursors { stamp: BlockNumber(1_002), revision: 40, sequence: 70 }, block(1_000, 12_000));
        let first = dumped.after_loss(Some(head), block(1_010, 12_120));
        assert_eq!(first, Cursors { stamp: BlockNumber(2_810), revision: 1_840, sequence: 180_000_070 });

        let a_day_later =
            dumped.after_loss(Some(head), estimated_head(head, Duration::from_hours(24), Duration::from_secs(12)));
        assert_eq!(a_day_later.stamp, BlockNumber(8_200 + 36_000 + 82_860));
        assert!(a_day_later.revision > first.revision + 86_400 && a_day_later.sequence > first.sequence + 86_400);
    }

    #[test]
    fn a_clock_that_is_behind_never_lowers_the_sequence() {
        let cursors = Cursors { stamp: BlockNumber(5), revision: 1, sequence: 2_000_000 };
        assert_eq!(cursors.at_takeover(UNIX_EPOCH), cursors);
        assert_eq!(cursors.at_takeover(UNIX_EPOCH + Duration::from_secs(3)).sequence, 3_000_000);
    }
}
