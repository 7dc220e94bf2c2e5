//! A part is one order of a generator: a candidate at first, and then a discrete order. These are the rules for its
//! status, and for what to find out about it next.
//!
//! Windows open and close by the chain's clock. Questions to the orderbook are spaced by the wall's.

pub mod cause;
pub mod order;

use std::time::Duration;

use alloy::primitives::Address;
use serde::{Deserialize, Serialize};

use super::{
    facts::{Answer, Route, Trade},
    generator::history::Lapse,
    ids::{Amount, BlockNumber, EventId, OrderUid, Timestamp, WallTime},
    orderbook::listing::{OrderStatus, Progress},
    part::{
        cause::Cause,
        order::{OrderKind, Terms},
    },
};

const SHORTEST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(55);
/// For an order that can no longer trade, and that the orderbook keeps open until its `validTo`.
const LONGEST_WAIT_WHEN_DEAD: Duration = Duration::from_secs(3_600);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Part {
    pub terms: Terms,
    pub generator_id: EventId,
    pub origin: Origin,
    /// Set while a poll at this block is all that we know it by.
    pub found_block: Option<BlockNumber>,
    pub opens_at: Option<Timestamp>,
    pub creation_date: Timestamp,
    pub number: Option<u32>,
    /// Set unless a schedule yields it, whose generator has them.
    pub sell_token: Option<Address>,
    pub buy_token: Option<Address>,

    pub traded: Option<Traded>,
    pub invalidated: bool,
    /// The orderbook's last word.
    pub book: Option<Progress>,
    pub book_fetched_at: Option<WallTime>,
    pub trusted: bool,
    pub fee_token: Option<Address>,
    /// All that we have is a stored answer without [`crate::domain::orderbook::listing::Details`].
    pub lacks_details: bool,
    /// The chain's time at the last answer of any kind, and whether it lacked the order.
    pub asked_at: Option<Timestamp>,
    pub missing: bool,
    /// The chain's time at the last search of its owner's history.
    pub searched_at: Option<Timestamp>,
    /// A block by which it could no longer trade, with all trades up to there indexed.
    pub closed_block: Option<BlockNumber>,

    pub state: OrderState,
    /// Set while it is expired.
    pub cause: Option<Cause>,
    pub promoted_at: Option<Timestamp>,
    pub updated_at_block: BlockNumber,
    pub revision: u64,
}

/// How we came to know of a part.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    #[default]
    Schedule,
    Poll,
    Orderbook,
}

/// The sums of an order's `Trade` events.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Traded {
    pub sold: Amount,
    pub bought: Amount,
    pub fee: Amount,
}

impl Traded {
    pub fn sum(trades: &[Trade]) -> Option<Self> {
        let each = trades.iter().map(|t| Self { sold: t.sell_amount, bought: t.buy_amount, fee: t.fee_amount });
        each.reduce(|a, b| Self { sold: a.sold.plus(b.sold), bought: a.bought.plus(b.bought), fee: a.fee.plus(b.fee) })
    }
}

/// What clients see of a part. A candidate has none of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OrderState {
    pub status: Option<OrderStatus>,
    pub status_reason: Option<StatusReason>,
    pub executed_sell_amount: Option<Amount>,
    pub executed_buy_amount: Option<Amount>,
    pub executed_fee: Option<Amount>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StatusReason {
    Filled,
    PartiallyFilled,
    NeverPosted,
    PostedNotFilled,
    ParentRemoved,
    Invalidated,
    CancelledOnOrderbook,
}

/// What is still to be done for a part. A finished part has no job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Job {
    pub order_uid: OrderUid,
    pub queue: Option<Queue>,
    /// For the queues that are asked by UID again and again.
    pub due_at: Option<WallTime>,
    /// For the others, an answer counts only if it was asked for from this time on.
    pub counts_from: Option<Timestamp>,
    /// When to derive the part again, provided that trades are indexed from `wake_from`.
    pub wake_at: Option<Timestamp>,
    pub wake_from: Option<BlockNumber>,
    pub looked_at: Option<WallTime>,
    /// When what clients see last changed.
    pub changed_at: Option<WallTime>,
    /// Copies, which spare whoever asks a read of the part.
    pub book_fetched_at: Option<WallTime>,
    pub creation_date: Timestamp,
}

