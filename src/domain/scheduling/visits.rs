//! What a chain's handlers share in memory to decide which generators to visit.

use std::collections::BTreeSet;

use super::{
    active::{ChangeCursor, GeneratorRow, Group},
    checks::CheckScheduler,
};
use crate::domain::ids::EventId;

/// It is loaded once, and then follows the rows that change, so a block costs nothing for the generators that do not.
#[derive(Default)]
pub struct Visits {
    /// The last change that was taken in. `None` before the first load.
    pub cursor: Option<ChangeCursor>,
    pub active: Group,
    /// A group of their own, so that a crowd of other generators does not slow their polls.
    pub polled: Group,
    pub never_polled: BTreeSet<EventId>,
    pub checks: CheckScheduler,
}

impl Visits {
    pub fn update(&mut self, rows: &[GeneratorRow]) {
        while let Some(id) = self.active.one_too_many() {
            self.remove(&id);
        }
        for row in rows {
            let id = &row.event_id;
            if !row.is_active {
                self.remove(id);
                continue;
            }
            self.active.insert(row);
            if row.is_polled {
                self.polled.insert(row);
                self.never_polled.extend(row.was_never_polled.then(|| id.clone()));
            } else {
                self.polled.remove(id);
                self.never_polled.remove(id);
            }
            if row.is_checkable {
                self.checks.insert(id, row.owner);
            } else {
                self.checks.remove(id);
            }
        }
    }

    /// For a generator that has ended, or whose row a reorg has deleted.
    pub fn remove(&mut self, id: &EventId) {
        self.active.remove(id);
        self.polled.remove(id);
        self.never_polled.remove(id);
        self.checks.remove(id);
    }
}
