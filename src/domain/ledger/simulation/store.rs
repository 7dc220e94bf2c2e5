//! A store in memory. Like Postgres it hands over only what is asked for, so a rule that reads more finds nothing.

use std::collections::{BTreeMap, BTreeSet};

use crate::domain::{
    chain::blocks::BlockRange,
    generator::{
        Generator, GeneratorState, Watch,
        budgets::{self, Usage},
        tally::Tally,
    },
    ids::{BlockNumber, OrderUid, Timestamp, WallTime},
    ledger::{Change, ChangeKind, Edit, Effects, Key, LogEntry, OrderEvents, PastEvent, Policy, Records, apply},
    part::{Origin, Part},
};

#[derive(Default)]
pub struct Store {
    pub rows: Records,
    pub log: Vec<LogEntry>,
    /// The times of blocks, for telling which owners were alive.
    pub block_times: BTreeMap<BlockNumber, Timestamp>,
}

impl Store {
    /// True if a `Continue` is owed.
    pub fn write(&mut self, change: &Change, policy: Policy<'_>, now: WallTime) -> bool {
        let mut records = Records { chain: self.rows.chain.clone(), ..Records::default() };
        let effects = loop {
            match apply(&records, change, policy, now) {
                Ok(effects) => break effects,
                Err(wanted) => wanted.0.into_iter().for_each(|key| self.load(key, &mut records)),
            }
        };
        let has_more = effects.has_more_to_do;
        self.check_what_clients_are_told(&effects);
        self.save(effects);
        self.check_tallies();
        has_more || self.rows.generators.values().any(|generator| generator.state.has_parts_to_sweep())
    }

    pub fn owners_alive(&self, range: BlockRange) -> Vec<alloy::primitives::Address> {
        let time = self.block_times.range(..=range.first).next_back().map_or(Timestamp(1), |(_, time)| *time);
        let alive = |state: &&GeneratorState| {
            state.block_number <= range.last
                && state.removed_block().is_none_or(|block| block >= range.first)
                && state.outline.alive_until >= time
        };
        let states = self.rows.generators.values().map(|generator| &generator.state);
        Vec::from_iter(states.filter(alive).map(|state| state.owner).collect::<BTreeSet<_>>())
    }

    fn load(&self, key: Key, into: &mut Records) {
        let rows = &self.rows;
        let wants_generator = |g: &Generator| match &key {
            Key::Generator(id) => g.state.event_id == *id,
            Key::Namesakes(owner, hash, _) => (g.state.owner, g.hash) == (*owner, *hash),
            Key::GeneratorsOf(owner) => g.state.owner == *owner,
            Key::Leaves(owner, root) => (g.state.owner, g.merkle_root) == (*owner, Some(*root)),
            Key::Sharers(owner) => g.state.owner == *owner && g.state.shares_orders,
            Key::CabinetUsers(owner, block, _) => {
                g.state.owner == *owner && g.state.block_number <= *block && g.state.outline.start.is_some()
            }
            Key::Unswept(_) => g.state.has_parts_to_sweep(),
            Key::GeneratorsAfter(id, _) => g.state.event_id > *id,
            Key::EventsIn(range) => range.contains(g.state.block_number),
            Key::SeenAfter(block) => {
                g.state.last_block() > *block || g.is_active() && g.polling.last_check_block > Some(*block)
            }
            _ => false,
        };
        if !matches!(key, Key::Part(_) | Key::OrderEvents(_) | Key::CachedAnswer(_)) {
            copy(&rows.generators, &mut into.generators, wants_generator);
        }

        let wants_part = |part: &&Part| match &key {
            Key::Part(uid) => part.uid() == *uid,
            Key::PartsOf(id) => part.generator_id == *id,
            Key::PostedParts(id) => part.generator_id == *id && (part.is_posted() || part.origin == Origin::Orderbook),
            Key::UnlistedParts(id, after, _) => {
                part.generator_id == *id && part.book.is_none() && part.valid_to() > *after
            }
            Key::Revisit(id, slice, _) => {
                let is_ahead = (part.valid_to(), part.uid()) > (slice.from_valid_to, slice.after_uid);
                part.generator_id == *id && is_ahead && part.valid_to() <= slice.to_valid_to
            }
            Key::DueParts(time, trades_from, _) => rows.jobs.get(&part.uid()).is_some_and(|job| {
                job.wake_at.is_some_and(|at| at <= *time) && job.wake_from.is_none_or(|from| from >= *trades_from)
            }),
            Key::SeenAfter(block) => {
                part.closed_block.max(part.found_block) > Some(*block)
                    || rows.jobs.get(&part.uid()).is_some_and(|job| job.due_at.is_some())
            }
            _ => false,
        };
        let mut parts: Vec<_> = match &key {
            Key::Part(uid) => Vec::from_iter(rows.parts.get(uid)),
            Key::Generator(_) | Key::OrderEvents(_) | Key::CachedAnswer(_) | Key::KnownOwner(_) => Vec::new(),
            _ => rows.parts.values().filter(wants_part).collect(),
        };
        parts.sort_by_key(|part| (part.valid_to(), part.uid()));
        for part in parts.into_iter().take(if let Key::Revisit(.., most) = key { most } else { usize::MAX }) {
            into.parts.insert(part.uid(), part.clone());
            into.jobs.extend(rows.jobs.get(&part.uid()).map(|job| (part.uid(), *job)));
        }
        self.load_others(&key, into);
        into.loaded.insert(key);
    }