/// Where a job waits for the orderbook.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Queue {
    /// Not listed yet.
    Confirm,
    /// From history, and never asked about.
    First,
    /// Listed and open.
    Track,
    /// Terminal, and not trusted yet.
    Verify,
    /// Posted or filled, and lacking from `by_uids`: search its owner's history.
    Search,
    /// Taken to be never posted: search its owner's history when there is nothing else to do.
    LastLook,
    /// Finished, but for its details: ask by UID when there is nothing else to do.
    Details,
}

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub head: BlockNumber,
    pub head_time: Timestamp,
    /// Trades are indexed without a gap from this block to the head.
    pub trades_from: BlockNumber,
    /// What opened up to this time is history.
    pub history_time: Timestamp,
    pub wall: WallTime,
}

/// What a part's rules need to know of its generator.
#[derive(Clone, Copy, Debug, Default)]
pub struct Parent {
    pub created_in: BlockNumber,
    /// The lapse in which the part's window closes, if any.
    pub cut: Option<Lapse>,
    /// Some of its owner's past trades are still to be fetched.
    pub lacks_trades: bool,
}

impl Part {
    pub fn uid(&self) -> OrderUid {
        self.terms.order_uid
    }

    pub fn valid_to(&self) -> Timestamp {
        self.uid().valid_to()
    }

    pub fn available_at(&self) -> Timestamp {
        self.opens().max(self.creation_date)
    }

    pub fn is_posted(&self) -> bool {
        self.book.is_some() || self.traded.is_some()
    }

    /// Terminal by the orderbook's word or by an event on chain.
    pub fn is_settled(&self) -> bool {
        self.is_filled() || self.invalidated || self.book.is_some_and(|book| book.status.is_terminal())
    }

    pub fn hear(&mut self, answer: &Answer) {
        self.fee_token = answer.details.and_then(|details| details.fee_token).or(self.fee_token);
        self.lacks_details = (self.lacks_details || self.book.is_none() && answer.progress.is_some())
            && answer.details.is_none()
            && answer.route != Route::ByUids;
        let stored = self.book.zip(self.book_fetched_at);
        if let Some(progress) = answer.progress
            && Some(answer.fetched_at) >= self.book_fetched_at
            && stored.is_none_or(|(book, fetched_at)| progress.supersedes(answer.fetched_at, &book, fetched_at))
        {
            (self.book, self.book_fetched_at, self.trusted) = (Some(progress), Some(answer.fetched_at), answer.trusted);
        }
        let lacking = answer.progress.is_none();
        match answer.route {
            Route::Cache | Route::Unrenderable => return,
            Route::ByUids => self.missing = lacking,
            Route::Account => {
                self.missing = lacking || self.missing && self.asked_since(self.valid_to().next());
                self.searched_at = self.searched_at.max(Some(answer.asked_at));
            }
        }
        self.asked_at = self.asked_at.max(Some(answer.asked_at));
    }

    /// What the orderbook said rested on an event that is gone. Neither that answer nor its copy in the cache counts.
    pub fn doubt_the_orderbook(&mut self, now: WallTime) {
        let zero = Some(Amount::default());
        let open = Progress {
            status: OrderStatus::Open,
            executed_sell_amount: zero,
            executed_buy_amount: zero,
            executed_fee: zero,
        };
        (self.book, self.book_fetched_at) = (self.book.map(|_| open), Some(now.next()));
        (self.trusted, self.missing) = (false, false);
    }

