//! Writes generators' parts, and goes over stored ones again, a slice in each commit so that the tip never waits long.

use std::collections::BTreeMap;

use super::{Draft, Key, Wanted};
use crate::domain::{
    facts::SignedOrder,
    generator::{Generator, Revisit},
    ids::{EventId, OrderUid},
    part::{Origin, Part},
};

const GENERATORS_AT_ONCE: usize = 300;

/// How many parts this commit may still go through.
pub(super) struct Allowance {
    left: usize,
    per_generator: usize,
    spent: BTreeMap<EventId, usize>,
    /// Whether to take up generators that no fact of this commit is about.
    any_generator: bool,
}

impl Allowance {
    pub fn new(parts: usize, continuing: bool) -> Self {
        // A commit of facts leaves its large generators to the commits that follow.
        let (left, per_generator) = if continuing { (parts / 2, parts / 2) } else { (parts, parts.div_ceil(12)) };
        Self { left, per_generator, spent: BTreeMap::new(), any_generator: continuing }
    }

    fn take(&mut self, id: &EventId, wanted: usize) -> usize {
        let spent = self.spent.entry(id.clone()).or_default();
        let granted = wanted.min(self.left).min(self.per_generator - *spent);
        (*spent, self.left) = (*spent + granted, self.left - granted);
        granted
    }
}

impl Draft<'_> {
    /// Those with the fewest parts go first.
    pub(super) fn sweep(&mut self) -> Result<(), Wanted> {
        let any_generator = self.allowance.any_generator;
        self.need(any_generator.then_some(Key::Unswept(GENERATORS_AT_ONCE)))?;
        let stored = self.generators.iter().filter(|_| any_generator);
        let unswept = stored.chain(self.generators.edited()).filter(|(_, g)| g.state.has_parts_to_sweep());
        let mut ids: Vec<_> = unswept.map(|(id, g)| (g.state.outline.total_parts(), id.clone())).collect();
        ids.sort();
        ids.dedup();

        let (mut offers, mut slices) = (Vec::new(), Vec::new());
        for (total_parts, id) in ids {
            let Some(generator) = self.generators.get(&id).filter(|_| self.allowance.left > 0) else { continue };
            let state = &generator.state;
            let count = self.allowance.take(&id, total_parts.saturating_sub(state.written_parts) as usize);
            if let Some(schedule) = (count > 0).then(|| self.plan_from_creation(generator).schedule).flatten() {
                let closings = state.outline.closings(state.written_parts).take(count);
                offers.extend(closings.filter_map(|valid_to| self.scheduled_offer(state, &schedule, valid_to)));
            }
            if let Some(revisit) = state.revisit {
                // One more than it has shows that there are no more.
                let limit = self.allowance.take(&id, state.tally.order_count as usize + 1);
                slices.extend((limit > 0).then(|| (id.clone(), revisit, limit)));
            }
            if let Some(Generator { state, .. }) = self.generators.edit(&id) {
                state.written_parts += count as u32;
                state.expanded |= state.written_parts >= total_parts;
            }
        }
        self.need(slices.iter().map(|(id, revisit, limit)| Key::Revisit(id.clone(), *revisit, *limit)))?;
        self.assign(offers)?;
        self.revisit(&slices)
    }

    fn revisit(&mut self, slices: &[(EventId, Revisit, usize)]) -> Result<(), Wanted> {
        let mut stored: BTreeMap<_, Vec<_>> = slices.iter().map(|(id, ..)| (id, Vec::new())).collect();
        for part in self.records.parts.values() {
            stored.entry(&part.generator_id).and_modify(|own| own.push((part.valid_to(), part.uid())));
        }
        let mut listed = Vec::new();
        for (id, revisit, limit) in slices {
            let mut slice = stored.remove(id).unwrap_or_default();
            slice.retain(|place| *place > (revisit.from_valid_to, revisit.after_uid) && place.0 <= revisit.to_valid_to);
            slice.sort();
            slice.truncate(*limit);
            let Some(generator) = self.generators.edit(id) else { continue };
            let rest = slice.get(limit - 1).map(|&(from_valid_to, after_uid)| Revisit {
                from_valid_to,
                after_uid,
                ..*revisit
            });
            if generator.state.restamps_parts {
                self.effects.restamped.extend(slice.iter().map(|(_, uid)| *uid));
            }
            generator.state.revisit = rest;
            generator.state.restamps_parts &= rest.is_some();
            self.to_derive.extend(slice.iter().map(|(_, uid)| *uid));

            // They may now belong to a later creation.
            if generator.state.outline.polled && generator.state.history.replaced_at.is_some() {
                let parts = slice.iter().filter_map(|(_, uid)| self.parts.get(uid));
                let signed = |part: &Part| SignedOrder {
                    terms: part.terms,
                    hash: generator.hash,
                    created_at: part.creation_date,
                    tokens: None,
                };
                listed.extend(parts.filter(|part| part.origin == Origin::Orderbook).map(signed));
            }
        }
        self.record_signed_orders(&listed)
    }

    /// Drops the parts that their generator turns out not to yield. One that was posted or filled is a fact, and stays.
    pub(super) fn drop_unfounded_parts(&mut self) -> Result<(), Wanted> {
        let is_unfounded = |uid: &&OrderUid| {
            let part = self.parts.get(uid).filter(|part| !part.is_posted());
            part.zip(part.and_then(|part| self.generators.get(&part.generator_id))).is_some_and(|(part, generator)| {
                let outline = &generator.state.outline;
                match part.origin {
                    Origin::Schedule => outline.segment_of(part.valid_to()).is_none(),
                    Origin::Poll => !outline.polled,
                    Origin::Orderbook => false,
                }
            })
        };
        self.drop_parts(self.to_derive.iter().filter(is_unfounded).copied().collect())
    }

    pub(super) fn drop_parts(&mut self, uids: Vec<OrderUid>) -> Result<(), Wanted> {
        let parts = || uids.iter().filter_map(|uid| self.parts.get(uid));
        let events =
            parts().filter(|part| part.traded.is_some() || part.invalidated).map(|part| Key::OrderEvents(part.uid()));
        self.need(parts().map(|part| Key::Generator(part.generator_id.clone())).chain(events))?;
        let parents = parts().filter_map(|part| self.generators.get(&part.generator_id)).map(|parent| &parent.state);
        let sharing_owners = parents.filter(|parent| parent.shares_orders).map(|parent| parent.owner).collect();
        for uid in uids {
            self.parts.set(uid, None);
            self.jobs.set(uid, None);
            self.count_events_of(uid);
        }
        self.reopen_shared_orders(&sharing_owners)
    }
}
