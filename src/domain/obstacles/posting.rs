//! When an order that could trade counts as `not_posted` or as `refused`.

use std::time::Duration;

use super::{
    diagnosis::GeneratorToCheck,
    flaw::Flaw,
    obstacle::{ObstacleEnds, Particulars},
};
use crate::domain::{
    ids::Timestamp,
    obstacle_kind::ObstacleKind::NotPosted,
    part::Part,
    posting::{reaction::Outcome, timing::REFUSAL_LIFETIME},
};

/// A response older than this means that the orderbook is down, and we cannot tell what it has.
const OLDEST_RESPONSE: Duration = Duration::from_secs(180);

/// The time by which a working watch-tower would have posted an order.
///
/// The grace is at most half of the order's window, so that the obstacle opens while the order can still be posted.
/// A watch-tower that was refused for lack of funds waits 10 minutes before it tries again, which is twice the default
/// grace, whatever the window.
pub fn overdue_at(available_at: Timestamp, valid_to: Timestamp, mended: ObstacleEnds, grace: Duration) -> Timestamp {
    let window = valid_to.next().since(available_at);
    let after_opening = available_at.max(mended.any_at).plus(grace.min(window / 2));
    if mended.funds_at == Timestamp(0) { after_opening } else { after_opening.max(mended.funds_at.plus(grace * 2)) }
}

#[derive(Debug, PartialEq)]
pub enum Posting {
    /// The order is posted, or there is still time to post it.
    InTime,
    /// The order is overdue, and the orderbook has not been asked about it since.
    Unknown,
    /// The orderbook lacks the order. `ask_again` is set when that response is getting old.
    Missing { particulars: Particulars, ask_again: bool },
}

/// Judges whether `part` was posted in time. It is the generator's current order, and has no other obstacle.
pub fn judge(subject: &GeneratorToCheck, part: &Part, mended: ObstacleEnds, grace: Duration) -> Posting {
    let (now, available_at) = (subject.head.timestamp, part.available_at());
    // After a restart, an obstacle that is already open for this order does not get a second grace period.
    let is_reported = subject.open_obstacle(NotPosted).is_some_and(|open| open.since_timestamp >= available_at);
    let overdue_at = if is_reported { available_at } else { overdue_at(available_at, part.valid_to(), mended, grace) };
    if part.is_posted() || part.facts.invalidated_in.is_some() || now < overdue_at {
        return Posting::InTime;
    }
    let lacked_at = part.facts.asked_at.filter(|time| part.facts.missing && *time >= overdue_at);
    let Some(age) = lacked_at.map(|time| now.since(time)).filter(|age| *age <= OLDEST_RESPONSE) else {
        return Posting::Unknown;
    };
    Posting::Missing {
        particulars: Flaw::of_window(available_at, part.valid_to(), now).map(Particulars::flawed).unwrap_or_default(),
        // Scale this with the grace: an operator who sets a short one wants to hear of a posting soon.
        ask_again: age > grace / 4,
    }
}

/// The particulars of `refused`, if the orderbook's last verdict was to refuse an order that still waits to be posted.
pub fn refusal(subject: &GeneratorToCheck) -> Option<Particulars> {
    let verdict = subject.last_verdict.as_ref().filter(|verdict| verdict.outcome == Outcome::Refused)?;
    let (head, part) = (subject.head, subject.part(verdict.order_uid)?);
    // Under a long step, the poster can be ahead of the head.
    let is_current = verdict.block_number <= head.number && head.timestamp.since(verdict.timestamp) < REFUSAL_LIFETIME;
    let still_waits = !part.is_posted() && part.facts.invalidated_in.is_none();
    let detail = verdict.error_type.clone().or(verdict.http_status.map(|status| format!("HTTP {status}")));
    (is_current && still_waits).then(|| Particulars { detail, ..Particulars::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For an order that opens at 10,000, under the default grace.
    fn overdue(window: u64, any_at: u64, funds_at: u64) -> u64 {
        let mended = ObstacleEnds { any_at: Timestamp(any_at), funds_at: Timestamp(funds_at) };
        overdue_at(Timestamp(10_000), Timestamp(9_999 + window), mended, Duration::from_secs(300)).0
    }

    #[test]
    fn the_grace_is_at_most_half_of_the_window() {
        assert_eq!([3_600, 600, 300, 65].map(|window| overdue(window, 0, 0)), [10_300, 10_300, 10_150, 10_032]);
    }

    #[test]
    fn the_grace_starts_again_after_a_mend_and_is_doubled_after_one_of_funds() {
        assert_eq!(overdue(3_600, 11_000, 0), 11_300);
        assert_eq!(overdue(3_600, 11_000, 11_000), 11_600);
        assert_eq!(overdue(300, 9_900, 9_900), 10_500);
        assert_eq!(overdue(3_600, 5_000, 5_000), 10_300);
    }
}
