//! Stands in for the actors: does the work that the store asks for, late, out of order, and more than once.

use std::{collections::BTreeMap, time::Duration};

use alloy::primitives::{Address, U256};
use fastrand::Rng;

use super::{
    store::Store,
    world::{CHAIN, SELL_AMOUNT, World},
};
use crate::domain::{
    chain::{
        blocks::{Block, BlockRange, Source},
        events::Handlers,
    },
    facts::{Answer, Authorisation, Covered, Facts, Head, OwnerRead, OwnerScan, Pass, Poll, Route, SignedOrder},
    generator::{Generator, Watch, plan::Rules, poll::NextPoll},
    ids::{Amount, BlockNumber, EventId, OrderUid, WallTime},
    ledger::{Change, Policy},
    orderbook::listing::{OrderStatus, Progress},
    part::Queue,
    scheduling::priority::LastCheck,
};

const SOURCES: [Source; 2] = [Source::ComposableCow, Source::Trades];

pub struct Indexer {
    pub store: Store,
    /// From this block on, each generator was read in every block.
    pub watched_from: BTreeMap<EventId, BlockNumber>,
    random: Rng,
    now: WallTime,
    is_unfinished: bool,
}

impl Indexer {
    pub fn start(seed: u64, world: &World) -> Self {
        let (store, watched_from) = Default::default();
        let mut indexer =
            Self { store, watched_from, random: Rng::with_seed(!seed), now: WallTime(world.now), is_unfinished: false };
        indexer.write(Change::Start);
        indexer.follow(world);
        indexer
    }

    fn write(&mut self, change: impl Into<Change>) {
        let policy = Policy {
            chain: CHAIN,
            rules: Rules { max_precomputed_parts: 1_000, read_all_histories: false },
            sources: &SOURCES.map(|source| (source, BlockNumber(0))).into(),
            handlers: &Handlers::new(),
            finality_blocks: 10,
            reorg_window: Duration::from_secs(100),
            retention: Duration::MAX,
            parts_per_commit: [4, 48, 3_000][self.random.usize(..3)],
        };
        let change = change.into();
        let repeats = matches!(change, Change::Facts(_)) && self.random.u8(..8) == 0;
        for _ in 0..=u8::from(repeats) {
            self.is_unfinished = self.store.write(&change, policy, self.now);
        }
    }

    fn head(&self) -> Block {
        self.store.rows.chain.head.unwrap_or_default()
    }

    pub fn unwind(&mut self, world: &World) {
        let ancestor = world.head().block;
        if ancestor.number < self.head().number {
            self.write(Change::Unwind(ancestor));
            self.watched_from.retain(|_, block| *block <= ancestor.number);
        }
    }

    /// Takes in the newest block, and does some of the work that is waiting.
    pub fn follow(&mut self, world: &World) {
        let block = world.head().block;
        self.now = WallTime(world.now);
        let range = BlockRange::single(block.number);
        let mut facts = registry(world, range);
        // A slow stream is left behind, to be caught up as history.
        if self.random.u8(..8) > 0 {
            facts.append(trades(world, range, None));
        }
        facts.heads.push(Head { block, after_gap: false });
        self.write(facts);
        let mut chores: [fn(&mut Self, &World) -> bool; 6] =
            [Self::scan_history, Self::scan_history, Self::scan_owners, Self::ask, Self::read_accounts, Self::go_on];
        self.random.shuffle(&mut chores);
        chores[..self.random.usize(..=6)].iter().for_each(|chore| _ = chore(self, world));
        self.watch(world);
        self.poll(world);
    }

    /// Works until nothing is left but orders that are asked about again and again.
    pub fn catch_up(&mut self, world: &mut World) {
        for _ in 0..3 {
            world.mine(70);
            self.follow(world);
            let chores =
                [Self::scan_history, Self::scan_owners, Self::go_on, Self::watch, Self::ask, Self::read_accounts];
            let rests = (0..300).any(|_| chores.map(|chore| chore(self, world)) == [false; 6]);
            assert!(rests, "the work never ends");
        }
    }

    fn go_on(&mut self, _: &World) -> bool {
        self.is_unfinished.then(|| self.write(Change::Continue)).is_some()
    }

