//! Which generators to check for obstacles next.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    time::Duration,
};

use alloy::primitives::Address;

use super::priority::in_turns;
use crate::domain::{
    chain::blocks::Block,
    ids::{BlockNumber, Epoch, EventId, Timestamp},
    obstacles::{
        check_history::{CheckHistory, Timing},
        diagnosis::{ContractCall, Diagnosis, GeneratorToCheck},
        obstacle::Observation,
    },
};

/// A generator whose order opens within `SOON` is checked every `URGENT_BLOCKS` blocks. The others are checked every
/// `OTHERS_EVERY`.
const SOON: Duration = Duration::from_secs(3_600);
const URGENT_BLOCKS: u64 = 2;
const OTHERS_EVERY: Duration = Duration::from_secs(240);
/// Each costly check doubles the wait for the next, up to this many times.
const MOST_STRIKES: u32 = 8;
const COSTLY_PER_TURN: usize = 4;
/// First checks go in small batches, so that a new order does not wait long behind a flood of others.
const NEW_PER_TURN: usize = 250;
const NEW_PER_OWNER: usize = 100;
/// A batch of first checks is chosen among this many of the newest.
const NEW_CANDIDATES: usize = 2_000;
const MOST_AWAITING: usize = 40;
/// The calls of a generator's last check are kept for this many generators. The others take a few more requests.
const MOST_WITH_CALLS: usize = 4_000;

/// Generators of different classes never share a request, because one hostile contract can make a request fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CostClass {
    New,
    /// The generator's last check had no unusual cost.
    Proven,
    Costly,
}

#[derive(Default)]
pub struct CheckScheduler {
    epoch: Epoch,
    entries: HashMap<EventId, Entry>,
    /// The generators that have had no check yet.
    unchecked: BTreeSet<EventId>,
    /// The last few generators whose check waits for the orderbook. They are always candidates, because in a crowd
    /// their next turn would come long after the response.
    awaiting_orderbook: VecDeque<EventId>,
    /// The calls of recent checks, which the next check of the same generator is likely to need too.
    calls: HashMap<EventId, Vec<ContractCall>>,
    /// The final observations of generators that have ended, which are still to be written.
    last_observations: Vec<Observation>,
}

#[derive(Clone, Default)]
pub struct Entry {
    owner: Address,
    /// The block and time of its last check.
    checked: Option<(BlockNumber, Timestamp)>,
    /// The number of consecutive costly checks. `None` before the first check.
    strikes: Option<u32>,
    opens_at: Timestamp,
    /// The calls that the last check needed. Filled in only while the entry is out for a check.
    pub calls: Vec<ContractCall>,
    history: CheckHistory,
}

