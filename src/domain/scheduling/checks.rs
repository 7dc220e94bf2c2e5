//! Which active generators to diagnose next, and which of the results are worth a write.
//!
//! Its memory is of one process. What it loses in a restart counts as unwatched.

use std::{collections::HashMap, time::Duration};

use alloy::primitives::Address;

use super::priority::in_turns;
use crate::domain::{
    chain::blocks::Block,
    ids::{Epoch, EventId, Timestamp},
    obstacles::{
        check_history::{CheckHistory, Timing},
        diagnosis::{Call, Diagnosis, Subject},
        obstacle::Observation,
    },
};

/// Generators beyond this many are not diagnosed.
pub const MOST_GENERATORS: usize = 20_000;
/// A generator whose order opens within this time is urgent, and is looked at every so many blocks.
const SOON: Duration = Duration::from_secs(3_600);
const URGENT_BLOCKS: u64 = 2;
const OTHERS_EVERY: Duration = Duration::from_secs(240);
/// Each costly look doubles the wait for the next, up to this many times.
const MOST_STRIKES: u32 = 8;
const COSTLY_PER_TURN: usize = 4;
const NEW_PER_OWNER: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    New,
    /// Its last look cost no more than any other's.
    Proven,
    Costly,
}

#[derive(Default)]
pub struct Rota {
    epoch: Epoch,
    entries: HashMap<EventId, Entry>,
}

#[derive(Clone, Default)]
pub struct Entry {
    owner: Address,
    looked: Option<Block>,
    /// `None` before its first look.
    strikes: Option<u32>,
    opens_at: Timestamp,
    /// Those of its last look, which the next is likely to need too.
    pub calls: Vec<Call>,
    history: CheckHistory,
}

impl Rota {
    /// What was seen in another epoch may have been on a lost branch.
    pub fn enter(&mut self, epoch: Epoch) {
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            for entry in self.entries.values_mut() {
                entry.looked = None;
                entry.history.forget_watching();
            }
        }
    }

    /// Takes the active generators with their owners. Gives how long those that have ended were watched.
    pub fn enrol(&mut self, active: Vec<(EventId, Address)>) -> Vec<Observation> {
        let mut ended = std::mem::take(&mut self.entries);
        for (id, owner) in active {
            let entry = ended.remove(&id).unwrap_or_else(|| Entry { owner, ..Entry::default() });
            self.entries.insert(id, entry);
        }
        ended.into_iter().filter_map(|(id, entry)| entry.history.last_observation(id)).collect()
    }

    /// Owners take turns, and each one's longest waiting goes first.
    pub fn due(&self, standing: Standing, head: Block, limit: usize) -> HashMap<EventId, Entry> {
        let mut due: Vec<_> = self.entries.iter().filter(|(_, e)| e.standing() == standing && e.is_due(head)).collect();
        due.sort_by_key(|(id, entry)| (entry.looked.map(|block| block.number), *id));
        let mut due = in_turns(due, |(_, entry)| entry.owner);
        due.retain(|(turn, _)| standing != Standing::New || *turn < NEW_PER_OWNER);
        due.sort_by_key(|(turn, _)| *turn);
        let limit = if standing == Standing::Costly { COSTLY_PER_TURN } else { limit };
        due.into_iter().take(limit).map(|(_, (id, entry))| (id.clone(), entry.clone())).collect()
    }

    pub fn put_back(&mut self, epoch: Epoch, entries: HashMap<EventId, Entry>) {
        for (id, entry) in entries.into_iter().filter(|_| epoch == self.epoch) {
            self.entries.entry(id).and_modify(|known| *known = entry);
        }
    }
}

impl Entry {
    fn standing(&self) -> Standing {
        self.strikes.map_or(Standing::New, |strikes| if strikes == 0 { Standing::Proven } else { Standing::Costly })
    }

    /// Time is cut into rounds that are the same for all, so that those who are due share a request.
    fn is_due(&self, head: Block) -> bool {
        let Some(looked) = self.looked else { return true };
        let (blocks, seconds) = (URGENT_BLOCKS << self.strikes.unwrap_or(0), OTHERS_EVERY.as_secs());
        let is_urgent = self.opens_at <= head.timestamp.plus(SOON);
        let blocks = if self.history.awaits_orderbook && self.strikes == Some(0) { 1 } else { blocks };
        head.number.0 / blocks > looked.number.0 / blocks
            && (is_urgent || head.timestamp.0 / seconds > looked.timestamp.0 / seconds)
    }

    /// Takes in a check. Gives what is to be written of it, if anything.
    pub fn note(&mut self, subject: &Subject, mut diagnosis: Diagnosis, timing: Timing) -> Option<Observation> {
        let strikes = if diagnosis.is_costly { (self.strikes.unwrap_or(0) + 1).min(MOST_STRIKES) } else { 0 };
        (self.looked, self.strikes, self.opens_at) = (Some(subject.head), Some(strikes), diagnosis.opens_at);
        self.calls = std::mem::take(&mut diagnosis.calls);
        self.history.note(subject, diagnosis, timing)
    }
}
