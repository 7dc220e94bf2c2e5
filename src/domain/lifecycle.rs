//! A discrete order's status, and what to find out about it next.
//!
//! Windows open and close by the chain's clock. Looks at the orderbook are spaced by the wall's.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    facts::{Answer, Route},
    generator::Ending,
    ids::{Amount, BlockNumber, Timestamp},
    listing::{OrderStatus, Progress},
    order::OrderKind,
};

const SHORTEST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(55);
/// For an order that can no longer trade, and that the orderbook keeps open until its `validTo`.
const LONGEST_WAIT_WHEN_DEAD: Duration = Duration::from_secs(3_600);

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

/// The sums of an order's `Trade` events.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Traded {
    pub sold: Amount,
    pub bought: Amount,
    pub fee: Amount,
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct OrderFacts {
    pub sell_amount: Amount,
    pub buy_amount: Amount,
    pub kind: Option<OrderKind>,
    pub valid_to: Timestamp,
    pub opens_at: Option<Timestamp>,
    pub creation_date: Timestamp,
    /// The block that created its generator.
    pub since_block: BlockNumber,
    pub ending: Option<Ending>,
    pub traded: Option<Traded>,
    pub invalidated: bool,
    pub book: Option<Progress>,
    pub book_fetched_at: Option<Timestamp>,
    pub trusted: bool,
    /// The chain's time at the last answer of any kind, and whether it lacked the order.
    pub asked_at: Option<Timestamp>,
    pub missing: bool,
    /// The chain's time at the last search of its owner's history.
    pub searched_at: Option<Timestamp>,
    /// The wall's time at the last look, and when what we show last changed.
    pub looked_at: Option<Timestamp>,
    pub changed_at: Option<Timestamp>,
    /// A block by which it could no longer trade, with all trades up to there indexed.
    pub closed_block: Option<BlockNumber>,
}

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub head: BlockNumber,
    pub head_time: Timestamp,
    /// Trades are indexed without a gap from this block to the head.
    pub trades_from: BlockNumber,
    /// What opened up to this time is history.
    pub history_time: Timestamp,
    pub wall: Timestamp,
}

/// A row of `discrete_order`. An order without one is a candidate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shown {
    #[serde(flatten)]
    pub progress: Progress,
    pub status_reason: Option<StatusReason>,
}

/// The queue in which an order waits for the orderbook.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Look {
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
    #[serde(rename = "last_look")]
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agenda {
    pub look: Option<Look>,
    /// For `First` and the searches, an answer counts only if it was asked for from this time on.
    pub look_at: Option<Timestamp>,
    /// The chain's time at which to derive it again, provided that trades are indexed from `wake_from`.
    pub wake_at: Option<Timestamp>,
    pub wake_from: Option<BlockNumber>,
    pub closed_block: Option<BlockNumber>,
    pub changed_at: Option<Timestamp>,
    /// Terminal by the orderbook's word or by an event on chain.
    pub settled: bool,
}

impl OrderFacts {
    pub fn hear(&mut self, answer: &Answer, wall: Timestamp) {
        if answer.progress.is_some() && Some(answer.fetched_at) >= self.book_fetched_at {
            (self.book, self.book_fetched_at, self.trusted) =
                (answer.progress, Some(answer.fetched_at), answer.trusted);
        }
        let lacking = answer.progress.is_none();
        match answer.route {
            Route::Cache => return,
            Route::Unrenderable => {}
            Route::ByUids => self.missing = lacking,
            Route::Account => {
                self.missing = lacking || self.missing && self.asked_since(self.valid_to.next());
                self.searched_at = self.searched_at.max(Some(answer.asked_at));
            }
        }
        if answer.route != Route::Unrenderable {
            self.asked_at = self.asked_at.max(Some(answer.asked_at));
        }
        self.looked_at = Some(wall);
    }

    /// `before` is what clients see now.
    pub fn derive(&self, before: Option<Shown>, clock: &Clock) -> (Option<Shown>, Agenda) {
        let closed_block = self.closed_block.or_else(|| {
            (self.closes_at() <= clock.head_time && self.since_block >= clock.trades_from).then_some(clock.head)
        });
        let closed_block = closed_block.filter(|_| self.closes_at() <= clock.head_time);
        let shown = self.shown(closed_block.is_some());
        let changed_at = if shown == before { self.changed_at } else { Some(clock.wall) };
        let look = self.look(changed_at, closed_block.is_some(), clock);
        let settled = self.is_filled() || self.invalidated || self.book.is_some_and(|book| book.status.is_terminal());

        let awaits_first_answer = matches!(look, Some((Look::First, _)));
        let (wake_at, wake_from) = if settled && look.is_none() || awaits_first_answer || self.never_opens() {
            (None, None)
        } else if self.opens() > clock.head_time {
            (Some(self.opens()), None)
        } else if self.closes_at() > clock.head_time {
            (Some(self.closes_at()), None)
        } else if closed_block.is_none() && !settled {
            (Some(self.closes_at()), Some(self.since_block))
        } else {
            ((self.valid_to >= clock.head_time).then(|| self.valid_to.next()), None)
        };
        let agenda = Agenda {
            look: look.map(|(look, _)| look),
            look_at: look.map(|(_, time)| time),
            wake_at,
            wake_from,
            closed_block: closed_block.filter(|_| !self.is_filled()),
            changed_at,
            settled,
        };
        (shown, agenda)
    }

