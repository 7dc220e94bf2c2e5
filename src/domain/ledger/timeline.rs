//! Writes the events of a commit.
//!
//! Each event makes a claim, such as that a part has expired. A claim that a commit makes true is an event if it
//! happened while we watched, and one that it makes false is retracted. So replaying the events gives the rows.

mod happenings;

use std::{cmp::Reverse, collections::BTreeSet};

use alloy::primitives::{Address, B256};
use serde_json::{Value, json};

use super::{ChangeKind, Draft, Key, Wanted};
use crate::domain::ids::{BlockNumber, EventId, OrderUid, Timestamp};

/// Names what an event says, so that it can be found again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Claim(pub String);

impl Claim {
    fn new(kind: ChangeKind, subject: impl std::fmt::Display) -> Self {
        Self(format!("{} {subject}", <&str>::from(kind)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub claim: Claim,
    pub owner: Address,
    pub resolved_owner: Option<Address>,
    pub tx_hash: Option<B256>,
    pub block_number: BlockNumber,
    pub timestamp: Timestamp,
    pub data: Value,
    pub retracts: Option<u64>,
}

/// What a retraction needs of the event that it takes back.
#[derive(Clone, Debug)]
pub struct PastEvent {
    pub claim: Claim,
    pub sequence: u64,
    pub kind: ChangeKind,
    pub generator_id: Option<EventId>,
    pub order_uid: Option<OrderUid>,
    pub owner: Address,
    pub resolved_owner: Option<Address>,
}

struct Happening {
    kind: ChangeKind,
    generator_id: Option<EventId>,
    order_uid: Option<OrderUid>,
    event: Event,
    tell: Tell,
}

/// When a claim that has become true is an event.
#[derive(Clone, Copy, PartialEq)]
enum Tell {
    Always,
    /// It may be history, but a reader who has a retraction of the same order must learn what holds instead.
    AfterRetraction,
    /// The same, unless the claim was made before and still stands.
    AgainAfterRetraction,
    /// A retraction says as much.
    UnlessRetraction,
    /// It may have been told already.
    UnlessStanding,
}

#[derive(Default)]
struct Claims {
    made: Vec<Happening>,
    lost: Vec<Claim>,
}

impl Draft<'_> {
    pub(super) fn write_timeline(&mut self) -> Result<(), Wanted> {
        // An invalidation's block tells whether it is news, and an answer can be what makes it count.
        let changed = self.parts.changes().filter_map(|(_, after)| after.filter(|part| part.invalidated));
        self.need(changed.map(|part| Key::OrderEvents(part.uid())))?;
        let Claims { mut made, lost } = self.claims();
        let repeats = made.iter().filter(|it| matches!(it.tell, Tell::AgainAfterRetraction | Tell::UnlessStanding));
        self.need(lost.iter().chain(repeats.map(|happening| &happening.event.claim)).cloned().map(Key::LastEvent))?;
        let past_events = &self.records.last_events;
        let standing = |claim: &Claim| past_events.get(claim).filter(|past| past.kind != ChangeKind::Retracted);

        let mut untrue = Vec::from_iter(lost.iter().filter_map(standing));
        untrue.sort_by_key(|past| Reverse(past.sequence));
        untrue.iter().for_each(|past| self.retract_event(past));
        let subject = |kind, generator_id: &Option<EventId>, order_uid: Option<OrderUid>| {
            let is_obstacle = matches!(kind, ChangeKind::ObstacleOpened | ChangeKind::ObstacleClosed);
            (is_obstacle, generator_id.clone().filter(|_| order_uid.is_none()), order_uid)
        };
        let retracted =
            BTreeSet::from_iter(untrue.iter().map(|past| subject(past.kind, &past.generator_id, past.order_uid)));

        // An order is created before its parts trade, and ends after.
        made.sort_by_key(|happening| (happening.kind, happening.event.timestamp));
        for Happening { kind, generator_id, order_uid, event, tell } in made {
            let has_retraction = retracted.contains(&subject(kind, &generator_id, order_uid));
            let is_told = match tell {
                Tell::Always => true,
                Tell::AfterRetraction => has_retraction,
                Tell::AgainAfterRetraction => has_retraction && standing(&event.claim).is_none(),
                Tell::UnlessRetraction => !has_retraction,
                Tell::UnlessStanding => standing(&event.claim).is_none(),
            };
            if is_told {
                self.log(kind, generator_id, order_uid).event = Some(event);
            }
        }
        Ok(())
    }

    fn retract_event(&mut self, past: &PastEvent) {
        let head = self.head();
        self.log(ChangeKind::Retracted, past.generator_id.clone(), past.order_uid).event = Some(Event {
            claim: past.claim.clone(),
            owner: past.owner,
            resolved_owner: past.resolved_owner,
            tx_hash: None,
            block_number: head.number,
            timestamp: head.timestamp,
            data: json!({ "kind": past.kind }),
            retracts: Some(past.sequence),
        });
    }
}
