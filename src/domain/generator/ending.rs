//! When a generator ended. A removal emits no event, so often only the times on either side of the end are known.

use std::time::Duration;

use alloy::primitives::U256;

use super::{
    GeneratorState, GeneratorStatus,
    outcome::{End, LifecycleState},
    traces::LastEvents,
};
use crate::domain::{
    ids::Timestamp,
    unauthorised::{UnauthorisedCause, UnauthorisedPeriod},
};

impl End {
    pub fn is_estimate(self) -> bool {
        self.after != self.by
    }

    fn exactly(at: Timestamp) -> Self {
        Self { at, after: at, by: at }
    }

    /// An end between two bounds. The time to show is `guess`, clamped to them.
    fn between(after: Timestamp, by: Timestamp, guess: Timestamp) -> Self {
        let after = after.min(by);
        Self { at: guess.clamp(after, by), after, by }
    }

    /// The generator's end, or `None` while it runs. `noticed_at` is the chain's time when it was first found in this
    /// state.
    pub(super) fn of(
        state: &GeneratorState,
        status: GeneratorStatus,
        lifecycle: LifecycleState,
        noticed_at: Timestamp,
        now: Timestamp,
    ) -> Option<Self> {
        let is_filled = lifecycle == LifecycleState::Filled;
        if !is_filled && !state.has_ended(status, now) {
            return None;
        }
        let ends = Ends::new(state, noticed_at);
        let removal = state.schedule.ending().filter(|_| state.refusal.is_none());
        let mut end = if is_filled || state.last_part_has_traded() {
            let fill = ends.by_last_fill();
            // If its true start was later than we guess, that was not its last part, and it ran until its removal.
            let removal = removal.filter(|_| !is_filled && state.has_unread_start());
            removal.map_or(fill, |removal| Self::between(fill.after, fill.by.max(removal.by), fill.at))
        } else {
            match (ends.by_itself(status, now), removal.map(|unauthorised| ends.by_its_owner(unauthorised, now))) {
                // If it ran under a start that was never read, it may have run out at any time up to its removal.
                (own, Some(removal)) if ends.may_have_unread_start(own, removal) => {
                    let guess = own.filter(|_| lifecycle != LifecycleState::Cancelled).unwrap_or(removal).at;
                    let after = own.map_or(removal.after, |own| own.after.min(removal.after));
                    Self::between(
                        after.min(ends.earliest_natural_end()).min(ends.runs_at_least_until()),
                        removal.by,
                        guess,
                    )
                }
                (Some(own), Some(removal)) => {
                    let guess = if lifecycle == LifecycleState::Cancelled { removal.at } else { own.at };
                    Self::between(own.after.min(removal.after), own.by.min(removal.by), guess)
                }
                // Until a read shows that it was still authorised then, its owner may have removed it earlier.
                (Some(own), None) if state.lacks_a_read_since(own.by) => {
                    Self::between(own.after.min(ends.last_sign_of_life.max(ends.last_read)), own.by, own.at)
                }
                (own, removal) => own.or(removal)?,
            }
        };
        let may_be_gone =
            removal.map_or(state.lacks_a_read_since(end.by), |unauthorised| !state.is_dated(unauthorised));
        if state.shares_orders && may_be_gone {
            // Its orders may have been posted and filled for its twin, so only a read shows that it was running.
            end.after = end.after.min(ends.last_read);
        }
        // An order can be created with its last window in the past.
        let created_at = state.block_timestamp;
        Some(Self::between(end.after.max(created_at), end.by.max(created_at), end.at))
    }
}

impl GeneratorState {
    /// Whether another state than `lifecycle` fits what we know. Unless we saw which came first, a generator that was
    /// removed and whose time is over can have ended in either way.
    pub(super) fn may_have_ended_otherwise(&self, lifecycle: LifecycleState, end: End) -> bool {
        if lifecycle == LifecycleState::Expired && (self.may_lack_parts() || self.may_have_been_restarted()) {
            return true;
        }
        if !end.is_estimate() || self.refusal.is_some() || lifecycle == LifecycleState::Invalid {
            return false;
        }
        match self.schedule.ending() {
            // An order that it shares may have filled before the removal, or for its twin afterwards.
            Some(_) if self.shares_orders => true,
            _ if lifecycle == LifecycleState::Filled => false,
            Some(removal) if lifecycle == LifecycleState::Cancelled => {
                removal.by.max(end.by) > Ends::new(self, end.by).runs_at_least_until()
            }
            Some(_) => !self.last_part_has_traded() || self.has_unread_start(),
            None => self.lacks_a_read_since(end.by) && !self.last_part_has_traded(),
        }
    }

