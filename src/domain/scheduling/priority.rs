//! Decides which waiting work goes first. Owners take turns, so that one with much work does not delay the others.

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use alloy::primitives::Address;

use crate::domain::{
    generator::{PartRange, authorisation::AuthorisationPeriod, facts::Authorisation},
    ids::{BlockNumber, EventId, Timestamp, WallTime},
    order::Cadence,
    orderbook::{
        listing::UIDS_PER_REQUEST,
        owner_history::{OwnerRecord, Pass, Staleness},
    },
    part::job::{Job, Queue},
};

/// The most generators in one turn that are expensive to poll.
const EXPENSIVE_PER_TURN: usize = 4;
/// The most generators of one owner in a turn that were never polled, and so may turn out to be expensive.
const NEW_PER_OWNER: usize = 16;
/// Even when nothing has changed, a read is stored after this many blocks, to keep `lastCheckBlock` current.
const RECORD_EVERY_BLOCKS: u64 = 100;
/// An order that opened or changed this recently is live work.
const FRESH_FOR: Duration = Duration::from_secs(120);
/// Orders wait for their owner's history if that is being read anyway, but only for this many page requests.
const PAGES_WORTH_WAITING_FOR: u64 = 3;

/// Numbers each item by how many earlier items have the same owner. Sorting by that number makes owners take turns.
pub(super) fn in_turns<T>(items: Vec<T>, owner: impl Fn(&T) -> Address) -> Vec<(usize, T)> {
    let mut counts = HashMap::<_, usize>::new();
    let numbered = |item| (*counts.entry(owner(&item)).and_modify(|count| *count += 1).or_default(), item);
    items.into_iter().map(numbered).collect()
}

pub struct DuePoll {
    pub event_id: EventId,
    pub owner: Address,
    pub next_check_block: Option<BlockNumber>,
    pub expensive: bool,
}

pub fn choose_polls(mut due: Vec<DuePoll>, limit: usize) -> Vec<EventId> {
    due.sort_by_key(|poll| poll.next_check_block);
    let (mut due, mut expensive) = (in_turns(due, |poll| poll.owner), 0);
    due.retain(|(turn, poll)| {
        expensive += usize::from(poll.expensive);
        (!poll.expensive || expensive <= EXPENSIVE_PER_TURN)
            && (poll.next_check_block.is_some() || *turn < NEW_PER_OWNER)
    });
    due.sort_by_key(|(turn, _)| *turn);
    due.into_iter().take(limit).map(|(_, poll)| poll.event_id).collect()
}

/// What is stored about a generator's authorisation, for deciding whether a new read is worth storing.
pub struct LastCheck {
    pub period: Option<AuthorisationPeriod>,
    pub check_after: Option<Timestamp>,
    pub last_valid_to: Timestamp,
    /// When the latest of the orders found so far closes.
    pub latest_valid_to: Timestamp,
    /// The end time in the generator's input, if it has one.
    pub ends_at: Option<Timestamp>,
    /// The generator's precomputed orders under its current start time.
    pub part_range: Option<PartRange>,
    pub cadence: Option<Cadence>,
}

impl LastCheck {
    /// Whether `read` must be stored. Most reads find the same as the last one, and need not be.
    pub fn is_outdated_by(&self, read: &Authorisation, is_active: bool) -> bool {
        let Some(last) = self.period.filter(|last| last.agrees_with(read)) else { return true };
        let time = read.block_timestamp;
        let overdue = read.block_number.since(last.last_block) >= RECORD_EVERY_BLOCKS;
        // Store a read after each window closes. Otherwise a later removal would seem to have cut that window short.
        let mut closings = [self.last_valid_to, self.latest_valid_to].into_iter().chain(self.ends_at);
        let has_closed = closings.any(|closing| (last.last_at..time).contains(&closing))
            || self.closed(time) > self.closed(last.last_at);
        self.check_after.is_some_and(|after| time > after) || is_active && (overdue || has_closed)
    }

    /// How many of its windows have closed before `time`.
    fn closed(&self, time: Timestamp) -> Option<u32> {
        Some(self.cadence?.opened(self.part_range?.first_valid_to, time.previous()))
    }
}

impl Job {
    pub fn is_fresh(&self, now: WallTime) -> bool {
        self.looked_at.is_none() || self.changed_at.is_some_and(|time| now.since(time) < FRESH_FOR)
    }

    /// Whether this is a routine request about an order that has not changed lately. An order that was hurried, or
    /// whose window has just closed, has a shorter wait and so does not count.
    pub fn is_quiet(&self, now: WallTime) -> bool {
        let wait = self.due_at.zip(self.looked_at).map(|(due_at, looked_at)| due_at.since(looked_at));
        !self.is_fresh(now) && wait.is_some_and(|wait| wait >= FRESH_FOR / 4)
    }

