//! Works out why a part expired, from the obstacles that were seen during its window.

use std::{ops::Range, time::Duration};

use super::obstacle::Obstacle;
use crate::domain::{
    ids::Timestamp,
    obstacle_kind::ObstacleKind,
    part::{
        Part,
        cause::{Cause, WatchedSpan, seconds_watched},
    },
};

/// A window counts as watched if at most a tenth of it was missed, as can happen during a restart.
const TOLERATED_SHARE: u64 = 10;

/// The orderbook expires an order by the wall clock, and the time of the newest block can be this far behind that.
pub const LONGEST_HEAD_LAG: Duration = Duration::from_secs(120);

/// The seconds in which an expired part could have traded, when the newest block has the time `head_time`.
///
/// If the orderbook has expired the part a little ahead of the chain, no later block could have held its trade. So the
/// window ends at the head, provided that the `spans` show what held there.
pub fn window_of(part: &Part, spans: &[WatchedSpan], head_time: Timestamp) -> Range<Timestamp> {
    let is_head_watched = spans.last().is_some_and(|span| span.last_at.is_some() && span.until >= head_time);
    let (start, end) = (part.available_at(), part.valid_to().next());
    if is_head_watched && start < head_time && head_time < end && end.since(head_time) <= LONGEST_HEAD_LAG {
        start..head_time
    } else {
        start..end
    }
}

/// Whether the stored cause is final. `stored` is the part as it was, and `part` as it is now.
///
/// Old obstacles and spans are eventually dropped, so a cause is not computed again once its window has closed on the
/// chain. The exceptions are a reorg that moves the closing, and the changes that [`is_judged_alike`] names.
pub fn stands(part: &Part, stored: &Part) -> bool {
    stored.cause.is_some_and(Cause::was_observed)
        && stored.facts.closed_block.is_some()
        && stored.facts.closed_block == part.facts.closed_block
        && is_judged_alike(part, stored)
}

/// False if the part has turned out to be posted, or has passed to an older twin, under which its window is longer.
fn is_judged_alike(part: &Part, stored: &Part) -> bool {
    stored.is_posted() == part.is_posted() && stored.available_at() <= part.available_at()
}

impl Cause {
    /// The kind of obstacle that lasted longest in the watched seconds of `window`.
    ///
    /// If we missed over a tenth of the window, we name a cause only when the missed time could not change it. For
    /// example, 70 s of `balance` in a window of 100 s is the cause even if the other 30 s went unwatched.
    pub fn of(window: &Range<Timestamp>, was_posted: bool, spans: &[WatchedSpan], obstacles: &[&Obstacle]) -> Self {
        let (length, watched) = (window.end.since(window.start).as_secs(), seconds_watched(spans, window));
        let lasted = |obstacle: &&Obstacle| {
            let end = obstacle.until_timestamp.unwrap_or(window.end).min(window.end);
            seconds_watched(spans, &(obstacle.since_timestamp.max(window.start)..end))
        };
        // Ignore an obstacle last seen before the window. It closes only at the next check, which can be just inside
        // the window.
        let was_seen = |obstacle: &&&Obstacle| obstacle.last_seen_at.is_none_or(|time| time >= window.start);
        let total = |kind| obstacles.iter().filter(was_seen).filter(|it| it.kind == kind).map(lasted).sum::<u64>();
        let mut ranked = Vec::from_iter(ObstacleKind::ALL.iter().map(|kind| (total(*kind), *kind)));
        // The owner's obstacles outrank the market, however briefly they held.
        if ranked.iter().any(|(seconds, kind)| *seconds > 0 && kind.is_the_owners()) {
            ranked.retain(|(_, kind)| !kind.is_the_markets());
        }
        ranked.sort_by_key(|(seconds, _)| std::cmp::Reverse(*seconds));
        let ((longest, kind), (second_longest, _)) = (ranked[0], ranked[1]);

        let unwatched = length.saturating_sub(watched);
        let counts_as_watched = watched > 0 && unwatched <= length / TOLERATED_SHARE;
        if counts_as_watched && longest == 0 {
            // Solvers see only posted orders. So blame the posting, even if the window was too short for a `not_posted`
            // obstacle to open.
            if was_posted { Self::NoObstacle } else { Self::Obstacle(ObstacleKind::NotPosted) }
        } else if counts_as_watched || longest > second_longest + unwatched {
            Self::Obstacle(kind)
        } else {
            Self::Unobserved
        }
    }

    /// False for a cause that a later look at the window may improve on, and that can be worked out again without one.
    pub fn was_observed(self) -> bool {
        match self {
            Self::NoObstacle => true,
            Self::Unobserved => false,
            Self::Obstacle(kind) => !kind.is_the_markets(),
        }
    }

    /// Where no obstacle is known, a quote that missed the part's limit is the cause. That needs no watching, so it
    /// explains parts from history too.
    pub fn or_the_market(self, part: &Part) -> Self {
        match self {
            Self::Obstacle(_) => self,
            Self::NoObstacle | Self::Unobserved => part.shortfall().map_or(self, |it| Self::Obstacle(it.kind)),
        }
    }

