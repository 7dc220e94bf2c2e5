//! Gets the status of orders from the orderbook, or from the cache where that is good enough.

use std::collections::HashSet;

use super::turn::Turn;
use crate::{
    actors::{
        cache::{Classified, Lookup, Remember},
        retry::RetryReason,
    },
    clock,
    domain::{
        facts::Facts,
        ids::OrderUid,
        orderbook::{
            answers::{Answer, AnswerSource, SignedOrder},
            listing::Listing,
            trust::Trust,
        },
        part::job::{Job, Queue},
    },
    net::Lane,
};

/// Reports the cached responses that are newer than what is stored. Returns the orders that the orderbook must still be
/// asked about.
pub async fn serve_cached(turn: &Turn, lane: Lane, orders: Vec<Job>) -> Result<Vec<Job>, RetryReason> {
    if orders.is_empty() {
        return Ok(orders);
    }
    let rows = turn.context.cache(Lookup(orders.iter().map(|order| order.order_uid).collect())).await?;
    let (mut answers, mut unsettled) = (Vec::new(), Vec::new());
    for order in orders {
        let row = rows.get(&order.order_uid).filter(|_| order.queue != Some(Queue::Behind));
        let age = row.map(|(row, trust)| (*trust, Some(row.fetched_at).cmp(&order.book_fetched_at)));
        let settles = age.is_some_and(|(trust, age)| trust == Trust::Trusted && age.is_ge());
        if settles || age.is_some_and(|(trust, age)| trust == Trust::Soft && age.is_gt()) {
            answers.extend(row.map(|row| Answer::from_row(row, AnswerSource::Cache, turn.head.timestamp)));
        }
        unsettled.extend((!settles).then_some(order));
    }
    turn.report(lane, Facts { answers, ..Facts::default() }).await?;
    Ok(unsettled)
}

/// Makes one `by_uids` request, and caches the responses. A UID is missing from the result only if the orderbook lacks
/// it.
pub async fn fetch(turn: &Turn, lane: Lane, uids: &[OrderUid]) -> Result<Fetched, RetryReason> {
    let asked_at = clock::now();
    let mut found = turn.context.orderbook.by_uids(lane, uids).await?;
    let asked: HashSet<_> = uids.iter().collect();
    found.listings.retain(|listing| asked.contains(&listing.uid));
    let signed_orders = signed_orders(&found.listings);
    let rows = turn.context.cache(Remember { listings: found.listings, from_account: false, asked_at }).await?;
    Ok(Fetched { rows, signed_orders, unrenderable: found.unrenderable })
}

pub struct Fetched {
    pub rows: Classified,
    pub signed_orders: Vec<SignedOrder>,
    pub unrenderable: Vec<OrderUid>,
}

pub fn signed_orders(listings: &[Listing]) -> Vec<SignedOrder> {
    let signed = |listing: &Listing| {
        Some(SignedOrder {
            terms: listing.terms(),
            hash: listing.signer?.hash,
            created_at: listing.created_at,
            created_at_is_estimate: listing.created_at_is_estimate,
            tokens: listing.tokens,
        })
    };
    listings.iter().filter_map(signed).collect()
}

/// Asks about one batch of orders, and reports the answers.
pub async fn ask(turn: &Turn, lane: Lane, orders: &[Job]) -> Result<(), RetryReason> {
    ask_by_uid(turn, lane, &Vec::from_iter(orders.iter().map(|order| order.order_uid))).await.map(drop)
}

/// The same for orders that need have no job. Gives those that the orderbook says it does not have.
pub async fn ask_by_uid(turn: &Turn, lane: Lane, uids: &[OrderUid]) -> Result<Vec<OrderUid>, RetryReason> {
    let Fetched { rows, signed_orders, unrenderable } = fetch(turn, lane, uids).await?;
    let asked_at = turn.head.timestamp;
    let answer = |uid: OrderUid| match rows.get(&uid) {
        Some(row) => Answer::from_row(row, AnswerSource::ByUids, asked_at),
        None if unrenderable.contains(&uid) => Answer::empty(uid, AnswerSource::Unrenderable, asked_at),
        None => Answer::empty(uid, AnswerSource::ByUids, asked_at),
    };
    let answers = uids.iter().copied().map(answer).collect();
    turn.report(lane, Facts { answers, signed_orders, ..Facts::default() }).await?;
    Ok(uids.iter().copied().filter(|uid| !rows.contains_key(uid) && !unrenderable.contains(uid)).collect())
}