    /// Whether it may have had another start before the one in force. Its fills from then can count for a twin, which we
    /// have no way to notice.
    fn may_have_been_restarted(&self) -> bool {
        let first_read = self.authorisations.periods.first().filter(|read| read.first_block == self.block_number);
        let first_start = first_read.and_then(|read| read.start).map_or(U256::from(self.block_timestamp.0), |it| it.0);
        self.authorisations.starts_read().any(|start| start.0 != first_start)
    }

    /// Whether the start that we take to be in force comes from the cabinet, and no read has confirmed it.
    fn has_unread_start(&self) -> bool {
        self.schedule.start.is_some() && self.authorisations.starts_read().last() != self.schedule.start
    }

    /// Whether a removal before `time` could have gone unnoticed. A handler's refusal rules that out, since only an
    /// authorised generator's handler is called.
    pub(super) fn lacks_a_read_since(&self, time: Timestamp) -> bool {
        self.schedule.ending().is_none() && self.refusal.is_none() && self.authorisations.authorised_at() < Some(time)
    }

    /// Whether we know exactly when this loss of authorisation began, from an event or from a read in the block before.
    fn is_dated(&self, unauthorised: UnauthorisedPeriod) -> bool {
        match unauthorised.cause {
            UnauthorisedCause::RootReplaced => true,
            UnauthorisedCause::Removed => self.authorisations.saw_removal(),
            // It may have been removed before it was created again.
            UnauthorisedCause::CreatedAgain | UnauthorisedCause::Restarted => {
                unauthorised.after.next() == unauthorised.by
            }
        }
    }

    /// Whether the invalidation of its last order had already left the generator nothing to trade before this period
    /// began.
    pub(super) fn was_spent_before(&self, unauthorised: UnauthorisedPeriod) -> bool {
        let ends = Ends::new(self, Timestamp::NEVER);
        let last_own_trade = self.last_own_trade_at().filter(|time| *time < unauthorised.by);
        let authorised_until = unauthorised.after.max(last_own_trade.unwrap_or_default());
        let invalidation = ends.events.last_invalidation.filter(|event| event.valid_to == self.schedule.last_valid_to);
        invalidation
            .and_then(|event| event.block_timestamp)
            .is_some_and(|at| ends.by_invalidation(at).by <= authorised_until)
    }
}

/// Works out the ways in which one generator can have ended.
struct Ends<'a> {
    state: &'a GeneratorState,
    events: LastEvents,
    /// The time of the generator's last trade, or else of its creation.
    last_sign_of_life: Timestamp,
    /// The time of the latest read that found it authorised, or else of its creation.
    last_read: Timestamp,
    noticed_at: Timestamp,
}

impl<'a> Ends<'a> {
    fn new(state: &'a GeneratorState, noticed_at: Timestamp) -> Self {
        let events = state.last_events.merged(state.twin_orders.last_events);
        let traded_at = events.last_trade.and_then(|trade| trade.block_timestamp);
        // If the block before a removal was read, the generator was authorised right up to the removal.
        let removal = state.schedule.ending().filter(|ending| ending.cause != UnauthorisedCause::CreatedAgain);
        let watched_until = removal.filter(|_| state.authorisations.saw_removal()).map(|removal| removal.after);
        let last_read = watched_until.or(state.authorisations.authorised_at()).unwrap_or(state.block_timestamp);
        Self { state, events, last_sign_of_life: traded_at.unwrap_or(state.block_timestamp), last_read, noticed_at }
    }

    /// An end between two bounds. If we were following the generator we show the later bound, and otherwise the
    /// earlier.
    fn estimate(&self, after: Timestamp, by: Timestamp) -> End {
        End::between(after, by, if self.state.is_followed { by } else { after })
    }

    fn estimate_within_its_windows(&self) -> End {
        self.estimate(self.last_sign_of_life, self.noticed_at.min(self.state.last_second()))
    }

    /// Whether the generator may have run under a start that we never read. A removal clears the cabinet, so only an
    /// earlier read can show which start was in force, or that there was no restart.
    fn may_have_unread_start(&self, own: Option<End>, removal: End) -> bool {
        let last_proof = self.last_read.max(self.state.last_own_trade_at().unwrap_or_default());
        let ran_out_unread = own.is_some_and(|own| last_proof < own.by && own.by < removal.by);
        self.state.has_unread_start() || self.state.schedule.start.is_some() && ran_out_unread
    }

    /// The earliest that a schedule with an unknown start can have run out: when its last window would open if it had
    /// started at its creation.
    fn earliest_natural_end(&self) -> Timestamp {
        let last_opening = self.state.terms.cadence.map(|cadence| cadence.last_opening(self.state.block_timestamp));
        last_opening.unwrap_or_default().max(self.last_sign_of_life)
    }

