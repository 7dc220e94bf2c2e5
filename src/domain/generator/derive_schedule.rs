//! Derives a generator's schedule from its input and its authorisations.

use alloy::primitives::U256;

use super::{
    Generator, GeneratorState, LOADED_INPUT_BYTES,
    authorisation::Start,
    input::{DecodedInput, LimitHit, Rules},
    order_types::Input,
    schedule::{DerivedSchedule, PartRange},
};
use crate::domain::{
    ids::{Amount, Timestamp},
    order::{Cadence, Schedule},
    unauthorised::{UnauthorisedCause, UnauthorisedPeriod},
};

/// Only this many earlier start times keep their parts that nobody posted.
const MOST_EARLIER_STARTS: usize = 16;

impl Generator {
    /// What the input yields if the generator starts at its creation and no budget holds it back.
    pub fn input_from_creation(&self, rules: Rules) -> DecodedInput {
        self.decoded_input(U256::from(self.state.block_timestamp.0), None, rules)
    }

    fn decoded_input(&self, start: U256, limit: Option<LimitHit>, rules: Rules) -> DecodedInput {
        let input = self.input(&self.static_input, start);
        let decoded_input = DecodedInput::new(self.order_type, &input, limit, rules);
        // An input that was loaded in part fails to decode, although the whole one did.
        let is_cut_short = self.static_input.len() == LOADED_INPUT_BYTES && !self.undecodable;
        if is_cut_short && decoded_input.decoding.decode_error.is_some() {
            return DecodedInput::polled(self.order_type, &input, limit, rules);
        }
        decoded_input
    }

    /// Decodes the whole input, which only the creation event has.
    pub fn decode(&mut self, static_input: &[u8], rules: Rules) {
        let start = self.state.schedule.start.map_or(U256::from(self.state.block_timestamp.0), |start| start.0);
        let decoding = DecodedInput::new(self.order_type, &self.input(static_input, start), None, rules).decoding;
        self.undecodable = decoding.decode_error.is_some();
        self.new_decoding = Some(decoding);
    }

    fn input<'a>(&'a self, static_input: &'a [u8], cabinet: U256) -> Input<'a> {
        Input { static_input, owner: self.state.owner, cabinet, constants: &self.state.constants }
    }
}

impl DerivedSchedule {
    /// Derives the schedule. Also returns the input as decoded under the start in force.
    pub fn derive(generator: &Generator, rules: Rules) -> (Self, DecodedInput) {
        let GeneratorState { authorisations, block_timestamp: created_at, .. } = &generator.state;
        let assumed = generator.input_from_creation(rules);
        let (wanted_parts, assumed_end) = (assumed.wanted_parts, assumed.alive_until);
        // Each restart writes all the parts again, so all restarts together must stay within the limit for one TWAP.
        let restarts = authorisations.starts_read().count().saturating_sub(1) as u64;
        let has_too_many = restarts * u64::from(wanted_parts) > rules.max_precomputed_parts.into();
        let limit = (generator.state.owner_limit)
            .or(generator.state.over_chain_budget.then_some(LimitHit::ChainParts))
            .or(has_too_many.then_some(LimitHit::TooManyParts));

        let cadence = assumed.schedule.as_ref().and_then(Schedule::cadence).filter(|_| limit.is_none());
        let starts = if assumed.uses_cabinet { authorisations.starts(*created_at, cadence) } else { Vec::new() };
        let start = starts.last().map_or(U256::from(created_at.0), |start| start.time);
        let is_as_assumed = limit.is_none() && start == U256::from(created_at.0);
        let decoded_input = if is_as_assumed { assumed } else { generator.decoded_input(start, limit, rules) };

        let current = decoded_input.schedule.as_ref().map(|schedule| PartRange {
            first_valid_to: schedule.first_valid_to(),
            count: schedule.count(),
            inferred: starts.last().is_some_and(|start| start.inferred),
            superseded: None,
        });
        let part_ranges =
            cadence.map_or_else(|| Vec::from_iter(current), |cadence| part_ranges(&starts, cadence, current));
        let end_of = |part_range: &PartRange| {
            Some(cadence?.after(part_range.first_valid_to, part_range.count.saturating_sub(1)))
        };
        let mut unauthorised_periods = authorisations.unauthorised_periods(*created_at);
        let start_was_never_read = decoded_input.uses_cabinet && authorisations.starts_read().next().is_none();
        if generator.merkle_root.is_some() && !start_was_never_read {
            // A leaf cannot be removed without an event, so it was authorised right up to its next creation. It can be
            // restarted without one, though, and only a read of its start can rule that out.
            let replacement = unauthorised_periods
                .iter_mut()
                .find(|unauthorised| unauthorised.cause == UnauthorisedCause::CreatedAgain);
            replacement.into_iter().for_each(|unauthorised| unauthorised.after = unauthorised.by.previous());
        }
        let schedule = Self {
            polled: decoded_input.polled,
            needs_history: decoded_input.needs_history,
            plan_limit: decoded_input.plan_limit,
            wanted_parts,
            start: decoded_input.uses_cabinet.then_some(Amount(start)),
            cadence: cadence.filter(|_| !decoded_input.polled),
            alive_until: part_ranges
                .iter()
                .filter_map(end_of)
                .fold(decoded_input.alive_until.max(assumed_end), Timestamp::max),
            part_ranges,
            unauthorised_periods,
            last_valid_to: decoded_input.alive_until,
        };
        (schedule, decoded_input)
    }
}