impl CheckScheduler {
    /// Switches to `epoch`. If it is new, earlier checks are forgotten, since they may have seen a branch that is gone.
    pub fn enter(&mut self, epoch: Epoch) {
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.last_observations.clear();
            for entry in self.entries.values_mut() {
                entry.checked = None;
                entry.history.forget_watching();
            }
        }
    }

    /// Adds a generator, unless it is already known.
    pub fn insert(&mut self, id: &EventId, owner: Address) {
        if !self.entries.contains_key(id) {
            self.entries.insert(id.clone(), Entry { owner, ..Entry::default() });
            self.unchecked.insert(id.clone());
        }
    }

    pub fn remove(&mut self, id: &EventId) {
        self.unchecked.remove(id);
        self.calls.remove(id);
        self.last_observations
            .extend(self.entries.remove(id).and_then(|entry| entry.history.last_observation(id.clone())));
    }

    pub fn take_last_observations(&mut self) -> Vec<Observation> {
        std::mem::take(&mut self.last_observations)
    }

    pub fn has_unchecked(&self) -> bool {
        !self.unchecked.is_empty()
    }

    /// The next batch of first checks. Owners take turns, and the newest go first.
    pub fn due_first(&self, cap: usize) -> HashMap<EventId, Entry> {
        let newest = self.unchecked.iter().rev().take(NEW_CANDIDATES).filter_map(|id| self.entries.get_key_value(id));
        let mut due = in_turns(newest.collect(), |(_, entry)| entry.owner);
        due.retain(|(turn, _)| *turn < NEW_PER_OWNER);
        self.take_turns(due, cap.min(NEW_PER_TURN))
    }

    /// Those of the `candidates` that are in `class` and due. Owners take turns, and the longest waiting go first.
    pub fn due(&self, class: CostClass, candidates: &[EventId], head: Block, cap: usize) -> HashMap<EventId, Entry> {
        let known = candidates.iter().chain(&self.awaiting_orderbook).filter_map(|id| self.entries.get_key_value(id));
        let mut due = Vec::from_iter(known.filter(|(_, entry)| entry.class() == class && entry.is_due(head)));
        due.sort_by_key(|(id, entry)| (entry.checked, *id));
        due.dedup_by_key(|(id, _)| *id);
        let limit = if class == CostClass::Costly { COSTLY_PER_TURN } else { cap };
        self.take_turns(in_turns(due, |(_, entry)| entry.owner), limit)
    }

    fn take_turns(&self, mut due: Vec<(usize, (&EventId, &Entry))>, limit: usize) -> HashMap<EventId, Entry> {
        due.sort_by_key(|(turn, _)| *turn);
        let with_calls =
            |id, entry: &Entry| Entry { calls: self.calls.get(id).cloned().unwrap_or_default(), ..entry.clone() };
        due.into_iter().take(limit).map(|(_, (id, entry))| (id.clone(), with_calls(id, entry))).collect()
    }

    /// Stores the entries after their check. If the epoch has changed meanwhile, they are dropped.
    pub fn put_back(&mut self, epoch: Epoch, entries: HashMap<EventId, Entry>) {
        if epoch != self.epoch {
            return;
        }
        if self.calls.len() >= MOST_WITH_CALLS {
            self.calls.clear();
        }
        self.awaiting_orderbook.retain(|id| !entries.contains_key(id));
        for (id, mut entry) in entries {
            let Some(known) = self.entries.get_mut(&id) else { continue };
            self.unchecked.remove(&id);
            if entry.history.awaits_orderbook {
                self.awaiting_orderbook.push_front(id.clone());
            }
            self.calls.insert(id, std::mem::take(&mut entry.calls));
            *known = entry;
        }
        self.awaiting_orderbook.truncate(MOST_AWAITING);
    }
}

impl Entry {
    fn class(&self) -> CostClass {
        match self.strikes {
            None => CostClass::New,
            Some(0) => CostClass::Proven,
            Some(_) => CostClass::Costly,
        }
    }

    /// Whether a new round has begun since the last check. All generators have the same rounds, so that they share
    /// requests.
    fn is_due(&self, head: Block) -> bool {
        let Some((block, time)) = self.checked else { return true };
        let (blocks, seconds) = (URGENT_BLOCKS << self.strikes.unwrap_or(0), OTHERS_EVERY.as_secs());
        let is_urgent = self.opens_at <= head.timestamp.plus(SOON);
        let blocks = if self.history.awaits_orderbook && self.strikes == Some(0) { 1 } else { blocks };
        head.number.0 / blocks > block.0 / blocks && (is_urgent || head.timestamp.0 / seconds > time.0 / seconds)
    }

    /// Records a check. Returns the observation to store, if there is one.
    pub fn note(
        &mut self,
        subject: &GeneratorToCheck,
        mut diagnosis: Diagnosis,
        timing: Timing,
    ) -> Option<Observation> {
        let strikes = if diagnosis.is_costly { (self.strikes.unwrap_or(0) + 1).min(MOST_STRIKES) } else { 0 };
        self.checked = Some((subject.head.number, subject.head.timestamp));
        (self.strikes, self.opens_at) = (Some(strikes), diagnosis.opens_at);
        self.calls = std::mem::take(&mut diagnosis.calls);
        self.history.note(subject, diagnosis, timing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_order_is_checked_before_a_floods_backlog_and_then_all_of_that_is() {
        let (mut scheduler, id) = (CheckScheduler::default(), |number: u32| EventId(format!("{number:09}").into()));
        for number in 0..=3_000_u32 {
            scheduler.insert(&id(number), Address::left_padding_from(&number.to_be_bytes()));
        }
        assert!(scheduler.due_first(1_000).contains_key(&id(3_000)));
        let mut checked = 0;
        while scheduler.has_unchecked() {
            let batch = scheduler.due_first(1_000);
            checked += batch.len();
            scheduler.put_back(Epoch::default(), batch);
        }
        assert_eq!(checked, 3_001);
    }
}