    /// The earliest time at which the generator would have ended if its owner had not removed it.
    fn runs_at_least_until(&self) -> Timestamp {
        let state = self.state;
        let last_second = state.last_second();
        if state.terms.ends_at.is_none() || self.events.last_invalidation.is_some() || state.start_is_in_doubt() {
            // A handler can give up at any time, an invalidation can leave nothing to trade, and a start can lie in the past.
            self.last_sign_of_life
        } else if state.has_unread_start() {
            self.earliest_natural_end().min(last_second)
        } else {
            last_second
        }
    }

    fn by_last_fill(&self) -> End {
        let traded_at = self.events.last_trade.and_then(|trade| trade.block_timestamp);
        let traded_at = traded_at.filter(|_| self.state.tally.awaited_trade_count == 0);
        traded_at.map_or_else(|| self.estimate_within_its_windows(), End::exactly)
    }

    /// When the generator ended, or would have ended, without a removal by its owner.
    fn by_itself(&self, status: GeneratorStatus, now: Timestamp) -> Option<End> {
        let (state, last_valid_to) = (self.state, self.state.schedule.last_valid_to);
        if let Some(refusal) = &state.refusal {
            let end = match refusal.was_watched {
                true => End::exactly(refusal.block_timestamp),
                false => self.estimate(self.last_sign_of_life, refusal.block_timestamp),
            };
            let deadline = state.last_second();
            return Some(End::between(end.after.min(deadline), end.by.min(deadline), end.at));
        }
        if let Some(deadline) = state.deadline() {
            return Some(End::exactly(deadline));
        }
        // A removed TWAP may have been restarted unseen, so the start that we know does not tell when it would have
        // ended.
        let was_spent = state.schedule.ending().is_some_and(|unauthorised| state.was_spent_before(unauthorised));
        let was_cut_short = status == GeneratorStatus::Cancelled && !was_spent;
        if state.schedule.is_refused() || was_cut_short && state.schedule.start.is_some() {
            return None;
        }
        let is_single = state.terms.cadence.is_none();
        let own = match self.events.last_invalidation.filter(|event| event.valid_to == last_valid_to) {
            Some(event) => {
                event.block_timestamp.map_or_else(|| self.estimate_within_its_windows(), |at| self.by_invalidation(at))
            }
            // Only the orderbook says that its last order was cancelled, and it does not say when.
            None if state.schedule.ending().is_none()
                && state.tally.cancelled_count + state.twin_orders.invalidated_count > 0
                && state.schedule.cut(last_valid_to).is_none()
                && (is_single || now <= last_valid_to) =>
            {
                self.estimate_within_its_windows()
            }
            None => End::exactly(last_valid_to),
        };
        Some(own)
    }

    /// The end of a generator whose last order is invalidated. `time` is that of its latest invalidation. If that came
    /// before the last window, the generator ran until the previous part was over.
    fn by_invalidation(&self, time: Timestamp) -> End {
        let (state, last_valid_to) = (self.state, self.state.schedule.last_valid_to);
        let interval = state.terms.cadence.map(|cadence| Duration::from_secs(cadence.interval_seconds.into()));
        let Some(previous_close) = interval.map(|interval| last_valid_to.minus(interval)).filter(|at| time < *at)
        else {
            return End::exactly(time.min(last_valid_to));
        };
        let earliest = time.max(self.last_sign_of_life);
        match self.events.last_trade.filter(|trade| trade.valid_to == previous_close) {
            Some(trade) if trade.block_timestamp.is_some() => End::exactly(earliest),
            None if state.tally.cancelled_count + state.twin_orders.invalidated_count == 1 => {
                End::exactly(previous_close)
            }
            // The previous part may have been invalidated too, or its trade has no time yet.
            _ => End::between(earliest, previous_close.min(self.noticed_at), previous_close),
        }
    }

