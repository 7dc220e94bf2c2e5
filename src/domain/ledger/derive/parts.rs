//! Derives each due part, and adjusts its generator's totals by the difference.

use std::collections::{BTreeMap, BTreeSet};

use alloy::primitives::Address;

use super::{assignment, obstacles};
use crate::domain::{
    generator::{Generator, GeneratorState, tally::Tally},
    ids::{BlockNumber, OrderUid, Timestamp},
    ledger::{Store, rows::Rows},
    part::{self, Clock, Origin, Part},
    scheduling::jobs,
};

/// A generator with more parts than this does not pass over them all again each time its twin settles one.
const MOST_PARTS_TO_FOLLOW_A_TWIN: u32 = 1_000;

pub async fn derive<S: Store>(store: &S, rows: &mut Rows<'_>) -> Result<(), S::Error> {
    let is_unfounded = |uid: &OrderUid| {
        let part = rows.parts.get(uid).expect("it was chosen from those that exist");
        is_unfounded(part, &rows.generators.get(&part.generator_id).expect("a part has a generator").state)
    };
    let unfounded = Vec::from_iter(rows.parts.edited_keys().into_iter().filter(is_unfounded));
    for uid in &unfounded {
        let part = rows.parts.get(uid).filter(|part| part.is_posted());
        let holder = part.and_then(|part| rows.generators.edit(&part.generator_id));
        holder.into_iter().for_each(|holder| holder.state.due.needs_recount = true);
    }
    rows.drop_parts(store, &unfounded).await?;

    let (clock, now, is_rebuilding) = (rows.chain.clock(), rows.now, rows.chain.is_rebuilding);
    for uid in rows.parts.edited_keys() {
        rows.parts.update_from_stored(&uid, |part, stored| {
            let (stored_state, stored_trades) = stored.map(|it| (it.state, it.facts.traded)).unwrap_or_default();
            let generator = &mut rows.generators.edit(&part.generator_id).expect("a part has a generator").state;
            let mut parent = generator.parent_of(uid.valid_to());
            if part.creation_date < generator.block_timestamp {
                // It was posted for an earlier creation of the same order, and may have traded for that.
                parent.trades_since = BlockNumber(0);
            }
            if (is_rebuilding || generator.schedule.polled) && uid.valid_to() >= clock.first_time {
                // Its end gets an event, and it may have been invalidated under an earlier creation that is not indexed yet.
                parent.trades_since = BlockNumber(0);
            }
            let part = part::derive(part, parent, &clock);
            note_part(generator, &part, part.facts.traded != stored_trades, &clock);
            let opens_too_late = generator.authorisations.replaced_at.is_some_and(|end| part.opens() >= end);
            if opens_too_late
                && part.is_posted()
                && stored.is_none_or(|it| it.facts.traded != part.facts.traded || !it.is_posted())
            {
                // A revisit offers it to the later creation.
                generator.due.revisit_between(uid.valid_to(), uid.valid_to());
            }
            // Which generator holds a shared order depends on whether and when the order was spent.
            let was_spent_earlier = part.spent_in().is_some_and(|block| block < generator.block_number);
            if generator.shares_orders
                && part.spent_in() != stored.and_then(Part::spent_in)
                && (was_spent_earlier || parent.cut.is_some() || part.spent_in().is_none())
            {
                rows.owners_to_reoffer.insert(uid.owner());
            }
            Part { job: jobs::next_job(&part, part.state != stored_state, parent, &clock, now), ..part }
        });
    }
    obstacles::derive_causes(store, rows).await?;
    adjust_totals(rows);
    follow_twins(store, rows).await?;
    assignment::reoffer_shared_orders(store, rows).await
}

/// Whether the part's generator turns out not to yield it. A part that was posted or filled is a fact, and stays. The
/// exception is an adopted part that opens after its generator was created again, since that is the new generator's.
pub fn is_unfounded(part: &Part, generator: &GeneratorState) -> bool {
    let is_too_late = generator.authorisations.replaced_at.is_some_and(|end| part.opens() > end);
    if is_too_late && generator.schedule.movable_cadence().is_some() {
        return generator.schedule.part_range_of(part.valid_to()).is_none();
    }
    !part.is_posted()
        && match part.facts.origin {
            Origin::Schedule => generator.schedule.part_range_of(part.valid_to()).is_none(),
            Origin::Poll => !generator.schedule.polled,
            Origin::Orderbook => false,
        }
}

