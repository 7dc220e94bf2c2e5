//! A store in memory. Like Postgres it hands over only what is asked for, and refuses a write that was not read first.

mod filters;

use std::{
    any::{Any, TypeId},
    cell::RefCell,
    collections::{BTreeMap, BTreeSet, HashMap},
    convert::Infallible,
    rc::Rc,
};

use alloy::primitives::Address;
use filters::Selects;
use futures_util::FutureExt;

use crate::domain::{
    chain::blocks::BlockRange,
    generator::{
        Generator, GeneratorState, Watch,
        budgets::{self, Usage},
        tally::Tally,
        traces::OrderTrace,
    },
    ids::{BlockNumber, EventId, Timestamp, WallTime},
    ledger::{
        BlockChanges, ChainRecord, Change, ChangeKind, Edit, EventKey, FlashLoanRecord, LogEntry, OrderEvents,
        PastEvent, Policy, Queries, Record, Table, TimeSpan, commit,
    },
    orderbook::listing::OrderStatus,
    part::{Part, job::Queue},
};

type Records<R> = Rc<BTreeMap<<R as Record>::Key, R>>;

#[derive(Default)]
pub struct Store {
    pub chain: ChainRecord,
    pub log: RefCell<Vec<LogEntry>>,
    /// Each value is the [`Records`] of one type.
    tables: RefCell<HashMap<TypeId, Box<dyn Any>>>,
    /// The times of blocks, for telling which owners were alive.
    block_times: RefCell<BTreeMap<BlockNumber, Timestamp>>,
}

impl Store {
    /// Applies a change as the product's writer does. True if a `Continue` is owed.
    pub fn write(&mut self, mut change: &Change, policy: Policy<'_>, now: WallTime) -> bool {
        loop {
            let Some(Ok(outcome)) = commit(self, &self.chain, change, policy, now).now_or_never() else {
                unreachable!("nothing in memory waits")
            };
            self.chain = outcome.chain;
            if outcome.took_the_change {
                change = &Change::Continue;
                if self.chain.removal.is_none() {
                    self.check_totals();
                    return outcome.is_unfinished;
                }
            }
        }
    }

    pub fn all<R: Record>(&self) -> Records<R> {
        self.with_table(|records: &mut Records<R>| records.clone())
    }

    fn with_table<R: Record, T>(&self, work: impl FnOnce(&mut Records<R>) -> T) -> T {
        let mut tables = self.tables.borrow_mut();
        let table = tables.entry(TypeId::of::<R>()).or_insert_with(|| Box::new(Records::<R>::default()));
        work(table.downcast_mut().unwrap())
    }

    fn states<T>(&self, wanted: impl Fn(&GeneratorState) -> Option<T>) -> Vec<T> {
        self.all::<Generator>().values().filter_map(|generator| wanted(&generator.state)).collect()
    }

    pub fn alive_in(&self, range: BlockRange) -> Vec<Address> {
        let time = self.block_times.borrow().range(..=range.first).next_back().map_or(Timestamp(1), |(_, time)| *time);
        let alive = self.states(|state| {
            let is_alive = state.block_number <= range.last
                && state.removed_block().is_none_or(|block| block >= range.first)
                && state.schedule.alive_until >= time;
            is_alive.then_some(state.owner)
        });
        Vec::from_iter(BTreeSet::from_iter(alive))
    }

    /// Recounts each generator's totals from its parts. The ledger only adjusts them, so a mistake would stay for good.
    fn check_totals(&self) {
        let (parts, mut recount) = (self.all::<Part>(), BTreeMap::<_, Tally>::new());
        parts.values().for_each(|part| recount.entry(&part.generator_id).or_default().add(Tally::of(part)));
        for (id, generator) in self.all::<Generator>().iter() {
            assert_eq!(generator.state.tally, recount.remove(id).unwrap_or_default(), "the totals of {id}");
        }
        assert!(recount.is_empty(), "parts have outlived {recount:?}");
        for (uid, events) in self.all::<OrderEvents>().iter() {
            assert_eq!(events.matched, parts.contains_key(uid), "whether the events of {uid} are public");
        }
    }
}

