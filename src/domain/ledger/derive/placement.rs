//! Finds the generator of each order that this commit has come across: scheduled, polled, listed or traded.

use std::collections::BTreeMap;

use alloy::primitives::Address;

use super::assignment::{assign, scheduled_part};
use crate::domain::{
    generator::Generator,
    ids::{BlockNumber, EventId, Timestamp},
    ledger::{
        GeneratorFilter, OrderName, Store,
        facts::mark_stale,
        loaded::Loaded,
        rows::{Evidence, Rows, UnmatchedOrder, UnplacedOrders},
    },
    order::{Domain, Schedule},
    orderbook::{
        answers::SignedOrder,
        owner_history::{OwnerRecord, Staleness},
    },
    part::{Origin, Part, PartFacts},
};

/// An unknown order that has traded is tried against this many of its owner's newest generators.
const MOST_ADOPTERS: usize = 500;

pub async fn place<S: Store>(store: &S, rows: &mut Rows<'_>, mut offers: Vec<Part>) -> Result<(), S::Error> {
    let UnplacedOrders { polled, signed, mut unmatched, misplaced, responses } = std::mem::take(&mut rows.unplaced);
    let is_polled = |id| rows.generators.get(id).is_some_and(|generator| generator.state.schedule.polled);
    offers.extend(polled.iter().filter(|part| is_polled(&part.generator_id)).cloned());
    offers.extend(offer_signed_orders(store, rows, signed, &mut unmatched).await?);
    assign(store, rows, offers).await?;

    unmatched.retain(|order| rows.parts.get(&order.uid).is_none());
    let adopted = adopt(store, rows, &[&unmatched[..], &misplaced].concat()).await?;
    assign(store, rows, adopted).await?;

    for response in &responses {
        rows.apply_response(response);
    }
    unmatched.retain(|order| rows.parts.get(&order.uid).is_none());
    look_for_missed_orders(store, rows, &unmatched).await
}

/// Offers each listed order to the polled generator that its signature names. The others are added to `unmatched`.
async fn offer_signed_orders<S: Store>(
    store: &S,
    rows: &mut Rows<'_>,
    mut orders: Vec<SignedOrder>,
    unmatched: &mut Vec<UnmatchedOrder>,
) -> Result<Vec<Part>, S::Error> {
    orders.iter().for_each(|order| note_twins_signature(order, rows));
    orders.retain(|order| {
        let holder = rows.parts.get(&order.terms.order_uid).and_then(|part| rows.generators.get(&part.generator_id));
        holder.is_none_or(|holder| holder.hash != order.hash || holder.state.schedule.polled)
    });
    rows.load_named(store, orders.iter().map(|order| (order.terms.order_uid.owner(), order.hash))).await?;
    rows.load_order_events(store, &Vec::from_iter(orders.iter().map(|order| order.terms.order_uid))).await?;
    let mut polled = BTreeMap::<OrderName, Vec<&Generator>>::new();
    for generator in rows.generators.iter().filter(|generator| generator.state.schedule.polled) {
        polled.entry((generator.state.owner, generator.hash)).or_default().push(generator);
    }

    let (mut offers, mut tokens) = (Vec::new(), Vec::new());
    for order in orders {
        let uid = order.terms.order_uid;
        let named = polled.get(&(uid.owner(), order.hash)).into_iter().flatten();
        let traded_in = rows.order_events.get(&uid).and_then(|events| events.trades().map(|it| it.block_number).max());
        let spent_in = rows.parts.get(&uid).map_or(traded_in, Part::spent_in);
        match named.max_by_key(|generator| generator.state.ownership_rank(uid.valid_to(), spent_in)) {
            Some(holder) => {
                tokens.extend(order.tokens.map(|both| (both, holder.state.block_number)));
                offers.push(listed_part(&order, holder.id()));
            }
            None => unmatched.push(UnmatchedOrder {
                uid,
                evidence: Evidence::SignedFor { hash: order.hash, posted_at: order.created_at },
            }),
        }
    }
    tokens.into_iter().for_each(|(both, block)| rows.name_tokens(both, block));
    Ok(offers)
}

/// Marks a part's holder as having a twin if the order's signature names some other generator. The posting of such an
/// order is then not taken as a sign that the holder was still running.
fn note_twins_signature(order: &SignedOrder, rows: &mut Rows<'_>) {
    let holder = rows.parts.get(&order.terms.order_uid).and_then(|part| rows.generators.get(&part.generator_id));
    let Some(holder) = holder.filter(|holder| holder.hash != order.hash && !holder.state.shares_orders) else { return };
    let state = &mut rows.generators.edit(&holder.id().clone()).expect("it has just been read").state;
    state.shares_orders = true;
    state.due.revisit_all();
}

fn listed_part(order: &SignedOrder, holder: &EventId) -> Part {
    Part {
        terms: order.terms,
        generator_id: holder.clone(),
        creation_date: order.created_at,
        creation_date_is_estimate: order.created_at_is_estimate,
        sell_token: order.tokens.map(|[sold, _]| sold),
        buy_token: order.tokens.map(|[_, bought]| bought),
        facts: PartFacts { origin: Origin::Orderbook, ..PartFacts::default() },
        ..Part::default()
    }
}

