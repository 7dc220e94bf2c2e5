//! What ComposableCoW said when it was asked whether a generator is authorised.

use std::collections::BTreeMap;

use super::{
    kind::{FactKind, Removed},
    mark_stale,
};
use crate::domain::{
    facts::Facts,
    generator::{Generator, facts::Authorisation},
    ledger::{GeneratorFilter, Removal, RemovalCause, Store, rows::Rows},
    orderbook::owner_history::Staleness,
};

pub struct Authorisations;

impl FactKind for Authorisations {
    async fn record<S: Store>(store: &S, facts: &Facts, rows: &mut Rows<'_>) -> Result<(), S::Error> {
        rows.generators.load(store, facts.authorisations.iter().map(|read| read.event_id.clone())).await?;
        let mut unpolled_owners = BTreeMap::new();
        for read in &facts.authorisations {
            // The generator may have been lost to a reorg, or be younger than the block that was read.
            let generator = rows.generators.edit(&read.event_id);
            let Some(generator) = generator.filter(|it| it.state.block_number <= read.block_number) else { continue };
            // Polling stops at a removal, so orders after a return can be missed. Have the owner's history read again.
            let state = &generator.state;
            let is_back = read.authorised && state.removed_block().is_some_and(|block| block <= read.block_number);
            if is_back && state.schedule.needs_history {
                unpolled_owners.insert(state.owner, rows.chain.head().number);
            }
            // A first read can confirm the start, and so improve the generator's claim to the orders that it shares.
            rows.owners_to_reoffer
                .extend((state.shares_orders && state.authorisations.periods.is_empty()).then_some(state.owner));
            record_read(generator, read);
        }
        mark_stale(store, unpolled_owners, Staleness::Gap, rows).await
    }

    /// Rewinds everything that was observed of a generator, including its polls and its checks for obstacles.
    async fn remove<S: Store>(store: &S, removal: &Removal, rows: &mut Rows<'_>) -> Result<Removed, S::Error> {
        if removal.cause != RemovalCause::Reorg {
            return Ok(Removed::All);
        }
        let (ancestor, limit) = (rows.chain.head(), rows.policy.parts_per_commit);
        let ids = rows.generators.select(store, &GeneratorFilter::ObservedAfter(ancestor.number), limit).await?;
        for id in &ids {
            rows.generators.edit(id).into_iter().for_each(|generator| generator.rewind_to(ancestor));
        }
        Ok(Removed::up_to(ids.len(), limit))
    }
}

fn record_read(generator: &mut Generator, read: &Authorisation) {
    // For a polled generator, these columns describe its latest poll instead.
    if generator.is_active() && !generator.state.schedule.polled {
        generator.polling.last_check_block = Some(read.block_number);
        generator.polling.last_poll_result = Some("sweep:stillAuthorized".into());
    }
    let state = &mut generator.state;
    state.authorisations.record(read);
    state.check_after = state.check_after.filter(|after| read.block_timestamp <= *after);
    state.due.needs_recount |= state.authorisations.has_observed_orders_to_split();
    state.due.needs_schedule = true;
}
