//! Applies the budgets to the generators around one that has come or gone.

use std::collections::BTreeMap;

use alloy::primitives::Address;

use super::{Draft, Key, Wanted};
use crate::domain::{
    generator::{
        Generator, GeneratorState,
        budgets::{self, Usage},
    },
    ids::{EventId, Timestamp},
};

impl Draft<'_> {
    pub(super) fn count_against_budgets(&mut self, ids: &[EventId]) -> Result<(), Wanted> {
        let usages: Vec<_> = ids.iter().filter_map(|id| self.generators.get(id)).map(|g| self.usage_of(g)).collect();
        self.recount_budgets(usages)
    }

    pub(super) fn usage_of(&self, generator: &Generator) -> Usage {
        let GeneratorState { event_id, owner, block_timestamp, owner_limit, over_chain_budget, .. } = &generator.state;
        Usage {
            event_id: event_id.clone(),
            owner: *owner,
            block_timestamp: *block_timestamp,
            wanted_parts: self.plan_from_creation(generator).wanted_parts,
            owner_limit: *owner_limit,
            over_chain_budget: *over_chain_budget,
        }
    }

    /// Judges anew whatever has one of the `changed` generators in its window.
    pub(super) fn recount_budgets(&mut self, changed: Vec<Usage>) -> Result<(), Wanted> {
        let mut spans = BTreeMap::<Option<Address>, (Timestamp, Timestamp)>::new();
        for usage in &changed {
            let chain = budgets::counts_against_chain(usage.wanted_parts).then_some(None);
            for spender in chain.into_iter().chain([Some(usage.owner)]) {
                let (time, end) = (usage.block_timestamp, usage.block_timestamp.plus(budgets::WINDOW));
                spans
                    .entry(spender)
                    .and_modify(|span| *span = (span.0.min(time), span.1.max(end)))
                    .or_insert((time, end));
            }
        }
        self.need(spans.iter().map(|(spender, &(first, last))| match spender {
            Some(owner) => Key::OwnerUsage(*owner, first.minus(budgets::WINDOW), last),
            None => Key::ChainUsage(first.minus(budgets::WINDOW), last),
        }))?;

        // Event ids sort by time.
        let mut usages: BTreeMap<_, _> = self.records.usages.iter().collect();
        for usage in &changed {
            match self.generators.get(&usage.event_id) {
                Some(_) => usages.insert(&usage.event_id, usage),
                None => usages.remove(&usage.event_id),
            };
        }
        let in_span = |spender, usage: &Usage| {
            spans.get(&spender).is_some_and(|(first, last)| (*first..=*last).contains(&usage.block_timestamp))
        };
        let all: Vec<_> = usages.into_values().collect();
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        all.iter().for_each(|usage| by_owner.entry(usage.owner).or_default().push(*usage));
        let owner_limits = by_owner.values().flat_map(|own| own.iter().zip(budgets::owner_limits(own)));
        let owner_limits: Vec<_> = owner_limits
            .filter(|(usage, limit)| in_span(Some(usage.owner), usage) && usage.owner_limit != *limit)
            .collect();
        let mut chain_limits = budgets::chain_limits(&all);
        chain_limits.retain(|(usage, over)| in_span(None, usage) && usage.over_chain_budget != *over);

        let moved = owner_limits.iter().map(|(usage, _)| **usage).chain(chain_limits.iter().map(|(usage, _)| *usage));
        self.need(moved.map(|usage| Key::Generator(usage.event_id.clone())))?;
        for (usage, limit) in owner_limits {
            self.edit_and_outline(&usage.event_id, |state| state.owner_limit = limit);
        }
        for (usage, over) in chain_limits {
            self.edit_and_outline(&usage.event_id, |state| state.over_chain_budget = over);
        }
        Ok(())
    }
}