impl GeneratorState {
    /// Replaces the schedule with a newly derived one, and marks the work that the change causes. Returns the old
    /// schedule.
    pub fn replace_schedule(&mut self, schedule: DerivedSchedule) -> DerivedSchedule {
        let old = std::mem::replace(&mut self.schedule, schedule);
        let (new, due) = (&self.schedule, &mut self.due);
        let orders = |schedule: &DerivedSchedule| {
            Vec::from_iter(schedule.part_ranges.iter().map(|s| (s.first_valid_to, s.count)))
        };
        if orders(&old) != orders(new) {
            due.offer_parts_again();
            (self.expanded, self.twin_orders) = Default::default();
        }
        self.expanded |= new.total_parts() == 0;
        if old == DerivedSchedule::default() {
            return old;
        }
        if old.part_ranges != new.part_ranges || old.polled != new.polled {
            due.revisit_all();
        } else if let Some((from, to)) = differing_span(&old.unauthorised_periods, &new.unauthorised_periods) {
            due.revisit_between(from, to);
        }
        self.history_read &= old.polled == new.polled;
        due.needs_recount |=
            old.movable_cadence() != new.movable_cadence() && !self.authorisations.observed_orders.is_empty();
        old
    }

    /// Whether the generator may have run under a start that is neither its creation time nor one that was read.
    pub fn start_is_in_doubt(&self) -> bool {
        let Some(cadence) = self.schedule.movable_cadence() else { return false };
        let from_creation = |time| cadence.index(self.block_timestamp, time).is_some();
        match self.authorisations.starts_read().next() {
            Some(first) => first.0 != U256::from(self.block_timestamp.0),
            None => {
                // An order that it shares may have been its twin's alone.
                let mut own_orders = self.authorisations.observed_orders.iter().filter(|_| !self.shares_orders);
                self.schedule.ending().is_some() && !own_orders.any(|seen| from_creation(seen.first_at))
            }
        }
    }
}

/// The parts under each start. An earlier start keeps those that had opened when it was last seen in force, unless a
/// later start yields them too.
fn part_ranges(starts: &[Start], cadence: Cadence, current: Option<PartRange>) -> Vec<PartRange> {
    let mut part_ranges = Vec::from_iter(current);
    for [start, next] in starts.array_windows().rev().take(MOST_EARLIER_STARTS) {
        let Ok(time) = u32::try_from(start.time).map(|time| Timestamp(time.into())) else { continue };
        let by = next.first_seen.max(start.last_seen.next());
        let superseded =
            Some(UnauthorisedPeriod { cause: UnauthorisedCause::Restarted, after: start.last_seen, by, until: None });
        let first_valid_to = cadence.closing(time);
        let taken_from = |later: &PartRange| {
            let is_inside = Cadence { count: later.count, ..cadence }.index(later.first_valid_to, first_valid_to);
            is_inside.map(|_| 0).or(cadence.index(first_valid_to, later.first_valid_to))
        };
        let fitting = cadence.opened(first_valid_to, Timestamp::NEVER.previous());
        let count = part_ranges
            .iter()
            .filter_map(taken_from)
            .fold(cadence.opened(time, start.last_seen).min(fitting), u32::min);
        if count > 0 {
            part_ranges.insert(0, PartRange { first_valid_to, count, inferred: start.inferred, superseded });
        }
    }
    part_ranges
}

/// The range of `validTo` in which the two lists can cut different parts.
fn differing_span(old: &[UnauthorisedPeriod], new: &[UnauthorisedPeriod]) -> Option<(Timestamp, Timestamp)> {
    let span = |place: usize| match (old.get(place), new.get(place)) {
        (Some(old), Some(new)) if old == new => None,
        // Only `after` has moved, as it does with each response about a removed TWAP. Revisit just the parts in
        // between.
        (Some(old), Some(new)) if *old == (UnauthorisedPeriod { after: old.after, ..*new }) => {
            Some((old.after.min(new.after), old.after.max(new.after)))
        }
        (old, new) => {
            Some((old.into_iter().chain(new).map(|unauthorised| unauthorised.after).min()?, Timestamp::NEVER))
        }
    };
    (0..old.len().max(new.len())).filter_map(span).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}
