//! `ConditionalOrderCreated` events and Merkle leaves. Each is a generator.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    budgets, funding,
    kind::{FactKind, Removed},
    mappings, roots,
};
use crate::domain::{
    chain::blocks::{BlockRange, Source},
    facts::Facts,
    generator::{Generator, facts::Creation},
    ids::{EventId, Timestamp},
    ledger::{GeneratorFilter, ObstacleFilter, OrderName, PartFilter, Removal, Store, reindex, rows::Rows},
    token,
};

pub struct Creations;

impl FactKind for Creations {
    async fn record<S: Store>(store: &S, facts: &Facts, rows: &mut Rows<'_>) -> Result<(), S::Error> {
        rows.generators.load(store, facts.creations.iter().map(|creation| creation.event_id.clone())).await?;
        rows.load_named(store, facts.creations.iter().map(|creation| (creation.owner, creation.hash))).await?;

        // Another endpoint may give the same log another index, and so another id.
        let content = |g: &Generator| (g.state.owner, g.hash, g.merkle_root, g.state.block_number, g.order_type);
        let stored = BTreeSet::from_iter(rows.generators.iter().map(content));
        let mut ids = Vec::new();
        for creation in &facts.creations {
            let Creation { owner, hash, merkle_root, block_number, order_type, .. } = *creation;
            let is_known = match rows.generators.get(&creation.event_id) {
                Some(known) => known.order_type == order_type,
                None => stored.contains(&(owner, hash, merkle_root, block_number, order_type)),
            };
            if !is_known {
                add_or_retype(creation, rows);
                ids.push(creation.event_id.clone());
            }
        }
        rows.report.new_events += ids.len() as u64;

        reindex::restore_generators(store, &ids, rows).await?;
        mappings::resolve_owners(store, &ids, rows).await?;
        roots::follow(store, &ids, rows).await?;
        follow_neighbours(store, &ids, rows).await
    }

    /// A generator's parts are deleted first, over as many commits as needed, and then the generator.
    async fn remove<S: Store>(store: &S, removal: &Removal, rows: &mut Rows<'_>) -> Result<Removed, S::Error> {
        let (most_generators, most_parts) = (rows.policy.generators_per_commit(), rows.policy.parts_per_commit);
        let filter = GeneratorFilter::CreatedIn(removal.blocks.clone());
        let mut ids = rows.generators.select(store, &filter, most_generators + removal.spared.len()).await?;
        ids.retain(|id| !removal.spared.contains(id));
        if ids.is_empty() {
            return Ok(Removed::All);
        }
        let uids = rows.parts.select(store, &PartFilter::Of(ids.clone()), most_parts).await?;
        rows.drop_parts(store, &uids).await?;
        if uids.len() == most_parts {
            return Ok(Removed::Some);
        }
        for key in rows.obstacles.select(store, &ObstacleFilter::Of(ids.clone()), usize::MAX).await? {
            rows.obstacles.delete(&key);
        }
        ids.iter().for_each(|id| rows.generators.delete(id));
        follow_neighbours(store, &ids, rows).await?;
        Ok(Removed::up_to(ids.len(), most_generators))
    }
}

/// Adds the generator. A stored one is reported again when the config has given its handler another order type.
fn add_or_retype(creation: &Creation, rows: &mut Rows<'_>) {
    let is_new = rows.generators.get(&creation.event_id).is_none();
    if is_new {
        // Its owner may not have been known when these blocks were scanned for trades.
        rows.chain.coverage.uncover(Source::Trades, BlockRange::onwards(creation.block_number));
    }
    let generator = rows.generators.edit_or(&creation.event_id, || Generator::new(creation));
    (generator.order_type, generator.state.constants) = (creation.order_type, creation.constants.clone());
    (generator.polling.next_check_block, generator.polling.next_check_timestamp) = (None, None);
    // A generator that is polled from its first block has no past orders to search for.
    generator.state.history_read = is_new && creation.block_number > rows.chain.history_end().number;
    generator.state.due.needs_schedule = true;
    generator.decode(&creation.static_input, rows.policy.rules);

    let params = generator.new_decoding.as_ref().and_then(|decoding| decoding.decoded_params.as_ref());
    let tokens = Vec::from_iter(params.into_iter().flat_map(token::named_in));
    rows.name_tokens(tokens, creation.block_number);
}

/// Updates the other records that depend on these generators, which were added or removed.
async fn follow_neighbours<S: Store>(store: &S, ids: &[EventId], rows: &mut Rows<'_>) -> Result<(), S::Error> {
    let generators = ids.iter().filter_map(|id| rows.generators.get(id).or(rows.generators.stored(id)));
    let names = BTreeSet::from_iter(generators.map(|generator| (generator.state.owner, generator.hash)));
    rows.load_named(store, names.iter().copied()).await?;
    note_replacements(&names, rows);
    funding::link_to_generators(store, &names, rows).await?;
    budgets::recount(store, ids, rows).await
}

/// Sets `replaced_at`, since each creation of an order ends the one before it.
fn note_replacements(names: &BTreeSet<OrderName>, rows: &mut Rows<'_>) {
    let (mut next_created_at, mut changed) = (BTreeMap::new(), Vec::new());
    for generator in rows.generators.iter().rev().filter(|g| names.contains(&(g.state.owner, g.hash))) {
        let state = &generator.state;
        let replaced_at =
            next_created_at.insert((state.owner, generator.hash, generator.merkle_root), state.block_timestamp);
        changed
            .extend((state.authorisations.replaced_at != replaced_at).then(|| (state.event_id.clone(), replaced_at)));
    }
    for (id, replaced_at) in changed {
        rows.edit_schedule_facts(&id, |state| {
            state.authorisations.replaced_at = replaced_at;
            if let Some(time) = replaced_at.filter(|_| state.tally.order_count > 0) {
                // A revisit offers its later orders to the new creation.
                state.due.revisit_between(time, Timestamp::NEVER);
            }
            // A creation that a reorg has undone may have taken orders of this one with it.
            state.history_read &= replaced_at.is_some() || !state.schedule.polled;
            state.due.needs_recount |= state.authorisations.has_observed_orders_to_split();
        });
    }
}