    fn scan_history(&mut self, world: &World) -> bool {
        let (coverage, head) = (&self.store.rows.chain.coverage, self.head().number);
        let limits = [head, coverage.complete_up_to(Source::ComposableCow, head)];
        let has_start = coverage.missing(Source::ComposableCow, BlockNumber(0)).hull().is_none();
        let gaps = SOURCES.into_iter().zip(limits).filter(|(source, _)| has_start || *source != Source::Trades);
        let gaps = gaps.flat_map(|(source, limit)| {
            Vec::from_iter(coverage.missing(source, limit).ranges().map(|gap| (source, gap)))
        });
        let Some((source, gap)) = self.random.choice(Vec::from_iter(gaps)) else { return false };
        let first = BlockNumber(self.random.u64(gap.first.0..=gap.last.0)).minus(8).max(gap.first);
        let (range, _) = BlockRange { first, ..gap }.split(self.random.u64(4..25));
        if source == Source::ComposableCow {
            self.write(registry(world, range));
        } else {
            // As in a world small enough for one request, owners with no order alive are asked for too.
            let known =
                self.store.rows.generators.values().filter(|generator| generator.state.block_number <= range.last);
            let mut owners = Vec::from_iter(known.map(|generator| generator.state.owner));
            owners.sort();
            self.write(trades(world, range, Some(owners)));
        }
        true
    }

    fn scan_owners(&mut self, world: &World) -> bool {
        let mut states = self.store.rows.generators.values().map(|generator| &generator.state);
        let Some((state, range)) = states.find_map(|state| Some((state, state.unscanned?))) else { return false };
        let owner_scans = vec![OwnerScan { generators: vec![state.event_id.clone()], range }];
        self.write(Facts { owner_scans, covered: Vec::new(), ..trades(world, range, Some(vec![state.owner])) });
        true
    }

    /// Those whose newest creation is known, each with its place among the programs.
    fn judgeable(&self, world: &World) -> Vec<(Generator, usize)> {
        let from = self.store.rows.chain.coverage.unbroken_from(Source::ComposableCow, self.head().number);
        let created = world.blocks.iter().filter(|mined| mined.block.number >= from).flat_map(|mined| &mined.created);
        created.filter_map(|(id, program)| Some((self.store.rows.generators.get(id)?.clone(), *program))).collect()
    }

    fn watch(&mut self, world: &World) -> bool {
        let Block { number: block_number, timestamp: block_timestamp, .. } = self.head();
        let mut authorisations = Vec::new();
        for (generator, program) in self.judgeable(world) {
            let (state, is_active) = (&generator.state, generator.is_active());
            self.watched_from.entry(state.event_id.clone()).or_insert(block_number);
            let word = world.programs[program].cabinet(&world.head().storage);
            let cabinet = word.filter(|_| state.outline.start.is_some()).map(|word| Amount(U256::from(word)));
            let read = Authorisation {
                event_id: state.event_id.clone(),
                authorised: word.is_some(),
                cabinet,
                block_number,
                block_timestamp,
            };
            let (stretch, last_valid_to) = (state.history.stretches.last().copied(), state.outline.last_valid_to);
            let (segment, cadence) = (state.outline.segments.last().copied(), state.outline.cadence);
            let last = LastCheck { stretch, check_after: state.check_after, last_valid_to, segment, cadence };
            authorisations.extend((state.watch.is_some() && last.is_outdated_by(&read, is_active)).then_some(read));
        }
        self.report(Facts { authorisations, ..Facts::default() })
    }

    fn poll(&mut self, world: &World) {
        let Block { number: block_number, timestamp: block_timestamp, .. } = self.head();
        let due = self
            .judgeable(world)
            .into_iter()
            .filter(|(g, _)| g.state.outline.polled && g.state.watch == Some(Watch::Often));
        let poll = |(generator, program): (Generator, usize)| Poll {
            tokens: None,
            event_id: generator.state.event_id,
            block_number,
            block_timestamp,
            next: NextPoll {
                last_poll_result: "success",
                next_check_block: block_number,
                next_check_timestamp: None,
                consecutive_try_next_block: 0,
            },
            never: None,
            exhausted: false,
            order: world.programs[program].open_order(&world.head().storage, world.now).map(|order| order.terms),
        };
        self.report(Facts { polls: due.map(poll).collect(), ..Facts::default() });
    }

