//! What a polled generator's handler gave when it was asked for its current order.

use std::collections::BTreeMap;

use super::kind::{FactKind, Removed};
use crate::domain::{
    facts::Facts,
    generator::{FinalRefusal, Generator, budgets, facts::Poll, input::LimitHit},
    ids::EventId,
    ledger::{PartFilter, Removal, RemovalCause, Store, Table, rows::Rows},
    part::{Origin, Part, PartFacts},
};

pub struct Polls;

impl FactKind for Polls {
    async fn record<S: Store>(store: &S, facts: &Facts, rows: &mut Rows<'_>) -> Result<(), S::Error> {
        rows.generators.load(store, facts.polls.iter().map(|poll| poll.event_id.clone())).await?;
        rows.parts.load(store, facts.polls.iter().filter_map(|poll| Some(poll.order?.order_uid))).await?;
        let unposted = count_unposted(store, &facts.polls, rows).await?;

        for poll in &facts.polls {
            let Some(generator) = rows.generators.edit(&poll.event_id) else { continue };
            let unposted = unposted.get(&poll.event_id);
            let is_flooding = match unposted {
                Some(count) => *count >= budgets::UNPOSTED_ORDERS,
                None => poll.order.is_some() && generator.state.poll_limit == Some(LimitHit::UnpostedOrders),
            };
            record_poll(generator, poll, is_flooding);
            if let Some(part) = found_part(poll).filter(|_| !is_flooding) {
                let created_in = generator.state.block_number;
                rows.name_tokens(poll.tokens.filter(|_| unposted.is_some()).into_iter().flatten(), created_in);
                rows.unplaced.polled.push(part);
            }
        }
        Ok(())
    }

    /// Rewinds everything that was observed of a part, including the times at which the orderbook was asked.
    async fn remove<S: Store>(store: &S, removal: &Removal, rows: &mut Rows<'_>) -> Result<Removed, S::Error> {
        if removal.cause != RemovalCause::Reorg {
            return Ok(Removed::All);
        }
        let (ancestor, limit) = (rows.chain.head(), rows.policy.parts_per_commit);
        let filter = PartFilter::ObservedAfter(ancestor.number, ancestor.timestamp);
        let uids = rows.parts.select(store, &filter, limit).await?;
        let mut unfounded = Vec::new();
        for uid in &uids {
            let Some(part) = rows.parts.edit(uid) else { continue };
            unfounded.extend((part.facts.found_block > Some(ancestor.number) && !part.is_posted()).then_some(*uid));
            part.facts.rewind_to(ancestor, rows.now);
        }
        rows.drop_parts(store, &unfounded).await?;
        Ok(Removed::up_to(uids.len(), limit))
    }
}

/// For each generator whose poll found a new order, how many of its recent orders nobody has posted.
async fn count_unposted<S: Store>(
    store: &S,
    polls: &[Poll],
    rows: &Rows<'_>,
) -> Result<BTreeMap<EventId, usize>, S::Error> {
    let is_new = |poll: &&Poll| poll.order.is_some_and(|terms| rows.parts.get(&terms.order_uid).is_none());
    let mut counts = BTreeMap::from_iter(polls.iter().filter(is_new).map(|poll| (poll.event_id.clone(), 0)));
    if !counts.is_empty() {
        let since = rows.chain.head().timestamp.minus(budgets::WINDOW);
        let filter = PartFilter::Unlisted(counts.keys().cloned().collect(), since);
        for part in Table::<Part>::select(store, &filter, budgets::UNPOSTED_ORDERS).await? {
            *counts.entry(part.generator_id).or_default() += 1;
        }
    }
    Ok(counts)
}

fn record_poll(generator: &mut Generator, poll: &Poll, is_flooding: bool) {
    let is_active = generator.is_active();
    let Generator { state, polling, .. } = generator;
    if state.refusal.is_none() {
        let last_polled_in = polling.next_check_block.and(polling.last_check_block);
        let was_watched = poll.block_number <= last_polled_in.map_or(state.block_number, |block| block.plus(1));
        let Poll { block_number, block_timestamp, .. } = *poll;
        state.refusal =
            poll.never.clone().map(|reason| FinalRefusal { reason, block_number, block_timestamp, was_watched });
        state.poll_limit = poll.exhausted.then_some(LimitHit::Gas).or(is_flooding.then_some(LimitHit::UnpostedOrders));
    }
    if is_active {
        polling.last_check_block = Some(poll.block_number);
        polling.last_poll_result = Some(poll.next.last_poll_result.into());
        polling.next_check_block = Some(poll.next.next_check_block);
        polling.next_check_timestamp = poll.next.next_check_timestamp;
        polling.consecutive_try_next_block = poll.next.consecutive_try_next_block;
    }
}

fn found_part(poll: &Poll) -> Option<Part> {
    Some(Part {
        terms: poll.order?,
        generator_id: poll.event_id.clone(),
        creation_date: poll.block_timestamp,
        sell_token: poll.tokens.map(|[sold, _]| sold),
        buy_token: poll.tokens.map(|[_, bought]| bought),
        facts: PartFacts { origin: Origin::Poll, found_block: Some(poll.block_number), ..PartFacts::default() },
        ..Part::default()
    })
}
