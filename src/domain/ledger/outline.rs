//! Derives which orders a generator yields and when it was authorised, and what a change of that leaves to do.

use std::collections::BTreeSet;

use alloy::primitives::U256;

use super::{Decoding, Draft, Key, Wanted, records::grouped};
use crate::domain::{
    chain::blocks::{BlockRange, Source},
    generator::{
        Generator, GeneratorState, INPUT_AT_HAND, Outline, Segment,
        history::{Lapse, LapseCause, Start},
        order_types::Input,
        plan::{LimitHit, Plan},
    },
    ids::{Amount, EventId, Timestamp},
    part::{
        Origin, Part,
        order::{Cadence, Schedule},
    },
};

/// Of earlier start times, only this many keep the parts that nobody posted.
const MOST_EARLIER_STARTS: usize = 16;

impl Draft<'_> {
    fn plan(&self, generator: &Generator, static_input: &[u8], start: U256, limit: Option<LimitHit>) -> Plan {
        let input =
            Input { static_input, owner: generator.state.owner, cabinet: start, constants: &generator.state.constants };
        let order_type = generator.order_type.for_handler(generator.handler, self.policy.handlers);
        let plan = Plan::new(order_type, &input, limit, self.policy.rules);
        let cut_short = plan.decode_error.is_some() && !generator.undecodable && static_input.len() == INPUT_AT_HAND;
        if cut_short { Plan::polled(order_type, &input, limit, self.policy.rules) } else { plan }
    }

    /// As if it started with its creation, and no budget held it back.
    pub(super) fn plan_from_creation(&self, generator: &Generator) -> Plan {
        self.plan(generator, &generator.static_input, U256::from(generator.state.block_timestamp.0), None)
    }

    /// Gives the generators whose outline changed.
    pub(super) fn outline_generators(&mut self) -> Result<BTreeSet<EventId>, Wanted> {
        let mut changed = BTreeSet::new();
        while !self.to_outline.is_empty() || !self.to_recount.is_empty() {
            self.recount_sightings()?;
            let mut sharing_owners = BTreeSet::new();
            for id in std::mem::take(&mut self.to_outline) {
                self.decode_if_new(&id);
                let Some((outline, plan)) = self.generators.get(&id).map(|g| self.outline_of(g)) else { continue };
                let Some(Generator { state, .. }) = self.generators.edit(&id) else { continue };
                state.goal = Some(plan.goal);
                if outline.start != state.outline.start && outline.start.is_some() {
                    self.effects.decodings.insert(id.clone(), decoding(plan));
                }
                if outline != state.outline {
                    sharing_owners.extend(state.shares_orders.then_some(state.owner));
                    self.adopt_outline(&id, outline);
                    changed.insert(id);
                }
            }
            self.reopen_shared_orders(&sharing_owners)?;
        }
        Ok(changed)
    }

    /// Only a creation has the whole input.
    fn decode_if_new(&mut self, id: &EventId) {
        let creation = self.effects.creations.get(id).filter(|_| !self.effects.decodings.contains_key(id));
        let Some((creation, generator)) = creation.zip(self.generators.get(id)) else { return };
        let start = generator.state.outline.start.map_or(U256::from(creation.block_timestamp.0), |start| start.0);
        let whole = Generator { undecodable: true, ..generator.clone() };
        let plan = self.plan(&whole, &creation.static_input, start, None);
        if let Some(generator) = self.generators.edit(id) {
            generator.undecodable = plan.decode_error.is_some();
        }
        self.effects.decodings.insert(id.clone(), decoding(plan));
    }

    pub(super) fn outline_of(&self, generator: &Generator) -> (Outline, Plan) {
        let GeneratorState { history, block_timestamp: created_at, .. } = &generator.state;
        let mut assumed = self.plan_from_creation(generator);
        // Each restart writes all the parts anew, so together they are held to the limit on one TWAP's.
        let restarts = history.starts_read().count().saturating_sub(1) as u64;
        let restless = restarts * u64::from(assumed.wanted_parts) > self.policy.rules.max_precomputed_parts.into();
        let limit = (generator.state.owner_limit)
            .or(generator.state.over_chain_budget.then_some(LimitHit::ChainParts))
            .or(restless.then_some(LimitHit::TooManyParts));

        let cadence = assumed.schedule.as_ref().and_then(Schedule::cadence).filter(|_| limit.is_none());
        let starts = if assumed.uses_cabinet { history.starts(*created_at, cadence) } else { Vec::new() };
        let start = starts.last().map_or(U256::from(created_at.0), |start| start.time);
        let (wanted_parts, assumed_end) = (assumed.wanted_parts, assumed.alive_until);
        let plan = match limit.is_none() && start == U256::from(created_at.0) {
            true => std::mem::take(&mut assumed),
            false => self.plan(generator, &generator.static_input, start, limit),
        };

        let current = plan.schedule.as_ref().map(|schedule| Segment {
            first_valid_to: schedule.first_valid_to(),
            count: schedule.count(),
            inferred: starts.last().is_some_and(|start| start.inferred),
            superseded: None,
        });
        let segments = cadence.map_or_else(|| Vec::from_iter(current), |cadence| segments(&starts, cadence, current));
        let ends = segments.iter().zip(cadence.into_iter().cycle());
        let ends =
            ends.map(|(segment, cadence)| cadence.after(segment.first_valid_to, segment.count.saturating_sub(1)));
        let outline = Outline {
            polled: plan.polled,
            needs_history: plan.needs_history,
            plan_limit: plan.plan_limit,
            wanted_parts,
            start: plan.uses_cabinet.then_some(Amount(start)),
            cadence: cadence.filter(|_| !plan.polled),
            alive_until: ends.fold(plan.alive_until.max(assumed_end), Timestamp::max),
            segments,
            lapses: history.lapses(*created_at),
            last_valid_to: plan.alive_until,
        };
        (outline, plan)
    }

    fn adopt_outline(&mut self, id: &EventId, new: Outline) {
        let (history_end, stored) = (self.history_end(), self.records.generators.get(id));
        let Some(state) = self.generators.edit(id).map(|generator| &mut generator.state) else { return };
        let old = std::mem::replace(&mut state.outline, new);
        let new = state.outline.clone();

        let orders = |outline: &Outline| Vec::from_iter(outline.segments.iter().map(|s| (s.first_valid_to, s.count)));
        if orders(&old) != orders(&new) {
            (state.written_parts, state.expanded) = (0, false);
        }
        state.expanded |= new.total_parts() == 0;
        state.last_part_filled_at = state.last_part_filled_at.filter(|_| old.last_valid_to == new.last_valid_to);
        let Some(stored) = stored.map(|generator| &generator.state) else { return };

        if old.segments != new.segments || old.polled != new.polled {
            state.revisit_between(Timestamp(0), Timestamp::NEVER);
        } else if let Some((from, to)) = differing_span(&old.lapses, &new.lapses) {
            state.revisit_between(from, to);
        }
        state.history_read &= old.polled == new.polled;
        if old.movable_cadence() != new.movable_cadence() && !state.history.sightings.is_empty() {
            self.to_recount.insert(id.clone());
        }

        // The scans of history left out owners with no order alive. From its end on, every trade was seen.
        let first_opening = |segment: &Segment| new.cadence.map_or(Timestamp(0), |c| c.opening(segment.first_valid_to));
        let reaches_back = new.segments.last().is_none_or(|current| first_opening(current) <= history_end.timestamp);
        let lives_longer = new.alive_until > old.alive_until && old.alive_until < history_end.timestamp && reaches_back;
        let returned_after = stored.removed_block().filter(|_| state.removed_block().is_none());
        let passed_over = lives_longer.then_some(state.block_number).or(returned_after);
        if let Some(range) = passed_over.and_then(|first| BlockRange::new(first, history_end.number.minus(1)))
            && self.chain.coverage.covers_any(Source::Trades, range)
        {
            let first = state.unscanned.map_or(range.first, |owed| owed.first.min(range.first));
            state.unscanned = Some(BlockRange { first, last: history_end.number });
        }
    }

    /// The time that a part gives to its generator's sightings, if it was posted or filled.
    pub(super) fn sighting_of(state: &GeneratorState, part: &Part) -> Option<Timestamp> {
        let opens_at = state.outline.cadence.map(|cadence| cadence.opening(part.valid_to())).or(part.opens_at);
        (part.is_posted() || part.origin == Origin::Orderbook).then(|| opens_at.unwrap_or(part.creation_date))
    }

    fn recount_sightings(&mut self) -> Result<(), Wanted> {
        let ids = std::mem::take(&mut self.to_recount);
        self.need(ids.iter().flat_map(|id| [Key::Generator(id.clone()), Key::PostedParts(id.clone())]))?;
        let own = self.parts.iter().filter(|(_, part)| ids.contains(&part.generator_id));
        let uids = grouped(own, |part| part.generator_id.clone());
        for id in &ids {
            let Some(state) = self.generators.edit(id).map(|generator| &mut generator.state) else { continue };
            let parts = uids.get(id).into_iter().flatten().filter_map(|uid| self.parts.get(uid));
            let times: BTreeSet<_> = parts.filter_map(|part| Self::sighting_of(state, part)).collect();
            state.history.sightings.clear();
            times.into_iter().for_each(|time| state.history.sight(time, state.outline.movable_cadence()));
        }
        self.to_outline.extend(ids);
        Ok(())
    }
}

