//! Updates the event log for what a commit has made true or false, so that replaying the events gives the rows.
//!
//! An event *stands* until it is retracted. One that stands is never repeated, which is why a reindex writes no events.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use serde_json::json;

use crate::domain::{
    chain::blocks::Block,
    ids::{EventId, OrderUid, Timestamp},
    ledger::{
        Store,
        log::{ChangeKind, Event, EventKey, LogEntry, PastEvent},
    },
};

/// The fields of an event's `data` that state its outcome. If one of them changes, the event is retracted and written
/// again.
const PART_OUTCOME: &[&str] = &["statusReason", "cause"];
const GENERATOR_OUTCOME: &[&str] = &["state"];

/// The events that a commit has made true, and the keys of those that it has made false.
#[derive(Default)]
pub struct EventChanges {
    pub now_true: Vec<PendingEvent>,
    pub now_false: Vec<EventKey>,
    /// Pairs of a trade and an end that was announced before a reindex. If the trade has no event yet, the end is retracted,
    /// and the generator announces it again once it is certain.
    pub ends_after_trades: Vec<[EventKey; 2]>,
}

pub struct PendingEvent {
    pub kind: ChangeKind,
    pub generator_id: Option<EventId>,
    pub order_uid: Option<OrderUid>,
    pub event: Event,
    /// The time by which a commit's events are sorted. For a posting it is when the order opened, not when we learnt of
    /// it.
    pub happened_at: Timestamp,
    pub policy: EmitPolicy,
}

#[derive(Clone, PartialEq)]
pub enum EmitPolicy {
    /// Always write the event, because it happened after indexing began.
    Always,
    /// The event is history. Write it only after a retraction about the same order, so that the reader learns what
    /// holds instead.
    AfterRetraction,
    /// Write the event unless a retraction about the same order already implies it.
    UnlessRetraction,
    /// Write the event only if this earlier one was written, without which it makes no sense.
    After(EventKey),
    /// The event is already in the log. If this earlier event is written only now, retract and repeat it to keep the
    /// order.
    AgainAfter(EventKey),
}

/// Returns the entries to append: the retractions, newest first, and then the new events in the order in which they
/// happened.
pub async fn reconcile<S: Store>(store: &S, found: EventChanges, head: Block) -> Result<Vec<LogEntry>, S::Error> {
    let EventChanges { mut now_true, now_false, ends_after_trades } = found;
    let mut keys = [&now_false, ends_after_trades.as_flattened()].concat();
    for pending in &now_true {
        keys.push(pending.event.key.clone());
        keys.extend(if let EmitPolicy::After(key) | EmitPolicy::AgainAfter(key) = &pending.policy {
            Some(key.clone())
        } else {
            None
        });
    }
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let past = store.last_events(&keys).await?.into_iter().filter(|past| past.kind != ChangeKind::Retracted);
    let standing = BTreeMap::from_iter(past.map(|past| (past.key.clone(), past)));

    let mut untrue = BTreeSet::from_iter(now_false);
    untrue.extend(ends_after_trades.into_iter().filter(|[trade, _]| !standing.contains_key(trade)).map(|[_, end]| end));
    now_true.retain(|pending| match &pending.policy {
        EmitPolicy::AgainAfter(late) => standing.contains_key(&pending.event.key) && !standing.contains_key(late),
        _ => true,
    });
    let overtaken = now_true.iter().filter(|pending| matches!(pending.policy, EmitPolicy::AgainAfter(_)));
    let overtaken = BTreeSet::from_iter(overtaken.map(|pending| pending.event.key.clone()));
    now_true.retain(|pending| {
        let key = &pending.event.key;
        let is_logged =
            !overtaken.contains(key) && standing.get(key).is_some_and(|past| has_same_outcome(past, pending));
        let _ = if is_logged { untrue.remove(key) } else { untrue.insert(key.clone()) };
        !is_logged
    });
    let mut untrue = Vec::from_iter(untrue.iter().filter_map(|key| standing.get(key)));
    untrue.sort_by_key(|past| Reverse(past.sequence));
    let retracted =
        BTreeSet::from_iter(untrue.iter().map(|past| subject(past.kind, &past.generator_id, past.order_uid)));
    let mut entries = Vec::from_iter(untrue.into_iter().map(|past| retraction(past, head)));

    now_true.sort_by_key(sort_key);
    let mut logged = BTreeSet::new();
    for PendingEvent { kind, generator_id, order_uid, event, policy, .. } in now_true {
        let has_retraction = retracted.contains(&subject(kind, &generator_id, order_uid));
        let is_emitted = match policy {
            EmitPolicy::Always | EmitPolicy::AgainAfter(_) => true,
            EmitPolicy::AfterRetraction => has_retraction,
            EmitPolicy::UnlessRetraction => !has_retraction,
            EmitPolicy::After(earlier) => standing.contains_key(&earlier) || logged.contains(&earlier),
        };
        if is_emitted && logged.insert(event.key.clone()) {
            entries.push(LogEntry { event: Some(event), ..LogEntry::new(kind, generator_id, order_uid) });
        }
    }
    Ok(entries)
}

fn has_same_outcome(past: &PastEvent, pending: &PendingEvent) -> bool {
    let fields = match pending.kind {
        ChangeKind::PartExpired | ChangeKind::PartCancelled => PART_OUTCOME,
        ChangeKind::Completed | ChangeKind::Cancelled => GENERATOR_OUTCOME,
        _ => &[],
    };
    fields.iter().all(|field| past.data[field] == pending.event.data[field])
}

/// What an event is about: one order, a generator's obstacles, or the generator itself.
fn subject(
    kind: ChangeKind,
    generator_id: &Option<EventId>,
    uid: Option<OrderUid>,
) -> (bool, Option<EventId>, Option<OrderUid>) {
    let is_obstacle = matches!(kind, ChangeKind::ObstacleOpened | ChangeKind::ObstacleClosed);
    (is_obstacle, generator_id.clone().filter(|_| uid.is_none()), uid)
}

/// The sort key of an event. A generator's creation comes first and its end last, whatever their times. Parts that end
/// together are sorted by `validTo`.
fn sort_key(pending: &PendingEvent) -> impl Ord + use<> {
    let phase = match pending.kind {
        ChangeKind::Created => 0,
        ChangeKind::Completed | ChangeKind::Cancelled => 2,
        _ => 1,
    };
    (phase, pending.happened_at, pending.order_uid.map(|uid| uid.valid_to()), pending.kind)
}

fn retraction(past: &PastEvent, head: Block) -> LogEntry {
    let event = Event {
        key: past.key.clone(),
        owner: past.owner,
        resolved_owner: past.resolved_owner,
        tx_hash: None,
        block_number: head.number,
        timestamp: head.timestamp,
        data: json!({ "kind": past.kind, "data": past.data }),
        retracts: Some(past.sequence),
    };
    LogEntry { event: Some(event), ..LogEntry::new(ChangeKind::Retracted, past.generator_id.clone(), past.order_uid) }
}