    /// Brings its state up to date, and gives the job that follows `job`.
    pub fn derive(&mut self, parent: Parent, mut job: Job, clock: &Clock) -> Option<Job> {
        let closes_at = self.closes_at(parent);
        let trades_known = parent.created_in >= clock.trades_from && !parent.lacks_trades;
        let closed_block = self.closed_block.or(trades_known.then_some(clock.head));
        let closed_block = closed_block.filter(|_| closes_at <= clock.head_time);
        let closed = closed_block.is_some();
        self.closed_block = closed_block.filter(|_| !self.is_filled());

        let state = self.order_state(parent, closed);
        if state != self.state {
            (self.state, job.changed_at) = (state, Some(clock.wall));
        }
        let next = Job {
            order_uid: self.uid(),
            looked_at: job.looked_at,
            changed_at: job.changed_at,
            book_fetched_at: self.book_fetched_at,
            creation_date: self.creation_date,
            ..Job::default()
        };
        let mut next = self.queued(next, parent, closed, clock);

        let idle = self.is_settled() && next.queue.is_none();
        (next.wake_at, next.wake_from) = if idle || next.queue == Some(Queue::First) || self.never_opens(parent) {
            (None, None)
        } else if self.opens() > clock.head_time {
            (Some(self.opens()), None)
        } else if closes_at > clock.head_time {
            (Some(closes_at), None)
        } else if !closed && !self.is_settled() && !parent.lacks_trades {
            (Some(closes_at), Some(parent.created_in))
        } else {
            ((self.valid_to() >= clock.head_time).then(|| self.valid_to().next()), None)
        };
        if self.lacks_details && next.queue.is_none() {
            next.queue = Some(Queue::Details);
            next.due_at = Some(next.looked_at.map_or(WallTime(0), |time| time.plus(LONGEST_WAIT)));
        }
        (next.queue.is_some() || next.wake_at.is_some()).then_some(next)
    }

    fn opens(&self) -> Timestamp {
        self.opens_at.unwrap_or_default()
    }

    /// From this time on it cannot trade.
    fn closes_at(&self, parent: Parent) -> Timestamp {
        parent.cut.map_or(Timestamp::NEVER, |lapse| lapse.by).min(self.valid_to().next())
    }

    /// Its parent was gone before its window.
    fn never_opens(&self, parent: Parent) -> bool {
        parent.cut.is_some_and(|lapse| lapse.by < self.opens())
    }

    pub fn filled_on_chain(&self) -> bool {
        // A buy order that has sold all it may has also bought all it wants, so the kind can be unknown.
        self.traded.is_some_and(|traded| {
            traded.sold.0.saturating_sub(traded.fee.0) >= self.terms.sell_amount.0
                || self.terms.kind == Some(OrderKind::Buy) && traded.bought >= self.terms.buy_amount
        })
    }

    fn is_filled(&self) -> bool {
        self.filled_on_chain() || self.book.is_some_and(|book| book.status == OrderStatus::Fulfilled)
    }

    fn asked_since(&self, time: Timestamp) -> bool {
        self.asked_at.is_some_and(|asked_at| asked_at >= time)
    }

    fn order_state(&self, parent: Parent, closed: bool) -> OrderState {
        use {OrderStatus::*, StatusReason::*};
        let book_sold = self.book.and_then(|book| book.executed_sell_amount);
        let (sold, bought) = match self.traded {
            // The orderbook can be a partial fill ahead of us.
            Some(traded) if self.filled_on_chain() || Some(traded.sold) >= book_sold => {
                (Some(traded.sold), Some(traded.bought))
            }
            _ => (book_sold, self.book.and_then(|book| book.executed_buy_amount)),
        };
        let expired = if sold.is_some_and(|sold| !sold.is_zero()) { PartiallyFilled } else { PostedNotFilled };
        let never_opens = self.never_opens(parent);
        let known_unposted = closed && self.asked_since(self.closes_at(parent)) || never_opens;

        let (status, status_reason) = match self.book.map(|book| book.status) {
            _ if self.is_filled() => (Fulfilled, Some(Filled)),
            _ if self.invalidated => (Cancelled, Some(Invalidated)),
            Some(Cancelled) => (Cancelled, Some(CancelledOnOrderbook)),
            Some(Expired) => (Expired, Some(expired)),
            _ if self.is_posted() && !closed && !never_opens => (Open, None),
            _ if !self.is_posted() && !known_unposted => return OrderState::default(),
            _ if parent.cut.is_some() => (Cancelled, Some(ParentRemoved)),
            _ if self.is_posted() => (Expired, Some(expired)),
            _ => (Expired, Some(NeverPosted)),
        };
        OrderState {
            status: Some(status),
            status_reason,
            executed_sell_amount: sold,
            executed_buy_amount: bought,
            executed_fee: self.book.and_then(|book| book.executed_fee),
        }
    }