fn decoding(plan: Plan) -> Decoding {
    Decoding {
        decoded_params: plan.decoded_params,
        decode_error: plan.decode_error,
        invalid_reason: plan.invalid_reason,
    }
}

/// An earlier start keeps the parts that had opened when it was last seen, unless a later one yields them too.
fn segments(starts: &[Start], cadence: Cadence, current: Option<Segment>) -> Vec<Segment> {
    let mut segments = Vec::from_iter(current);
    for [start, next] in starts.array_windows().rev().take(MOST_EARLIER_STARTS) {
        let Ok(time) = u32::try_from(start.time).map(|time| Timestamp(time.into())) else { continue };
        let by = next.first_seen.max(start.last_seen.next());
        let superseded = Some(Lapse { cause: LapseCause::Restarted, after: start.last_seen, by, until: None });
        let first_valid_to = cadence.closing(time);
        let taken_from = |later: &Segment| {
            let is_inside = Cadence { count: later.count, ..cadence }.index(later.first_valid_to, first_valid_to);
            is_inside.map(|_| 0).or(cadence.index(first_valid_to, later.first_valid_to))
        };
        let fitting = cadence.opened(first_valid_to, Timestamp::NEVER.previous());
        let count =
            segments.iter().filter_map(taken_from).fold(cadence.opened(time, start.last_seen).min(fitting), u32::min);
        if count > 0 {
            segments.insert(0, Segment { first_valid_to, count, inferred: start.inferred, superseded });
        }
    }
    segments
}

/// The closing times that the two may treat differently.
fn differing_span(old: &[Lapse], new: &[Lapse]) -> Option<(Timestamp, Timestamp)> {
    let span = |place: usize| match (old.get(place), new.get(place)) {
        (Some(old), Some(new)) if old == new => None,
        // Each answer about a removed TWAP moves this, so it must cost no more than the parts that it moves past.
        (Some(old), Some(new)) if *old == (Lapse { after: old.after, ..*new }) => {
            Some((old.after.min(new.after), old.after.max(new.after)))
        }
        (old, new) => Some((old.into_iter().chain(new).map(|lapse| lapse.after).min()?, Timestamp::NEVER)),
    };
    (0..old.len().max(new.len())).filter_map(span).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}
