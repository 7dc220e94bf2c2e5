//! Why a part expired, as far as its window was watched.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::domain::{
    chain::blocks::Block,
    ids::{BlockNumber, Timestamp},
    obstacles::obstacle::{Obstacle, ObstacleKind},
};

/// A look speaks for the blocks or the seconds up to the next one that is due.
const REACH_BLOCKS: u64 = 4;
const REACH_SECONDS: u64 = 3;
const MOST_SPANS: usize = 64;
/// A window counts as watched if at most one part in this many was not, as during a restart.
const TOLERATED_SHARE: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    NoObstacle,
    Unobserved,
    #[serde(untagged)]
    Obstacle(ObstacleKind),
}

/// A time in which a generator was looked at without a break.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WatchedSpan {
    pub since: Timestamp,
    pub last_block: BlockNumber,
    pub last_at: Timestamp,
    /// The first second that the last look does not speak for.
    pub until: Timestamp,
}

pub fn is_within_reach(block: BlockNumber, time: Timestamp, of: Block) -> bool {
    of.number.since(block) <= REACH_BLOCKS || of.timestamp.since(time).as_secs() <= REACH_SECONDS
}

/// Adds the time from `since` to the look at `last`. Gives the time from which that is news.
pub fn add_span(spans: &mut Vec<WatchedSpan>, since: Timestamp, last: Block) -> Timestamp {
    let new = WatchedSpan { since, last_block: last.number, last_at: last.timestamp, until: last.timestamp.next() };
    match spans.last_mut() {
        Some(known) if since <= known.until => {
            let news_from = known.last_at;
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

/// Lets the last look speak for the time up to `head`, if that is near.
pub fn reach_to(spans: &mut [WatchedSpan], head: Block) {
    if let Some(span) = spans.last_mut().filter(|span| is_within_reach(span.last_block, span.last_at, head)) {
        span.until = span.until.max(head.timestamp);
    }
}

pub fn rewind_to(spans: &mut Vec<WatchedSpan>, ancestor: Block) {
    spans.retain(|span| span.since <= ancestor.timestamp);
    for span in spans {
        (span.last_block, span.last_at) = (span.last_block.min(ancestor.number), span.last_at.min(ancestor.timestamp));
        span.until = span.until.min(ancestor.timestamp.next());
    }
}

/// The seconds of `time` that lie in the spans.
pub fn seconds_watched(spans: &[WatchedSpan], time: &Range<Timestamp>) -> u64 {
    spans.iter().map(|span| span.until.min(time.end).since(span.since.max(time.start)).as_secs()).sum()
}

impl Cause {
    pub fn of(window: &Range<Timestamp>, spans: &[WatchedSpan], obstacles: &[&Obstacle]) -> Self {
        let (length, watched) = (window.end.since(window.start).as_secs(), seconds_watched(spans, window));
        let lasted = |obstacle: &&Obstacle| {
            let end = obstacle.until_timestamp.unwrap_or(window.end).min(window.end);
            seconds_watched(spans, &(obstacle.since_timestamp.max(window.start)..end))
        };
        let total = |kind| obstacles.iter().filter(|obstacle| obstacle.kind == kind).map(lasted).sum::<u64>();
        let mut ranked = Vec::from_iter(ObstacleKind::ALL.iter().map(|kind| (total(*kind), *kind)));
        ranked.sort_by_key(|(seconds, _)| std::cmp::Reverse(*seconds));
        let ((longest, kind), (second_longest, _)) = (ranked[0], ranked[1]);

        let unwatched = length.saturating_sub(watched);
        let counts_as_watched = watched > 0 && unwatched <= length / TOLERATED_SHARE;
        if counts_as_watched && longest == 0 {
            Self::NoObstacle
        } else if counts_as_watched || longest > second_longest + unwatched {
            Self::Obstacle(kind)
        } else {
            Self::Unobserved
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{ObstacleKind::*, *};

    /// For the window from 100 to 200.
    fn cause(watched: &[(u64, u64)], held: &[(ObstacleKind, u64, u64)]) -> Cause {
        let span = |&(since, until): &(u64, u64)| WatchedSpan {
            since: Timestamp(since),
            last_block: BlockNumber(until),
            last_at: Timestamp(until),
            until: Timestamp(until),
        };
        let obstacle = |&(kind, since, until): &(ObstacleKind, u64, u64)| Obstacle {
            generator_id: Default::default(),
            kind,
            since_block: BlockNumber(since),
            since_timestamp: Timestamp(since),
            until_block: Some(BlockNumber(until)),
            until_timestamp: Some(Timestamp(until)),
            particulars: Default::default(),
            updated_at_block: BlockNumber(0),
            revision: 0,
        };
        let (spans, obstacles) = (Vec::from_iter(watched.iter().map(span)), Vec::from_iter(held.iter().map(obstacle)));
        Cause::of(&(Timestamp(100)..Timestamp(200)), &spans, &Vec::from_iter(&obstacles))
    }

    #[test]
    fn the_kind_that_lasted_longest_in_the_window_is_the_cause_and_a_tie_goes_to_the_first() {
        let held = [(Balance, 0, 120), (Condition, 120, 140), (Condition, 150, 170), (Allowance, 170, 900)];
        assert_eq!(cause(&[(0, 900)], &held), Cause::Obstacle(Condition));
        assert_eq!(cause(&[(0, 900)], &[(Allowance, 0, 900), (Balance, 50, 900)]), Cause::Obstacle(Balance));
        assert_eq!(cause(&[(0, 900)], &[(Balance, 0, 100)]), Cause::NoObstacle);
    }

    #[test]
    fn a_window_that_was_watched_in_part_has_a_cause_only_if_the_rest_could_not_change_it() {
        assert_eq!(cause(&[(0, 90), (210, 900)], &[(Balance, 0, 900)]), Cause::Unobserved);
        assert_eq!(cause(&[(0, 160)], &[]), Cause::Unobserved);
        assert_eq!(cause(&[(0, 160)], &[(Balance, 130, 900)]), Cause::Unobserved);
        assert_eq!(cause(&[(0, 160)], &[(Balance, 0, 900)]), Cause::Obstacle(Balance));
    }
}