    fn opens(&self) -> Timestamp {
        self.opens_at.unwrap_or_default()
    }

    fn cut(&self) -> Option<Ending> {
        self.ending.filter(|ending| ending.cuts(self.valid_to))
    }

    /// From this time on it cannot trade.
    fn closes_at(&self) -> Timestamp {
        self.cut().map_or(Timestamp::NEVER, |ending| ending.by).min(self.valid_to.next())
    }

    /// Its parent was gone before its window.
    fn never_opens(&self) -> bool {
        self.cut().is_some_and(|ending| ending.by < self.opens())
    }

    fn filled_on_chain(&self) -> bool {
        // A buy order that has sold all it may has also bought all it wants, so the kind can be unknown.
        self.traded.is_some_and(|traded| {
            traded.sold.0.saturating_sub(traded.fee.0) >= self.sell_amount.0
                || self.kind == Some(OrderKind::Buy) && traded.bought >= self.buy_amount
        })
    }

    fn is_filled(&self) -> bool {
        self.filled_on_chain() || self.book.is_some_and(|book| book.status == OrderStatus::Fulfilled)
    }

    fn is_posted(&self) -> bool {
        self.book.is_some() || self.traded.is_some()
    }

    fn asked_since(&self, time: Timestamp) -> bool {
        self.asked_at.is_some_and(|asked_at| asked_at >= time)
    }

    fn shown(&self, closed: bool) -> Option<Shown> {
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
        let known_unposted = closed && self.asked_since(self.closes_at()) || self.never_opens();

        let (status, status_reason) = match self.book.map(|book| book.status) {
            _ if self.is_filled() => (Fulfilled, Some(Filled)),
            _ if self.invalidated => (Cancelled, Some(Invalidated)),
            Some(Cancelled) => (Cancelled, Some(CancelledOnOrderbook)),
            Some(Expired) => (Expired, Some(expired)),
            _ if self.is_posted() && !closed && !self.never_opens() => (Open, None),
            _ if !self.is_posted() && !known_unposted => return None,
            _ if self.cut().is_some() => (Cancelled, Some(ParentRemoved)),
            _ if self.is_posted() => (Expired, Some(expired)),
            _ => (Expired, Some(NeverPosted)),
        };
        let executed_fee = self.book.and_then(|book| book.executed_fee);
        let progress = Progress { status, executed_sell_amount: sold, executed_buy_amount: bought, executed_fee };
        Some(Shown { progress, status_reason })
    }

    fn look(&self, changed_at: Option<Timestamp>, closed: bool, clock: &Clock) -> Option<(Look, Timestamp)> {
        let unopened = self.never_opens() || self.opens() > clock.head_time;
        if self.trusted || unopened && !self.is_posted() {
            return None;
        }
        let available_at = self.opens().max(self.creation_date);
        let from_history = available_at <= clock.history_time || self.valid_to < self.creation_date;
        if self.looked_at.is_none() && self.asked_at.is_none() && from_history {
            return Some((Look::First, available_at.min(clock.head_time)));
        }

        let ends_at = if self.is_posted() { self.valid_to.next() } else { self.closes_at() };
        if self.missing && self.asked_since(ends_at) {
            let look = if self.is_posted() { Look::Search } else { Look::Last };
            return self.searched_at.is_none_or(|time| time < ends_at).then_some((look, ends_at));
        }

        let look = match self.book {
            None => Look::Confirm,
            Some(book) if book.status.is_terminal() => Look::Verify,
            Some(_) => Look::Track,
        };
        let just_closed = self.closes_at() <= clock.head_time && !self.asked_since(self.closes_at());
        let Some(looked_at) = self.looked_at else { return Some((look, available_at.min(clock.wall))) };
        let quiet_for = looked_at.since(changed_at.unwrap_or(available_at));
        let longest = if closed && look == Look::Track && self.valid_to >= clock.head_time {
            LONGEST_WAIT_WHEN_DEAD
        } else {
            LONGEST_WAIT
        };
        let quiet_for = if just_closed { quiet_for.min(clock.head_time.since(self.closes_at())) } else { quiet_for };
        let wait = (quiet_for / 4).clamp(SHORTEST_WAIT, longest);
        Some((look, looked_at.plus(wait)))
    }
}

#[cfg(test)]
mod tests {
    use alloy::primitives::U256;

