//! Derives the schedule of each generator whose facts have changed.

use std::collections::BTreeMap;

use super::assignment;
use crate::domain::{
    chain::blocks::{BlockRange, Source},
    generator::{DerivedSchedule, Generator, GeneratorState, PartRange, traces::OrderTrace},
    ids::{BlockNumber, EventId, Timestamp},
    ledger::{ChainRecord, Store, rows::Rows},
};

/// A recount reads an [`OrderTrace`] for each of a generator's orders. Those are far smaller than parts, so a commit may
/// read this many for each part that it may load.
const TRACES_PER_PART: usize = 10;

pub async fn derive<S: Store>(store: &S, rows: &mut Rows<'_>) -> Result<(), S::Error> {
    note_orders(store, rows).await?;
    recount_orders(store, rows).await?;
    for id in rows.generators.edited_keys() {
        let stored = rows.generators.stored(&id).map(|stored| stored.state.removed_block());
        let Some(generator) = rows.generators.edit(&id).filter(|it| it.state.due.needs_schedule) else { continue };
        let (schedule, decoded_input) = DerivedSchedule::derive(generator, rows.policy.rules);
        if schedule.start != generator.state.schedule.start && schedule.start.is_some() {
            generator.new_decoding = Some(decoded_input.decoding);
        }
        let state = &mut generator.state;
        (state.terms, state.due.needs_schedule) = (decoded_input.terms, false);
        if schedule != state.schedule {
            let old = state.replace_schedule(schedule);
            rows.owners_to_reoffer.extend(state.shares_orders.then_some(state.owner));
            if let Some(removed_block) = stored {
                state.unscanned = unscanned_blocks(state, &old, removed_block, &rows.chain).or(state.unscanned);
            }
        }
    }
    assignment::reoffer_shared_orders(store, rows).await
}

/// Records in each generator when its changed parts were posted, traded or invalidated.
async fn note_orders<S: Store>(store: &S, rows: &mut Rows<'_>) -> Result<(), S::Error> {
    rows.load_parts(store, &rows.parts.edited_keys()).await?;
    for (before, part) in rows.parts.edits().filter_map(|(before, after)| Some((before, after?))) {
        let trace = OrderTrace::of(part);
        let before = before.map(OrderTrace::of);
        if before.as_ref() != Some(&trace)
            && let Some(generator) = rows.generators.edit(&part.generator_id)
        {
            // The orderbook can date an order earlier than the poll that found it, whose time is then no evidence.
            generator.state.due.needs_recount |= before.is_some_and(|before| before.posted_at > trace.posted_at);
            generator.state.note_order(&trace);
        }
    }
    Ok(())
}

async fn recount_orders<S: Store>(store: &S, rows: &mut Rows<'_>) -> Result<(), S::Error> {
    let mut room = (rows.policy.parts_per_commit * TRACES_PER_PART) as u64;
    let mut traces = BTreeMap::<EventId, Vec<OrderTrace>>::new();
    for Generator { state, .. } in rows.generators.edits().filter_map(|(_, after)| after) {
        if state.due.needs_recount && room > 0 {
            room = room.saturating_sub(state.tally.order_count);
            traces.insert(state.event_id.clone(), Vec::new());
        }
    }
    if traces.is_empty() {
        return Ok(());
    }
    let stored = store.order_traces(&Vec::from_iter(traces.keys().cloned())).await?;
    let not_loaded = stored.into_iter().filter(|trace| !rows.parts.is_loaded(&trace.order_uid));
    for trace in not_loaded.chain(rows.parts.iter().map(OrderTrace::of)) {
        traces.entry(trace.generator_id.clone()).and_modify(|own| own.push(trace));
    }
    for (id, own) in traces {
        rows.generators.edit(&id).expect("it was chosen from those that exist").state.recount_orders(own);
    }
    Ok(())
}

/// The blocks in which the owner's trades must still be fetched. The scans of history leave out owners with no active
/// order, so they miss trades of a generator that turns out to have run for longer. After history, every trade is seen.
fn unscanned_blocks(
    state: &GeneratorState,
    old: &DerivedSchedule,
    was_removed_in: Option<BlockNumber>,
    chain: &ChainRecord,
) -> Option<BlockRange> {
    let (new, history_end) = (&state.schedule, chain.history_end());
    let first_opening =
        |part_range: &PartRange| new.cadence.map_or(Timestamp(0), |c| c.opening(part_range.first_valid_to));
    let reaches_back = new.part_ranges.last().is_none_or(|current| first_opening(current) <= history_end.timestamp);
    let lives_longer = new.alive_until > old.alive_until && old.alive_until < history_end.timestamp && reaches_back;
    let returned_after = was_removed_in.filter(|_| state.removed_block().is_none());

    rescan_from(lives_longer.then_some(state.block_number).or(returned_after)?, state, chain)
}

/// The generator's `unscanned` blocks, widened back to `first`. `None` if no scan has passed over those yet.
pub fn rescan_from(first: BlockNumber, state: &GeneratorState, chain: &ChainRecord) -> Option<BlockRange> {
    let history_end = chain.history_end();
    let passed_over = BlockRange::new(first, history_end.number.minus(1))?;
    let first = state.unscanned.map_or(first, |owed| owed.first.min(first));
    chain.coverage.covers_any(Source::Trades, passed_over).then_some(BlockRange { first, last: history_end.number })
}
