//! Fills and invalidations. Those of a known owner are kept whether or not their UID is a part yet.

use std::collections::{BTreeMap, BTreeSet};

use super::kind::{FactKind, Removed};
use crate::domain::{
    chain::{
        blocks::{Block, BlockRange},
        events::{Invalidation, Trade},
    },
    facts::{Facts, OwnerScan},
    ids::{Amount, BlockNumber, OrderUid},
    ledger::{
        OrderEventFilter, OrderEvents, Removal, StampedTrade, Store,
        rows::{Evidence, Rows, UnmatchedOrder},
    },
    orderbook::answers::SignedOrder,
    part::Origin,
};

pub struct Trades;

impl FactKind for Trades {
    async fn record<S: Store>(store: &S, facts: &Facts, rows: &mut Rows<'_>) -> Result<(), S::Error> {
        record_events(store, &facts.trades, &facts.invalidations, rows).await?;
        record_times(store, &facts.trade_times, rows).await?;
        record_scans(store, &facts.owner_scans, rows).await
    }

    async fn remove<S: Store>(store: &S, removal: &Removal, rows: &mut Rows<'_>) -> Result<Removed, S::Error> {
        let (filter, limit) = (OrderEventFilter::InBlocks(removal.blocks.clone()), rows.policy.parts_per_commit);
        let uids = rows.order_events.select(store, &filter, limit).await?;
        rows.load_parts(store, &uids).await?;
        let mut removed = 0;
        for uid in &uids {
            let events = events_of(*uid, rows);
            removed += events.trades.extract_if(.., |stamped| removal.has_block(stamped.trade.block_number)).count();
            removed += events.invalidations.extract_if(.., |event| removal.has_block(event.block_number)).count();
            if events.trades.is_empty() && events.invalidations.is_empty() {
                rows.order_events.delete(uid);
            }
            rows.link_events(uid);
            if let Some(part) = rows.parts.edit(uid) {
                part.facts.invalidate_response(rows.now);
                part.job.iter_mut().for_each(|job| job.looked_at = None);
                rows.generators.edit(&part.generator_id).into_iter().for_each(|g| g.state.due.needs_recount = true);
            }
        }
        Ok(Removed::up_to(removed, limit))
    }
}

async fn record_events<S: Store>(
    store: &S,
    trades: &[Trade],
    invalidations: &[Invalidation],
    rows: &mut Rows<'_>,
) -> Result<(), S::Error> {
    let uids = trades.iter().map(|trade| trade.order_uid).chain(invalidations.iter().map(|event| event.order_uid));
    let known_owners = rows.known_owners(store, uids.clone().map(|uid| uid.owner())).await?;
    let is_ours = |uid: &OrderUid| known_owners.contains_key(&uid.owner());
    let ours = Vec::from_iter(uids.filter(is_ours));
    rows.load_parts(store, &ours).await?;
    rows.load_order_events(store, &ours).await?;

    let trades = Vec::from_iter(trades.iter().filter(|trade| is_ours(&trade.order_uid)));
    let mut logs_by_fill = BTreeMap::<_, BTreeSet<_>>::new();
    trades.iter().for_each(|trade| _ = logs_by_fill.entry(fill(trade)).or_default().insert(trade.log()));

    let mut changed = BTreeSet::new();
    for trade in trades {
        let (uid, is_part) = (trade.order_uid, rows.parts.get(&trade.order_uid).is_some());
        let is_new = !is_known(trade, rows.order_events.get(&uid), logs_by_fill[&fill(trade)].len());
        if is_new {
            let unstamped = StampedTrade { trade: trade.clone(), updated_at_block: BlockNumber(0), revision: 0 };
            events_of(uid, rows).trades.push(unstamped);
            let timestamp = trade.block_timestamp.unwrap_or_default();
            rows.keep_if_not_final(Block { number: trade.block_number, hash: trade.block_hash, timestamp });
            rows.report.new_events += u64::from(is_part);
            changed.insert(uid);
        }
        if !is_part {
            let evidence = Evidence::Traded { block_number: trade.block_number, is_new };
            rows.unplaced.unmatched.push(UnmatchedOrder { uid, evidence });
        }
    }
    for event in invalidations.iter().filter(|event| is_ours(&event.order_uid)) {
        let known = &mut events_of(event.order_uid, rows).invalidations;
        if known.iter().all(|other| other.block_number != event.block_number) {
            known.push(event.clone());
            let timestamp = event.block_timestamp.unwrap_or_default();
            rows.keep_if_not_final(Block { number: event.block_number, hash: event.block_hash, timestamp });
            rows.report.new_events += 1;
            changed.insert(event.order_uid);
        }
    }
    for uid in &changed {
        rows.link_events(uid);
        offer_again_if_spent_earlier(uid, rows);
    }
    Ok(())
}

