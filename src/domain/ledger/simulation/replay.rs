//! Replays the timeline as a receiver would, and holds the result against the rows.

use std::collections::BTreeMap;

use super::store::Store;
use crate::domain::{
    generator::GeneratorStatus,
    ledger::{ChangeKind::*, LogEntry, OrderEvents},
    orderbook::listing::OrderStatus,
};

pub fn judge(Store { rows, log, .. }: &Store) {
    let mut standing = BTreeMap::<u64, &LogEntry>::new();
    for (entry, event) in log.iter().filter_map(|entry| Some((entry, entry.event.as_ref()?))) {
        match event.retracts {
            Some(sequence) => assert!(standing.remove(&sequence).is_some(), "{sequence} was retracted twice"),
            None => drop(standing.insert(entry.sequence, entry)),
        }
    }
    let first = rows.chain.first_head.unwrap();
    for entry in standing.values().filter(|entry| entry.kind == Created) {
        assert!(entry.generator_id.as_ref().is_some_and(|id| rows.generators.contains_key(id)), "{entry:?} stands");
    }
    for entry in standing.values() {
        assert!(entry.order_uid.is_none_or(|uid| rows.parts.contains_key(&uid)), "{entry:?} stands");
    }

    for (id, generator) in &rows.generators {
        let mut own = standing.values().filter(|entry| entry.generator_id.as_ref() == Some(id));
        let replayed = own.rfind(|entry| [Created, Completed, Cancelled].contains(&entry.kind)).map(|entry| entry.kind);
        let stored = match generator.public.order_status {
            GeneratorStatus::Active => Created,
            GeneratorStatus::Completed => Completed,
            GeneratorStatus::Cancelled => Cancelled,
        };
        let is_history = generator.state.block_number <= first.number;
        assert!(replayed == Some(stored) || replayed.is_none() && is_history, "{id} is {stored:?}, not {replayed:?}");
    }

    for (uid, part) in &rows.parts {
        let told = |kind| standing.values().filter(|entry| (entry.order_uid, entry.kind) == (Some(*uid), kind)).count();
        let trades = OrderEvents::public_trades(rows.order_events.get(uid)).iter();
        assert_eq!(
            told(PartTraded),
            trades.filter(|trade| trade.block_number > first.number).count(),
            "trades of {uid}"
        );
        let is_history = rows.generators[&part.generator_id].state.block_number <= first.number;
        // A part can pass to a later creation, and bring an old invalidation with it.
        let invalidations = rows.order_events.get(uid).into_iter().flat_map(|events| &events.invalidations);
        let invalidated_in = invalidations.map(|event| event.block_number).max();
        let is_past =
            invalidated_in.map_or(is_history || part.valid_to() < first.timestamp, |block| block <= first.number);
        for (kind, status) in [(PartExpired, OrderStatus::Expired), (PartCancelled, OrderStatus::Cancelled)] {
            let expected = usize::from(part.state.status == Some(status));
            assert!(told(kind) == expected || told(kind) == 0 && is_past, "{kind:?} of {part:?}");
        }
        let is_open = part.state.status == Some(OrderStatus::Open);
        assert!(told(PartPosted) <= usize::from(part.state.status.is_some()), "{part:?} was posted too often");
        assert!(!is_open || is_history || told(PartPosted) == 1, "{part:?} was never posted");
    }
}
