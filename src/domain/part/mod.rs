//! A part is one order of a generator. It is a candidate until the orderbook or the chain has it, or its window has
//! closed, and a discrete order from then on.

pub mod cause;
mod facts;
pub mod job;
mod state;
mod status;
#[cfg(test)]
pub mod tests;

use alloy::primitives::{Address, B256};
use cause::Cause;
pub use facts::{Origin, PartFacts, Traded};
use job::Job;
pub use state::{OrderState, StatusReason};

use super::{
    ids::{Amount, BlockNumber, EventId, OrderUid, Timestamp, WallTime},
    order::{OrderKind, Terms},
    orderbook::{
        answers::{Answer, AnswerSource, SignedOrder},
        listing::OrderStatus,
        quote::{QuoteAnswer, Shortfall},
    },
    unauthorised::UnauthorisedPeriod,
};

/// A part's row. Clients see every field but `facts` and `job`, so a change of any other gives the part a new cursor.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Part {
    pub terms: Terms,
    pub generator_id: EventId,
    pub opens_at: Option<Timestamp>,
    pub creation_date: Timestamp,
    pub creation_date_is_estimate: bool,
    /// The part's position in its generator's schedule, from 1.
    pub number: Option<u32>,
    /// `None` for a scheduled part, which has its generator's token.
    pub sell_token: Option<Address>,
    /// `None` for a scheduled part, which has its generator's token.
    pub buy_token: Option<Address>,
    pub fee_token: Option<Address>,
    /// What the orderbook's quote promised for it. See [`super::orderbook::quote::Quote::amount_for`].
    pub quoted_amount: Option<Amount>,
    pub state: OrderState,
    /// Why the part did not trade. Set only while it is expired.
    pub cause: Option<Cause>,
    /// When the part stopped being a candidate.
    pub promoted_at: Option<Timestamp>,
    pub updated_at_block: BlockNumber,
    pub revision: u64,

    pub facts: PartFacts,
    /// What is still to be found out about the part. A finished part has no job.
    pub job: Option<Job>,
}

/// How far the chain is indexed, as far as a part's rules need to know.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub head: BlockNumber,
    pub head_time: Timestamp,
    /// Trades are indexed without a gap from this block to the head.
    pub trades_from: BlockNumber,
    /// A part that opened up to this time is history, because we were not following the chain then.
    pub history_time: Timestamp,
    /// When indexing first began. A part that closes from then on gets an event for its end.
    pub first_time: Timestamp,
}

/// What a part's rules need to know of its generator.
#[derive(Clone, Copy, Debug, Default)]
pub struct Parent {
    /// The first block in which the part can have traded.
    pub trades_since: BlockNumber,
    /// The part's place in the generator's schedule.
    pub number: Option<u32>,
    /// The period without authorisation in which the part's window closes, if there is one.
    pub cut: Option<UnauthorisedPeriod>,
    /// Whether `cut` is a guess, as it is when nobody saw the generator being removed or brought back.
    pub cut_is_estimate: bool,
    /// Whether some of the owner's past trades are still to be fetched.
    pub lacks_trades: bool,
}

/// Computes the columns that follow from a part's facts.
pub fn derive(mut part: Part, parent: Parent, clock: &Clock) -> Part {
    let trades_are_known = parent.trades_since >= clock.trades_from && !parent.lacks_trades;
    if !trades_are_known && parent.cut.is_none() && part.state.status != Some(OrderStatus::Expired) {
        // A removal may have closed the part early. The generator is back, so it may have traded since.
        part.facts.closed_block = None;
    }
    let closed_block = part.facts.closed_block.or(trades_are_known.then_some(clock.head));
    part.facts.closed_block = closed_block.filter(|_| part.closes_at(parent) <= clock.head_time && !part.is_filled());
    part.number = parent.number;
    part.quoted_amount = part.facts.quote.and_then(|quote| quote.amount_for(&part.terms));
    part.state = OrderState::of(&part, parent);
    part.promoted_at = part.state.status.map(|_| part.promoted_at.unwrap_or(clock.head_time));
    part
}

impl Part {
    pub fn uid(&self) -> OrderUid {
        self.terms.order_uid
    }

    pub fn valid_to(&self) -> Timestamp {
        self.uid().valid_to()
    }

    pub fn opens(&self) -> Timestamp {
        self.opens_at.unwrap_or_default()
    }

    /// The first second in which the part could be posted.
    pub fn available_at(&self) -> Timestamp {
        self.opens().max(self.creation_date)
    }

