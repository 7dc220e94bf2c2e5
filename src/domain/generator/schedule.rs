//! A generator's derived schedule: which orders it yields, and when it was not authorised.

use super::input::LimitHit;
use crate::domain::{
    ids::{Amount, Timestamp},
    order::Cadence,
    unauthorised::UnauthorisedPeriod,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DerivedSchedule {
    /// Whether the orders are found by asking the handler, instead of being computed from the input.
    pub polled: bool,
    /// Whether past orders must be searched for in the owner's orderbook history.
    pub needs_history: bool,
    pub plan_limit: Option<LimitHit>,
    /// The parts that count against the daily budgets.
    pub wanted_parts: u32,
    /// The start in force, for a generator that takes it from the cabinet.
    pub start: Option<Amount>,
    pub cadence: Option<Cadence>,
    /// The parts under each start time. The last range is that of the start in force, unless the contract refuses that
    /// start.
    pub part_ranges: Vec<PartRange>,
    pub unauthorised_periods: Vec<UnauthorisedPeriod>,
    /// When the last window under the start in force closes.
    pub last_valid_to: Timestamp,
    /// No order of the generator can trade later than this, under any start.
    pub alive_until: Timestamp,
}

/// The precomputed orders under one start time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PartRange {
    pub first_valid_to: Timestamp,
    pub count: u32,
    /// True if no read of the contract gave this start, and it is inferred from orders.
    pub inferred: bool,
    /// Set once another start has taken over.
    pub superseded: Option<UnauthorisedPeriod>,
}

impl DerivedSchedule {
    pub fn total_parts(&self) -> u32 {
        self.part_ranges.iter().fold(0, |total, part_range| total.saturating_add(part_range.count))
    }

    /// Whether the contract would refuse the generator's parameters, or could not decode them.
    pub fn is_refused(&self) -> bool {
        !self.polled && self.part_ranges.last().is_none_or(|last| last.superseded.is_some())
    }

    /// The loss of authorisation from which the generator has not come back, if there is one.
    pub fn ending(&self) -> Option<UnauthorisedPeriod> {
        self.unauthorised_periods.last().copied().filter(|unauthorised| unauthorised.until.is_none())
    }

    /// The cadence, if the start comes from the cabinet. The start can then change, and orders are evidence of what it
    /// was.
    pub fn movable_cadence(&self) -> Option<Cadence> {
        self.cadence.filter(|_| self.start.is_some())
    }

    /// The `validTo` of each precomputed order, skipping the first `place` of them.
    pub fn closings(&self, mut place: u32) -> impl Iterator<Item = Timestamp> {
        self.part_ranges.iter().flat_map(move |part_range| {
            let (skipped, first) = (place.min(part_range.count), part_range.first_valid_to);
            place -= skipped;
            (skipped..part_range.count)
                .map(move |index| self.cadence.map_or(first, |cadence| cadence.after(first, index)))
        })
    }

    pub fn part_range_of(&self, valid_to: Timestamp) -> Option<&PartRange> {
        self.part_ranges.iter().rev().find(|part_range| self.index_in(part_range, valid_to).is_some())
    }

    fn index_in(&self, part_range: &PartRange, valid_to: Timestamp) -> Option<u32> {
        match self.cadence {
            Some(cadence) => Cadence { count: part_range.count, ..cadence }.index(part_range.first_valid_to, valid_to),
            None => (part_range.first_valid_to == valid_to).then_some(0),
        }
    }

    /// The number of the part that closes at `valid_to`. Numbers start at 1, and continue through restarts.
    pub(super) fn number_of(&self, valid_to: Timestamp) -> Option<u32> {
        self.part_ranges.iter().enumerate().rev().find_map(|(place, part_range)| {
            let first = self.index_in(part_range, valid_to)? + 1;
            Some(self.part_ranges[..place].iter().fold(first, |number, earlier| number.saturating_add(earlier.count)))
        })
    }

    /// The period without authorisation in which the window that ends at `valid_to` closes, if there is one.
    pub fn cut(&self, valid_to: Timestamp) -> Option<UnauthorisedPeriod> {
        let restart = self.part_range_of(valid_to).and_then(|part_range| part_range.superseded);
        self.unauthorised_periods
            .iter()
            .copied()
            .chain(restart)
            .filter(|unauthorised| unauthorised.cuts(valid_to))
            .min_by_key(|unauthorised| unauthorised.by)
    }
}
