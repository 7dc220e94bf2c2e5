//! Gives each order that a generator offers to the generator that should hold it.

use alloy::primitives::Address;

use super::schedules::rescan_from;
use crate::domain::{
    generator::{Generator, GeneratorState, traces::OrderTrace},
    ids::{BlockNumber, EventId, Timestamp},
    ledger::{GeneratorFilter, Store, rows::Rows},
    order::{Domain, Schedule},
    part::{Origin, Part},
};

/// An owner can create any number of twins, so only this many of the newest offer their parts again.
const MOST_TWINS: usize = 1_000;

/// The part that a generator's schedule yields for the window that closes at `valid_to`.
pub fn scheduled_part(
    state: &GeneratorState,
    schedule: &Schedule,
    valid_to: Timestamp,
    domain: Domain,
) -> Option<Part> {
    Some(Part {
        terms: schedule.order_until(valid_to)?.terms(domain, state.owner),
        generator_id: state.event_id.clone(),
        opens_at: state.schedule.cadence.map(|cadence| cadence.opening(valid_to)),
        creation_date: state.block_timestamp,
        ..Part::default()
    })
}

/// Adds the offered parts that are new, and moves known ones to a generator that ranks higher.
pub async fn assign<S: Store>(store: &S, rows: &mut Rows<'_>, offers: Vec<Part>) -> Result<(), S::Error> {
    let uids = Vec::from_iter(offers.iter().map(Part::uid));
    rows.load_parts(store, &uids).await?;
    let new = Vec::from_iter(uids.into_iter().filter(|uid| rows.parts.get(uid).is_none()));
    rows.load_order_events(store, &new).await?;

    for offer in offers {
        let uid = offer.uid();
        let Some(known) = rows.parts.get(&uid) else {
            rows.parts.insert(offer);
            rows.link_events(&uid);
            continue;
        };
        let lacks_tokens = known.sell_token.is_none() && offer.sell_token.is_some();
        let is_taken = if known.generator_id == offer.generator_id {
            // The schedule or the orderbook is a better source than a poll.
            known.facts.origin != offer.facts.origin && offer.facts.origin != Origin::Poll
        } else {
            resolve_shared_uid(rows, &OrderTrace::of(known), known.spent_in(), &offer.generator_id)
        };
        if is_taken || lacks_tokens {
            rows.parts.update(&uid, |known| merged(known, offer, is_taken));
        }
    }
    Ok(())
}

/// Decides which of two generators holds an order that both yield. Returns true if the challenger takes it.
fn resolve_shared_uid(
    rows: &mut Rows<'_>,
    order: &OrderTrace,
    spent_in: Option<BlockNumber>,
    challenger: &EventId,
) -> bool {
    let (holder, valid_to) = (&order.generator_id, order.order_uid.valid_to());
    let rank = |id| rows.generators.get(id).map(|generator| generator.state.ownership_rank(valid_to, spent_in));
    let is_taken = rank(challenger) > rank(holder);
    let (winner, loser) = if is_taken { (challenger, holder) } else { (holder, challenger) };
    let app_code = rows.generators.get(holder).and_then(|holder| holder.state.app_code.clone());
    // The scans of history have left the owner out since the holder's removal, but it may have come back and traded.
    if let Some(removed_in) = rows.generators.get(holder).and_then(|holder| holder.state.removed_block())
        && let Some(Generator { state, .. }) = rows.generators.edit(challenger).filter(|it| !it.state.shares_orders)
    {
        state.unscanned = rescan_from(removed_in, state, &rows.chain).or(state.unscanned);
    }
    if let Some(Generator { state, .. }) = rows.generators.edit(winner) {
        // Copy the app code, because the orderbook may never be asked about the order again.
        state.app_code = state.app_code.take().or(app_code.filter(|_| order.posted_at.is_some()));
        state.shares_orders = true;
        state.twin_orders.holder.take_if(|id| state.schedule.polled && id == loser);
    }
    if let Some(Generator { state, .. }) = rows.generators.edit(loser) {
        state.shares_orders = true;
        if state.schedule.polled && state.schedule.cut(valid_to).is_none() {
            // `ordersHeldBy` is otherwise set during a pass, which a polled generator never makes.
            state.twin_orders.holder = Some(winner.clone());
        }
        if is_taken {
            state.due.needs_recount |= order.posted_at.is_some() || order.invalidated_in.is_some();
            state.due.offer_parts_again();
        } else {
            // A reindex may have restored a start that the challenger inferred from this order, which it has now lost.
            state.due.needs_recount |= state.schedule.part_range_of(valid_to).is_some_and(|range| range.inferred);
        }
    }
    is_taken
}

/// Merges an offer into a known part, which keeps what the chain and the orderbook have said of it.
fn merged(mut part: Part, offer: Part, is_taken: bool) -> Part {
    (part.sell_token, part.buy_token) = (part.sell_token.or(offer.sell_token), part.buy_token.or(offer.buy_token));
    if !is_taken {
        return part;
    }
    (part.generator_id, part.opens_at) = (offer.generator_id, offer.opens_at);
    part.terms.kind = part.terms.kind.or(offer.terms.kind);
    if offer.facts.origin != Origin::Poll {
        (part.creation_date, part.creation_date_is_estimate) = (offer.creation_date, offer.creation_date_is_estimate);
    }
    if offer.facts.origin != Origin::Poll || part.facts.origin == Origin::Schedule {
        (part.facts.origin, part.facts.found_block) = (offer.facts.origin, offer.facts.found_block);
    }
    part
}

/// Has each affected owner's twins offer their parts again, since a change to one can change which ranks highest.
pub async fn reoffer_shared_orders<S: Store>(store: &S, rows: &mut Rows<'_>) -> Result<(), S::Error> {
    let owners = std::mem::take(&mut rows.owners_to_reoffer);
    for id in load_twins(store, rows, Vec::from_iter(owners)).await? {
        let state = &mut rows.generators.edit(&id).expect("it was chosen from those that exist").state;
        state.due.offer_parts_again();
        state.history_read &= !state.schedule.polled;
    }
    Ok(())
}

/// Loads the generators of these owners that share UIDs with another. `owners` must be sorted.
pub async fn load_twins<S: Store>(
    store: &S,
    rows: &mut Rows<'_>,
    owners: Vec<Address>,
) -> Result<Vec<EventId>, S::Error> {
    if owners.is_empty() {
        return Ok(Vec::new());
    }
    rows.generators.select(store, &GeneratorFilter::SharingUids(owners.clone()), MOST_TWINS).await?;
    Ok(rows.generators.keys_where(|it| it.state.shares_orders && owners.binary_search(&it.state.owner).is_ok()))
}