impl<R: Record<Filter: Selects<R>>> Table<R> for Store {
    async fn get(&self, keys: &[R::Key]) -> Result<Vec<R>, Infallible> {
        let all = self.all::<R>();
        Ok(keys.iter().filter_map(|key| all.get(key)).cloned().collect())
    }

    async fn select(&self, filter: &R::Filter, limit: usize) -> Result<Vec<R>, Infallible> {
        Ok(filter.select(Vec::from_iter(self.all::<R>().values()), limit, self).into_iter().cloned().collect())
    }

    async fn save(&self, edits: &[Edit<'_, R>]) -> Result<(), Infallible> {
        self.with_table(|records: &mut Records<R>| {
            let records = Rc::make_mut(records);
            for &(before, after) in edits {
                let stored = records.remove(&before.or(after).unwrap().key());
                assert!(stored.as_ref() == before, "a record was written without being read");
                let mut after = after.cloned();
                if let Some(generator) = after.as_mut().and_then(|it| (it as &mut dyn Any).downcast_mut::<Generator>())
                {
                    (generator.new_creation, generator.new_decoding) = (None, None);
                }
                records.extend(after.map(|after| (after.key(), after)));
            }
        });
        Ok(())
    }
}

impl Queries for Store {
    type Error = Infallible;

    async fn known_owners(&self, owners: &[Address]) -> Result<BTreeMap<Address, bool>, Infallible> {
        let mut found = self.states(|it| owners.contains(&it.owner).then_some((it.owner, it.schedule.needs_history)));
        found.sort();
        Ok(found.into_iter().collect())
    }

    async fn owners_alive(&self, range: BlockRange) -> Result<Vec<Address>, Infallible> {
        Ok(self.alive_in(range))
    }

    async fn owners_of_active_polled(&self) -> Result<Vec<Address>, Infallible> {
        let is_active = |state: &GeneratorState| matches!(state.watch, Some(Watch::First | Watch::Often));
        Ok(self.states(|state| (is_active(state) && state.schedule.needs_history).then_some(state.owner)))
    }

    async fn usages(
        &self,
        owners: &BTreeMap<Address, TimeSpan>,
        chain: Option<TimeSpan>,
    ) -> Result<Vec<Usage>, Infallible> {
        Ok(self.states(|state| {
            let GeneratorState { owner, block_timestamp, owner_limit, over_chain_budget, .. } = *state;
            let (event_id, wanted_parts) = (state.event_id.clone(), state.schedule.wanted_parts);
            let spans = [owners.get(&owner).copied(), chain.filter(|_| budgets::counts_against_chain(wanted_parts))];
            let is_wanted = spans.into_iter().flatten().any(|(first, last)| (first..=last).contains(&block_timestamp));
            is_wanted.then_some(Usage {
                event_id,
                owner,
                block_timestamp,
                wanted_parts,
                owner_limit,
                over_chain_budget,
            })
        }))
    }

    async fn order_traces(&self, generators: &[EventId]) -> Result<Vec<OrderTrace>, Infallible> {
        let parts = self.all::<Part>();
        let traces = parts.values().filter(|part| generators.contains(&part.generator_id)).map(OrderTrace::of);
        Ok(traces.filter(|trace| trace.posted_at.is_some() || trace.invalidated_in.is_some()).collect())
    }

    async fn event_times(&self, blocks: &[BlockNumber]) -> Result<BTreeMap<BlockNumber, Timestamp>, Infallible> {
        let mut times = BTreeMap::new();
        for events in self.all::<OrderEvents>().values() {
            let trades = events.trades().filter(|_| events.matched).map(|it| (it.block_number, it.block_timestamp));
            let all = trades.chain(events.invalidations.iter().map(|it| (it.block_number, it.block_timestamp)));
            times.extend(all.filter_map(|(block, time)| Some((block, time.filter(|_| blocks.contains(&block))?))));
        }
        Ok(times)
    }

