//! A generator's status, and the other columns that follow from its schedule and its totals.

use super::{
    Generator, GeneratorState, PublicColumns,
    due::Watch,
    input::{LARGE_INPUT_BYTES, LimitHit},
    outcome::{End, FillStatus, GeneratorStatus, LifecycleState},
};
use crate::domain::{ids::Timestamp, unauthorised::UnauthorisedCause};

/// Computes a generator's public columns, and what is to be asked about it next. `now` is the chain's time.
pub fn derive(mut generator: Generator, now: Timestamp) -> Generator {
    let Generator { state, public, polling, order_type, undecodable, static_input, .. } = &mut generator;
    let (order_status, why) = state.status();
    if why.is_some() || public.order_status != GeneratorStatus::Active {
        polling.last_poll_result = why;
    }
    polling.history_backfilled = state.history_read || !state.schedule.needs_history;
    if order_status != public.order_status && state.twin_orders.order_count > 0 {
        // A long schedule's counts of its twin's orders are not updated at every fill, so refresh them now.
        state.due.offer_parts_again();
    }

    // A large input would have to be sent with every check, so it gets none.
    let is_unchecked = state.is_unchecked || static_input.len() > LARGE_INPUT_BYTES;
    let unchecked = (is_unchecked && order_status == GeneratorStatus::Active).then_some(LimitHit::Unchecked);
    let lifecycle = state.lifecycle(order_status, now);
    let is_back = public.order_status == GeneratorStatus::Cancelled && order_status != GeneratorStatus::Cancelled;
    let same_end = public.end.filter(|end| end.is_estimate() && public.state == lifecycle && !is_back);
    let noticed_at = same_end.map_or(now, |end| end.by);
    let limit_hit = state.poll_limit.or(state.schedule.plan_limit).or(state.event_limit).or(unchecked);
    let end = End::of(state, order_status, lifecycle, noticed_at, now);
    // If the generator comes back, what was once in its way says nothing about today.
    state.obstacles_are_known &= order_status == GeneratorStatus::Active;
    let gets_no_checks = is_unchecked || matches!(limit_hit, Some(LimitHit::Gas | LimitHit::OwnerGenerators));
    let state_is_estimate = match end {
        Some(end) => state.may_have_ended_otherwise(lifecycle, end),
        None => lifecycle != LifecycleState::Invalid && (gets_no_checks || !state.obstacles_are_known),
    };
    *public = PublicColumns {
        order_status,
        fill_status: state.fill_status().filter(|_| !*undecodable || order_type.has_totals()),
        all_candidates_known: !*undecodable && !state.schedule.polled && state.expanded,
        limit_hit,
        state: lifecycle,
        state_is_estimate,
        sell_token: state.terms.sell_token,
        buy_token: state.terms.buy_token,
        end,
        orders_held_by: state.twin_orders.holder.clone(),
        ..public.clone()
    };

    // Only a read after the end shows that the generator was not removed before it.
    let unconfirmed_end = public.end.filter(|end| end.is_estimate() && state.lacks_a_read_since(end.by));
    if let Some(end) = unconfirmed_end {
        state.check_again_after(end.by.previous());
    }
    // An order that is newer than the last read means that the generator came back, so read it again.
    let was_removed =
        state.schedule.ending().is_some_and(|unauthorised| unauthorised.cause == UnauthorisedCause::Removed);
    if let Some(end) = public.end.filter(|_| was_removed && state.authorisations.replaced_at.is_none()) {
        state.check_again_after(end.after.max(state.authorisations.last_order_at()).previous());
    }
    state.missed_windows = state.count_missed_windows(now);
    state.watch = state.next_watch(order_status, unconfirmed_end.is_some());
    // Search the history only after the parts were asked about by UID, which is cheaper and may settle the start.
    let doubt_remains = state.start_is_in_doubt() && state.expanded && state.tally.unasked_count == 0;
    state.wants_history = !state.history_read && (state.schedule.needs_history || doubt_remains);
    state.due.wake_at = state.next_change_by_the_clock(now).filter(|_| order_status == GeneratorStatus::Active);
    generator
}

impl GeneratorState {
    /// The status and, unless it is `Active`, the `lastPollResult` that explains it.
    pub fn status(&self) -> (GeneratorStatus, Option<String>) {
        use GeneratorStatus::{Active, Cancelled, Completed};
        let (polled, last_valid_to, ending) =
            (self.schedule.polled, self.schedule.last_valid_to, self.schedule.ending());
        let total_parts = u64::from(self.schedule.total_parts());
        let has_last_window = last_valid_to != Timestamp::NEVER && (polled || total_parts > 0);
        let outlasted_it = match ending {
            Some(ending) => ending.after >= last_valid_to,
            None => self.authorisations.authorised_at().is_some_and(|time| time > last_valid_to),
        };
        let order_count = self.tally.order_count + self.twin_orders.order_count;
        let settled_count = self.tally.settled_count + self.twin_orders.settled_count;
        let all_are_settled = order_count >= total_parts.max(1) && settled_count == order_count;

        let (status, why) = if let Some(refusal) = &self.refusal {
            (Completed, format!("pollNever:{}", refusal.reason))
        } else if !polled && self.expanded && all_are_settled {
            (Completed, "precompute:allTerminal".into())
        } else if has_last_window && outlasted_it {
            (Completed, "precompute:lastWindowClosed".into())
        } else if let Some(ending) = ending {
            let why = match ending.cause {
                UnauthorisedCause::Removed if polled => "cancelled:SingleOrderNotAuthed",
                UnauthorisedCause::Removed => "cancelled:removeMapping",
                UnauthorisedCause::CreatedAgain | UnauthorisedCause::Restarted => "cancelled:createdAgain",
                UnauthorisedCause::RootReplaced => "cancelled:rootReplaced",
            };
            (Cancelled, why.into())
        } else {
            return (Active, None);
        };
        (status, Some(why))
    }

