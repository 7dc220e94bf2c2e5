//! A reindex deletes what can be read again. What could only be observed at the time is kept aside, and restored when
//! its rows return.

use super::{
    Any, ChangeKind, EventKey, GeneratorFilter, KeptGenerator, KeptPart, ObstacleFilter, PartFilter, Store, derive,
    loaded::Loaded, rows::Rows,
};
use crate::domain::{
    generator::Generator,
    ids::EventId,
    part::{Origin, Part, PartFacts},
};

/// Deletes the next slice of generators and their parts. Returns false if none was left. Obstacles and events stay.
pub async fn wipe_generators<S: Store>(store: &S, rows: &mut Rows<'_>) -> Result<bool, S::Error> {
    let (most_generators, most_parts) = (rows.policy.generators_per_commit(), rows.policy.parts_per_commit);
    let ids = rows.generators.select(store, &GeneratorFilter::After(EventId::default()), most_generators).await?;
    if ids.is_empty() {
        return Ok(false);
    }

    let uids = rows.parts.select(store, &PartFilter::Of(ids.clone()), most_parts).await?;
    let observed = Vec::from_iter(rows.parts.iter().filter_map(kept_part));
    let mut kept_parts = Loaded::<KeptPart>::default();
    kept_parts.load(store, observed.iter().map(|kept| kept.terms.order_uid)).await?;
    observed.into_iter().for_each(|kept| kept_parts.insert(kept));
    kept_parts.save(store).await?;
    // A part that its generator no longer yields will not return after the reindex, so retract its end now.
    let holder = |part: &Part| &rows.generators.get(&part.generator_id).expect("a part has a generator").state;
    for part in rows.parts.iter().filter(|part| derive::is_unfounded(part, holder(part))) {
        let ends = [ChangeKind::PartExpired, ChangeKind::PartCancelled];
        rows.orphaned_events.extend(ends.map(|kind| EventKey::new(kind, part.uid())));
    }
    uids.iter().for_each(|uid| rows.parts.delete(uid));
    if uids.len() == most_parts {
        return Ok(true);
    }

    let mut kept_generators = Loaded::<KeptGenerator>::default();
    kept_generators.load(store, ids.iter().cloned()).await?;
    rows.generators.iter().for_each(|generator| kept_generators.insert(kept_generator(generator)));
    kept_generators.save(store).await?;
    ids.iter().for_each(|id| rows.generators.delete(id));
    Ok(true)
}

fn kept_part(part: &Part) -> Option<KeptPart> {
    let cause = part.cause.filter(|cause| cause.was_observed()).or(part.facts.kept_cause);
    let only_a_poll_saw_it = part.facts.origin == Origin::Poll;
    (cause.is_some() || only_a_poll_saw_it).then(|| KeptPart {
        terms: part.terms,
        generator_id: part.generator_id.clone(),
        creation_date: part.creation_date,
        sell_token: part.sell_token,
        buy_token: part.buy_token,
        found_block: part.facts.found_block,
        cause,
    })
}

/// The kept part, as if a poll had just found it. Only a polled generator accepts it.
fn found_again(kept: &KeptPart) -> Part {
    let KeptPart { terms, generator_id, creation_date, sell_token, buy_token, found_block, cause } = kept.clone();
    let facts = PartFacts { origin: Origin::Poll, found_block, kept_cause: cause, ..PartFacts::default() };
    Part { terms, generator_id, creation_date, sell_token, buy_token, facts, ..Part::default() }
}

fn kept_generator(Generator { state, hash, .. }: &Generator) -> KeptGenerator {
    KeptGenerator {
        event_id: state.event_id.clone(),
        hash: *hash,
        periods: state.authorisations.periods.clone(),
        observed_orders: state.schedule.start.map_or_else(Vec::new, |_| state.authorisations.observed_orders.clone()),
        watched: state.watched.clone(),
        refusal: state.refusal.clone(),
        is_followed: state.is_followed,
        latest_valid_to: state.latest_valid_to,
    }
}

/// Restores what was observed before the reindex to these generators, whose creations have just been read again.
pub async fn restore_generators<S: Store>(store: &S, ids: &[EventId], rows: &mut Rows<'_>) -> Result<(), S::Error> {
    if !rows.chain.is_rebuilding || ids.is_empty() {
        return Ok(());
    }
    let mut kept = Loaded::<KeptGenerator>::default();
    kept.load(store, ids.iter().cloned()).await?;
    for id in ids {
        let Some((kept, generator)) = kept.get(id).zip(rows.generators.edit(id)) else { continue };
        if kept.hash == generator.hash {
            let state = &mut generator.state;
            (state.authorisations.periods, state.watched) = (kept.periods.clone(), kept.watched.clone());
            (state.refusal, state.is_followed) = (kept.refusal.clone(), kept.is_followed);
            state.authorisations.observed_orders = kept.observed_orders.clone();
            state.latest_valid_to = kept.latest_valid_to;
            generator.rewind_to(rows.chain.head());
        }
    }
    ids.iter().for_each(|id| kept.delete(id));
    kept.save(store).await?;
    for key in rows.obstacles.select(store, &ObstacleFilter::OpenOf(ids.to_vec()), usize::MAX).await? {
        rows.obstacles.mark_due(&key);
    }
    Ok(())
}

/// Ends a reindex once history is indexed and its parts are written. It restores the kept parts, and drops the kept
/// generators that never returned.
pub async fn finish<S: Store>(store: &S, rows: &mut Rows<'_>) -> Result<(), S::Error> {
    if !rows.chain.is_rebuilding || rows.chain.indexed_at.is_none() || store.has_due_generators().await? {
        return Ok(());
    }
    let mut parts = Loaded::<KeptPart>::default();
    let uids = parts.select(store, &Any, rows.policy.parts_per_commit).await?;
    rows.load_parts(store, &uids).await?;
    rows.generators.load(store, parts.iter().map(|kept| kept.generator_id.clone())).await?;
    for kept in parts.iter() {
        match rows.parts.edit(&kept.terms.order_uid) {
            Some(part) => {
                part.facts.kept_cause = kept.cause;
                // A reorg that takes the poll that found it again must not take the part.
                part.facts.found_block = part.facts.found_block.min(kept.found_block.or(part.facts.found_block));
            }
            None => rows.unplaced.polled.push(found_again(kept)),
        }
    }
    uids.iter().for_each(|uid| parts.delete(uid));
    if parts.save(store).await? > 0 {
        return Ok(());
    }

    let mut generators = Loaded::<KeptGenerator>::default();
    let ids = generators.select(store, &Any, rows.policy.generators_per_commit()).await?;
    if ids.is_empty() {
        // A reorg during the reindex retracts no events, because their rows were already gone. So do that now.
        rows.orphaned_events = store.orphaned_events(rows.policy.parts_per_commit).await?;
        rows.chain.is_rebuilding = !rows.orphaned_events.is_empty();
        return Ok(());
    }
    for key in rows.obstacles.select(store, &ObstacleFilter::Of(ids.clone()), usize::MAX).await? {
        rows.obstacles.delete(&key);
    }
    ids.iter().for_each(|id| generators.delete(id));
    rows.never_returned = generators;
    Ok(())
}
