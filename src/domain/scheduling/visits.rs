//! What a chain's handlers share in memory to decide which generators to visit.

use std::collections::BTreeSet;

use super::{
    active::{ChangeCursor, GeneratorRow, Group},
    checks::CheckScheduler,
};
use crate::domain::ids::EventId;

/// The active generators. The list is loaded once and then updated from changed rows, so unchanged ones cost nothing.
#[derive(Default)]
pub struct Visits {
    /// The last change that was applied. `None` before the first load.
    pub cursor: Option<ChangeCursor>,
    pub active: Group,
    /// The polled generators are a separate group, so that a crowd of other generators does not slow their polls.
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

    /// Forgets a generator that has ended, or whose row a reorg has deleted.
    pub fn remove(&mut self, id: &EventId) {
        self.active.remove(id);
        self.polled.remove(id);
        self.never_polled.remove(id);
        self.checks.remove(id);
    }
}
