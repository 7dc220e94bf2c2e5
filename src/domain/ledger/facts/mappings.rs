//! Which user stands behind each CoWShed and flash-loan adapter.

use alloy::primitives::Address;

use super::kind::{FactKind, Removed};
use crate::domain::{
    chain::events::Mapping,
    facts::Facts,
    ids::EventId,
    ledger::{GeneratorFilter, Removal, Store, loaded::Loaded, rows::Rows},
};

pub struct Mappings;

impl FactKind for Mappings {
    async fn record<S: Store>(store: &S, facts: &Facts, rows: &mut Rows<'_>) -> Result<(), S::Error> {
        let mut mappings = Loaded::<Mapping>::default();
        mappings.load(store, facts.mappings.iter().map(|mapping| mapping.address)).await?;
        for mapping in &facts.mappings {
            // Keep the earliest, so that the result does not depend on the order in which blocks are read.
            if mappings.get(&mapping.address).is_none_or(|known| mapping.block_number < known.block_number) {
                mappings.insert(mapping.clone());
            }
        }
        rows.report.new_events += mappings.save(store).await? as u64;
        follow(store, mappings.edited_keys(), rows).await
    }

    async fn remove<S: Store>(store: &S, removal: &Removal, rows: &mut Rows<'_>) -> Result<Removed, S::Error> {
        let (mut mappings, limit) = (Loaded::<Mapping>::default(), rows.policy.parts_per_commit);
        let lost = mappings.delete_in(store, &removal.blocks, limit).await?;
        let removed = Removed::up_to(mappings.save(store).await?, limit);
        follow(store, lost, rows).await?;
        Ok(removed)
    }
}

/// Updates the generators of addresses whose mapping has changed.
async fn follow<S: Store>(store: &S, addresses: Vec<Address>, rows: &mut Rows<'_>) -> Result<(), S::Error> {
    if addresses.is_empty() {
        return Ok(());
    }
    rows.report.has_visible_change = true;
    let ids = rows.select_affected(store, &GeneratorFilter::OwnedBy(addresses)).await?;
    resolve_owners(store, &ids, rows).await
}

/// Gives each of these loaded generators the user behind its owner.
pub async fn resolve_owners<S: Store>(store: &S, ids: &[EventId], rows: &mut Rows<'_>) -> Result<(), S::Error> {
    let mut mappings = Loaded::<Mapping>::default();
    mappings.load(store, ids.iter().filter_map(|id| Some(rows.generators.get(id)?.state.owner))).await?;
    for id in ids {
        let Some(generator) = rows.generators.edit(id) else { continue };
        let (state, public) = (&mut generator.state, &mut generator.public);
        let mapping = mappings.get(&state.owner);
        let resolved = mapping.map_or(state.owner, |mapping| mapping.owner);
        if public.resolved_owner.replace(resolved) != Some(resolved) && state.tally.order_count > 0 {
            state.due.restamps_parts = true;
            state.due.revisit_all();
        }
        public.owner_address_type = mapping.map(|mapping| mapping.address_type);
    }
    Ok(())
}
