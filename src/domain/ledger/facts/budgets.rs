//! Applies the budgets again around generators that were added or removed. The budgets limit how many generators and
//! parts an owner, and a whole chain, may create in a day.

use std::collections::BTreeMap;

use alloy::primitives::Address;

use crate::domain::{
    generator::{
        Generator,
        budgets::{self, Usage},
        input::{LimitHit, Rules},
    },
    ids::EventId,
    ledger::{Store, TimeSpan, rows::Rows},
};

/// The spans of creation times in which a change can move a generator over or under a budget.
#[derive(Default)]
struct Affected {
    owners: BTreeMap<Address, TimeSpan>,
    chain: Option<TimeSpan>,
}

enum Verdict {
    Owner(Option<LimitHit>),
    Chain { is_over: bool },
}

/// Applies the budgets around `ids`, which must be loaded and may have been deleted in this commit.
pub async fn recount<S: Store>(store: &S, ids: &[EventId], rows: &mut Rows<'_>) -> Result<(), S::Error> {
    let generators = ids.iter().filter_map(|id| rows.generators.get(id).or(rows.generators.stored(id)));
    let changed = Vec::from_iter(generators.map(|generator| usage_of(generator, rows.policy.rules)));
    if changed.is_empty() {
        return Ok(());
    }
    let affected = affected_by(&changed);
    let with_window = |&(first, last): &TimeSpan| (first.minus(budgets::WINDOW), last);
    let owners = affected.owners.iter().map(|(owner, span)| (*owner, with_window(span))).collect();
    let stored = store.usages(&owners, affected.chain.as_ref().map(with_window)).await?;

    // Event ids sort by time, which is the order that the budgets need.
    let mut usages = BTreeMap::from_iter(stored.iter().chain(&changed).map(|usage| (&usage.event_id, usage)));
    usages.retain(|id, _| !rows.generators.is_loaded(id) || rows.generators.get(id).is_some());
    let mut verdicts = new_verdicts(&Vec::from_iter(usages.into_values()), &affected);

    let mut room = rows.policy.parts_per_commit;
    verdicts
        .retain(|(id, _)| rows.generators.is_loaded(id) || room.checked_sub(1).inspect(|left| room = *left).is_some());
    if room == 0 {
        rows.chain.replan_all();
    }
    rows.generators.load(store, verdicts.iter().map(|(id, _)| id.clone())).await?;
    for (id, verdict) in verdicts {
        rows.edit_schedule_facts(&id, |state| match verdict {
            Verdict::Owner(limit) => state.owner_limit = limit,
            Verdict::Chain { is_over } => state.over_chain_budget = is_over,
        });
    }
    Ok(())
}

fn usage_of(generator: &Generator, rules: Rules) -> Usage {
    let state = &generator.state;
    Usage {
        event_id: state.event_id.clone(),
        owner: state.owner,
        block_timestamp: state.block_timestamp,
        wanted_parts: generator.input_from_creation(rules).wanted_parts,
        owner_limit: state.owner_limit,
        over_chain_budget: state.over_chain_budget,
    }
}

fn affected_by(changed: &[Usage]) -> Affected {
    let mut affected = Affected::default();
    for usage in changed {
        let own = (usage.block_timestamp, usage.block_timestamp.plus(budgets::WINDOW));
        let widen = |span: &mut TimeSpan| *span = (span.0.min(own.0), span.1.max(own.1));
        widen(affected.owners.entry(usage.owner).or_insert(own));
        if budgets::counts_against_chain(usage.wanted_parts) {
            widen(affected.chain.get_or_insert(own));
        }
    }
    affected
}

/// The verdicts that differ from the stored ones. `usages` are in order of time.
fn new_verdicts(usages: &[&Usage], affected: &Affected) -> Vec<(EventId, Verdict)> {
    let is_within = |span: Option<&TimeSpan>, usage: &Usage| {
        span.is_some_and(|(first, last)| (*first..=*last).contains(&usage.block_timestamp))
    };
    let mut by_owner = BTreeMap::<_, Vec<_>>::new();
    usages.iter().for_each(|usage| by_owner.entry(usage.owner).or_default().push(*usage));

    let mut verdicts = Vec::new();
    for (usage, limit) in by_owner.values().flat_map(|own| own.iter().zip(budgets::owner_limits(own))) {
        if is_within(affected.owners.get(&usage.owner), usage) && usage.owner_limit != limit {
            verdicts.push((usage.event_id.clone(), Verdict::Owner(limit)));
        }
    }
    for (usage, is_over) in budgets::chain_limits(usages) {
        if is_within(affected.chain.as_ref(), usage) && usage.over_chain_budget != is_over {
            verdicts.push((usage.event_id.clone(), Verdict::Chain { is_over }));
        }
    }
    verdicts
}
