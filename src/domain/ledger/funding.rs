//! Records the pollers' events, in whatever order they are found, and links each schedule to its generator.

use std::collections::{BTreeMap, BTreeSet};

use alloy::primitives::{Address, B256};

use super::{ChangeKind, Draft, Key, LoggedRow, Wanted, creations::MOST_NAMESAKES};
use crate::domain::{
    chain::blocks::BlockRange,
    facts::Facts,
    ids::{Amount, BlockNumber},
    obstacles::funding::{FundingEvent, FundingSchedule, LogPosition, ScheduleId},
};

/// Anyone can register schedules for an order. Only this many of the oldest follow a later creation of it.
pub(super) const MOST_LINKED: usize = 1_000;

/// For each id, the blocks in which its events have changed.
type Touched = BTreeMap<ScheduleId, BlockRange>;

fn touched(events: impl Iterator<Item = (ScheduleId, LogPosition)>) -> Touched {
    let mut touched = Touched::new();
    for (id, LogPosition { block_number, .. }) in events {
        let range = touched.entry(id).or_insert(BlockRange::single(block_number));
        *range = BlockRange { first: range.first.min(block_number), last: range.last.max(block_number) };
    }
    touched
}

impl Draft<'_> {
    pub(super) fn record_funding(&mut self, facts: &Facts) -> Result<(), Wanted> {
        let registered = facts.registrations.iter().map(|new| (new.schedule, new.position));
        let touched = touched(registered.chain(facts.funding_events.iter().map(FundingEvent::key)));
        let about = facts.registrations.iter().flat_map(|new| {
            [Key::Schedule(new.schedule, new.auth_epoch), Key::Namesakes(new.owner, new.params_hash, MOST_NAMESAKES)]
        });
        self.need(touched.iter().map(|(id, range)| Key::Funding(*id, *range)).chain(about))?;

        for new in &facts.registrations {
            if self.schedules.get(&new.key()).is_none() {
                self.schedules.set(new.key(), Some(new.clone()));
                self.effects.new_events += 1;
            }
        }
        // Another endpoint may give the same log another index.
        let content = |event: &FundingEvent| (event.schedule, event.position.block_number, event.order_digest);
        let stored = BTreeSet::from_iter(self.records.funding_events.values().map(content));
        for event in facts.funding_events.iter().filter(|event| !stored.contains(&content(event))) {
            self.funding_events.set(event.key(), Some(event.clone()));
            self.effects.new_events += 1;
        }
        facts.funding_blocks.iter().for_each(|block| self.keep_if_not_final(*block));
        touched.into_iter().for_each(|(id, range)| self.recount_funding(id, range));
        Ok(())
    }

    pub(super) fn retract_funding(&mut self, is_lost: impl Fn(BlockNumber) -> bool) -> Result<(), Wanted> {
        let schedules = self.records.schedules.values().filter(|known| is_lost(known.position.block_number));
        let events = self.records.funding_events.keys().filter(|(_, position)| is_lost(position.block_number));
        let touched =
            touched(schedules.clone().map(|lost| (lost.schedule, lost.position)).chain(events.clone().copied()));
        self.need(touched.iter().map(|(id, range)| Key::Funding(*id, *range)))?;
        schedules.for_each(|lost| self.schedules.set(lost.key(), None));
        events.for_each(|key| self.funding_events.set(*key, None));
        touched.into_iter().for_each(|(id, range)| self.recount_funding(id, range));
        Ok(())
    }

    /// Takes the events from `changed` up to the next registration away from the schedules that had them, and gives
    /// them to those that have them now. Earlier ones are not read, so a pull costs the same however many there were.
    fn recount_funding(&mut self, id: ScheduleId, changed: BlockRange) {
        let (first_epoch, from) =
            ((id, Amount::default()), LogPosition { block_number: changed.first, tx_index: 0, log_index: 0 });
        let by_position = |schedule: &FundingSchedule| (schedule.position, schedule.key());
        let stored = self.records.schedules.range(first_epoch..).take_while(|(key, _)| key.0 == id);
        let before = BTreeMap::from_iter(stored.map(|(_, schedule)| by_position(schedule)));
        let after = BTreeMap::from_iter(
            self.schedules.starting_at(&first_epoch, |key| key.0 == id).into_iter().map(by_position),
        );
        let end = before.keys().find(|position| position.block_number > changed.last).copied();
        let is_affected = |key: &(ScheduleId, LogPosition)| key.0 == id && end.is_none_or(|end| key.1 < end);
        let holder = |schedules: &BTreeMap<LogPosition, _>, position| {
            schedules.range(..position).next_back().map(|(_, key)| *key)
        };

        for (_, event) in self.records.funding_events.range((id, from)..).take_while(|(key, _)| is_affected(key)) {
            if let Some(schedule) = holder(&before, event.position).and_then(|key| self.schedules.edit(&key)) {
                schedule.pulled_amount.0 = schedule.pulled_amount.0.saturating_sub(event.amount.0);
                schedule.revoked_block = schedule.revoked_block.filter(|block| *block < changed.first);
            }
        }
        for event in self.funding_events.starting_at(&(id, from), is_affected) {
            if let Some(schedule) = holder(&after, event.position).and_then(|key| self.schedules.edit(&key)) {
                schedule.pulled_amount = schedule.pulled_amount.plus(event.amount);
                let revocation = event.order_digest.is_none().then_some(event.position.block_number);
                schedule.revoked_block = schedule.revoked_block.or(revocation);
            }
        }
    }

    /// A schedule funds the newest creation of its order. A Merkle leaf cannot be funded.
    pub(super) fn conclude_funding(&mut self) -> Result<(), Wanted> {
        let come_or_gone = self.generators.edited_keys().into_iter().filter_map(|id| {
            self.records.generators.get(&id).xor(self.generators.get(&id)).map(|g| (g.state.owner, g.hash))
        });
        let mut names = BTreeSet::from_iter(come_or_gone);
        self.need(names.iter().map(|(owner, hash)| Key::SchedulesFor(*owner, *hash, MOST_LINKED)))?;
        let name = |schedule: &FundingSchedule| (schedule.owner, schedule.params_hash);
        let new = self.schedules.edited().filter(|(key, _)| !self.records.schedules.contains_key(key));
        names.extend(new.map(|(_, schedule)| name(schedule)));
        let linked =
            Vec::from_iter(self.schedules.iter().map(|(key, s)| (*key, name(s))).filter(|(_, n)| names.contains(n)));
        self.need(linked.iter().map(|(_, (owner, hash))| Key::Namesakes(*owner, *hash, MOST_NAMESAKES)))?;

        let mut newest = BTreeMap::<(Address, B256), _>::new();
        for (id, generator) in self.generators.iter().filter(|(_, g)| !linked.is_empty() && g.merkle_root.is_none()) {
            let known = newest.entry((generator.state.owner, generator.hash)).or_insert(id);
            *known = id.max(*known);
        }
        for (key, name) in linked {
            self.schedules
                .edit(&key)
                .into_iter()
                .for_each(|row| row.generator_id = newest.get(&name).copied().cloned());
        }

        for key in self.schedules.changed_keys() {
            let stamp = self.stamp();
            match self.schedules.edit(&key) {
                Some(schedule) => (schedule.updated_at_block, schedule.revision) = stamp,
                None => {
                    self.log(ChangeKind::ScheduleWithdrawn, None, None).row = Some(LoggedRow::Schedule(key.0.id, key.1))
                }
            }
        }
        Ok(())
    }
}
