//! A generator's `state`: the one word that a wallet shows for it.

use alloy::primitives::U512;

use super::{GeneratorState, GeneratorStatus, outcome::LifecycleState};
use crate::domain::ids::Timestamp;

impl GeneratorState {
    /// The generator's state. Where several apply, the first in [`LifecycleState`] wins. `now` is the chain's time.
    pub fn lifecycle(&self, status: GeneratorStatus, now: Timestamp) -> LifecycleState {
        use LifecycleState::*;
        let has_ended = self.has_ended(status, now);
        let sold_all = self.terms.sell_amount.is_some_and(|all| !all.is_zero() && self.tally.sold >= U512::from(all.0));
        if self.schedule.is_refused() {
            Invalid
        } else if self.planned_parts().is_some_and(|planned| self.fulfilled_count() >= planned)
            || has_ended && self.deadline().is_some() && sold_all
        {
            Filled
        } else if has_ended && self.was_cancelled(status) {
            Cancelled
        } else if has_ended {
            if self.has_traded() { PartiallyFilled } else { Expired }
        } else if self.is_blocked {
            Blocked
        } else if self.terms.starts_at > Some(now) && self.schedule.part_ranges.len() <= 1 {
            Scheduled
        } else if self.is_obstructed {
            Waiting
        } else {
            Trading
        }
    }

    /// Whether nothing is left to trade. The status does not tell, because it follows the reference and can stay
    /// active.
    pub(super) fn has_ended(&self, status: GeneratorStatus, now: Timestamp) -> bool {
        let last_invalidation = self.last_events.merged(self.twin_orders.last_events).last_invalidation;
        let rest_is_invalidated = last_invalidation.is_some_and(|event| event.valid_to == self.schedule.last_valid_to)
            && self.expanded
            && self.tally.order_count + self.twin_orders.order_count >= self.schedule.total_parts().into()
            && !self.schedule.polled
            && self.tally.ended_count() == self.tally.order_count
            && self.twin_orders.settled_count == self.twin_orders.order_count;
        status != GeneratorStatus::Active
            || self.deadline().is_some_and(|deadline| deadline < now)
            || self.last_part_has_traded()
            || rest_is_invalidated
    }

    /// Whether the owner ended the generator. The status does not tell: like the reference, it says completed once all
    /// orders are over, even if the generator was removed before that.
    fn was_cancelled(&self, status: GeneratorStatus) -> bool {
        let has_traded_to_the_end = self.last_own_trade_at() >= Some(self.last_second()) || self.last_part_has_traded();
        if self.refusal.is_some() || has_traded_to_the_end {
            return false;
        }
        // Invalidating a stop-loss's one order is a way to cancel it.
        let order_count = self.tally.order_count + self.twin_orders.order_count;
        let cancelled_count = self.tally.cancelled_count + self.twin_orders.invalidated_count;
        let all_are_cancelled = !self.schedule.polled && order_count > 0 && cancelled_count == order_count;
        let was_cut_short = self.schedule.ending().is_some_and(|ending| match self.deadline() {
            Some(deadline) => ending.after < deadline,
            None if self.was_spent_before(ending) => false,
            None => status == GeneratorStatus::Cancelled || ending.by <= self.schedule.last_valid_to,
        });
        was_cut_short || all_are_cancelled
    }

    /// The last second of a polled generator whose input has an end time. A GoodAfterTime's handler keeps offering its
    /// order after that, so its status stays active.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.terms.ends_at.filter(|_| self.terms.count.is_none())
    }

    /// The last second in which the generator can trade, unless something ends it earlier.
    pub(super) fn last_second(&self) -> Timestamp {
        self.deadline().unwrap_or(self.schedule.last_valid_to)
    }

    /// The total number of orders, if that is fixed. It includes the parts under earlier start times.
    pub fn planned_parts(&self) -> Option<u64> {
        Some(self.tally.order_count.max(self.terms.count?.max(self.schedule.total_parts()).into()))
    }

    /// Whether only polling finds the generator's parts, so that those from before indexing or from downtime are missing.
    pub fn may_lack_parts(&self) -> bool {
        self.schedule.polled && !self.schedule.needs_history
    }

    /// Whether the generator's start is a guess. A removal clears the cabinet, so a start that we had not read by then is
    /// taken from the creation or from the earliest known order.
    pub fn start_is_estimate(&self) -> bool {
        let was_never_read = self.schedule.start.is_some() && self.authorisations.starts_read().next().is_none();
        let rests_on_shared_orders =
            self.shares_orders && self.start_is_in_doubt() && self.schedule.part_ranges.len() > 1;
        was_never_read && self.schedule.ending().is_some()
            || rests_on_shared_orders
            || self.schedule.part_ranges.iter().any(|it| it.inferred)
    }

    pub(super) fn fulfilled_count(&self) -> u64 {
        self.tally.fulfilled_count + self.twin_orders.fulfilled_count
    }

    pub(super) fn has_traded(&self) -> bool {
        !self.tally.sold.is_zero() || self.fulfilled_count() > 0 || self.twin_orders.last_events.last_trade.is_some()
    }

    /// The time of the last trade, if that proves this generator and no twin to have been authorised then.
    pub(super) fn last_own_trade_at(&self) -> Option<Timestamp> {
        self.last_events.last_trade?.block_timestamp.filter(|_| !self.shares_orders)
    }

    /// Whether the last part of a repeating schedule has traded. Parts are fill-or-kill, so that ends the generator.
    pub(super) fn last_part_has_traded(&self) -> bool {
        let last_trade = self.last_events.merged(self.twin_orders.last_events).last_trade;
        // Once the order has been created again, its trades belong to the new generator or to a twin.
        let replaced_at = self.authorisations.replaced_at;
        let last_trade = last_trade.filter(|trade| replaced_at.is_none() || trade.block_timestamp < replaced_at);
        self.terms.cadence.is_some() && last_trade.is_some_and(|trade| trade.valid_to == self.schedule.last_valid_to)
    }
}

