//! When an order may be posted, and when it may be tried again.

use std::time::Duration;

use super::{Unposted, eligibility::PostingMode, reaction::Outcome};
use crate::domain::{
    chain::blocks::Block,
    ids::{Timestamp, WallTime},
};

/// The orderbook refuses an order with under 60 s left. The other two seconds are for the request to get there.
pub const LEAST_TIME_LEFT: Duration = Duration::from_secs(62);
/// The newest block of a live chain is at most this old.
const OLDEST_HEAD: Duration = Duration::from_secs(60);
const FIRST_BACKOFF: Duration = Duration::from_secs(5);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
const AFTER_A_REFUSAL: Duration = Duration::from_secs(60);
/// A stop-loss can be refused for months, so after this many attempts an order is tried only every `SLOW_RETRY`.
const PROMPT_ATTEMPTS: u32 = 60;
const SLOW_RETRY: Duration = Duration::from_mins(10);
/// A refusal that has not been repeated for this long says nothing about the present.
pub const REFUSAL_LIFETIME: Duration = Duration::from_mins(30);

/// The poster's time, which is the later of ours and the chain's.
///
/// The orderbook goes by the wall clock, and under a long step our head can be minutes old. A clock of ours that is
/// behind the chain's must not make an order seem to have time left.
pub fn now(wall: WallTime, newest: Block) -> Timestamp {
    Timestamp(wall.at_least(newest.timestamp).0)
}

/// Whether `head` is too old to go by. `step` is the time for which we choose not to ask for a newer one.
pub fn is_behind(head: Block, step: Duration, now: Timestamp) -> bool {
    now.since(head.timestamp) > OLDEST_HEAD + step
}

pub fn has_time_left(valid_to: Timestamp, now: Timestamp) -> bool {
    valid_to.since(now) >= LEAST_TIME_LEFT
}

/// The end of the watch-tower's head start on an order that became valid at `valid_since`.
///
/// The head start is at most a quarter of the window. It is also at most half of the time in which the orderbook takes
/// the order: of a window of 80 s, the watch-tower gets 9 s and we get the next 9.
pub fn first_attempt_at(valid_since: Timestamp, valid_to: Timestamp, delay: Duration) -> Timestamp {
    let window = valid_to.next().since(valid_since);
    valid_since.plus(delay.min(window / 4).min(window.saturating_sub(LEAST_TIME_LEFT) / 2))
}

/// The wait after this many failures: 5 s, 10 s, 20 s and so on, up to a minute.
pub fn backoff(failures: u32) -> Duration {
    (FIRST_BACKOFF * (1 << failures.saturating_sub(1).min(8))).min(LONGEST_BACKOFF)
}

/// The earliest time that the order's past attempts allow for the next. `None` if it needs no other.
pub fn next_attempt_at(order: &Unposted, mode: PostingMode) -> Option<Timestamp> {
    let Some(last) = order.last_attempt else { return Some(Timestamp(0)) };
    let wait = match last.outcome {
        _ if mode != PostingMode::Backup => return None,
        Outcome::Posted | Outcome::Duplicate => return None,
        Outcome::DryRun => Duration::ZERO,
        _ if last.attempt >= PROMPT_ATTEMPTS => SLOW_RETRY,
        Outcome::Refused => AFTER_A_REFUSAL,
        // The answer that was lost may have been another refusal.
        Outcome::Unanswered if order.was_refused => AFTER_A_REFUSAL,
        Outcome::Unanswered | Outcome::Failed => backoff(last.attempt),
    };
    // Times are whole seconds, so one more makes sure that the whole wait has passed.
    Some(last.timestamp.plus(wait).next())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::posting::Attempt;

    #[test]
    fn the_head_start_shrinks_with_the_window_and_always_leaves_time_to_post() {
        let start = |window: u64| first_attempt_at(Timestamp(0), Timestamp(window - 1), Duration::from_secs(120));
        assert_eq!([3_600, 480, 300, 124, 80].map(|window| start(window).0), [120, 120, 75, 31, 9]);
        assert!((63..1_000).all(|window| has_time_left(Timestamp(window - 1), start(window))));
    }

    #[test]
    fn a_long_step_is_not_a_chain_that_is_behind() {
        let head = Block { timestamp: Timestamp(1_000), ..Block::default() };
        let behind = |step, wall| is_behind(head, Duration::from_secs(step), now(WallTime(wall), head));
        assert_eq!([behind(0, 1_060), behind(0, 1_061), behind(0, 5)], [false, true, false]);
        assert_eq!([behind(300, 1_360), behind(300, 1_361)], [false, true]);
    }

    #[test]
    fn a_fault_is_retried_soon_a_refusal_slowly_and_a_success_never() {
        let wait = |attempt, outcome, mode| {
            let last_attempt = Some(Attempt { attempt, timestamp: Timestamp(0), outcome });
            next_attempt_at(&Unposted { last_attempt, ..Unposted::default() }, mode).map(|time| time.0 - 1)
        };
        let posting = |attempt, outcome| wait(attempt, outcome, PostingMode::Backup);
        assert_eq!([1, 2, 5, 59].map(|attempt| posting(attempt, Outcome::Failed)), [5, 10, 60, 60].map(Some));
        assert_eq!([1, 59, 60, 9_999].map(|attempt| posting(attempt, Outcome::Refused)), [60, 60, 600, 600].map(Some));
        assert_eq!([Outcome::Posted, Outcome::Duplicate].map(|outcome| posting(1, outcome)), [None, None]);
        assert_eq!([posting(1, Outcome::DryRun), wait(1, Outcome::DryRun, PostingMode::DryRun)], [Some(0), None]);
    }
}