    fn queued(&self, job: Job, parent: Parent, closed: bool, clock: &Clock) -> Job {
        let unopened = self.never_opens(parent) || self.opens() > clock.head_time;
        if self.trusted || unopened && !self.is_posted() {
            return job;
        }
        let (available_at, closes_at) = (self.available_at(), self.closes_at(parent));
        let from_history = available_at <= clock.history_time || self.valid_to() < self.creation_date;
        if job.looked_at.is_none() && self.asked_at.is_none() && from_history {
            // Nothing paces a first answer, so a trade that is found meanwhile need not rewrite the job.
            return Job {
                queue: Some(Queue::First),
                counts_from: Some(available_at.min(clock.head_time)),
                changed_at: None,
                ..job
            };
        }

        let ends_at = if self.is_posted() { self.valid_to().next() } else { closes_at };
        if self.missing && self.asked_since(ends_at) {
            let queue = if self.is_posted() { Queue::Search } else { Queue::LastLook };
            let searched = self.searched_at.is_some_and(|time| time >= ends_at);
            return if searched { job } else { Job { queue: Some(queue), counts_from: Some(ends_at), ..job } };
        }

        let queue = match self.book {
            None => Queue::Confirm,
            Some(book) if book.status.is_terminal() => Queue::Verify,
            Some(_) => Queue::Track,
        };
        let available_at = available_at.roughly_by_the_wall();
        let changed_at = job.changed_at.unwrap_or(available_at);
        let due_at = job.looked_at.map_or(available_at.min(clock.wall), |looked_at| {
            let mut quiet_for = looked_at.since(changed_at);
            if closes_at <= clock.head_time && !self.asked_since(closes_at) {
                quiet_for = quiet_for.min(clock.head_time.since(closes_at));
            }
            let dead = closed && queue == Queue::Track && self.valid_to() >= clock.head_time;
            looked_at
                .plus((quiet_for / 4).clamp(SHORTEST_WAIT, if dead { LONGEST_WAIT_WHEN_DEAD } else { LONGEST_WAIT }))
        });
        Job { queue: Some(queue), due_at: Some(due_at), changed_at: Some(changed_at), ..job }
    }
}

#[cfg(test)]
mod tests {
    use alloy::primitives::{Address, B256, U256};

    use super::{OrderStatus::*, StatusReason::*, *};
    use crate::domain::generator::history::LapseCause;

    fn amount(value: u64) -> Amount {
        Amount(U256::from(value))
    }

    /// Sells 100 between the times 1,000 and `valid_to`.
    fn part_until(valid_to: u32) -> Part {
        let order_uid = OrderUid::new(B256::ZERO, Address::ZERO, valid_to);
        Part {
            terms: Terms { order_uid, sell_amount: amount(100), buy_amount: amount(50), ..Terms::default() },
            opens_at: Some(Timestamp(1_000)),
            creation_date: Timestamp(900),
            ..Part::default()
        }
    }

    fn part() -> Part {
        part_until(1_999)
    }

    fn at(time: u64) -> Clock {
        Clock {
            head: BlockNumber(99),
            head_time: Timestamp(time),
            trades_from: BlockNumber(0),
            history_time: Timestamp(0),
            wall: WallTime(time),
        }
    }

    fn book(status: OrderStatus, sold: u64) -> Option<Progress> {
        let sold = Some(amount(sold));
        Some(Progress { status, executed_sell_amount: sold, executed_buy_amount: sold, executed_fee: Some(amount(1)) })
    }

    fn traded(sold: u64) -> Option<Traded> {
        Some(Traded { sold: amount(sold), bought: amount(7), fee: amount(0) })
    }

    fn absent(part: Part, time: u64) -> Part {
        Part { asked_at: Some(Timestamp(time)), missing: true, ..part }
    }