/// Asks for a new read of the contract if the part shows that the stored reads are not enough.
fn note_part(generator: &mut GeneratorState, part: &Part, has_new_trade: bool, clock: &Clock) {
    let (schedule, valid_to) = (&generator.schedule, part.valid_to());
    let current = schedule.part_ranges.last().filter(|current| !current.inferred);
    let is_unexpected = schedule.ending().is_some() || !schedule.polled && schedule.part_range_of(valid_to) != current;
    // To tell `expired` from `cancelled` later, we need a read of the authorisation from after the window. For a schedule,
    // CancellationWatcher reports one at the end of each window. A polled generator has to ask for it.
    let has_closed_unscheduled = schedule.polled && valid_to < clock.head_time && schedule.ending().is_none();
    if has_new_trade && is_unexpected {
        // An unexpected fill means that the owner has changed something.
        generator.check_again_after(clock.head_time.previous());
    } else if has_closed_unscheduled {
        generator.check_again_after(valid_to);
    }
    generator.latest_valid_to = generator.latest_valid_to.max(valid_to);
}

fn adjust_totals(rows: &mut Rows<'_>) {
    for (before, after) in rows.parts.changes() {
        if let Some((part, holder)) = before.and_then(|part| Some((part, rows.generators.edit(&part.generator_id)?))) {
            holder.state.tally.subtract(Tally::of(part));
        }
        if let Some((part, holder)) = after.and_then(|part| Some((part, rows.generators.edit(&part.generator_id)?))) {
            holder.state.tally.add(Tally::of(part));
        }
    }
}

/// A generator's end depends on the orders that its twin holds. So it passes over its parts again when one of those has
/// settled, or has moved to a third generator.
async fn follow_twins<S: Store>(store: &S, rows: &mut Rows<'_>) -> Result<(), S::Error> {
    let (mut latest_changed, mut takers) = (BTreeMap::<Address, Timestamp>::new(), BTreeSet::new());
    let mut next_holders = BTreeMap::new();
    for (before, after) in rows.parts.edits().filter_map(|(before, after)| before.zip(after)) {
        let uid = after.uid();
        let has_new_events =
            rows.order_events.is_loaded(&uid) && rows.order_events.get(&uid) != rows.order_events.stored(&uid);
        let outcome = |part: &Part| (part.is_settled(), part.is_filled());
        let is_shared = rows.generators.get(&after.generator_id).is_some_and(|holder| holder.state.shares_orders);
        let has_moved = before.generator_id != after.generator_id;
        if is_shared && (has_new_events || has_moved || outcome(before) != outcome(after)) {
            let latest = latest_changed.entry(uid.owner()).or_default();
            *latest = uid.valid_to().max(*latest);
        }
        takers.extend(has_moved.then(|| after.generator_id.clone()));
        next_holders.extend(has_moved.then(|| (before.generator_id.clone(), after.generator_id.clone())));
    }
    for id in assignment::load_twins(store, rows, latest_changed.keys().copied().collect()).await? {
        let twin = rows.generators.get(&id).expect("it was chosen from those that exist");
        let Generator { state, .. } = twin;
        // A polled generator makes no pass that would update `ordersHeldBy`, so point that at the parts' new holder here.
        if let Some(next) = state.twin_orders.holder.as_ref().and_then(|holder| next_holders.get(holder))
            && state.schedule.polled
        {
            let holder = Some(next.clone()).filter(|next| *next != id);
            rows.generators.edit(&id).into_iter().for_each(|twin| twin.state.twin_orders.holder.clone_from(&holder));
            continue;
        }
        let is_worth_it = state.schedule.total_parts() <= MOST_PARTS_TO_FOLLOW_A_TWIN
            || !twin.is_active()
            || latest_changed[&state.owner] >= state.schedule.last_valid_to;
        // Skip a generator whose unfinished pass has just won parts from a twin, or each slice would restart that pass.
        let is_taking = takers.contains(&id) && state.due.written_parts < state.schedule.total_parts();
        if is_worth_it && !is_taking && state.may_have_twin_orders() {
            rows.generators.edit(&id).into_iter().for_each(|twin| twin.state.due.offer_parts_again());
        }
    }
    Ok(())
}