/// Offers each unmatched order to a generator that yields it under some start time, since a TWAP can be restarted
/// without an event.
pub async fn adopt<S: Store>(store: &S, rows: &mut Rows<'_>, orders: &[UnmatchedOrder]) -> Result<Vec<Part>, S::Error> {
    let last_trades = last_trades(orders.iter());
    if !last_trades.is_empty() {
        let filter = GeneratorFilter::WithDynamicStart(Vec::from_iter(last_trades));
        rows.generators.select(store, &filter, MOST_ADOPTERS).await?;
    }
    let mut adopters = BTreeMap::<Address, Vec<(&Generator, Schedule)>>::new();
    adopters.extend(orders.iter().map(|order| (order.uid.owner(), Vec::new())));
    for generator in rows.generators.iter().filter(|generator| generator.state.schedule.movable_cadence().is_some()) {
        if let Some(own) = adopters.get_mut(&generator.state.owner) {
            own.extend(generator.input_from_creation(rows.policy.rules).schedule.map(|schedule| (generator, schedule)));
        }
    }

    let domain = Domain::of(rows.policy.chain);
    let adoption = |order: &UnmatchedOrder| {
        let able = adopters[&order.uid.owner()].iter().filter_map(|(generator, schedule)| {
            let rank = adoption_rank(order, generator)?;
            let part = scheduled_part(&generator.state, schedule, order.uid.valid_to(), domain)?;
            (part.uid() == order.uid).then_some((rank, part))
        });
        let (_, mut part) = able.max_by_key(|(rank, _)| *rank)?;
        if matches!(order.evidence, Evidence::SignedFor { .. }) {
            part.facts.origin = Origin::Orderbook;
        }
        Some(part)
    };
    Ok(orders.iter().filter_map(adoption).collect())
}

/// How well the order fits the generator, or `None` if it cannot be its order. Among twins we prefer one whose known
/// starts yield the order, then one whose start was never read, then the newest.
fn adoption_rank<'g>(order: &UnmatchedOrder, generator: &'g Generator) -> Option<(bool, bool, &'g EventId)> {
    let (state, valid_to) = (&generator.state, order.uid.valid_to());
    let cadence = state.schedule.movable_cadence()?;
    let opens_at = cadence.opening(valid_to);
    let starts_read = state.authorisations.starts_read().map(|start| Timestamp(start.0.saturating_to()));
    let is_known = starts_read.chain([state.block_timestamp]).any(|start| cadence.index(start, opens_at).is_some());
    let fits = match order.evidence {
        Evidence::Traded { block_number, .. } => state.block_number <= block_number,
        // A signature alone does not prove an unknown start, because the orderbook also keeps the orders of a creation that
        // a reorg has undone. So the start must be in doubt, and the order no older than the generator.
        Evidence::SignedFor { hash, posted_at } => {
            hash == generator.hash
                && (is_known || state.start_is_in_doubt() && state.block_timestamp <= opens_at.max(posted_at))
        }
    };
    let is_in_its_life =
        state.block_timestamp <= valid_to && state.authorisations.replaced_at.is_none_or(|end| opens_at <= end);
    (fits && is_in_its_life).then(|| (is_known, state.authorisations.starts_read().next().is_none(), &state.event_id))
}

/// Has the owner's history read again after a new trade of an unknown order, which polling may have missed.
async fn look_for_missed_orders<S: Store>(
    store: &S,
    rows: &mut Rows<'_>,
    orders: &[UnmatchedOrder],
) -> Result<(), S::Error> {
    let new = orders.iter().filter(|order| matches!(order.evidence, Evidence::Traded { is_new: true, .. }));
    let mut last_trades = last_trades(new);
    let needs_history = rows.known_owners(store, last_trades.keys().copied()).await?;
    last_trades.retain(|owner, _| needs_history.get(owner) == Some(&true));
    let history_end = rows.chain.history_end().number;
    let (mut past, recent): (BTreeMap<_, _>, _) = last_trades.into_iter().partition(|(_, block)| *block <= history_end);
    mark_stale(store, recent, Staleness::Trade, rows).await?;

    // The orderbook has had time to list a trade from history, so any one read after its block will do.
    let mut owners = Loaded::<OwnerRecord>::default();
    owners.load(store, past.keys().copied()).await?;
    past.retain(|owner, block| {
        owners.get(owner).and_then(|it| it.read.finished).is_none_or(|pass| pass.began_block < *block)
    });
    mark_stale(store, past, Staleness::Gap, rows).await
}

/// The block of each owner's latest trade.
fn last_trades<'a>(orders: impl Iterator<Item = &'a UnmatchedOrder>) -> BTreeMap<Address, BlockNumber> {
    let mut blocks = BTreeMap::<Address, BlockNumber>::new();
    for order in orders {
        if let Evidence::Traded { block_number, .. } = order.evidence {
            let last = blocks.entry(order.uid.owner()).or_default();
            *last = block_number.max(*last);
        }
    }
    blocks
}
