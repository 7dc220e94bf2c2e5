//! A generator's status, and which generator an order belongs to.

use serde::{Deserialize, Serialize};

use super::ids::{EventId, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GeneratorStatus {
    Active,
    Cancelled,
    Completed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FillStatus {
    None,
    Partial,
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndCause {
    Removed,
    CreatedAgain,
    RootReplaced,
}

/// `remove()` leaves no event, so the loss of an authorisation is only known to lie between two times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub cause: EndCause,
    /// It counts as authorised up to and including this time.
    pub after: Timestamp,
    /// It was no longer authorised at this time.
    pub by: Timestamp,
}

impl Ending {
    /// Whether the order lost a part of its window to this.
    pub fn cuts(&self, valid_to: Timestamp) -> bool {
        valid_to > self.after
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct EndFacts {
    pub created_at: Timestamp,
    pub authorised_at: Option<Timestamp>,
    pub removed_at: Option<Timestamp>,
    pub created_again_at: Option<Timestamp>,
    pub root_replaced_at: Option<Timestamp>,
    /// When the window of its last posted or filled order opened.
    pub last_order_at: Option<Timestamp>,
}

impl EndFacts {
    pub fn ending(&self) -> Option<Ending> {
        // On a tie the event wins, because it is what a later index of the same chain will find.
        let (by, cause) = [
            (self.root_replaced_at, EndCause::RootReplaced),
            (self.created_again_at, EndCause::CreatedAgain),
            (self.removed_at, EndCause::Removed),
        ]
        .into_iter()
        .filter_map(|(time, cause)| Some((time?, cause)))
        .min_by_key(|(time, _)| *time)?;
        let just_before = Timestamp(by.0.saturating_sub(1));
        let evidence = self.authorised_at.max(self.last_order_at).unwrap_or_default().max(self.created_at);
        let after = if cause == EndCause::RootReplaced { just_before } else { evidence.min(just_before) };
        Some(Ending { cause, after, by })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct GeneratorFacts {
    pub polled: bool,
    pub total_parts: u32,
    /// Whether every part has been written down.
    pub expanded: bool,
    pub alive_until: Timestamp,
    pub authorised_at: Option<Timestamp>,
    pub ending: Option<Ending>,
    pub never_reason: Option<String>,
    pub orders: u64,
    /// Orders that are terminal by the orderbook's word or by an event on chain.
    pub settled_orders: u64,
    pub fulfilled_orders: u64,
    pub any_sold: bool,
}

impl GeneratorFacts {
    /// The status and, unless it is `Active`, the `lastPollResult` that explains it.
    pub fn status(&self) -> (GeneratorStatus, Option<String>) {
        use GeneratorStatus::{Active, Cancelled, Completed};
        let scheduled = self.alive_until != Timestamp::NEVER && (self.polled || self.total_parts > 0);
        let authorised_at = self.ending.map(|ending| ending.after).or(self.authorised_at);
        // One that lost its later parts to a new creation has not seen them through.
        let holds_all = self.ending.is_none() || self.orders == u64::from(self.total_parts);
        let all_settled =
            !self.polled && self.expanded && holds_all && self.orders > 0 && self.settled_orders == self.orders;
        let (status, why) = if let Some(reason) = &self.never_reason {
            (Completed, format!("pollNever:{reason}"))
        } else if all_settled {
            (Completed, "precompute:allTerminal".into())
        } else if scheduled && authorised_at.is_some_and(|time| time > self.alive_until) {
            (Completed, "precompute:lastWindowClosed".into())
        } else if let Some(ending) = self.ending {
            let why = match ending.cause {
                EndCause::Removed if self.polled => "cancelled:SingleOrderNotAuthed",
                EndCause::Removed => "cancelled:removeMapping",
                EndCause::CreatedAgain => "cancelled:createdAgain",
                EndCause::RootReplaced => "cancelled:rootReplaced",
            };
            (Cancelled, why.into())
        } else {
            return (Active, None);
        };
        (status, Some(why))
    }

    pub fn fill_status(&self) -> Option<FillStatus> {
        if self.polled {
            None
        } else if self.total_parts > 0 && self.fulfilled_orders >= self.total_parts.into() {
            Some(FillStatus::Full)
        } else if self.any_sold || self.fulfilled_orders > 0 {
            Some(FillStatus::Partial)
        } else {
            Some(FillStatus::None)
        }
    }
}

/// A generator that yields some order. A UID holds no salt, so there can be several.
#[derive(Clone, Debug, Deserialize)]
pub struct Claimant {
    pub event_id: EventId,
    pub created_at: Timestamp,
    pub ending: Option<Ending>,
}

impl Claimant {
    /// The greatest wins: one that existed in time, then one still authorised, then the newest.
    pub fn claim(&self, valid_to: Timestamp) -> impl Ord + use<'_> {
        (self.created_at <= valid_to, !self.ending.is_some_and(|ending| ending.cuts(valid_to)), &self.event_id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removal_found_in_history_lies_just_after_the_last_order() {
        let facts = EndFacts {
            created_at: Timestamp(100),
            removed_at: Some(Timestamp(9_000)),
            last_order_at: Some(Timestamp(300)),
            ..Default::default()
        };
        let ending = facts.ending().unwrap();
        assert_eq!([299, 399].map(|valid_to| ending.cuts(Timestamp(valid_to))), [false, true]);
    }

    #[test]
    fn a_closed_schedule_completes_only_once_it_is_seen_authorised() {
        let running = GeneratorFacts {
            total_parts: 2,
            expanded: true,
            orders: 2,
            alive_until: Timestamp(500),
            ..Default::default()
        };
        let seen = |time| GeneratorFacts { authorised_at: Some(Timestamp(time)), ..running.clone() }.status().0;
        assert_eq!([seen(500), seen(501)], [GeneratorStatus::Active, GeneratorStatus::Completed]);

        let ending = Some(Ending { cause: EndCause::Removed, after: Timestamp(400), by: Timestamp(900) });
        assert_eq!(GeneratorFacts { ending, ..running.clone() }.status().0, GeneratorStatus::Cancelled);
        let handed_on = GeneratorFacts { ending, orders: 1, settled_orders: 1, ..running.clone() };
        assert_eq!(handed_on.status().0, GeneratorStatus::Cancelled);
        assert_eq!(GeneratorFacts { ending, settled_orders: 2, ..running }.status().0, GeneratorStatus::Completed);
    }
}
