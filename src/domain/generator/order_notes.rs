//! Keeps a generator's notes of its orders up to date.

use super::{
    GeneratorState,
    traces::{LastEvent, LastEvents, OrderTrace},
};
use crate::domain::part::Part;

impl GeneratorState {
    /// Records one of the generator's orders. If that is new evidence of activity, the schedule must be derived again.
    pub fn note_order(&mut self, trace: &OrderTrace) {
        self.last_events = self.last_events.merged(LastEvents::of(trace));
        if let Some(posted_at) = trace.posted_at {
            let opened_at = self.schedule.cadence.map(|cadence| cadence.opening(trace.order_uid.valid_to()));
            let known = self.authorisations.observed_orders.clone();
            self.authorisations.observe_order(opened_at.unwrap_or(posted_at), self.schedule.movable_cadence());
            self.due.needs_schedule |= known != self.authorisations.observed_orders;
        }
    }

    /// Whether a twin may hold some of the generator's orders, going by the pass over its parts so far.
    pub fn may_have_twin_orders(&self) -> bool {
        let has_lost_some =
            self.schedule.ending().is_some() && self.tally.order_count < self.schedule.total_parts().into();
        has_lost_some || self.twin_orders.order_count > 0 || self.due.twin_orders_so_far.order_count > 0
    }

    /// Whether an order that a twin holds counts for how this generator ends. If the generator is gone for good before
    /// the window closes, the order counts only if it was filled or invalidated before that.
    pub fn shares_the_fate_of(&self, part: &Part) -> bool {
        let authorised_in = self.authorisations.authorised_in().unwrap_or(self.block_number);
        let was_spent_in_time = part.spent_in().is_some_and(|block| block <= authorised_in);
        self.schedule.ending().is_none_or(|ending| !ending.cuts(part.valid_to())) || was_spent_in_time
    }

    /// Rebuilds the generator's records of its orders from `traces`, which must be all of them.
    pub fn recount_orders(&mut self, mut traces: Vec<OrderTrace>) {
        self.authorisations.observed_orders.clear();
        self.last_events = LastEvents::default();
        traces.sort_by_key(|trace| (trace.posted_at, trace.order_uid.valid_to()));
        traces.iter().for_each(|trace| self.note_order(trace));
        (self.due.needs_recount, self.due.needs_schedule) = (false, true);
    }

    /// The last events, of its own orders and of those that a twin holds, whose time is not known yet.
    pub fn untimed_events(&mut self) -> impl Iterator<Item = &mut LastEvent> {
        let both = [&mut self.last_events, &mut self.twin_orders.last_events].into_iter();
        let events = both.flat_map(|events| [&mut events.last_trade, &mut events.last_invalidation]).flatten();
        events.filter(|event| event.block_timestamp.is_none())
    }
}
