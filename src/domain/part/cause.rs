//! The cause of an expired part, and the time in which a generator was watched, on which a cause depends.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::domain::{
    chain::blocks::Block,
    ids::{BlockNumber, Timestamp},
    obstacle_kind::ObstacleKind,
};

/// A check is assumed to hold until the next one is due, which is this many blocks or this many seconds later.
const REACH_BLOCKS: u64 = 4;
const REACH_SECONDS: u64 = 3;
/// Where blocks are rare, a few of them can span whole windows, which a first check says nothing about.
const LONGEST_FIRST_WAIT_SECONDS: u64 = 120;
const MOST_SPANS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    NoObstacle,
    Unobserved,
    #[serde(untagged)]
    Obstacle(ObstacleKind),
}

/// A time in which a generator was checked without a break.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WatchedSpan {
    pub since: Timestamp,
    pub last_block: BlockNumber,
    /// The time of the last check. `None` once a reorg has taken that check.
    pub last_at: Option<Timestamp>,
    /// The first second that the last check does not cover.
    pub until: Timestamp,
}

/// Whether a generator's `first` check came so soon that it counts as watched from its creation at `block` and `time`.
pub fn covers_creation(block: BlockNumber, time: Timestamp, first: Block) -> bool {
    is_within_reach(block, time, first) && first.timestamp.since(time).as_secs() <= LONGEST_FIRST_WAIT_SECONDS
}

fn is_within_reach(block: BlockNumber, time: Timestamp, of: Block) -> bool {
    of.number.since(block) <= REACH_BLOCKS || of.timestamp.since(time).as_secs() <= REACH_SECONDS
}

/// Records that the generator was watched from `since` to the check at `last`. Returns the time from which that is new.
pub fn add_span(spans: &mut Vec<WatchedSpan>, since: Timestamp, last: Block) -> Timestamp {
    let new =
        WatchedSpan { since, last_block: last.number, last_at: Some(last.timestamp), until: last.timestamp.next() };
    match spans.last_mut() {
        Some(known) if since <= known.until => {
            let news_from = known.last_at.unwrap_or(known.since);
            if last.number >= known.last_block {
                *known = WatchedSpan { since: known.since, until: known.until.max(new.until), ..new };
            }
            news_from
        }
        _ => {
            spans.push(new);
            spans.drain(..spans.len().saturating_sub(MOST_SPANS));
            since
        }
    }
}

/// Extends the last span up to `head`, if the last check is recent enough to still hold.
pub fn reach_to(spans: &mut [WatchedSpan], head: Block) {
    if let Some(span) = spans.last_mut()
        && span.last_at.is_some_and(|time| is_within_reach(span.last_block, time, head))
    {
        span.until = span.until.max(head.timestamp);
    }
}

pub fn rewind_to(spans: &mut Vec<WatchedSpan>, ancestor: Block) {
    spans.retain(|span| span.since <= ancestor.timestamp);
    for span in spans {
        if span.last_block > ancestor.number {
            (span.last_block, span.last_at) = (ancestor.number, None);
        }
        span.until = span.until.min(ancestor.timestamp.next());
    }
}

/// The seconds of `time` that lie in the spans.
pub fn seconds_watched(spans: &[WatchedSpan], time: &Range<Timestamp>) -> u64 {
    spans.iter().map(|span| span.until.min(time.end).since(span.since.max(time.start)).as_secs()).sum()
}
