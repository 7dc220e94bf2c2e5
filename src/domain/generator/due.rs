//! The work that is still to be done for a generator. It is stored, so that it can be spread over many commits.

use serde::{Deserialize, Serialize};

use super::traces::TwinOrders;
use crate::domain::ids::{OrderUid, Timestamp};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DueWork {
    /// The generator's facts have changed since its schedule was derived.
    pub needs_schedule: bool,
    /// The generator has lost orders that its notes may include, so its orders must be read again.
    pub needs_recount: bool,
    /// How many parts of the schedule the current pass has written or found held by a twin.
    pub written_parts: u32,
    /// Those among them that a twin holds.
    pub twin_orders_so_far: TwinOrders,
    pub revisit: Option<Revisit>,
    /// The resolved owner has changed. Parts and trades show it, so each revisited part needs a new cursor.
    pub restamps_parts: bool,
    /// The work corrects what an earlier release stored. Nothing has happened to the order, so it writes no events.
    pub is_correction: bool,
    /// The chain time at which the generator must be derived again, even without a new fact.
    pub wake_at: Option<Timestamp>,
}

/// The stored parts that are still to be derived again, in the order of `validTo` and UID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revisit {
    pub from_valid_to: Timestamp,
    pub after_uid: OrderUid,
    pub to_valid_to: Timestamp,
}

impl DueWork {
    /// Adds to the parts that are to be derived again.
    pub fn revisit_between(&mut self, from_valid_to: Timestamp, to_valid_to: Timestamp) {
        let wanted = Revisit { from_valid_to, after_uid: OrderUid::default(), to_valid_to };
        let owed = self.revisit.unwrap_or(wanted);
        self.revisit = Some(Revisit { to_valid_to: to_valid_to.max(owed.to_valid_to), ..wanted.min(owed) });
    }

    pub fn revisit_all(&mut self) {
        self.revisit_between(Timestamp(0), Timestamp::NEVER);
    }

    /// Starts a new pass over the parts of the schedule.
    pub fn offer_parts_again(&mut self) {
        (self.written_parts, self.twin_orders_so_far) = (0, TwinOrders::default());
    }
}

/// How soon the contract is to be asked whether a generator is authorised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Watch {
    /// The generator's authorisation has never been read.
    First,
    /// The generator is active, or something suggests that it has come back.
    Often,
    /// The generator was removed, and its owner could create it again without an event.
    Removed,
    /// The generator ran out, and its owner could restart it without an event. These are many, so they have their own
    /// rotation.
    Finished,
}
