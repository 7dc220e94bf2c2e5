//! What is still to be found out about a part, and when to ask.
//!
//! Windows open and close by the chain's clock. Requests to the orderbook are spaced by the process's steady clock.

use std::time::Duration;

use crate::domain::{
    ids::{BlockNumber, Timestamp, WallTime},
    part::{
        Clock, Parent, Part,
        job::{Job, Queue},
    },
};

const SHORTEST_WAIT: Duration = Duration::from_secs(1);
/// The longest wait between requests for an order, until it has been asked about for half an hour without a change.
const USUAL_LONGEST_WAIT: Duration = Duration::from_secs(55);
/// After that, the wait is 1/32 of the time without a change. Orders that nobody posts cost nothing to create, and
/// would otherwise use up the orderbook's rate limit.
const FRUITLESS_SHARE: u32 = 32;
const LONGEST_WAIT: Duration = Duration::from_secs(900);
/// The longest wait for an order that can no longer trade, but that the orderbook keeps open until its `validTo`.
const LONGEST_WAIT_WHEN_DEAD: Duration = Duration::from_secs(3_600);

impl Job {
    /// The job of a part from history. It follows from the part alone, so the store need not write a row for it.
    pub fn first(part: &Part) -> Self {
        Self { queue: Some(Queue::First), counts_from: Some(part.available_at()), ..Self::idle(part) }
    }

    pub fn note_answer(&mut self, now: WallTime) {
        (self.looked_at, self.due_at) = (Some(now), None);
    }

    /// Makes the next request due at once.
    pub fn hurry(&mut self) {
        self.due_at = Some(WallTime(0));
    }

    fn idle(part: &Part) -> Self {
        let (order_uid, creation_date) = (part.uid(), part.creation_date);
        Self { order_uid, creation_date, book_fetched_at: part.facts.book_fetched_at, ..Self::default() }
    }
}

/// The part's next job, given its last one in `part.job` and its newly derived row. `None` if the part is finished.
pub fn next_job(part: &Part, has_changed: bool, parent: Parent, clock: &Clock, now: WallTime) -> Option<Job> {
    let last = part.job.unwrap_or_default();
    let (changed_at, first_looked_at) = match has_changed {
        true => (Some(now), None),
        false => (last.changed_at, last.first_looked_at.or(last.looked_at)),
    };
    let job = Job { looked_at: last.looked_at, changed_at, first_looked_at, ..Job::idle(part) };
    let mut job = with_queue(job, part, parent, clock, now);
    // Never postpone a request that is already scheduled in the same queue.
    if let (Some(due_at), Some(owed)) = (&mut job.due_at, last.due_at.filter(|_| last.queue == job.queue)) {
        *due_at = owed.min(*due_at);
    }
    if job.queue == Some(Queue::First) {
        return Some(job);
    }
    if job.queue.is_some() || needs_its_trades(part, clock) {
        (job.wake_at, job.wake_from) = next_wake(part, parent, clock);
    }
    if part.facts.lacks_details && job.queue.is_none() {
        job.queue = Some(Queue::Details);
        job.due_at = Some(job.looked_at.map_or(WallTime(0), |time| time.plus(USUAL_LONGEST_WAIT)));
    }
    (job.queue.is_some() || job.wake_at.is_some()).then_some(job)
}

/// Whether its status, or the event of its expiry, waits until its trades are indexed.
fn needs_its_trades(part: &Part, clock: &Clock) -> bool {
    !part.is_settled() || part.awaits_trades() && part.valid_to() >= clock.first_time
}

fn next_wake(part: &Part, parent: Parent, clock: &Clock) -> (Option<Timestamp>, Option<BlockNumber>) {
    let closes_at = part.closes_at(parent);
    if part.never_opens(parent) {
        (None, None)
    } else if part.opens() > clock.head_time {
        (Some(part.opens()), None)
    } else if closes_at > clock.head_time {
        (Some(closes_at), None)
    } else if part.facts.closed_block.is_none() && needs_its_trades(part, clock) && !parent.lacks_trades {
        (Some(closes_at), Some(parent.trades_since))
    } else {
        ((part.valid_to() >= clock.head_time).then(|| part.valid_to().next()), None)
    }
}

