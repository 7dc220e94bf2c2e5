//! Reads one owner's orderbook history, a page at a time. Reading it from the first page to the last is a *pass*.
//!
//! Every order that names a generator goes into the cache. So a finished pass also answers, without another request,
//! for generators and parts that are found afterwards.

use std::{collections::HashSet, time::Duration};

use alloy::primitives::Address;

use super::{
    asking::{serve_cached, signed_orders},
    turn::Turn,
};
use crate::{
    actors::{
        cache::{GetDrain, Lookup, Remember, SetDrain, SignedOrders},
        retry::RetryReason,
    },
    clock,
    domain::{
        facts::Facts,
        ids::{BlockNumber, Timestamp, WallTime},
        orderbook::{
            answers::{Answer, AnswerSource},
            listing::Listing,
            owner_history::{OwnerRead, Pass},
        },
        part::job::{Job, Queue},
        scheduling::priority::{Reason, WantedOwner},
    },
    net::Lane,
    orderbook::{Found, ORDERS_PER_PAGE},
    store::{
        cache::{Drain, SignedOrderPage},
        work::{self, WantingHistory},
    },
};

const ROWS_AT_ONCE: usize = 1_500;
/// Orders of the same second come in no fixed order, so pages overlap by this many.
const OVERLAP: usize = 10;
/// A pass that wants only newer orders starts with a small page.
const FIRST_DELTA_PAGE: usize = 100;
/// How much further back a pass reads than it needs to, since the orderbook's replicas lag and its clock is not the
/// chain's.
const MARGIN: Duration = Duration::from_secs(900);

/// A bounded batch of the generators and orders that wait for an owner's history.
struct OwnerNeeds {
    generators: Vec<WantingHistory>,
    orders: Vec<Job>,
}

impl OwnerNeeds {
    async fn of(turn: &Turn, owner: Address) -> Result<Self, RetryReason> {
        let (db, searches) = (&turn.context.db, [Queue::Search, Queue::LastLook]);
        let mut orders = work::unasked_of(db, turn.chain, &[owner], ROWS_AT_ONCE).await?;
        orders.extend(work::jobs_of(db, turn.chain, &[owner], &searches, ROWS_AT_ONCE - orders.len()).await?);
        Ok(Self { generators: work::generators_wanting_history(db, turn.chain, owner, ROWS_AT_ONCE).await?, orders })
    }
}

/// Takes the next step in reading an owner's history. It makes at most one request.
pub async fn advance(turn: &Turn, lane: Lane, wanted: &WantedOwner) -> Result<(), RetryReason> {
    let (context, mut read) = (&turn.context, wanted.record.read.clone());
    let needs = OwnerNeeds::of(turn, read.owner).await?;
    let must_ask = wanted.record.is_read_due(clock::now()) || wanted.reason == Reason::Rotation;
    if answer_from_cache(turn, lane, &read, &needs).await? && !must_ask {
        return Ok(());
    }
    let may_be_cached = wanted.reason == Reason::ManyOrders && read.running.is_none();
    if may_be_cached && serve_cached(turn, lane, needs.orders.clone()).await?.len() < needs.orders.len() {
        return Ok(());
    }
    if !must_ask && needs.generators.is_empty() && needs.orders.is_empty() {
        return Ok(());
    }

    let drain = context.cache(GetDrain(read.owner)).await?;
    let mut pass =
        read.running.filter(|pass| pass.next_offset > 0).unwrap_or_else(|| begin(turn, &read, drain, &needs));
    pass.pages += 1;
    let is_delta = drain.fully_drained && needs.orders.is_empty();
    let limit = if is_delta && pass.next_offset == 0 {
        FIRST_DELTA_PAGE
    } else {
        ORDERS_PER_PAGE >> (pass.failures / 2).min(3)
    };
    let asked_at = clock::now();
    let mut page = match context.orderbook.account(lane, read.owner, pass.next_offset, limit).await {
        Ok(page) => page,
        Err(error) => {
            read.running = Some(Pass { failures: pass.failures.saturating_add(1), ..pass });
            turn.report(lane, Facts { owner_reads: vec![read], ..Facts::default() }).await?;
            return Err(error.into());
        }
    };

    // Ignore estimated dates. With a wrong clock one could lie in the future, and move the cursor too far.
    let times =
        || page.listings.iter().filter(|listing| !listing.created_at_is_estimate).map(|listing| listing.created_at);
    let is_last = page.entries < limit || times().min().is_some_and(|oldest| oldest < pass.back_to);
    pass.newest_order_at = pass.newest_order_at.max(times().max().unwrap_or_default());
    pass.has_holes |= page.listings.len() < page.entries;
    pass.has_holes |= drop_unrelated(turn, read.owner, &mut page.listings).await?;
    pass.next_offset += page.entries.saturating_sub(OVERLAP) as u64;
    (read.running, read.finished) = if is_last { (None, Some(pass)) } else { (Some(pass), read.finished) };

    let mut facts = cache_page(turn, &pass, page, asked_at).await?;
    context.cache(SetDrain(read.owner, drain_after(drain, &pass, is_last))).await?;
    facts.owner_reads.push(read.clone());
    turn.report(lane, facts).await?;
    if is_last {
        answer_from_cache(turn, lane, &read, &OwnerNeeds::of(turn, read.owner).await?).await?;
    }
    Ok(())
}