    fn by_its_owner(&self, unauthorised: UnauthorisedPeriod, now: Timestamp) -> End {
        let (state, authorisations) = (self.state, &self.state.authorisations);
        let last_order = authorisations.last_order_at().max(self.last_sign_of_life);
        // If the generator's start is inferred from a shared order, no twin had a better claim, so the order is its own.
        let is_its_own = !state.shares_orders || state.schedule.part_ranges.last().is_some_and(|range| range.inferred);
        if unauthorised.cause == UnauthorisedCause::Removed && last_order > unauthorised.by && is_its_own {
            // It came back, had an order and was removed again, all between two reads.
            let read_at = authorisations.periods.last().map(|last| last.last_at).filter(|at| *at >= last_order);
            return self.estimate(last_order, read_at.or(authorisations.replaced_at).unwrap_or(now));
        }
        // If it was never read while authorised, its handler may have refused for good long before.
        let may_have_given_up =
            state.schedule.polled && state.terms.ends_at.is_none() && authorisations.authorised_at().is_none();
        let after = unauthorised.after.max(self.last_sign_of_life);
        match unauthorised.cause {
            _ if state.is_dated(unauthorised) && may_have_given_up => {
                End::between(last_order, unauthorised.by, unauthorised.by)
            }
            _ if state.is_dated(unauthorised) => End::exactly(unauthorised.by),
            UnauthorisedCause::Removed => self.estimate(after, unauthorised.by),
            _ => End::between(after, unauthorised.by, unauthorised.by),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        generator::{
            DerivedSchedule, FinalRefusal, PartRange, facts::Authorisation, terms::OrderTerms, traces::LastEvent,
        },
        ids::{BlockNumber, EventId},
    };

    /// A stop-loss that was created at 100 and is valid to 5,000. Blocks are ten seconds apart.
    fn stop_loss(reads: &[(u64, bool)]) -> GeneratorState {
        let mut state = GeneratorState { block_timestamp: Timestamp(100), expanded: true, ..GeneratorState::default() };
        for &(time, authorised) in reads {
            let (block_number, block_timestamp) = (BlockNumber(time / 10), Timestamp(time));
            let event_id = EventId::default();
            state.authorisations.record(&Authorisation {
                event_id,
                authorised,
                cabinet: None,
                block_number,
                block_timestamp,
            });
        }
        state.schedule = DerivedSchedule {
            part_ranges: vec![PartRange {
                first_valid_to: Timestamp(5_000),
                count: 1,
                inferred: false,
                superseded: None,
            }],
            last_valid_to: Timestamp(5_000),
            unauthorised_periods: state.authorisations.unauthorised_periods(state.block_timestamp),
            ..DerivedSchedule::default()
        };
        state.terms = OrderTerms { count: Some(1), ..OrderTerms::default() };
        state.tally.order_count = 1;
        state
    }

    fn event_at(time: Option<u64>) -> Option<LastEvent> {
        Some(LastEvent {
            block_number: BlockNumber(15),
            block_timestamp: time.map(Timestamp),
            valid_to: Timestamp(5_000),
        })
    }

    /// The time to show, and then the bounds.
    fn end(state: &GeneratorState, now: u64) -> [u64; 3] {
        let (status, now) = (state.status().0, Timestamp(now));
        let end = End::of(state, status, state.lifecycle(status, now), now, now).unwrap();
        [end.at.0, end.after.0, end.by.0]
    }

    #[test]
    fn a_removal_is_exact_only_if_the_block_before_it_was_read() {
        assert_eq!(end(&stop_loss(&[(890, true), (900, false)]), 950), [900, 900, 900]);
        assert_eq!(end(&stop_loss(&[(500, true), (900, false)]), 950), [500, 500, 900]);
        assert_eq!(end(&stop_loss(&[(9_000, false)]), 9_000), [100, 100, 5_000]);
    }

    #[test]
    fn an_unseen_removal_is_placed_no_earlier_than_the_last_trade() {
        let mut order = stop_loss(&[(900, false)]);
        order.last_events.last_trade = event_at(Some(150));
        assert_eq!(end(&order, 900), [150, 150, 900]);
    }

    #[test]
    fn a_fill_or_an_invalidation_ends_it_at_that_events_time_once_that_is_known() {
        let (mut filled, mut invalidated) = (stop_loss(&[(900, true)]), stop_loss(&[(900, true)]));
        (filled.tally.fulfilled_count, filled.tally.settled_count) = (1, 1);
        (invalidated.tally.cancelled_count, invalidated.tally.settled_count) = (1, 1);
        for (time, expected) in [(None, [100, 100, 900]), (Some(150), [150, 150, 150])] {
            (filled.last_events.last_trade, invalidated.last_events.last_invalidation) =
                (event_at(time), event_at(time));
            assert_eq!([end(&filled, 900), end(&invalidated, 900)], [expected; 2]);
        }
    }

    #[test]
    fn a_handlers_final_refusal_is_an_estimate_when_the_first_poll_finds_it() {
        let refused = |was_watched| {
            let (block_number, block_timestamp) = (BlockNumber(90), Timestamp(900));
            let refusal = Some(FinalRefusal { reason: "over".into(), block_number, block_timestamp, was_watched });
            end(&GeneratorState { refusal, ..stop_loss(&[]) }, 950)
        };
        assert_eq!([refused(false), refused(true)], [[100, 100, 900], [900, 900, 900]]);
    }
}
