//! Merkle roots. A leaf is authorised for as long as its root is the one that its owner has set.

use std::collections::BTreeMap;

use alloy::primitives::{Address, B256};

use super::kind::{FactKind, Removed};
use crate::domain::{
    facts::Facts,
    generator::facts::RootSet,
    ids::{EventId, Timestamp},
    ledger::{GeneratorFilter, Removal, RootFilter, Store, Table, loaded::Loaded, rows::Rows},
};

/// An owner can set any number of roots, so only this many of the newest are read.
const MOST_ROOTS: usize = 10_000;

pub struct Roots;

impl FactKind for Roots {
    async fn record<S: Store>(store: &S, facts: &Facts, rows: &mut Rows<'_>) -> Result<(), S::Error> {
        let mut roots = Loaded::<RootSet>::default();
        roots.load(store, facts.roots.iter().map(|set| set.event_id.clone())).await?;
        let new = Vec::from_iter(facts.roots.iter().filter(|set| roots.get(&set.event_id).is_none()).cloned());
        new.iter().for_each(|set| roots.insert(set.clone()));
        rows.report.new_events += roots.save(store).await? as u64;
        follow_changed(store, &new, rows).await
    }

    async fn remove<S: Store>(store: &S, removal: &Removal, rows: &mut Rows<'_>) -> Result<Removed, S::Error> {
        let limit = rows.policy.parts_per_commit;
        let lost = Table::<RootSet>::select(store, &RootFilter::InBlocks(removal.blocks.clone()), limit).await?;
        store.save(&Vec::from_iter(lost.iter().map(|set| (Some(set), None)))).await?;
        follow_changed(store, &lost, rows).await?;
        Ok(Removed::up_to(lost.len(), limit))
    }
}

/// Each owner's roots, in the order in which they were set.
async fn roots_of<S: Store>(
    store: &S,
    owners: impl Iterator<Item = Address>,
) -> Result<BTreeMap<Address, Vec<RootSet>>, S::Error> {
    let mut roots = BTreeMap::from_iter(owners.map(|owner| (owner, Vec::new())));
    if !roots.is_empty() {
        let filter = RootFilter::SetBy(roots.keys().copied().collect());
        let mut found = Table::<RootSet>::select(store, &filter, MOST_ROOTS).await?;
        found.sort_by(|a, b| a.event_id.cmp(&b.event_id));
        found.into_iter().for_each(|set| roots.entry(set.owner).or_default().push(set));
    }
    Ok(roots)
}

/// Updates the leaves that an added or removed root affects: its own, and those of the root before it.
async fn follow_changed<S: Store>(store: &S, changed: &[RootSet], rows: &mut Rows<'_>) -> Result<(), S::Error> {
    if changed.is_empty() {
        return Ok(());
    }
    let roots = roots_of(store, changed.iter().map(|set| set.owner)).await?;
    let mut changed_at = BTreeMap::<(Address, B256), Timestamp>::new();
    for set in changed {
        let before = roots[&set.owner].iter().rfind(|other| other.event_id < set.event_id);
        for root in before.into_iter().chain([set]).map(|set| set.root) {
            let latest = changed_at.entry((set.owner, root)).or_default();
            *latest = set.block_timestamp.max(*latest);
        }
    }
    let ids = rows.select_affected(store, &GeneratorFilter::Leaves(changed_at.keys().copied().collect())).await?;
    for id in &ids {
        // Setting a root can also set the start time of its leaves.
        if let Some(leaf) = rows.generators.edit(id).filter(|leaf| leaf.state.schedule.start.is_some())
            && let Some(root) = leaf.merkle_root
        {
            let time = changed_at[&(leaf.state.owner, root)].previous();
            if rows.chain.removal.is_some() {
                // Any read since then may be of the lost branch, and is yet to be forgotten.
                leaf.state.check_after = leaf.state.check_after.max(Some(time));
            } else {
                leaf.state.check_again_after(time);
            }
        }
    }
    follow(store, &ids, rows).await
}

/// Records, for each Merkle leaf among these loaded generators, when its owner had set another root.
pub async fn follow<S: Store>(store: &S, ids: &[EventId], rows: &mut Rows<'_>) -> Result<(), S::Error> {
    let leaf = |id| rows.generators.get(id).and_then(|leaf| Some((id, leaf.state.owner, leaf.merkle_root?)));
    let leaves = Vec::from_iter(ids.iter().filter_map(leaf));
    let roots = roots_of(store, leaves.iter().map(|(_, owner, _)| *owner)).await?;
    for (id, owner, root) in leaves {
        rows.edit_schedule_facts(id, |state| state.authorisations.follow_roots(id, root, &roots[&owner]));
    }
    Ok(())
}