    fn ask(&mut self, world: &World) -> bool {
        let jobs = self.store.rows.jobs.values();
        let due = jobs.filter(|job| job.queue == Some(Queue::First) || job.due_at.is_some_and(|time| time <= self.now));
        let facts = self.answers(world, due.map(|job| job.order_uid).collect(), Route::ByUids);
        self.report(facts)
    }

    fn read_accounts(&mut self, world: &World) -> bool {
        let (rows, head) = (&self.store.rows, self.head());
        let searches = || rows.jobs.values().filter(|job| matches!(job.queue, Some(Queue::Search | Queue::LastLook)));
        let waiting = || rows.generators.values().map(|generator| &generator.state).filter(|state| state.wants_history);
        let stale = rows.owners.values().filter(|record| record.stale.is_some()).map(|record| record.read.owner);
        let owners = stale.chain(waiting().map(|state| state.owner)).chain(searches().map(|job| job.order_uid.owner()));
        let Some(owner) = self.random.choice(Vec::from_iter(owners)) else { return false };

        let uids = world.book.keys().copied().chain(searches().map(|job| job.order_uid));
        let mut facts = self.answers(world, uids.filter(|uid| uid.owner() == owner).collect(), Route::Account);
        facts.backfilled = waiting().filter(|state| state.owner == owner).map(|state| state.event_id.clone()).collect();
        let (back_to, newest_order_at) = Default::default();
        let (began_block, began_at) = (head.number, head.timestamp);
        let pass = Pass {
            began_block,
            began_at,
            back_to,
            next_offset: 0,
            pages: 1,
            failures: 0,
            has_holes: false,
            newest_order_at,
        };
        facts.owner_reads.push(OwnerRead { owner, running: None, finished: Some(pass) });
        self.report(facts)
    }

    fn answers(&self, world: &World, uids: Vec<OrderUid>, route: Route) -> Facts {
        let mut facts = Facts::default();
        for order_uid in uids {
            let mut answer = Answer { fetched_at: self.now, ..Answer::empty(order_uid, route, self.head().timestamp) };
            if let Some(posted) = world.book.get(&order_uid) {
                let (sold, bought, invalidated) = world.settled(order_uid);
                let status = match () {
                    () if sold == SELL_AMOUNT => OrderStatus::Fulfilled,
                    () if invalidated => OrderStatus::Cancelled,
                    () if posted.order.closes < world.now => OrderStatus::Expired,
                    () => OrderStatus::Open,
                };
                let [executed_sell_amount, executed_buy_amount, executed_fee] =
                    [sold, bought, sold / 100].map(|amount| Some(Amount(U256::from(amount))));
                answer.progress = Some(Progress { status, executed_sell_amount, executed_buy_amount, executed_fee });
                answer.trusted = posted.order.closes + 100 < world.now;
                let (hash, created_at) = (world.programs[posted.program].hash, posted.block.timestamp);
                facts.signed_orders.push(SignedOrder { terms: posted.order.terms, hash, created_at, tokens: None });
            }
            facts.answers.push(answer);
        }
        facts
    }

    fn report(&mut self, facts: Facts) -> bool {
        (facts.count() > 0).then(|| self.write(facts)).is_some()
    }
}

fn events_in(world: &World, range: BlockRange) -> Facts {
    let mut facts = Facts::default();
    for mined in world.blocks.iter().filter(|mined| range.contains(mined.block.number)) {
        facts.append(mined.events.clone());
        facts.blocks.extend((mined.events.count() > 0).then_some(mined.block));
    }
    facts
}

fn registry(world: &World, range: BlockRange) -> Facts {
    let covered = vec![Covered { source: Source::ComposableCow, range, owners: None }];
    Facts { covered, trades: Vec::new(), invalidations: Vec::new(), ..events_in(world, range) }
}

fn trades(world: &World, range: BlockRange, owners: Option<Vec<Address>>) -> Facts {
    let Facts { mut trades, mut invalidations, .. } = events_in(world, range);
    let is_wanted = |uid: OrderUid| owners.as_ref().is_none_or(|owners| owners.contains(&uid.owner()));
    trades.retain(|trade| is_wanted(trade.order_uid));
    invalidations.retain(|event| is_wanted(event.order_uid));
    Facts {
        trades,
        invalidations,
        covered: vec![Covered { source: Source::Trades, range, owners }],
        ..Facts::default()
    }
}