    fn outcome_under(parent: Parent, mut part: Part, clock: Clock) -> Option<(OrderStatus, Option<StatusReason>)> {
        part.derive(parent, Job::default(), &clock);
        Some((part.state.status?, part.state.status_reason))
    }

    fn outcome(part: Part, clock: Clock) -> Option<(OrderStatus, Option<StatusReason>)> {
        outcome_under(Parent::default(), part, clock)
    }

    fn job_after_a_look(mut part: Part, time: u64) -> Job {
        part.derive(Parent::default(), Job { looked_at: Some(WallTime(time)), ..Job::default() }, &at(time)).unwrap()
    }

    #[test]
    fn a_candidate_expires_only_once_both_orderbook_and_chain_lack_it() {
        assert_eq!(outcome(part(), at(5_000)), None);
        assert_eq!(outcome(absent(part(), 1_999), at(5_000)), None);
        assert_eq!(outcome(absent(part(), 2_000), Clock { trades_from: BlockNumber(11), ..at(5_000) }), None);
        let rescanning = Parent { lacks_trades: true, ..Parent::default() };
        assert_eq!(outcome_under(rescanning, absent(part(), 2_000), at(5_000)), None);
        assert_eq!(outcome(absent(part(), 2_000), at(5_000)), Some((Expired, Some(NeverPosted))));
        assert_eq!(job_after_a_look(absent(part(), 2_000), 5_000).queue, Some(Queue::LastLook));
    }

    #[test]
    fn trades_outrank_the_orderbook() {
        let mut order = Part { book: book(Expired, 0), traded: traded(100), invalidated: true, ..part() };
        order.derive(Parent::default(), Job::default(), &at(5_000));
        assert_eq!((order.state.status, order.state.executed_buy_amount), (Some(Fulfilled), Some(amount(7))));
    }

    #[test]
    fn an_open_order_ends_by_the_chains_clock() {
        let order = Part { book: book(Open, 0), ..part() };
        assert_eq!(outcome(order.clone(), at(1_999)), Some((Open, None)));
        assert_eq!(outcome(order.clone(), at(2_000)), Some((Expired, Some(PostedNotFilled))));
        assert_eq!(outcome(Part { traded: traded(40), ..order }, at(2_000)), Some((Expired, Some(PartiallyFilled))));
    }

    #[test]
    fn a_removal_cancels_unless_the_orderbook_has_the_last_word() {
        let lapse = Lapse { cause: LapseCause::Removed, after: Timestamp(1_400), by: Timestamp(1_500), until: None };
        let removed = Parent { cut: Some(lapse), ..Parent::default() };
        let outcome = |book, time| outcome_under(removed, Part { book, ..part() }, at(time));
        assert_eq!(outcome(book(Open, 0), 1_500), Some((Cancelled, Some(ParentRemoved))));
        assert_eq!(outcome(book(Expired, 0), 2_500), Some((Expired, Some(PostedNotFilled))));
        assert_eq!(outcome(book(Cancelled, 0), 1_500), Some((Cancelled, Some(CancelledOnOrderbook))));
        assert_eq!(outcome(book(Fulfilled, 100), 1_500), Some((Fulfilled, Some(Filled))));
    }

    #[test]
    fn an_order_that_the_orderbook_cannot_show_is_asked_about_less_and_less() {
        assert_eq!(job_after_a_look(part(), 5_000).due_at, Some(WallTime(5_055)));
    }

    #[test]
    fn a_long_wait_is_still_looked_at_every_minute() {
        let job = job_after_a_look(absent(part_until(9_000_000), 1_000_000), 1_000_000);
        let wait = job.due_at.unwrap().since(WallTime(1_000_000));
        assert!((30..=60).contains(&wait.as_secs()), "{wait:?}");
    }

    #[test]
    fn a_finished_part_has_no_job() {
        let mut order = Part { book: book(Fulfilled, 100), trusted: true, ..part() };
        assert_eq!(order.derive(Parent::default(), Job::default(), &at(1_500)), None);
    }
}