    fn load_others(&self, key: &Key, into: &mut Records) {
        let rows = &self.rows;
        let states = || rows.generators.values().map(|generator| &generator.state);
        let mut usages = |wanted: &dyn Fn(&GeneratorState) -> bool, first, last| {
            let within = states().filter(|state| wanted(state) && (first..=last).contains(&state.block_timestamp));
            into.usages.extend(within.map(|state| (state.event_id.clone(), usage(state))));
        };
        match *key {
            Key::OwnerUsage(owner, first, last) => usages(&|state| state.owner == owner, first, last),
            Key::ChainUsage(first, last) => {
                usages(&|state| budgets::counts_against_chain(state.outline.wanted_parts), first, last)
            }
            Key::OrderEvents(uid) => {
                into.order_events.extend(rows.order_events.get(&uid).map(|events| (uid, events.clone())))
            }
            Key::UnmatchedTrades(..) => copy(&rows.order_events, &mut into.order_events, |events| !events.matched),
            Key::Roots(owner, _) => copy(&rows.roots, &mut into.roots, |set| set.owner == owner),
            Key::Mapping(address) => copy(&rows.mappings, &mut into.mappings, |mapping| mapping.address == address),
            Key::Transaction(hash) => copy(&rows.transactions, &mut into.transactions, |known| known.hash == hash),
            Key::Token(address) => copy(&rows.tokens, &mut into.tokens, |token| token.address == address),
            Key::Schedule(id, epoch) => copy(&rows.schedules, &mut into.schedules, |known| known.key() == (id, epoch)),
            Key::SchedulesFor(owner, hash, _) => {
                copy(&rows.schedules, &mut into.schedules, |known| (known.owner, known.params_hash) == (owner, hash))
            }
            Key::Funding(id, range) => {
                let blocks = rows
                    .schedules
                    .values()
                    .filter(|known| known.schedule == id)
                    .map(|known| known.position.block_number);
                let previous = blocks.clone().filter(|block| *block < range.first).max().unwrap_or_default();
                let next = blocks.filter(|block| *block > range.last).min().unwrap_or(BlockNumber(u64::MAX));
                copy(&rows.schedules, &mut into.schedules, |known| {
                    known.schedule == id && (previous..=next).contains(&known.position.block_number)
                });
                copy(&rows.funding_events, &mut into.funding_events, |event| {
                    event.schedule == id && (range.first..=next).contains(&event.position.block_number)
                });
            }
            Key::LastEvent(ref claim) => {
                let mut events = self.log.iter().filter_map(|entry| Some((entry, entry.event.as_ref()?)));
                let past = events.rfind(|(_, event)| event.claim == *claim).map(|(entry, event)| PastEvent {
                    claim: claim.clone(),
                    sequence: entry.sequence,
                    kind: entry.kind,
                    generator_id: entry.generator_id.clone(),
                    order_uid: entry.order_uid,
                    owner: event.owner,
                    resolved_owner: event.resolved_owner,
                });
                into.last_events.extend(past.map(|past| (claim.clone(), past)));
            }
            Key::Owner(owner) => copy(&rows.owners, &mut into.owners, |record| record.read.owner == owner),
            Key::SeenAfter(block) => copy(&rows.owners, &mut into.owners, |record| record.last_block() > block),
            Key::KnownOwner(owner) => {
                let needs_history =
                    states().filter(|state| state.owner == owner).map(|state| state.outline.needs_history);
                into.known_owners.extend(needs_history.max().map(|any| (owner, any)));
            }
            Key::OwnersAlive(range) => drop(into.owners_alive.insert(range, self.owners_alive(range))),
            Key::OwnersOfActivePolled => {
                let active = states().filter(|state| matches!(state.watch, Some(Watch::First | Watch::Often)));
                into.owners_of_active_polled =
                    active.filter(|state| state.outline.needs_history).map(|state| state.owner).collect();
            }
            Key::EventsIn(range) => {
                copy(&rows.schedules, &mut into.schedules, |known| range.contains(known.position.block_number));
                copy(&rows.funding_events, &mut into.funding_events, |event| {
                    range.contains(event.position.block_number)
                });
                copy(&rows.roots, &mut into.roots, |set| range.contains(set.block_number));
                copy(&rows.mappings, &mut into.mappings, |mapping| range.contains(mapping.block_number));
                copy(&rows.transactions, &mut into.transactions, |known| range.contains(known.block_number));
                copy(&rows.order_events, &mut into.order_events, |events| {
                    events.trades.iter().any(|trade| range.contains(trade.block_number))
                        || events.invalidations.iter().any(|event| range.contains(event.block_number))
                });
            }
            _ => {}
        }
    }