    use super::{OrderStatus::*, StatusReason::*, *};
    use crate::domain::generator::EndCause;

    fn amount(value: u64) -> Amount {
        Amount(U256::from(value))
    }

    /// Sells 100 between the times 1,000 and 1,999.
    fn part() -> OrderFacts {
        OrderFacts {
            sell_amount: amount(100),
            buy_amount: amount(50),
            valid_to: Timestamp(1_999),
            opens_at: Some(Timestamp(1_000)),
            creation_date: Timestamp(900),
            since_block: BlockNumber(10),
            ..Default::default()
        }
    }

    fn at(time: u64) -> Clock {
        let time = Timestamp(time);
        Clock {
            head: BlockNumber(99),
            head_time: time,
            trades_from: BlockNumber(0),
            history_time: Timestamp(0),
            wall: time,
        }
    }

    fn book(status: OrderStatus, sold: u64) -> Option<Progress> {
        let sold = Some(amount(sold));
        Some(Progress { status, executed_sell_amount: sold, executed_buy_amount: sold, executed_fee: Some(amount(1)) })
    }

    fn traded(sold: u64) -> Option<Traded> {
        Some(Traded { sold: amount(sold), bought: amount(7), fee: amount(0) })
    }

    fn absent(order: OrderFacts, time: u64) -> OrderFacts {
        OrderFacts { asked_at: Some(Timestamp(time)), looked_at: Some(Timestamp(time)), missing: true, ..order }
    }

    fn outcome(order: &OrderFacts, clock: Clock) -> Option<(OrderStatus, Option<StatusReason>)> {
        order.derive(None, &clock).0.map(|shown| (shown.progress.status, shown.status_reason))
    }

    #[test]
    fn a_candidate_expires_only_once_both_orderbook_and_chain_lack_it() {
        assert_eq!(outcome(&part(), at(5_000)), None);
        assert_eq!(outcome(&absent(part(), 1_999), at(5_000)), None);
        assert_eq!(outcome(&absent(part(), 2_000), Clock { trades_from: BlockNumber(11), ..at(5_000) }), None);
        assert_eq!(outcome(&absent(part(), 2_000), at(5_000)), Some((Expired, Some(NeverPosted))));
        assert_eq!(absent(part(), 2_000).derive(None, &at(5_000)).1.look, Some(Look::Last));
    }

    #[test]
    fn trades_outrank_the_orderbook() {
        let order = OrderFacts { book: book(Expired, 0), traded: traded(100), invalidated: true, ..part() };
        let shown = order.derive(None, &at(5_000)).0.unwrap();
        assert_eq!((shown.progress.status, shown.progress.executed_buy_amount), (Fulfilled, Some(amount(7))));
    }

    #[test]
    fn an_open_order_ends_by_the_chains_clock() {
        let order = OrderFacts { book: book(Open, 0), ..part() };
        assert_eq!(outcome(&order, at(1_999)), Some((Open, None)));
        assert_eq!(outcome(&order, at(2_000)), Some((Expired, Some(PostedNotFilled))));
        assert_eq!(
            outcome(&OrderFacts { traded: traded(40), ..order }, at(2_000)),
            Some((Expired, Some(PartiallyFilled)))
        );
    }

    #[test]
    fn a_removal_cancels_unless_the_orderbook_has_the_last_word() {
        let ending = Some(Ending { cause: EndCause::Removed, after: Timestamp(1_400), by: Timestamp(1_500) });
        let order = |book| OrderFacts { ending, book, ..part() };
        assert_eq!(outcome(&order(book(Open, 0)), at(1_500)), Some((Cancelled, Some(ParentRemoved))));
        assert_eq!(outcome(&order(book(Expired, 0)), at(2_500)), Some((Expired, Some(PostedNotFilled))));
        assert_eq!(outcome(&order(book(Cancelled, 0)), at(1_500)), Some((Cancelled, Some(CancelledOnOrderbook))));
        assert_eq!(outcome(&order(book(Fulfilled, 100)), at(1_500)), Some((Fulfilled, Some(Filled))));
    }

    #[test]
    fn an_order_that_the_orderbook_cannot_show_is_asked_about_less_and_less() {
        let order = OrderFacts { looked_at: Some(Timestamp(5_000)), ..part() };
        let (shown, agenda) = order.derive(None, &at(5_000));
        assert_eq!((shown, agenda.look_at), (None, Some(Timestamp(5_055))));
    }

    #[test]
    fn a_long_wait_is_still_looked_at_every_minute() {
        let order = absent(OrderFacts { valid_to: Timestamp(9_000_000), ..part() }, 1_000_000);
        let wait = order.derive(None, &at(1_000_000)).1.look_at.unwrap().since(Timestamp(1_000_000));
        assert!((30..=60).contains(&wait.as_secs()), "{wait:?}");
    }
}