    fn fill_status(&self) -> Option<FillStatus> {
        let total_parts = self.schedule.total_parts();
        if self.schedule.polled {
            None
        } else if total_parts > 0 && self.fulfilled_count() >= total_parts.into() {
            Some(FillStatus::Full)
        } else if self.has_traded() {
            Some(FillStatus::Partial)
        } else {
            Some(FillStatus::None)
        }
    }

    fn next_watch(&self, status: GeneratorStatus, has_unconfirmed_end: bool) -> Option<Watch> {
        let can_return = match self.schedule.ending().map(|ending| ending.cause) {
            _ if self.refusal.is_some() || self.authorisations.replaced_at.is_some() => false,
            Some(cause) => cause == UnauthorisedCause::Removed,
            None => self.schedule.start.is_some(),
        };
        match status == GeneratorStatus::Active {
            false if !can_return && !has_unconfirmed_end => None,
            _ if self.authorisations.periods.is_empty() => Some(Watch::First),
            false if self.check_after.is_none() && status == GeneratorStatus::Cancelled => Some(Watch::Removed),
            false if self.check_after.is_none() => Some(Watch::Finished),
            _ => Some(Watch::Often),
        }
    }

    /// A schedule that is too long to precompute has parts only for the orders that were found. Its other windows are
    /// counted as they close, up to the last time at which it is known to have been authorised.
    fn count_missed_windows(&self, now: Timestamp) -> u64 {
        let Some((cadence, start)) = self.terms.cadence.zip(self.terms.starts_at).filter(|_| self.schedule.polled)
        else {
            return 0;
        };
        let until = self.schedule.ending().map_or(now.previous(), |ending| ending.after);
        let closed_windows = u64::from(cadence.opened(cadence.closing(start), until));
        let has_later_order = self.tally.order_count > 0 && self.latest_valid_to > until;
        closed_windows.saturating_sub(self.tally.order_count - u64::from(has_later_order))
    }

    /// The next time at which the state or the summary changes without a new fact. A precomputed generator's windows
    /// are left out, because its parts wake it.
    fn next_change_by_the_clock(&self, now: Timestamp) -> Option<Timestamp> {
        let windows = self.terms.cadence.zip(self.terms.starts_at).filter(|_| self.schedule.polled);
        let next_close = windows.map(|(cadence, start)| {
            let first_close = cadence.closing(start).next();
            cadence.after(first_close, cadence.opened(first_close, now))
        });
        let times = [self.terms.starts_at, self.deadline().map(Timestamp::next), next_close];
        times.into_iter().flatten().filter(|time| *time > now).min()
    }
}

#[cfg(test)]
mod tests {
    use super::{GeneratorStatus::*, *};
    use crate::domain::{
        generator::{
            DerivedSchedule, PartRange, facts::Authorisation, tally::Tally, terms::OrderTerms, traces::TwinOrders,
        },
        ids::{BlockNumber, EventId},
        order::Cadence,
    };

    /// Two parts, the last of which closes at 500.
    fn twap(reads: &[(u64, bool)], order_count: u64, settled_count: u64) -> GeneratorState {
        let mut state = GeneratorState { expanded: true, ..GeneratorState::default() };
        for &(time, authorised) in reads {
            let (block_number, block_timestamp) = (BlockNumber(time), Timestamp(time));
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
                first_valid_to: Timestamp(400),
                count: 2,
                inferred: false,
                superseded: None,
            }],
            last_valid_to: Timestamp(500),
            unauthorised_periods: state.authorisations.unauthorised_periods(Timestamp(0)),
            ..DerivedSchedule::default()
        };
        state.tally = Tally { order_count, settled_count, ..Tally::default() };
        state
    }

    #[test]
    fn a_closed_schedule_completes_only_once_it_is_seen_authorised() {
        let status = |reads: &[_], order_count, settled_count| twap(reads, order_count, settled_count).status().0;
        assert_eq!([status(&[(500, true)], 2, 0), status(&[(501, true)], 2, 0)], [Active, Completed]);
        let removed = [(400, true), (900, false)];
        assert_eq!(
            [status(&removed, 2, 0), status(&removed, 1, 1), status(&removed, 2, 2)],
            [Cancelled, Cancelled, Completed]
        );
    }

    #[test]
    fn a_generator_runs_for_as_long_as_the_orders_that_its_twin_holds() {
        let status = |settled_count| {
            let twin_orders = TwinOrders { order_count: 1, settled_count, ..TwinOrders::default() };
            GeneratorState { twin_orders, ..twap(&[(450, true)], 1, 1) }.status().0
        };
        assert_eq!([status(0), status(1)], [Active, Completed]);
    }

    #[test]
    fn a_polled_schedule_counts_its_closed_windows_that_have_no_order() {
        let cadence = Some(Cadence { interval_seconds: 100, open_seconds: 99, count: 1_000 });
        let state = GeneratorState {
            terms: OrderTerms { cadence, starts_at: Some(Timestamp(1_000)), ..OrderTerms::default() },
            schedule: DerivedSchedule { polled: true, ..DerivedSchedule::default() },
            tally: Tally { order_count: 2, ..Tally::default() },
            latest_valid_to: Timestamp(1_599),
            ..GeneratorState::default()
        };
        // Five windows have closed, and one of the two orders is the sixth's.
        assert_eq!([1_550, 1_600, 1_700].map(|now| state.count_missed_windows(Timestamp(now))), [4, 4, 5]);
        assert_eq!(state.next_change_by_the_clock(Timestamp(1_550)), Some(Timestamp(1_600)));
    }
}
