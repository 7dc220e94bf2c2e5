//! Decides whether a generator's end gets an event, and when it is certain enough for that. An end that happened before
//! we began indexing is history, and gets none.

use std::time::Duration;

use super::{Generator, GeneratorState, Watch, outcome::LifecycleState};
use crate::domain::{
    chain::blocks::Block,
    part::Clock,
    unauthorised::{UnauthorisedCause, UnauthorisedPeriod},
};

/// How long the event for an end waits for details that cannot change the outcome, such as the status of the last part.
const PATIENCE: Duration = Duration::from_secs(300);

/// How much of the chain and the orderbook has been read.
#[derive(Clone, Copy)]
pub struct IndexProgress {
    /// The head when indexing first began. Whatever happened up to it is history.
    pub first_head: Option<Block>,
    pub clock: Clock,
    pub has_all_history: bool,
    /// Whether trades are indexed from the first block of history to the head.
    pub has_every_trade: bool,
    /// Whether a removal of facts or a pass over all generators is under way, and may not have reached this one yet.
    pub is_in_flux: bool,
    /// Whether some generator has parts still to write or to offer again, so that shared orders may yet change hands.
    pub has_due_generators: bool,
    /// Whether the owner's newer orders are still to be read from the orderbook.
    pub owner_is_stale: bool,
}

/// Decides whether to announce the end of a generator that has just been derived. `before` is its stored record.
pub fn follow(mut generator: Generator, before: Option<&Generator>, known: &IndexProgress) -> Generator {
    let (has_ended, now) = (generator.public.end.is_some(), known.clock.head_time);
    let had_ended = before.is_some_and(|before| before.public.end.is_some());
    // If the new end is after the old one's latest bound, the generator ran again in between, and this is another end.
    let has_same_end = before.is_some_and(|before| {
        let ends = before.public.end.zip(generator.public.end);
        before.public.state == generator.public.state && ends.is_some_and(|(old, new)| new.at <= old.by)
    });
    // A reorg has taken an end that lies above the head, even if the work that undoes it is still due.
    let is_lost = known.is_in_flux && generator.public.end.is_some_and(|end| end.after > now);
    generator.state.end_is_announced &= has_same_end && !is_lost;
    let awaited_since = generator.state.awaits_outcome_since.take();

    if !has_ended {
        let is_back = had_ended && generator.state.authorisations.periods.len() > 1;
        generator.state.is_followed |= known.has_all_history && (is_back || past_is_known(&generator));
    } else if !generator.state.end_is_announced && known.first_head.is_some_and(|first| end_is_news(&generator, first))
    {
        let since = awaited_since.unwrap_or(now);
        let is_ready = outcome_is_certain(&generator, known)
            && (parts_are_announced(&generator.state, known) || now.since(since) >= PATIENCE);
        let state = &mut generator.state;
        if is_ready {
            (state.end_is_announced, state.is_followed) = (true, true);
        } else {
            (state.awaits_outcome_since, state.due.wake_at) = (Some(since), Some(now));
        }
    }
    generator
}

fn past_is_known(Generator { state, polling, .. }: &Generator) -> bool {
    let was_asked =
        !state.authorisations.periods.is_empty() && (!state.schedule.polled || polling.next_check_block.is_some());
    was_asked && state.expanded && state.tally.unasked_count == 0 && !state.wants_history && state.unscanned.is_none()
}

fn end_is_news(Generator { state, public, .. }: &Generator, first: Block) -> bool {
    state.is_followed
        || state.block_number > first.number
        || public.end.is_some_and(|end| end.after > first.timestamp)
        || public.state == LifecycleState::Cancelled
            && state.schedule.ending().is_some_and(|unauthorised| state.saw_begin(unauthorised, first))
}

/// Whether the outcome can no longer change. A trade that is not indexed yet could turn `expired` into `filled`, and so
/// could an order that polling has missed.
fn outcome_is_certain(Generator { state, public, .. }: &Generator, known: &IndexProgress) -> bool {
    // An order that it shares, or that opened before its creation, may have traded before the generator existed.
    let earliest_time = state.terms.starts_at.into_iter().chain(state.terms.ends_at).min();
    let reaches_back = state.shares_orders || earliest_time.is_some_and(|time| time < state.block_timestamp);
    // An invalidation's time tells whether it came before a removal.
    let last_invalidation = state.last_events.merged(state.twin_orders.last_events).last_invalidation;
    let lacks_a_time =
        state.schedule.ending().is_some() && last_invalidation.is_some_and(|it| it.block_timestamp.is_none());
    let has_all_trades =
        if reaches_back { known.has_every_trade } else { state.block_number >= known.clock.trades_from };
    let may_lack_orders = public.state != LifecycleState::Cancelled && lacks_owners_orders(state, known);
    // A pending read may find that the generator was removed before it ran out, or that it has come back.
    let awaits_a_read = state.watch == Some(Watch::First) || state.watch.is_some() && state.check_after.is_some();
    has_all_trades
        && state.unscanned.is_none()
        && !awaits_a_read
        && !state.has_due_work()
        && !known.is_in_flux
        && !may_lack_orders
        && !lacks_a_time
}

/// Whether every event of the generator's parts has been written, so that the event for its end comes last.
fn parts_are_announced(state: &GeneratorState, known: &IndexProgress) -> bool {
    let last_events = [state.last_events.last_trade, state.last_events.last_invalidation];
    // A trade after the generator was created again is likely to move to the new one.
    let traded_at = state.last_events.last_trade.and_then(|trade| trade.block_timestamp);
    let has_successors_trade = state.authorisations.replaced_at.is_some_and(|end| Some(end) <= traded_at);
    state.tally.ended_count() == state.tally.order_count
        && !has_successors_trade
        && state.tally.awaited_trade_count == 0
        && last_events.iter().flatten().all(|event| event.block_timestamp.is_some())
        && !lacks_owners_orders(state, known)
        && !(known.has_due_generators && state.may_lose_orders())
}

fn lacks_owners_orders(state: &GeneratorState, known: &IndexProgress) -> bool {
    state.wants_history || state.schedule.needs_history && known.owner_is_stale
}

impl GeneratorState {
    /// Whether another generator may turn out to have the better claim to some of this one's orders.
    pub fn may_lose_orders(&self) -> bool {
        self.shares_orders
            || self.authorisations.replaced_at.is_some()
            || self.schedule.ending().is_some_and(|ending| self.last_own_trade_at() > Some(ending.by))
            || self.schedule.part_ranges.iter().any(|it| it.inferred)
    }

    /// Whether this loss of authorisation began after the `first` head. What a first read finds may have been so for
    /// years.
    pub fn saw_begin(&self, unauthorised: UnauthorisedPeriod, first: Block) -> bool {
        let is_dated = match unauthorised.cause {
            UnauthorisedCause::Removed => self.authorisations.authorised_at().is_some(),
            UnauthorisedCause::Restarted => {
                self.authorisations.starts_read().count() > 1 || unauthorised.after >= first.timestamp
            }
            UnauthorisedCause::CreatedAgain | UnauthorisedCause::RootReplaced => true,
        };
        self.block_number > first.number || is_dated && unauthorised.by > first.timestamp
    }
}