fn begin(turn: &Turn, read: &OwnerRead, drain: Drain, needs: &OwnerNeeds) -> Pass {
    // Another deployment may have moved the shared cursor past orders that we have not attached.
    let cursor =
        drain.delta_cursor.unwrap_or_default().min(read.finished.map_or(Timestamp::NEVER, |own| own.newest_order_at));
    let fresh = Pass {
        began_block: turn.head.number,
        began_at: turn.head.timestamp,
        back_to: Timestamp(0),
        next_offset: 0,
        pages: read.running.map_or(0, |failed| failed.pages),
        failures: read.running.map_or(0, |failed| failed.failures),
        has_holes: false,
        newest_order_at: cursor,
    };
    if drain.fully_drained {
        let oldest = needs.orders.iter().map(|order| order.creation_date).fold(cursor, Timestamp::min);
        Pass { back_to: oldest.minus(MARGIN), ..fresh }
    } else if drain.next_offset > 0 {
        // Resume an earlier pass. We don't know when its first pages were read, so it cannot prove that an order is
        // absent.
        Pass { began_block: BlockNumber(0), began_at: Timestamp(0), next_offset: drain.next_offset, ..fresh }
    } else {
        fresh
    }
}

/// The owner's shared progress after a page. A pass for newer orders moves the cursor only when it ends, because until
/// then there are unread orders behind its newest one.
fn drain_after(before: Drain, pass: &Pass, is_last: bool) -> Drain {
    let delta_cursor = Some(pass.newest_order_at);
    match (is_last, before.fully_drained) {
        (true, _) => Drain { next_offset: 0, fully_drained: true, delta_cursor },
        (false, true) => before,
        (false, false) => Drain { next_offset: pass.next_offset, fully_drained: false, delta_cursor },
    }
}

/// Keeps only the orders that we know, or whose signature names a generator. Returns true if it dropped one of the
/// owner's own orders, which may yet turn out to be a part.
async fn drop_unrelated(turn: &Turn, owner: Address, listings: &mut Vec<Listing>) -> Result<bool, RetryReason> {
    // The route also lists orders that the address placed for others.
    listings.retain(|listing| listing.uid.owner() == owner);
    let own = listings.len();
    let unsigned: Vec<_> =
        listings.iter().filter(|listing| listing.signer.is_none()).map(|listing| listing.uid).collect();
    if !unsigned.is_empty() {
        let known: HashSet<_> = work::known_among(&turn.context.db, turn.chain, &unsigned).await?.into_iter().collect();
        listings.retain(|listing| listing.signer.is_some() || known.contains(&listing.uid));
    }
    Ok(listings.len() < own)
}

/// Caches a page and turns it into facts: a response for each UID, and any new orders of polled generators.
async fn cache_page(turn: &Turn, pass: &Pass, page: Found, asked_at: WallTime) -> Result<Facts, RetryReason> {
    let Found { listings, unrenderable, .. } = page;
    let signed_orders = signed_orders(&listings);
    let rows = turn.context.cache(Remember { listings, from_account: true, asked_at }).await?;
    let listed = rows.values().map(|row| Answer::from_row(row, AnswerSource::Account, pass.began_at));
    let answers = listed
        .chain(unrenderable.into_iter().map(|uid| Answer::empty(uid, AnswerSource::Unrenderable, pass.began_at)))
        .collect();
    Ok(Facts { signed_orders, answers, ..Facts::default() })
}

/// Answers from the cache for the generators and orders that the last finished pass covers. Returns true if there were
/// any.
async fn answer_from_cache(turn: &Turn, lane: Lane, read: &OwnerRead, needs: &OwnerNeeds) -> Result<bool, RetryReason> {
    let Some(pass) = read.finished else { return Ok(false) };
    let generators: Vec<_> =
        needs.generators.iter().filter(|generator| generator.block_number <= pass.began_block).collect();
    let mut after = None;
    while !generators.is_empty() {
        let hashes = generators.iter().map(|generator| generator.hash).collect();
        let SignedOrderPage { orders: signed_orders, next } =
            turn.context.cache(SignedOrders { owner: read.owner, hashes, after, limit: ROWS_AT_ONCE }).await?;
        let uids: Vec<_> = signed_orders.iter().map(|order| order.terms.order_uid).collect();
        let is_last = next.is_none();
        after = next;
        let answers = turn
            .context
            .cache(Lookup(uids))
            .await?
            .values()
            .map(|row| Answer::from_row(row, AnswerSource::Cache, pass.began_at))
            .collect();
        let backfilled = generators.iter().filter(|_| is_last).map(|generator| generator.event_id.clone()).collect();
        turn.report(lane, Facts { signed_orders, answers, backfilled, ..Facts::default() }).await?;
        if is_last {
            break;
        }
    }

    let orders: Vec<_> = needs.orders.iter().filter(|order| order.is_answered_by(&pass)).collect();
    if !orders.is_empty() {
        let rows = turn.context.cache(Lookup(orders.iter().map(|order| order.order_uid).collect())).await?;
        let answer = |order: &&Job| match rows.get(&order.order_uid) {
            Some(row) => Answer::from_row(row, AnswerSource::Account, pass.began_at),
            // The pass skipped some orders, so absence proves nothing. This answer has the order asked about by UID
            // instead.
            None if pass.has_holes && order.queue == Some(Queue::First) => {
                Answer::empty(order.order_uid, AnswerSource::Unrenderable, pass.began_at)
            }
            None => Answer::empty(order.order_uid, AnswerSource::Account, pass.began_at),
        };
        turn.report(lane, Facts { answers: orders.iter().map(answer).collect(), ..Facts::default() }).await?;
    }
    Ok(!generators.is_empty() || !orders.is_empty())
}
