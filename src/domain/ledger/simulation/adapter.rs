//! Turns the store in memory into public rows and lists of work, as the product's SQL does.
//!
//! This file and the store are the only ones in the simulation that know how the ledger keeps its records.

use std::{collections::BTreeSet, time::Duration};

use alloy::primitives::Address;

use super::{
    rows::{End, EventRow, GeneratorRow, ObstacleRow, PartRow, Rows, Stamped},
    store::Store,
    world::{CHAIN, MOST_PRECOMPUTED_PARTS, REORG_WINDOW, small},
};
use crate::domain::{
    chain::blocks::{Block, BlockRange, Coverage, Source},
    generator::{Generator, GeneratorState, Watch, input::Rules, removal_search::RemovalSearch, summary::Figures},
    ids::{BlockNumber, EventId, OrderUid, WallTime},
    ledger::{Change, FlashLoanRecord, LogEntry, OrderEvents, Policy, Record},
    obstacles::obstacle::Obstacle,
    orderbook::owner_history::OwnerRecord,
    part::{
        Part,
        job::{Job, Queue},
    },
    scheduling::priority::LastCheck,
};

#[derive(Default)]
pub struct Index {
    store: Store,
}

/// A generator whose authorisation is to be read.
pub struct ToRead {
    pub id: EventId,
    pub is_active: bool,
    pub last_check: LastCheck,
}

/// What waits for one owner's history in the orderbook.
pub struct ToSearch {
    pub generators: Vec<EventId>,
    pub orders: Vec<OrderUid>,
}

impl Index {
    /// Makes one commit. True if the ledger has work left for a `Change::Continue`.
    pub fn write(&mut self, change: &Change, parts_per_commit: usize, now: WallTime) -> bool {
        let policy = Policy {
            chain: CHAIN,
            rules: Rules { max_precomputed_parts: MOST_PRECOMPUTED_PARTS as u32, read_all_histories: false },
            sources: &[Source::ComposableCow, Source::Trades].map(|source| (source, BlockNumber(0))).into(),
            finality_blocks: 10,
            reorg_window: Duration::from_secs(REORG_WINDOW),
            parts_per_commit,
        };
        self.store.write(change, policy, now)
    }

    pub fn head(&self) -> Option<Block> {
        self.store.chain.head
    }

    pub fn coverage(&self) -> &Coverage {
        &self.store.chain.coverage
    }

    pub fn rows(&self) -> Rows {
        let trades = self.select(|events: &OrderEvents| Some(OrderEvents::public_trades(Some(events)).to_vec()));
        let trades = trades.into_iter().flatten().map(|stored| {
            let key = (stored.trade.block_number.0, stored.trade.log_index);
            (key, Stamped { row: stored.trade, updated_at_block: stored.updated_at_block.0 })
        });
        let loans = self.select(|it: &FlashLoanRecord| Some((it.loan.order_uid, (it.loan.clone(), it.intent))));
        let obstacle_key = |obstacle: &Obstacle| (obstacle.generator_id.clone(), obstacle.kind, obstacle.since_block.0);
        Rows {
            generators: self.select(|it: &Generator| Some((it.id().clone(), generator_row(it)))).into_iter().collect(),
            parts: self.select(|part: &Part| Some((part.uid(), part_row(part)))).into_iter().collect(),
            trades: trades.collect(),
            obstacles: self.select(|it: &Obstacle| Some((obstacle_key(it), obstacle_row(it)))).into_iter().collect(),
            flash_loans: loans.into_iter().collect(),
        }
    }

    pub fn events_after(&self, sequence: u64) -> Vec<EventRow> {
        let log = self.store.log.borrow();
        log[log.partition_point(|entry| entry.sequence <= sequence)..].iter().filter_map(event_row).collect()
    }

    /// What `pick` gives for the records of one table, in the order of their keys.
    fn select<R: Record, T>(&self, pick: impl Fn(&R) -> Option<T>) -> Vec<T> {
        self.store.all::<R>().values().filter_map(pick).collect()
    }

    fn states<T>(&self, pick: impl Fn(&GeneratorState) -> Option<T>) -> Vec<T> {
        self.select(|generator: &Generator| pick(&generator.state))
    }

    pub fn to_read(&self) -> Vec<ToRead> {
        self.select(|generator: &Generator| {
            let GeneratorState { event_id, authorisations, schedule, check_after, watch, .. } = &generator.state;
            let last_check = LastCheck {
                period: authorisations.periods.last().copied(),
                check_after: *check_after,
                last_valid_to: schedule.last_valid_to,
                latest_valid_to: generator.state.latest_valid_to,
                ends_at: generator.state.terms.ends_at,
                part_range: schedule.part_ranges.last().copied(),
                cadence: schedule.cadence,
            };
            watch.map(|_| ToRead { id: event_id.clone(), is_active: generator.is_active(), last_check })
        })
    }

    pub fn undated_removals(&self) -> Vec<(EventId, RemovalSearch)> {
        self.select(|Generator { state, public, merkle_root, .. }: &Generator| {
            let before = state.authorisations.periods.iter().nth_back(1);
            let (first, last) = (before.map_or(state.block_number, |it| it.last_block.plus(1)), state.removed_block()?);
            let can_be_read =
                merkle_root.is_none() && state.authorisations.replaced_at.is_none() && state.terms.ends_at.is_some();
            (first < last && public.end?.is_estimate() && can_be_read)
                .then(|| (state.event_id.clone(), RemovalSearch::between(first, last)))
        })
    }

    pub fn to_poll(&self) -> Vec<EventId> {
        self.select(|it: &Generator| (it.is_active() && it.state.schedule.polled).then(|| it.id().clone()))
    }