#[cfg(test)]
mod tests {
    use alloy::primitives::U256;

    use super::{GeneratorStatus::*, *};
    use crate::domain::{
        generator::{DerivedSchedule, PartRange, terms::OrderTerms},
        ids::Amount,
        unauthorised::{UnauthorisedCause, UnauthorisedPeriod},
    };

    fn removed_after(time: u64) -> Vec<UnauthorisedPeriod> {
        vec![UnauthorisedPeriod {
            cause: UnauthorisedCause::Removed,
            after: Timestamp(time),
            by: Timestamp(time + 1),
            until: None,
        }]
    }

    #[test]
    fn the_first_state_that_applies_wins() {
        let part_range = PartRange { first_valid_to: Timestamp(199), count: 2, inferred: false, superseded: None };
        let mut twap = GeneratorState {
            schedule: DerivedSchedule { part_ranges: vec![part_range], ..DerivedSchedule::default() },
            terms: OrderTerms { count: Some(2), starts_at: Some(Timestamp(100)), ..OrderTerms::default() },
            ..GeneratorState::default()
        };
        let states = |twap: &GeneratorState| {
            let mut removed = twap.clone();
            removed.schedule.unauthorised_periods = removed_after(150);
            let moments = [(twap, Active, 99), (twap, Active, 100), (twap, Completed, 400), (&removed, Cancelled, 400)];
            format!("{:?}", moments.map(|(twap, status, time)| twap.lifecycle(status, Timestamp(time))))
        };
        assert_eq!(states(&twap), "[Scheduled, Trading, Expired, Cancelled]");
        twap.is_obstructed = true;
        assert_eq!(states(&twap), "[Scheduled, Waiting, Expired, Cancelled]");
        (twap.is_blocked, twap.tally.sold) = (true, U512::ONE);
        assert_eq!(states(&twap), "[Blocked, Blocked, PartiallyFilled, Cancelled]");
        twap.tally.fulfilled_count = 2;
        assert_eq!(states(&twap), "[Filled, Filled, Filled, Filled]");
        twap.schedule.part_ranges.clear();
        assert_eq!(states(&twap), "[Invalid, Invalid, Invalid, Invalid]");
    }

    #[test]
    fn a_polled_order_ends_at_its_deadline_and_a_later_removal_changes_nothing() {
        use LifecycleState as State;
        let terms = OrderTerms {
            sell_amount: Some(Amount(U256::from(10))),
            ends_at: Some(Timestamp(100)),
            ..OrderTerms::default()
        };
        let state = |sold: u64, unauthorised_periods: Vec<UnauthorisedPeriod>, time| {
            let status = if unauthorised_periods.is_empty() { Active } else { Cancelled };
            let schedule = DerivedSchedule { polled: true, unauthorised_periods, ..DerivedSchedule::default() };
            let mut order = GeneratorState { schedule, terms, ..GeneratorState::default() };
            order.tally.sold = U512::from(sold);
            order.lifecycle(status, Timestamp(time))
        };
        assert_eq!(state(0, vec![], 100), State::Trading);
        let outcomes = [State::Expired, State::PartiallyFilled, State::Filled];
        assert_eq!([0, 9, 10].map(|sold| state(sold, vec![], 101)), outcomes);
        assert_eq!([0, 9, 10].map(|sold| state(sold, removed_after(100), 200)), outcomes);
        assert_eq!(state(9, removed_after(50), 200), State::Cancelled);
    }
}