    /// The first second in which the part can no longer trade.
    pub fn closes_at(&self, parent: Parent) -> Timestamp {
        parent.cut.map_or(Timestamp::NEVER, |unauthorised| unauthorised.by).min(self.valid_to().next())
    }

    /// Whether the generator lost its authorisation before the part's window opened.
    pub fn never_opens(&self, parent: Parent) -> bool {
        parent.cut.is_some_and(|unauthorised| unauthorised.by < self.opens()) && !parent.cut_is_estimate
    }

    pub fn is_posted(&self) -> bool {
        self.facts.book.is_some() || self.facts.traded.is_some()
    }

    /// Whether the orderbook or an event on chain has ended the part. The passing of time alone does not settle it.
    pub fn is_settled(&self) -> bool {
        self.is_filled()
            || self.facts.invalidated_in.is_some()
            || self.facts.book.is_some_and(|book| book.status.is_terminal())
    }

    pub fn filled_on_chain(&self) -> bool {
        // The first test is also true for a buy order that has sold all it may, so it works when the kind is unknown.
        self.facts.traded.is_some_and(|traded| {
            traded.sold.0.saturating_sub(traded.fee.0) >= self.terms.sell_amount.0
                || self.terms.kind == Some(OrderKind::Buy) && traded.bought >= self.terms.buy_amount
        })
    }

    pub fn is_filled(&self) -> bool {
        self.filled_on_chain() || self.facts.book.is_some_and(|book| book.status == OrderStatus::Fulfilled)
    }

    /// Whether only the orderbook says that the part has expired. A trade that is not indexed yet could still refute
    /// that.
    pub fn awaits_trades(&self) -> bool {
        self.state.status == Some(OrderStatus::Expired) && self.facts.closed_block.is_none()
    }

    /// The block of the trade that filled the part, or else of its invalidation.
    pub fn spent_in(&self) -> Option<BlockNumber> {
        self.facts.traded_in.filter(|_| self.filled_on_chain()).or(self.facts.invalidated_in)
    }

    /// The part as clients see it, without its cursor.
    pub fn shown(&self) -> Self {
        Self { facts: PartFacts::default(), job: None, updated_at_block: BlockNumber(0), revision: 0, ..self.clone() }
    }
}

impl SignedOrder {
    /// A listed part, whose signature names `hash`.
    pub fn of(part: &Part, hash: B256) -> Self {
        let (created_at, created_at_is_estimate) = (part.creation_date, part.creation_date_is_estimate);
        Self { terms: part.terms, hash, created_at, created_at_is_estimate, tokens: None }
    }
}

impl Part {
    /// How its quote missed its limit, if it has a quote that did.
    pub fn shortfall(&self) -> Option<Shortfall> {
        self.facts.quote?.shortfall(&self.terms)
    }

    /// Applies an orderbook response. Responses can arrive out of order, and the one that was requested last wins.
    pub fn apply_response(&mut self, answer: &Answer, now: WallTime) {
        self.fee_token = answer.details.and_then(|details| details.fee_token).or(self.fee_token);
        let (valid_to, facts) = (self.valid_to(), &mut self.facts);
        facts.lacks_details = (facts.lacks_details || facts.book.is_none() && answer.progress.is_some())
            && answer.details.is_none()
            && answer.route != AnswerSource::ByUids;
        facts.quote = answer.quote.given().or(facts.quote);
        facts.quote_is_known |=
            answer.quote != QuoteAnswer::Unknown || answer.route == AnswerSource::ByUids && facts.book.is_some();
        // A time in the future was written under a wrong clock, and must not outrank what is fetched now.
        let fetched_at = facts.book_fetched_at.filter(|time| *time <= now.next());
        if let Some(progress) = answer.progress
            && Some(answer.fetched_at) >= fetched_at
            && facts.book.zip(fetched_at).is_none_or(|(book, time)| progress.supersedes(answer.fetched_at, &book, time))
        {
            (facts.book, facts.book_fetched_at) = (Some(progress), Some(answer.fetched_at));
            facts.trusted = answer.trusted;
        }
        let lacks_the_order = answer.progress.is_none();
        match answer.route {
            // The response had the order but was too old to keep. Don't record it as one that lacked the order.
            _ if !lacks_the_order && facts.book.is_none() => return,
            AnswerSource::Cache | AnswerSource::Unrenderable => return,
            AnswerSource::ByUids => facts.missing = lacks_the_order,
            AnswerSource::Account => {
                facts.missing = lacks_the_order || facts.missing && facts.was_asked_since(valid_to.next());
                facts.searched_at = facts.searched_at.max(Some(answer.asked_at));
            }
        }
        facts.asked_at = facts.asked_at.max(Some(answer.asked_at));
    }
}
