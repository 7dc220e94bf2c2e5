//! Derives each due generator from its schedule, its totals and its obstacles.

use std::collections::BTreeMap;

use super::obstacles;
use crate::domain::{
    chain::blocks::Source,
    generator::{
        self,
        news::{self, IndexProgress},
    },
    ids::EventId,
    ledger::{GeneratorFilter, Store, facts::mark_stale, loaded::Loaded, rows::Rows},
    orderbook::owner_history::{OwnerRecord, Staleness},
    part::cause,
};

pub async fn derive<S: Store>(store: &S, rows: &mut Rows<'_>) -> Result<(), S::Error> {
    obstacles::note_open(store, rows).await?;
    // Skip generators that are being removed. They have lost some of their parts, so the rest would give wrong results.
    let mut ids = rows.generators.edited_keys();
    ids.retain(|id| rows.generators.get(id).is_some_and(|generator| !rows.chain.is_removing(&generator.state)));

    add_event_times(store, rows, &ids).await?;
    let head = rows.chain.head();
    for id in &ids {
        rows.generators.update(id, |before| {
            let was_running = before.is_running();
            let mut generator = generator::derive(before, head.timestamp);
            if was_running && !generator.is_running() {
                // No further check will come, and its last part's cause may be derived only later.
                cause::reach_to(&mut generator.state.watched, head);
            }
            generator
        });
    }
    obstacles::close_those_of_ended(store, rows, &ids).await?;
    search_for_last_orders(store, rows).await?;
    follow_news(store, rows, &ids).await
}

/// Has the owner's history read again when polling stops. An order can come and go between two polls, and nothing else
/// would prompt a search for it.
async fn search_for_last_orders<S: Store>(store: &S, rows: &mut Rows<'_>) -> Result<(), S::Error> {
    let edits = rows.generators.edits().filter_map(|(before, after)| before.zip(after));
    let stopped = edits.filter(|(before, after)| before.is_active() && !after.is_active()).map(|(_, it)| &it.state);
    let searched = stopped.filter(|state| state.schedule.needs_history && state.history_read);
    let owners = searched.map(|state| (state.owner, rows.chain.head().number)).collect();
    mark_stale(store, owners, Staleness::Gap, rows).await
}

/// Gives a time to each generator's last trade and invalidation, from this commit's events or the stored ones.
async fn add_event_times<S: Store>(store: &S, rows: &mut Rows<'_>, ids: &[EventId]) -> Result<(), S::Error> {
    let mut times = BTreeMap::new();
    for events in rows.order_events.iter() {
        let trades = events.trades().map(|trade| (trade.block_number, trade.block_timestamp));
        let invalidations = events.invalidations.iter().map(|event| (event.block_number, event.block_timestamp));
        times.extend(trades.chain(invalidations).filter_map(|(block, time)| Some((block, time?))));
    }
    let mut unknown = Vec::new();
    for id in ids {
        let events = rows.generators.edit(id).into_iter().flat_map(|generator| generator.state.untimed_events());
        unknown.extend(events.map(|event| event.block_number).filter(|block| !times.contains_key(block)));
    }
    if !unknown.is_empty() {
        times.extend(store.event_times(&unknown).await?);
    }
    for id in ids {
        for event in rows.generators.edit(id).into_iter().flat_map(|generator| generator.state.untimed_events()) {
            event.block_timestamp = times.get(&event.block_number).copied();
        }
    }
    Ok(())
}

async fn follow_news<S: Store>(store: &S, rows: &mut Rows<'_>, ids: &[EventId]) -> Result<(), S::Error> {
    let generators = ids.iter().filter_map(|id| rows.generators.get(id));
    let ended_polled =
        generators.filter(|generator| generator.public.end.is_some() && generator.state.schedule.needs_history);
    let mut owners = Loaded::<OwnerRecord>::default();
    owners.load(store, ended_polled.map(|generator| generator.state.owner)).await?;

    let mut generators = ids.iter().filter_map(|id| rows.generators.get(id));
    let may_wait =
        generators.any(|it| it.public.end.is_some() && !it.state.end_is_announced && it.state.may_lose_orders());
    if may_wait {
        rows.generators.select(store, &GeneratorFilter::Due, rows.policy.generators_per_commit() + 1).await?;
    }
    let has_due_generators = may_wait && rows.generators.iter().any(|it| it.state.has_due_work());

    let chain = &rows.chain;
    let (first_head, clock, has_all_history) = (chain.first_head, chain.clock(), chain.indexed_at.is_some());
    let is_in_flux = chain.removal.is_some() || chain.replan_after.is_some();
    let has_every_trade = chain.coverage.is_complete(clock.head, |source| source == Source::Trades);
    for id in ids {
        rows.generators.update_from_stored(id, |mut generator, before| {
            let owner = &generator.state.owner;
            let owner_is_stale = owners.is_loaded(owner) && owners.get(owner).is_some_and(|it| it.stale.is_some());
            generator.state.due.is_correction &= generator.state.has_due_work();
            news::follow(
                generator,
                before,
                &IndexProgress {
                    first_head,
                    clock,
                    has_all_history,
                    has_every_trade,
                    is_in_flux,
                    has_due_generators,
                    owner_is_stale,
                },
            )
        });
    }
    Ok(())
}