    fn save(&mut self, effects: Effects<'_>) {
        let rows = &mut self.rows;
        rows.chain = effects.chain;
        save(&mut rows.generators, effects.generators, |generator| Some(generator.state.event_id.clone()));
        save(&mut rows.parts, effects.parts, |part| Some(part.uid()));
        save(&mut rows.jobs, effects.jobs, |job| Some(job.order_uid));
        save(&mut rows.order_events, effects.order_events, uid_of);
        rows.order_events.retain(|_, events| uid_of(events).is_some());
        save(&mut rows.roots, effects.roots, |set| Some(set.event_id.clone()));
        save(&mut rows.mappings, effects.mappings, |mapping| Some(mapping.address));
        save(&mut rows.transactions, effects.transactions, |known| Some(known.hash));
        save(&mut rows.owners, effects.owners, |record| Some(record.read.owner));
        save(&mut rows.tokens, effects.tokens, |token| Some(token.address));
        save(&mut rows.schedules, effects.schedules, |schedule| Some(schedule.key()));
        save(&mut rows.funding_events, effects.funding_events, |event| Some(event.key()));
        self.block_times.retain(|number, _| effects.lost_blocks.iter().all(|lost| !lost.contains(*number)));
        self.block_times.extend(effects.kept_blocks.values().map(|kept| (kept.block.number, kept.block.timestamp)));
        self.log.extend(effects.log);
    }

    /// A follower of `updatedAtBlock` hears of every change, and a subscriber of every loss.
    fn check_what_clients_are_told(&self, effects: &Effects<'_>) {
        let revision = effects.chain.revision;
        for Edit { before, after } in &effects.parts {
            if before.map(|part| part.state) == after.as_ref().map(|part| part.state) {
                continue;
            }
            assert!(revision > self.rows.chain.revision && after.iter().all(|part| part.revision == revision));
            let Some(part) = after.as_ref().or(*before) else { continue };
            let mut parents =
                effects.generators.iter().filter_map(|edit| edit.after.as_ref().or(edit.before).zip(Some(edit)));
            let (_, parent) = parents.find(|(generator, _)| generator.state.event_id == part.generator_id).unwrap();
            assert!(parent.after.iter().all(|generator| generator.public.revision == revision));
            let is_lost = before.is_some_and(|part| part.state.status.is_some())
                && after.iter().all(|part| part.state.status.is_none());
            let is_logged =
                |entry: &LogEntry| (entry.kind, entry.order_uid) == (ChangeKind::PartWithdrawn, Some(part.uid()));
            assert_eq!(is_lost, effects.log.iter().any(is_logged));
        }
    }

    fn check_tallies(&self) {
        let mut recount = BTreeMap::<_, Tally>::new();
        for part in self.rows.parts.values() {
            recount.entry(&part.generator_id).or_default().add(Tally::of(part, self.rows.jobs.get(&part.uid())));
        }
        for (id, generator) in &self.rows.generators {
            assert_eq!(generator.state.tally, recount.remove(id).unwrap_or_default(), "the tally of {id}");
        }
        assert!(recount.is_empty(), "parts have outlived {recount:?}");
        assert!(self.rows.jobs.keys().all(|uid| self.rows.parts.contains_key(uid)), "a job has outlived its part");
    }
}

fn copy<K: Ord + Clone, V: Clone>(from: &BTreeMap<K, V>, into: &mut BTreeMap<K, V>, wanted: impl Fn(&V) -> bool) {
    into.extend(from.iter().filter(|(_, value)| wanted(value)).map(|(key, value)| (key.clone(), value.clone())));
}

/// Fails where Postgres would: on a new record whose key is taken.
fn save<K: Ord, V>(table: &mut BTreeMap<K, V>, edits: Vec<Edit<'_, V>>, key: impl Fn(&V) -> Option<K>) {
    for Edit { before, after } in edits {
        before.and_then(&key).and_then(|key| table.remove(&key));
        if let Some((key, after)) = after.and_then(|after| Some((key(&after)?, after))) {
            assert!(table.insert(key, after).is_none(), "a record was written without being read");
        }
    }
}

fn uid_of(events: &OrderEvents) -> Option<OrderUid> {
    events.trades.first().map(|trade| trade.order_uid).or(events.invalidations.first().map(|event| event.order_uid))
}

fn usage(state: &GeneratorState) -> Usage {
    let GeneratorState { owner, block_timestamp, owner_limit, over_chain_budget, .. } = *state;
    let (event_id, wanted_parts) = (state.event_id.clone(), state.outline.wanted_parts);
    Usage { event_id, owner, block_timestamp, wanted_parts, owner_limit, over_chain_budget }
}
