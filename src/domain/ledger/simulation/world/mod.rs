//! The truth: a chain and an orderbook, and all that happens there with or without an event.

mod market;
mod orderbook;
mod owners;
mod program;

use std::collections::{BTreeMap, BTreeSet};

use alloy::primitives::{Address, B256, U256};
use fastrand::Rng;
pub use orderbook::{APP_CODE, Orderbook, fee_for, fee_token};
pub use program::{BUY_AMOUNT, MOST_PRECOMPUTED_PARTS, Order, Program, SELL_AMOUNT, Shape, TOKENS};

use crate::domain::{
    chain::{blocks::Block, events::Trade},
    facts::Facts,
    ids::{Amount, BlockNumber, ChainId, EventId, OrderUid, Timestamp},
    obstacle_kind::ObstacleKind,
};

pub const CHAIN: ChainId = ChainId(100);
/// No reorg takes away a block that is this many seconds old.
pub const REORG_WINDOW: u64 = 100;

/// The contracts' storage after one block.
#[derive(Clone, Default)]
pub struct Storage {
    /// The authorised single orders by hash, each with its word in the cabinet.
    singles: BTreeMap<B256, u64>,
    /// Each owner's Merkle root, with its word in the cabinet.
    roots: BTreeMap<Address, (B256, u64)>,
    /// The hashes of the programs whose handler answers `PollNever`.
    pub given_up: BTreeSet<B256>,
    /// What is wrong with an owner's account. It blocks all of that owner's programs.
    defects: BTreeSet<(Address, ObstacleKind)>,
    /// The app data of the programs whose condition is not met.
    unmet_conditions: BTreeSet<B256>,
}

/// Programs are named by their place in [`World::programs`].
#[derive(Default)]
pub struct Mined {
    pub block: Block,
    pub storage: Storage,
    pub events: Facts,
    /// The generators made in this block, each with its program.
    pub created: Vec<(EventId, usize)>,
    /// The programs under whose signature an order traded in this block.
    pub traded: BTreeSet<usize>,
    /// What keeps each program from trading, from this block until the next.
    pub obstacles: BTreeSet<(usize, ObstacleKind)>,
}

/// What the settlement contract knows of one order.
#[derive(Default)]
pub struct Settled {
    pub trades: Vec<Trade>,
    pub invalidated_in: Option<Block>,
}

static UNTOUCHED: Settled = Settled { trades: Vec::new(), invalidated_in: None };

impl Settled {
    pub fn sold(&self) -> u64 {
        self.trades.iter().map(|trade| small(trade.sell_amount)).sum()
    }

    pub fn bought(&self) -> u64 {
        self.trades.iter().map(|trade| small(trade.buy_amount)).sum()
    }

    pub fn filled_at(&self) -> Option<u64> {
        self.trades.last().filter(|_| self.sold() == SELL_AMOUNT).map(time_of)
    }

    /// When it was filled or invalidated.
    pub fn spent_at(&self) -> Option<u64> {
        self.filled_at().or(self.invalidated_in.map(|block| block.timestamp.0))
    }
}

pub fn amount(value: u64) -> Amount {
    Amount(U256::from(value))
}

pub fn small(amount: Amount) -> u64 {
    amount.0.to()
}

pub fn time_of(trade: &Trade) -> u64 {
    trade.block_timestamp.expect("the world's trades have a time").0
}

pub struct World {
    pub random: Rng,
    pub blocks: Vec<Mined>,
    pub programs: Vec<Program>,
    pub orderbook: Orderbook,
    /// The programs that a lost branch created.
    pub lost_creations: BTreeSet<usize>,
    /// The time of the newest block that was ever mined. A reorg does not turn it back.
    pub now: u64,
    settled: BTreeMap<OrderUid, Settled>,
    is_watch_tower_down: bool,
    /// No reorg leaves fewer blocks than this.
    final_blocks: usize,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (blocks, programs, orderbook, settled) = Default::default();
        let random = Rng::with_seed(seed);
        let mut world = Self {
            random,
            blocks,
            programs,
            orderbook,
            lost_creations: BTreeSet::new(),
            now: 1_000_000,
            settled,
            is_watch_tower_down: false,
            final_blocks: 2,
        };
        world.open_block(1);
        world.open_block(1);
        world
    }

    pub fn head(&self) -> &Mined {
        self.blocks.last().unwrap()
    }

    pub fn settled(&self, uid: OrderUid) -> &Settled {
        self.settled.get(&uid).unwrap_or(&UNTOUCHED)
    }

    pub fn trades(&self) -> impl Iterator<Item = &Trade> {
        self.blocks.iter().flat_map(|mined| &mined.events.trades)
    }

    /// Mines a block in which one owner acts, and then the watch-tower and the solvers.
    pub fn step(&mut self) {
        let seconds = self.random.u64(1..14);
        self.open_block(seconds);
        self.let_an_owner_act();
        self.let_services_fail();
        self.post_orders();
        self.fill_orders();
        self.note_obstacles();
    }

    /// Mines a block without transactions. The orderbook catches up, and the watch-tower goes on posting.
    pub fn idle(&mut self, seconds: u64) {
        self.open_block(seconds);
        self.orderbook.stalled_at = None;
        self.post_orders();
        self.note_obstacles();
    }

    /// Takes away one or two blocks, and now and then up to seven. The orderbook keeps the orders that were posted meanwhile.
    pub fn reorg(&mut self) {
        let deepest = if self.one_in(4) { 7 } else { 2 };
        for _ in 0..self.random.usize(1..=deepest) {
            if self.blocks.len() > self.final_blocks && self.head().block.timestamp.0 + REORG_WINDOW > self.now + 15 {
                self.lost_creations.extend(self.blocks.pop().iter().flat_map(|lost| &lost.created).map(|(_, it)| it));
            }
        }
        let head = self.head().block.number;
        for settled in self.settled.values_mut() {
            settled.trades.retain(|trade| trade.block_number <= head);
            settled.invalidated_in.take_if(|block| block.number > head);
        }
        self.orderbook.stalled_at = self.orderbook.stalled_at.map(|block| block.min(head));
    }

    pub fn finalise(&mut self) {
        self.final_blocks = self.blocks.len();
    }

    fn open_block(&mut self, seconds: u64) {
        self.now += seconds;
        let number = BlockNumber(self.blocks.len() as u64);
        let block = Block { number, hash: self.unique(), timestamp: Timestamp(self.now) };
        let storage = self.blocks.last().map(|last| last.storage.clone()).unwrap_or_default();
        self.blocks.push(Mined { block, storage, ..Mined::default() });
    }

    fn head_mut(&mut self) -> &mut Mined {
        self.blocks.last_mut().unwrap()
    }

    /// The programs that an event on this branch has created, oldest first. One that was created again is repeated.
    fn announced(&self) -> Vec<usize> {
        self.blocks.iter().flat_map(|mined| &mined.created).map(|(_, program)| *program).collect()
    }

    fn unique(&mut self) -> B256 {
        U256::from(self.random.u128(1..)).into()
    }

    fn one_in(&mut self, chances: u32) -> bool {
        self.random.u32(..chances) == 0
    }
}