    async fn last_events(&self, keys: &[EventKey]) -> Result<Vec<PastEvent>, Infallible> {
        let (log, keys) = (self.log.borrow(), BTreeSet::from_iter(keys));
        let events = log.iter().filter_map(|entry| Some((entry, entry.event.as_ref()?)));
        let last = BTreeMap::from_iter(events.filter(|(_, it)| keys.contains(&it.key)).map(|both| (&both.1.key, both)));
        let past = last.into_values().map(|(entry, event)| PastEvent {
            key: event.key.clone(),
            sequence: entry.sequence,
            kind: entry.kind,
            generator_id: entry.generator_id.clone(),
            order_uid: entry.order_uid,
            owner: event.owner,
            resolved_owner: event.resolved_owner,
            data: event.data.clone(),
        });
        Ok(past.collect())
    }

    async fn orphaned_events(&self, limit: usize) -> Result<Vec<EventKey>, Infallible> {
        let log = self.log.borrow();
        let last = BTreeMap::from_iter(log.iter().filter_map(|entry| Some((&entry.event.as_ref()?.key, entry))));
        let is_orphaned = |entry: &LogEntry| {
            let (block, uid) = (entry.event.as_ref().unwrap().block_number, entry.order_uid.unwrap_or_default());
            match entry.kind {
                ChangeKind::Retracted => false,
                ChangeKind::FlashLoanTraded => {
                    self.all::<FlashLoanRecord>().get(&uid).is_none_or(|record| record.loan.block_number != block)
                }
                ChangeKind::PartTraded => {
                    self.all::<OrderEvents>().get(&uid).is_none_or(|it| it.trades().all(|it| it.block_number != block))
                }
                _ => {
                    let may_have_it = |Generator { state, .. }: &Generator| {
                        entry.order_uid.is_none() || state.wants_history || state.tally.unasked_count > 0
                    };
                    let (generators, parts) = (self.all::<Generator>(), self.all::<Part>());
                    let (generator, part) = (generators.get(entry.generator_id.as_ref().unwrap()), parts.get(&uid));
                    let is_back = generator.is_some_and(|it| it.is_running() && it.state.tally.unasked_count == 0);
                    let can_trade_again = |part: &Part| {
                        generators[&part.generator_id].public.end.is_none()
                            && part.job.is_none_or(|job| job.queue != Some(Queue::First))
                            && part.state.status != Some(OrderStatus::Cancelled)
                    };
                    entry.kind == ChangeKind::Cancelled && is_back
                        || entry.kind == ChangeKind::PartCancelled && part.is_some_and(can_trade_again)
                        || !generator.is_some_and(may_have_it) && part.is_none()
                }
            }
        };
        Ok(last.into_iter().filter(|(_, entry)| is_orphaned(entry)).map(|(key, _)| key.clone()).take(limit).collect())
    }

    async fn has_due_generators(&self) -> Result<bool, Infallible> {
        Ok(self.all::<Generator>().values().any(|generator| generator.state.has_due_work()))
    }

    /// Does nothing, because the simulation's clock never goes back.
    async fn forget_future_times(&self, _: WallTime) -> Result<(), Infallible> {
        Ok(())
    }

    async fn append_to_log(&self, entries: &[LogEntry]) -> Result<(), Infallible> {
        self.log.borrow_mut().extend_from_slice(entries);
        Ok(())
    }

    async fn save_chain(&self, _: &ChainRecord, _: &ChainRecord, blocks: &BlockChanges) -> Result<(), Infallible> {
        let mut times = self.block_times.borrow_mut();
        times.retain(|number, _| !blocks.lost.overlaps(BlockRange::single(*number)));
        let timed = blocks.kept.values().filter(|kept| kept.block.timestamp > Timestamp(0));
        times.extend(timed.map(|kept| (kept.block.number, kept.block.timestamp)));
        Ok(())
    }
}