fn with_queue(job: Job, part: &Part, parent: Parent, clock: &Clock, now: WallTime) -> Job {
    let facts = &part.facts;
    let is_unopened = part.never_opens(parent) || part.opens() > clock.head_time;
    if facts.trusted && !facts.book_is_behind() || is_unopened && !part.is_posted() {
        return job;
    }
    let is_from_history = part.available_at() <= clock.history_time || part.valid_to() < part.creation_date;
    let is_unasked = job.looked_at.is_none() && facts.asked_at.is_none() && !facts.trusted;
    if is_unasked && is_from_history && part.available_at() <= clock.head_time {
        return Job::first(part);
    }

    let ends_at = if part.is_posted() { part.valid_to().next() } else { part.closes_at(parent) };
    if facts.missing && facts.was_asked_since(ends_at) {
        let queue = if part.is_posted() { Queue::Search } else { Queue::LastLook };
        let was_searched = facts.searched_at.is_some_and(|time| time >= ends_at);
        return if was_searched { job } else { Job { queue: Some(queue), counts_from: Some(ends_at), ..job } };
    }

    let queue = match facts.book {
        None => Queue::Confirm,
        Some(book) if !book.status.is_terminal() => Queue::Track,
        Some(_) if facts.book_is_behind() => Queue::Behind,
        Some(_) => Queue::Verify,
    };
    let available_at = part.available_at().roughly_by_the_wall().min(now);
    let job = Job { queue: Some(queue), changed_at: job.changed_at.or(Some(available_at)), ..job };
    let due_at = job.looked_at.map_or(available_at, |looked_at| looked_at.plus(wait(&job, part, parent, clock)));
    Job { due_at: Some(due_at), ..job }
}

/// The wait before the next request: a quarter of the time since the last change, within bounds. For example, an order
/// that changed 20 s ago waits 5 s.
fn wait(job: &Job, part: &Part, parent: Parent, clock: &Clock) -> Duration {
    let since = |earlier: Option<WallTime>| job.looked_at.zip(earlier).map(|(a, b)| a.since(b)).unwrap_or_default();
    // An orderbook that is behind usually catches up soon, however old the trade that it lacks.
    let quiet_since = if job.queue == Some(Queue::Behind) { job.first_looked_at } else { job.changed_at };
    let (mut quiet_for, closes_at) = (since(quiet_since), part.closes_at(parent));
    if closes_at <= clock.head_time && !part.facts.was_asked_since(closes_at) {
        quiet_for = quiet_for.min(clock.head_time.since(closes_at));
    }
    let is_dead =
        part.facts.closed_block.is_some() && job.queue == Some(Queue::Track) && part.valid_to() >= clock.head_time;
    let longest = match is_dead {
        true => LONGEST_WAIT_WHEN_DEAD,
        false => (since(job.first_looked_at) / FRUITLESS_SHARE).clamp(USUAL_LONGEST_WAIT, LONGEST_WAIT),
    };
    (quiet_for / 4).clamp(SHORTEST_WAIT, longest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        orderbook::listing::OrderStatus::*,
        part::{
            self, PartFacts,
            tests::{absent_at, at, listed, part_until, traded},
        },
    };

    /// The part's job, when the orderbook first answered at `first` and last at `time`.
    fn job_after(part: Part, first: u64, time: u64) -> Option<Job> {
        let job = Job { looked_at: Some(WallTime(time)), first_looked_at: Some(WallTime(first)), ..Job::default() };
        let part = part::derive(Part { job: Some(job), ..part }, Parent::default(), &at(time));
        next_job(&part, false, Parent::default(), &at(time), WallTime(time))
    }

    #[test]
    fn an_order_that_never_changes_is_asked_about_less_and_less() {
        let wait_after = |seconds: u64| {
            let time = 1_000_000 + seconds;
            let job = job_after(part_until(9_000_000, absent_at(time)), 1_000_000, time).unwrap();
            job.due_at.unwrap().since(WallTime(time)).as_secs()
        };
        assert_eq!([0, 1_700, 6_400, 1_000_000].map(wait_after), [55, 55, 200, 900]);
    }

    #[test]
    fn an_order_that_seems_never_posted_gets_a_last_look() {
        let job = job_after(part_until(1_999, absent_at(2_000)), 5_000, 5_000).unwrap();
        assert_eq!(job.queue, Some(Queue::LastLook));
    }

    #[test]
    fn a_trusted_response_finishes_a_part_unless_it_lacks_our_trade() {
        let job = |facts| {
            job_after(part_until(1_999, PartFacts { trusted: true, traded: traded(100), ..facts }), 5_000, 5_000)
        };
        assert_eq!(job(listed(Fulfilled, 100)), None);
        let behind = job(listed(Expired, 0)).unwrap();
        assert_eq!((behind.queue, behind.due_at), (Some(Queue::Behind), Some(WallTime(5_001))));
    }
}