    /// Keeps the `stored` cause if this one is `Unobserved`. A generator that the orderbook ends ahead of the chain is
    /// no longer checked, so its window would look less watched once the head has passed it.
    pub fn or_keep(self, part: &Part, stored: Option<&Part>) -> Self {
        // A reorg that takes the part's closing, or the time of its last request, takes the checks behind its cause too.
        let stored = stored.filter(|stored| {
            stored.facts.closed_block.is_none_or(|it| Some(it) == part.facts.closed_block)
                && stored.facts.asked_at <= part.facts.asked_at
        });
        let stored = stored.filter(|stored| is_judged_alike(part, stored)).and_then(|stored| stored.cause);
        stored.filter(|_| self == Self::Unobserved).unwrap_or(self)
    }
}

#[cfg(test)]
mod tests {
    use super::{ObstacleKind::*, *};
    use crate::domain::ids::BlockNumber;

    fn cause(watched: &[(u64, u64)], held: &[(ObstacleKind, u64, u64)]) -> Cause {
        cause_if(true, watched, held)
    }

    /// The cause for the window from 100 to 200, with a check every two seconds.
    fn cause_if(was_posted: bool, watched: &[(u64, u64)], held: &[(ObstacleKind, u64, u64)]) -> Cause {
        let span = |&(since, until): &(u64, u64)| WatchedSpan {
            since: Timestamp(since),
            last_block: BlockNumber(until),
            last_at: Some(Timestamp(until)),
            until: Timestamp(until),
        };
        let obstacle = |&(kind, since, until): &(ObstacleKind, u64, u64)| Obstacle {
            generator_id: Default::default(),
            kind,
            since_block: BlockNumber(since),
            since_timestamp: Timestamp(since),
            since_is_estimate: false,
            last_seen_at: Some(Timestamp(until - 2)),
            until_block: Some(BlockNumber(until)),
            until_timestamp: Some(Timestamp(until)),
            particulars: Default::default(),
            updated_at_block: BlockNumber(0),
            revision: 0,
        };
        let (spans, obstacles) = (Vec::from_iter(watched.iter().map(span)), Vec::from_iter(held.iter().map(obstacle)));
        Cause::of(&(Timestamp(100)..Timestamp(200)), was_posted, &spans, &Vec::from_iter(&obstacles))
    }

    #[test]
    fn the_kind_that_lasted_longest_in_the_window_is_the_cause_and_a_tie_goes_to_the_first() {
        let held = [(Balance, 0, 120), (Condition, 120, 140), (Condition, 150, 170), (Allowance, 170, 900)];
        assert_eq!(cause(&[(0, 900)], &held), Cause::Obstacle(Condition));
        assert_eq!(cause(&[(0, 900)], &[(Allowance, 0, 900), (Balance, 50, 900)]), Cause::Obstacle(Balance));
        assert_eq!(cause(&[(0, 900)], &[(Balance, 0, 100)]), Cause::NoObstacle);
    }

    #[test]
    fn the_market_yields_to_the_owners_obstacles_and_to_no_others() {
        assert_eq!(cause(&[(0, 900)], &[(Balance, 0, 110), (Price, 110, 200)]), Cause::Obstacle(Balance));
        assert_eq!(cause(&[(0, 900)], &[(NotPosted, 0, 110), (Price, 110, 200)]), Cause::Obstacle(Price));
    }

    #[test]
    fn a_part_that_was_never_posted_is_not_blamed_on_the_solvers() {
        assert_eq!(cause_if(false, &[(0, 900)], &[]), Cause::Obstacle(NotPosted));
        assert_eq!(cause_if(false, &[(0, 900)], &[(Balance, 0, 150)]), Cause::Obstacle(Balance));
        assert_eq!(cause_if(false, &[(0, 150)], &[]), Cause::Unobserved);
    }

    #[test]
    fn an_obstacle_that_was_last_seen_before_the_window_is_not_its_cause() {
        assert_eq!(cause(&[(0, 900)], &[(Condition, 0, 101)]), Cause::NoObstacle);
        assert_eq!(cause(&[(0, 900)], &[(Condition, 0, 102)]), Cause::Obstacle(Condition));
    }

    #[test]
    fn a_window_that_the_orderbook_closes_just_ahead_of_the_chain_ends_at_a_watched_head() {
        let mut part = Part { creation_date: Timestamp(1_000), ..Part::default() };
        part.terms.order_uid = crate::domain::ids::OrderUid::new(Default::default(), Default::default(), 1_299);
        let (since, last_at, until) = (Timestamp(0), Some(Timestamp(1_270)), Timestamp(1_271));
        let spans = [WatchedSpan { since, last_block: BlockNumber(1), last_at, until }];
        let ends = [1_400, 1_290, 1_270, 1_100].map(|head_time| window_of(&part, &spans, Timestamp(head_time)).end.0);
        assert_eq!(ends, [1_300, 1_300, 1_270, 1_300]);
    }

    #[test]
    fn a_window_that_was_watched_in_part_has_a_cause_only_if_the_rest_could_not_change_it() {
        assert_eq!(cause(&[(0, 90), (210, 900)], &[(Balance, 0, 900)]), Cause::Unobserved);
        assert_eq!(cause(&[(0, 160)], &[]), Cause::Unobserved);
        assert_eq!(cause(&[(0, 160)], &[(Balance, 130, 900)]), Cause::Unobserved);
        assert_eq!(cause(&[(0, 160)], &[(Balance, 0, 900)]), Cause::Obstacle(Balance));
    }
}
