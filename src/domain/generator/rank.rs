//! Which generator holds an order. A UID holds no salt, so several generators can yield the same one.

use super::GeneratorState;
use crate::domain::ids::{BlockNumber, EventId, Timestamp};

/// A generator's claim to one order. The greatest wins, and the fields are compared in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct OwnershipRank<'a> {
    /// `is_in_time` holds, and the generator had not been replaced when the order's window opened.
    saw_it_open: bool,
    /// The generator existed while the order could trade, and no read shows it removed when the order was spent.
    is_in_time: bool,
    /// No read shows it removed at the end of the block that spent the order.
    outlasted_its_spending: bool,
    start: StartEvidence,
    is_authorised: bool,
    event_id: &'a EventId,
}

/// How we know the start under which a generator yields the order, from worst to best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum StartEvidence {
    InferredFromOrders,
    /// A read has found another start, and none shows this one in force when the window opened.
    Doubtful,
    /// The start is the time of its creation, and was never read.
    Assumed,
    /// The start was read, or does not come from the cabinet.
    Certain,
}

impl GeneratorState {
    /// `spent_in` is the block that filled or invalidated the order.
    pub fn ownership_rank(&self, valid_to: Timestamp, spent_in: Option<BlockNumber>) -> OwnershipRank<'_> {
        let (schedule, authorisations) = (&self.schedule, &self.authorisations);
        let opens_at = schedule.cadence.map_or(Timestamp(0), |cadence| cadence.opening(valid_to));
        let could_spend_in = |block| self.block_number <= block && !authorisations.was_read_removed_in(block);
        let is_in_time = self.block_timestamp <= valid_to && spent_in.is_none_or(could_spend_in);
        OwnershipRank {
            saw_it_open: is_in_time && authorisations.replaced_at.is_none_or(|end| opens_at < end),
            is_in_time,
            outlasted_its_spending: spent_in.is_none_or(|block| !authorisations.was_read_removed_in(block.plus(1))),
            start: self.start_evidence(valid_to),
            is_authorised: schedule.cut(valid_to).is_none(),
            event_id: &self.event_id,
        }
    }

    fn start_evidence(&self, valid_to: Timestamp) -> StartEvidence {
        let Some(range) = self.schedule.part_range_of(valid_to).filter(|range| !range.inferred) else {
            return if self.schedule.polled { StartEvidence::Certain } else { StartEvidence::InferredFromOrders };
        };
        let Some(cadence) = self.schedule.movable_cadence() else { return StartEvidence::Certain };
        match self.authorisations.start_last_read_at(cadence.opening(range.first_valid_to)) {
            Some(read_at) if range.superseded.is_none() || cadence.opening(valid_to) <= read_at => {
                StartEvidence::Certain
            }
            None if self.authorisations.starts_read().next().is_none() => StartEvidence::Assumed,
            _ => StartEvidence::Doubtful,
        }
    }
}