    pub fn to_check_for_obstacles(&self) -> Vec<EventId> {
        self.select(|generator: &Generator| generator.is_active().then(|| generator.id().clone()))
    }

    pub fn to_ask_about(&self, now: WallTime) -> Vec<Job> {
        let is_due = |job: &Job| job.queue == Some(Queue::First) || job.due_at.is_some_and(|time| time <= now);
        self.select(|part: &Part| part.job.filter(is_due))
    }

    pub fn lacking_quotes(&self) -> Vec<OrderUid> {
        self.select(|part: &Part| (part.facts.book.is_some() && !part.facts.quote_is_known).then(|| part.uid()))
    }

    pub fn owners_to_search(&self, now: WallTime) -> BTreeSet<Address> {
        let stale = self.select(|record: &OwnerRecord| record.is_read_due(now).then_some(record.read.owner));
        let waiting = self.states(|state| state.wants_history.then_some(state.owner));
        stale.into_iter().chain(waiting).chain(self.searches().iter().map(OrderUid::owner)).collect()
    }

    /// The owners whose history is read now and then, with no particular reason.
    pub fn owners_in_rotation(&self) -> BTreeSet<Address> {
        let is_polled = |state: &GeneratorState| state.watch == Some(Watch::Often) && state.schedule.needs_history;
        self.states(|state| is_polled(state).then_some(state.owner)).into_iter().collect()
    }

    pub fn to_search(&self, owner: Address) -> ToSearch {
        let generators = self.states(|it| (it.owner == owner && it.wants_history).then(|| it.event_id.clone()));
        ToSearch { generators, orders: self.searches().into_iter().filter(|uid| uid.owner() == owner).collect() }
    }

    fn searches(&self) -> Vec<OrderUid> {
        self.select(|part: &Part| matches!(part.job?.queue?, Queue::Search | Queue::LastLook).then(|| part.uid()))
    }

    pub fn flash_loans_to_ask_about(&self, now: WallTime) -> Vec<OrderUid> {
        self.select(|record: &FlashLoanRecord| record.job.filter(|job| job.due_at <= now).map(|job| job.order_uid))
    }

    /// The owners, sorted, whose trades the product asks for in a scan of these past blocks.
    pub fn owners_to_scan(&self, range: BlockRange, owners_per_request: usize) -> Vec<Address> {
        let mut owners = BTreeSet::from_iter(self.store.alive_in(range));
        let room = owners.len().max(1).next_multiple_of(owners_per_request);
        let known = self.states(|state| (state.block_number <= range.last).then_some(state.owner));
        for owner in known.into_iter().rev().take(room) {
            if owners.len() < room {
                owners.insert(owner);
            }
        }
        Vec::from_iter(owners)
    }

    /// A generator whose owner was left out of the scan of some blocks, and turns out to matter there.
    pub fn to_scan_again(&self) -> Option<(EventId, Address, BlockRange)> {
        self.states(|state| Some((state.event_id.clone(), state.owner, state.unscanned?))).pop()
    }

    /// The blocks of trades and invalidations whose logs came without a time.
    pub fn blocks_without_a_time(&self) -> BTreeSet<BlockNumber> {
        let mut blocks = BTreeSet::new();
        for events in self.store.all::<OrderEvents>().values() {
            let trades = events.trades().filter(|_| events.matched).map(|it| (it.block_number, it.block_timestamp));
            let all = trades.chain(events.invalidations.iter().map(|it| (it.block_number, it.block_timestamp)));
            blocks.extend(all.filter(|(_, time)| time.is_none()).map(|(block, _)| block));
        }
        blocks
    }
}

fn generator_row(Generator { public, state, .. }: &Generator) -> Stamped<GeneratorRow> {
    let row = GeneratorRow {
        resolved_owner: public.resolved_owner,
        status: public.order_status,
        state: public.state,
        state_is_estimate: public.state_is_estimate,
        end: public.end.map(|end| End {
            at: end.at.0,
            is_estimate: end.is_estimate(),
            after: end.after.0,
            by: end.by.0,
        }),
        orders_held_by: public.orders_held_by.clone(),
        summary: serde_json::to_value(Figures::of(state)).unwrap(),
    };
    Stamped { row, updated_at_block: public.updated_at_block.0 }
}

fn part_row(part: &Part) -> Stamped<PartRow> {
    let row = PartRow {
        generator_id: part.generator_id.clone(),
        number: part.number,
        creation_date: part.creation_date.0,
        status: part.state.status,
        reason: part.state.status_reason,
        status_is_estimate: part.state.status_is_estimate,
        cause: part.cause,
        sold: part.state.executed_sell_amount.map(small),
        bought: part.state.executed_buy_amount.map(small),
        fee: part.state.executed_fee.map(small),
        fee_token: part.fee_token,
        quoted: part.quoted_amount.map(small),
    };
    Stamped { row, updated_at_block: part.updated_at_block.0 }
}

fn obstacle_row(obstacle: &Obstacle) -> Stamped<ObstacleRow> {
    let row = ObstacleRow {
        since: obstacle.since_timestamp.0,
        until_block: obstacle.until_block.map(|block| block.0),
        until: obstacle.until_timestamp.map(|time| time.0),
    };
    Stamped { row, updated_at_block: obstacle.updated_at_block.0 }
}

fn event_row(entry: &LogEntry) -> Option<EventRow> {
    let event = entry.event.as_ref()?;
    Some(EventRow {
        sequence: entry.sequence,
        kind: entry.kind,
        owner: event.owner,
        generator_id: entry.generator_id.clone(),
        order_uid: entry.order_uid,
        block_number: event.block_number.0,
        timestamp: event.timestamp.0,
        data: event.data.clone(),
        retracts: event.retracts,
    })
}