    /// Whether the order would have been in `pass` if the orderbook had it.
    pub fn is_answered_by(&self, pass: &Pass) -> bool {
        self.counts_from.is_some_and(|time| time <= pass.began_at) && self.creation_date >= pass.back_to
    }
}

/// Sorts jobs by priority. Orders that can still trade go first, and each owner's begin with its newest unasked order.
pub fn rank_jobs(mut due: Vec<Job>) -> Vec<Job> {
    let unasked = |job: &Job| job.due_at.filter(|_| job.looked_at.is_none());
    due.sort_by_key(|job| (Reverse(unasked(job)), job.due_at, job.order_uid));
    due.dedup();
    let mut due = in_turns(due, |job| job.order_uid.owner());
    due.sort_by_key(|(turn, job)| {
        (matches!(job.queue, Some(Queue::Verify | Queue::Behind)), *turn, job.looked_at.is_some(), job.due_at)
    });
    due.into_iter().map(|(_, job)| job).collect()
}

/// The reasons to read an owner's history, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    UnknownTrade,
    Generator,
    ManyOrders,
    Search,
    Gap,
    LastLook,
    Rotation,
}

#[derive(Clone, Debug)]
pub struct WantedOwner {
    pub reason: Reason,
    pub record: OwnerRecord,
}

impl WantedOwner {
    pub fn stale(record: OwnerRecord) -> Self {
        Self { reason: if record.stale == Some(Staleness::Trade) { Reason::UnknownTrade } else { Reason::Gap }, record }
    }

    pub fn owner(&self) -> Address {
        self.record.read.owner
    }
}

/// Keeps each owner once, with its most urgent reason. Sorts by urgency, and then by who has waited longest.
pub fn rank_owners(mut wanted: Vec<WantedOwner>) -> Vec<WantedOwner> {
    wanted.sort_by_key(|wanted| (wanted.owner(), wanted.reason));
    wanted.dedup_by_key(|wanted| wanted.owner());
    wanted.sort_by_key(|wanted| (wanted.reason, wanted.record.tried_at));
    wanted
}

/// An owner with orders from history that were never asked about.
pub struct UnaskedOwner {
    pub record: OwnerRecord,
    pub orders: u64,
    /// Whether one of the owner's generators needs its history anyway.
    pub wants_history: bool,
}

impl UnaskedOwner {
    fn pages(&self) -> u64 {
        self.record.read.running.map_or(0, |pass| pass.pages)
    }

    /// Whether reading the owner's history is likely to take fewer requests than asking by UID. The threshold rises
    /// with each page read, so that we give up on a very long history.
    pub fn is_cheaper_by_account(&self) -> bool {
        self.orders > UIDS_PER_REQUEST as u64 * (1 + self.pages())
    }

    pub fn is_asked_by_uid(&self) -> bool {
        !self.is_cheaper_by_account() && (!self.wants_history || self.pages() >= PAGES_WORTH_WAITING_FOR)
    }
}

#[cfg(test)]
mod tests {
    use alloy::primitives::B256;

    use super::*;
    use crate::domain::ids::OrderUid;

    #[test]
    fn one_owners_backlog_does_not_delay_anothers_order() {
        let job = |owner, due_at: u32| Job {
            order_uid: OrderUid::new(B256::ZERO, Address::with_last_byte(owner), due_at),
            queue: Some(Queue::Confirm),
            due_at: Some(WallTime(due_at.into())),
            ..Job::default()
        };
        let ranked = rank_jobs((0..100).map(|time| job(1, time)).chain([job(2, 500)]).collect());
        assert_eq!(ranked[..3], [job(1, 99), job(2, 500), job(1, 98)]);
    }

    #[test]
    fn a_turn_takes_few_expensive_polls_and_few_new_ones_of_each_owner() {
        let poll = |owner, polled_before: bool, expensive| DuePoll {
            event_id: EventId(format!("{owner}").into()),
            owner: Address::with_last_byte(owner),
            next_check_block: polled_before.then_some(BlockNumber(1)),
            expensive,
        };
        let due = (0..50).flat_map(|_| [poll(1, false, false), poll(2, true, true), poll(3, true, false)]);
        let chosen = choose_polls(due.collect(), 1_000);
        assert_eq!(["1", "2", "3"].map(|owner| chosen.iter().filter(|id| &*id.0 == owner).count()), [16, 4, 50]);
    }
}
