//! Which generator holds an order. A UID holds no salt, so several generators can yield the same one.

use super::GeneratorState;
use crate::domain::ids::{BlockNumber, EventId, Timestamp};

/// A generator's claim to one order. The greatest wins, and the fields are compared in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct OwnershipRank<'a> {
    /// It had not been created again by the time that the window opened.
    saw_it_open: bool,
    /// It yields the order under a start that is not merely inferred from orders.
    surely_yields_it: bool,
    /// It existed while the order could trade, and no read shows it removed when the order was spent.
    is_in_time: bool,
    /// No read has put that start in doubt.
    has_firm_start: bool,
    is_authorised: bool,
    event_id: &'a EventId,
}

impl GeneratorState {
    /// `spent_in` is the block that filled or invalidated the order.
    pub fn ownership_rank(&self, valid_to: Timestamp, spent_in: Option<BlockNumber>) -> OwnershipRank<'_> {
        let (schedule, authorisations) = (&self.schedule, &self.authorisations);
        let opens_at = schedule.cadence.map_or(Timestamp(0), |cadence| cadence.opening(valid_to));
        let part_range = schedule.part_range_of(valid_to);
        let could_spend_in = |block| self.block_number <= block && !authorisations.was_read_removed_in(block);
        let start = part_range.zip(schedule.movable_cadence()).map(|(it, cadence)| cadence.opening(it.first_valid_to));
        let was_read = |start: Timestamp| authorisations.starts_read().any(|read| read.0 == start.0);
        OwnershipRank {
            saw_it_open: authorisations.replaced_at.is_none_or(|end| opens_at <= end),
            surely_yields_it: schedule.polled || part_range.is_some_and(|part_range| !part_range.inferred),
            is_in_time: self.block_timestamp <= valid_to && spent_in.is_none_or(could_spend_in),
            has_firm_start: start.is_none_or(was_read) || authorisations.starts_read().next().is_none(),
            is_authorised: schedule.cut(valid_to).is_none(),
            event_id: &self.event_id,
        }
    }
}