/// A polled order that was filled or invalidated before its generator was created belongs to an earlier creation of
/// the same params.
fn offer_again_if_spent_earlier(uid: &OrderUid, rows: &mut Rows<'_>) {
    let Some(part) = rows.parts.get(uid).filter(|part| part.facts.origin == Origin::Orderbook) else { return };
    let holder = rows.generators.get(&part.generator_id).expect("a part has a generator");
    if holder.state.schedule.polled && part.spent_in().is_some_and(|block| block < holder.state.block_number) {
        rows.unplaced.signed.push(SignedOrder::of(part, holder.hash));
    }
}

fn events_of<'r>(order_uid: OrderUid, rows: &'r mut Rows<'_>) -> &'r mut OrderEvents {
    rows.order_events.edit_or(&order_uid, || OrderEvents { order_uid, ..OrderEvents::default() })
}

/// The fields of a trade on which all endpoints agree. They can differ in its log index and its transaction's hash.
fn fill(trade: &Trade) -> (OrderUid, BlockNumber, Amount, Amount) {
    (trade.order_uid, trade.block_number, trade.sell_amount, trade.buy_amount)
}

/// Whether the trade is already recorded. An order can have equal fills in one block, so those are counted. `reported`
/// is how many of them this commit brings, which is all that the endpoint gave for the block.
fn is_known(trade: &Trade, recorded: Option<&OrderEvents>, reported: usize) -> bool {
    let recorded = || recorded.into_iter().flat_map(OrderEvents::trades);
    recorded().any(|other| other.log() == trade.log())
        || recorded().filter(|other| fill(other) == fill(trade)).count() >= reported
}

/// Fills in the times of events whose logs had none.
async fn record_times<S: Store>(store: &S, blocks: &[Block], rows: &mut Rows<'_>) -> Result<(), S::Error> {
    if blocks.is_empty() {
        return Ok(());
    }
    let times = BTreeMap::from_iter(blocks.iter().map(|block| (block.number, block.timestamp)));
    let filter = OrderEventFilter::InBlocks(Vec::from_iter(times.keys().copied().map(BlockRange::single)).into());
    let uids = rows.order_events.select(store, &filter, usize::MAX).await?;
    rows.load_parts(store, &uids).await?;
    for uid in uids {
        let events = events_of(uid, rows);
        let trades = events.trades.iter_mut().map(|it| (it.trade.block_number, &mut it.trade.block_timestamp));
        let invalidations = events.invalidations.iter_mut().map(|it| (it.block_number, &mut it.block_timestamp));
        trades.chain(invalidations).for_each(|(block, time)| *time = time.or(times.get(&block).copied()));
        rows.link_events(&uid);
    }
    Ok(())
}

/// Records the blocks that were scanned for the generators' owners. Once none is missing, their parts can close.
async fn record_scans<S: Store>(store: &S, scans: &[OwnerScan], rows: &mut Rows<'_>) -> Result<(), S::Error> {
    rows.generators.load(store, scans.iter().flat_map(|scan| &scan.generators).cloned()).await?;
    for (id, scanned) in scans.iter().flat_map(|scan| scan.generators.iter().map(|id| (id, scan.range))) {
        if let Some(state) = rows.generators.edit(id).map(|generator| &mut generator.state)
            && let Some(owed) = state.unscanned.filter(|owed| scanned.contains(owed.first))
        {
            state.unscanned = BlockRange::new(scanned.last.plus(1), owed.last);
            if state.unscanned.is_none() {
                state.due.revisit_all();
            }
        }
    }
    Ok(())
}
