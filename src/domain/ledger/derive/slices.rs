//! Chooses the parts that this commit writes or revisits. A long schedule is spread over many commits, so that the tip
//! never waits long.

use std::collections::BTreeMap;

use super::assignment::scheduled_part;
use crate::domain::{
    generator::{Generator, due::Revisit},
    ids::{EventId, OrderUid},
    ledger::{
        PartFilter, Store,
        rows::{Evidence, Rows, UnmatchedOrder},
    },
    order::Domain,
    orderbook::answers::SignedOrder,
    part::{Origin, Part},
};

/// In a commit of facts, one generator gets at most a twelfth of the parts. Later commits write the rest.
const SHARE_OF_ONE: usize = 12;

#[derive(Default)]
pub struct Slice {
    /// The next parts of the due generators' schedules.
    pub scheduled: Vec<Part>,
    pub passes: Vec<SchedulePass>,
}

/// How far one generator's pass over its schedule gets in this commit.
pub struct SchedulePass {
    id: EventId,
    uids: Vec<OrderUid>,
    written_parts: u32,
}

/// Takes this commit's slice. Generators with the fewest parts go first, so that one long schedule delays no others.
pub async fn take<S: Store>(store: &S, rows: &mut Rows<'_>, is_continuing: bool) -> Result<Slice, S::Error> {
    let most_parts = rows.policy.parts_per_commit;
    let (mut room, most_of_one) =
        if is_continuing { (most_parts / 2, most_parts / 2) } else { (most_parts, most_parts.div_ceil(SHARE_OF_ONE)) };
    let due = rows.generators.edits().filter_map(|(_, after)| Some(&after?.state));
    let due = due.filter(|state| state.has_due_work() && !rows.chain.is_removing(state));
    let mut due = Vec::from_iter(due.map(|state| (state.schedule.total_parts(), state.event_id.clone())));
    due.sort();

    let (domain, mut slice, mut revisits) = (Domain::of(rows.policy.chain), Slice::default(), Vec::new());
    for (total_parts, id) in due {
        let generator = rows.generators.edit(&id).expect("it was chosen from those that exist");
        let written_parts = generator.state.due.written_parts;
        let count = (total_parts.saturating_sub(written_parts) as usize).min(room).min(most_of_one);
        if count > 0 {
            let schedule = generator.input_from_creation(rows.policy.rules).schedule;
            let closings = generator.state.schedule.closings(written_parts).take(count);
            let part = |valid_to| scheduled_part(&generator.state, schedule.as_ref()?, valid_to, domain);
            let parts = Vec::from_iter(closings.filter_map(part));
            let (uids, written_parts) = (parts.iter().map(Part::uid).collect(), written_parts + count as u32);
            generator.state.due.written_parts = written_parts;
            slice.passes.push(SchedulePass { id: id.clone(), uids, written_parts });
            slice.scheduled.extend(parts);
        }
        room -= count;
        // Ask for one extra part: if it is missing, this is the last slice.
        let limit = (generator.state.tally.order_count as usize + 1).min(room).min(most_of_one - count);
        if let Some(revisit) = generator.state.due.revisit.filter(|_| limit > 0) {
            revisits.push((id, revisit, limit));
            room -= limit;
        }
    }
    revisit(store, rows, revisits).await?;
    Ok(slice)
}

/// Makes the next stored parts of each revisit due.
async fn revisit<S: Store>(
    store: &S,
    rows: &mut Rows<'_>,
    revisits: Vec<(EventId, Revisit, usize)>,
) -> Result<(), S::Error> {
    if revisits.is_empty() {
        return Ok(());
    }
    let mut found = BTreeMap::<EventId, Vec<OrderUid>>::new();
    for uid in rows.parts.select(store, &PartFilter::Revisits(revisits.clone()), usize::MAX).await? {
        let holder = &rows.parts.stored(&uid).expect("the store has given it").generator_id;
        found.entry(holder.clone()).or_default().push(uid);
        rows.parts.mark_due(&uid);
    }
    for (id, revisit, limit) in revisits {
        let uids = found.remove(&id).unwrap_or_default();
        let Generator { state, hash, .. } = rows.generators.edit(&id).expect("it was chosen from those that exist");
        let last = uids.iter().map(|uid| (uid.valid_to(), *uid)).max().filter(|_| uids.len() == limit);
        state.due.revisit = last.map(|(from_valid_to, after_uid)| Revisit { from_valid_to, after_uid, ..revisit });
        if state.due.restamps_parts {
            rows.restamped.extend(&uids);
            state.due.restamps_parts = last.is_some();
        }
        // The orders of a generator that has been created again may now belong to the later creation.
        let Some(replaced_at) = state.authorisations.replaced_at else { continue };
        let parts = uids.iter().filter_map(|uid| rows.parts.get(uid));
        if state.schedule.polled {
            let listed = parts.filter(|part| part.facts.origin == Origin::Orderbook);
            rows.unplaced.signed.extend(listed.map(|part| SignedOrder::of(part, *hash)));
        } else if state.schedule.movable_cadence().is_some() {
            for part in parts.filter(|part| part.is_posted() && part.opens() >= replaced_at) {
                let evidence = match part.facts.traded_in {
                    Some(block_number) => Evidence::Traded { block_number, is_new: false },
                    None => Evidence::SignedFor { hash: *hash, posted_at: part.opens() },
                };
                rows.unplaced.misplaced.push(UnmatchedOrder { uid: part.uid(), evidence });
            }
        }
    }
    Ok(())
}

/// Records, for each pass, the parts of this slice that went to another generator.
pub fn note_twin_orders(rows: &mut Rows<'_>, passes: &[SchedulePass]) {
    for SchedulePass { id, uids, written_parts } in passes {
        // Skip a pass that has been restarted meanwhile, since it will reach these parts again.
        let generator = rows.generators.edit(id).filter(|it| it.state.due.written_parts == *written_parts);
        let Some(Generator { state, .. }) = generator else { continue };
        for part in uids.iter().filter_map(|uid| rows.parts.get(uid)) {
            if part.generator_id != *id && state.shares_the_fate_of(part) {
                state.due.twin_orders_so_far.add(part);
            }
        }
        if *written_parts >= state.schedule.total_parts() {
            (state.twin_orders, state.expanded) = (std::mem::take(&mut state.due.twin_orders_so_far), true);
        }
    }
}
