//! A chain and an orderbook, and all that owners, the watch-tower and solvers do there, with or without an event.

use std::collections::BTreeMap;

use alloy::{
    primitives::{Address, B256, U256},
    sol_types::SolValue,
};
use fastrand::Rng;

use crate::domain::{
    chain::{
        blocks::Block,
        contracts::{OrderData, Params},
    },
    facts::{AddressType, Creation, Facts, Invalidation, Mapping, RootSet, Trade},
    generator::order_types::OrderType,
    ids::{Amount, BlockNumber, ChainId, EventId, OrderUid, Timestamp},
    part::order::{Domain, Terms},
};

pub const CHAIN: ChainId = ChainId(100);
pub const SELL_AMOUNT: u64 = 1_000;
const TOKENS: [Address; 2] = [Address::repeat_byte(0xaa), Address::repeat_byte(0xbb)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// A `start` of 0 is read from the cabinet.
    Twap {
        start: u64,
        parts: u64,
        interval: u64,
        window: u64,
    },
    StopLoss {
        valid_to: u64,
    },
    Polled,
}

/// What an owner registers. Two with the same `app_data` and shape yield the same orders.
#[derive(Clone, Debug)]
pub struct Program {
    pub owner: Address,
    pub shape: Shape,
    pub params: Params,
    pub hash: B256,
    pub root: Option<B256>,
    app_data: B256,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Order {
    pub terms: Terms,
    pub opens: u64,
    pub closes: u64,
}

/// ComposableCoW's storage.
#[derive(Clone, Default)]
pub struct Storage {
    /// The authorised single orders, by hash, each with its word in the cabinet.
    singles: BTreeMap<B256, u64>,
    roots: BTreeMap<Address, (B256, u64)>,
}

pub struct Mined {
    pub block: Block,
    pub storage: Storage,
    pub events: Facts,
    /// The generators made here, each with its place among the programs.
    pub created: Vec<(EventId, usize)>,
}

pub struct Posted {
    pub order: Order,
    pub program: usize,
    pub block: Block,
}

pub struct World {
    pub random: Rng,
    pub blocks: Vec<Mined>,
    pub programs: Vec<Program>,
    /// No reorg takes an order out of the orderbook.
    pub book: BTreeMap<OrderUid, Posted>,
    /// Nor does one turn the wall's clock back.
    pub now: u64,
}

impl Program {
    pub fn order_type(&self) -> OrderType {
        let name = match self.shape {
            Shape::Twap { .. } => "TWAP",
            Shape::StopLoss { .. } => "StopLoss",
            Shape::Polled => "PerpetualSwap",
        };
        OrderType::named(name).unwrap()
    }

    pub fn uses_cabinet(&self) -> bool {
        matches!(self.shape, Shape::Twap { start: 0, .. })
    }

    /// Its word in the cabinet, if it is authorised.
    pub fn cabinet(&self, storage: &Storage) -> Option<u64> {
        match self.root {
            None => storage.singles.get(&self.hash).copied(),
            Some(own) => storage.roots.get(&self.owner).filter(|(root, _)| *root == own).map(|(_, word)| *word),
        }
    }

    /// When each of its orders opens and closes.
    pub fn windows(&self, cabinet: u64) -> Vec<(u64, u64)> {
        match self.shape {
            Shape::Twap { start, parts, interval, window } => {
                let start = if start == 0 { cabinet } else { start };
                (0..parts).map(|index| start + index * interval).map(|opens| (opens, opens + window - 1)).collect()
            }
            Shape::StopLoss { valid_to } => vec![(0, valid_to)],
            Shape::Polled => Vec::new(),
        }
    }

    pub fn order(&self, (opens, closes): (u64, u64)) -> Order {
        let data = OrderData {
            sellToken: TOKENS[0],
            buyToken: TOKENS[1],
            sellAmount: U256::from(SELL_AMOUNT),
            buyAmount: U256::ONE,
            validTo: closes as u32,
            appData: self.app_data,
            partiallyFillable: matches!(self.shape, Shape::StopLoss { .. }),
            ..OrderData::plain()
        };
        Order { terms: data.terms(Domain::of(CHAIN), self.owner), opens, closes }
    }

    pub fn open_order(&self, storage: &Storage, time: u64) -> Option<Order> {
        let bucket = (self.shape == Shape::Polled).then_some((time / 60 * 60, time / 60 * 60 + 59));
        let mut windows = self.windows(self.cabinet(storage)?).into_iter().chain(bucket);
        windows.find(|(opens, closes)| (*opens..=*closes).contains(&time)).map(|window| self.order(window))
    }
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (blocks, programs, book) = Default::default();
        let mut world = Self { random: Rng::with_seed(seed), blocks, programs, book, now: 1_000_000 };
        world.mine(1);
        world.mine(1);
        world
    }

    pub fn head(&self) -> &Mined {
        self.blocks.last().unwrap()
    }

    fn open(&mut self) -> &mut Mined {
        self.blocks.last_mut().unwrap()
    }

    fn unique(&mut self) -> B256 {
        U256::from(self.random.u128(1..)).into()
    }

    pub fn mine(&mut self, seconds: u64) {
        self.now += seconds;
        let block = Block {
            number: BlockNumber(self.blocks.len() as u64),
            hash: self.unique(),
            timestamp: Timestamp(self.now),
        };
        let storage = self.blocks.last().map(|last| last.storage.clone()).unwrap_or_default();
        self.blocks.push(Mined { block, storage, events: Facts::default(), created: Vec::new() });
    }

    pub fn reorg(&mut self) {
        let depth = self.random.usize(1..8);
        self.blocks.truncate(self.blocks.len().saturating_sub(depth).max(2));
    }

    /// Mines a block with one transaction at most.
    pub fn step(&mut self) {
        let seconds = self.random.u64(1..14);
        self.mine(seconds);
        let known = Vec::from_iter(self.blocks.iter().flat_map(|mined| &mined.created).map(|(_, program)| *program));
        let recent = &known[known.len().saturating_sub(5)..];
        match (self.random.u8(..24), self.random.choice(recent).copied()) {
            (0..=2, _) | (_, None) => {
                let program = self.new_program(None);
                self.authorise(program, true);
            }
            (3, _) => self.publish_root(),
            (4, _) => self.build_shed(),
            (5, Some(program)) if self.programs[program].uses_cabinet() && self.programs[program].root.is_none() => {
                let twin = self.add_program(self.programs[program].clone());
                self.authorise(twin, true);
            }
            (6..=7, Some(program)) if self.programs[program].root.is_none() => {
                let hash = self.programs[program].hash;
                self.open().storage.singles.remove(&hash);
            }
            (8, Some(program)) => self.authorise(program, true),
            (9..=11, Some(program)) => self.authorise(program, false),
            (_, Some(program)) => self.trade(program),
        }
    }

    fn owner(&mut self) -> Address {
        Address::repeat_byte(self.random.u8(1..4))
    }

    fn new_program(&mut self, leaf_of: Option<(Address, B256)>) -> usize {
        let (interval, parts) = (self.random.u64(20..60), self.random.u64(2..7));
        let window = if self.random.bool() { interval } else { 15 };
        let shape = match self.random.u8(..8) {
            0 => Shape::StopLoss { valid_to: self.now + self.random.u64(20..400) },
            1 => Shape::Polled,
            2 | 3 => Shape::Twap { start: self.now + self.random.u64(..30), parts, interval, window },
            _ => Shape::Twap { start: 0, parts, interval, window },
        };
        let (app_data, nobody, owner) = (self.unique(), Address::ZERO, self.owner());
        let (handler, input) = match shape {
            Shape::Twap { start, .. } => {
                (1, (TOKENS, nobody, SELL_AMOUNT, 1_u64, start, parts, interval, window, app_data).abi_encode())
            }
            Shape::StopLoss { valid_to } => (
                2,
                (TOKENS, SELL_AMOUNT, 1_u64, app_data, nobody, true, true, valid_to, TOKENS, 0_u64, 0_u64).abi_encode(),
            ),
            Shape::Polled => (3, (TOKENS, 60_u32, 1_u32, app_data).abi_encode()),
        };
        let params = Params { handler: Address::with_last_byte(handler), salt: B256::ZERO, staticInput: input.into() };
        let (owner, root) = leaf_of.map_or((owner, None), |(owner, root)| (owner, Some(root)));
        self.add_program(Program { owner, shape, params, hash: B256::ZERO, root, app_data })
    }

    fn add_program(&mut self, mut program: Program) -> usize {
        program.params.salt = self.unique();
        program.hash = program.params.hash();
        self.programs.push(program);
        self.programs.len() - 1
    }

    fn publish_root(&mut self) {
        let tree = Some((Address::repeat_byte(1), self.unique()));
        let [leaf, _] = [self.new_program(tree), self.new_program(tree)];
        self.authorise(leaf, true);
    }

    /// Creates the program or sets its root, and so also restarts it.
    fn authorise(&mut self, place: usize, announced: bool) {
        let word = self.now + if self.random.u8(..4) == 0 { self.random.u64(1..90) } else { 0 };
        let (tx_hash, Program { owner, hash, root, .. }) = (self.unique(), self.programs[place].clone());
        let Block { number: block_number, timestamp: block_timestamp, .. } = self.head().block;
        let event_id = EventId::new(CHAIN, block_number, block_timestamp, 0, 0);
        let mut created = vec![(event_id.clone(), place)];
        if let Some(root) = root {
            self.open().storage.roots.insert(owner, (root, word));
            let leaves = (0..self.programs.len()).filter(|place| self.programs[*place].root == Some(root));
            created = leaves.enumerate().map(|(index, place)| (event_id.member(index), place)).collect();
            self.open().events.roots.push(RootSet { event_id, owner, root, block_number, block_timestamp });
        } else {
            self.open().storage.singles.insert(hash, word);
        }
        for (event_id, place) in created.into_iter().filter(|_| announced) {
            let program = self.programs[place].clone();
            self.open().created.push((event_id.clone(), place));
            self.open().events.creations.push(Creation {
                event_id,
                owner,
                order_type: program.order_type(),
                handler: program.params.handler,
                salt: program.params.salt,
                static_input: program.params.staticInput,
                hash: program.hash,
                constants: Vec::new(),
                merkle_root: root,
                proof: Vec::new(),
                event_limit: None,
                tx_hash,
                block_number,
                block_timestamp,
            });
        }
    }

    fn build_shed(&mut self) {
        let (address, owner, tx_hash) = (self.owner(), Address::from_word(self.unique()), self.unique());
        let Block { number: block_number, timestamp: block_timestamp, .. } = self.head().block;
        let address_type = AddressType::CowshedProxy;
        self.open().events.mappings.push(Mapping {
            address,
            owner,
            address_type,
            tx_hash,
            block_number,
            block_timestamp,
        });
    }

    fn trade(&mut self, program: usize) {
        let block = self.head().block;
        let Some(order) = self.programs[program].open_order(&self.head().storage, self.now) else { return };
        let order_uid = order.terms.order_uid;
        let (sold, _, invalidated) = self.settled(order_uid);
        if sold == SELL_AMOUNT || invalidated {
            return;
        }
        let fate = self.random.u8(..8);
        // The orderbook need not know of a precomputed order that trades.
        if fate != 7 || self.programs[program].shape == Shape::Polled {
            self.book.entry(order_uid).or_insert(Posted { order, program, block });
        }
        if fate == 2 {
            self.open().events.invalidations.push(Invalidation {
                order_uid,
                block_number: block.number,
                block_hash: block.hash,
            });
        } else if fate > 2 {
            let partly = matches!(self.programs[program].shape, Shape::StopLoss { .. }) && fate < 6;
            let trade = Trade {
                order_uid,
                tx_hash: self.unique(),
                block_number: block.number,
                block_hash: block.hash,
                block_timestamp: Some(block.timestamp),
                log_index: 0,
                sell_amount: Amount(U256::from((SELL_AMOUNT - sold).min(if partly { 400 } else { SELL_AMOUNT }))),
                buy_amount: Amount(U256::from(self.random.u64(1..99))),
                fee_amount: Amount::default(),
            };
            self.open().events.trades.push(trade);
        }
    }

    /// What an order has sold and bought, and whether it was invalidated.
    pub fn settled(&self, uid: OrderUid) -> (u64, u64, bool) {
        let events = || self.blocks.iter().map(|mined| &mined.events);
        let trades = || events().flat_map(|events| &events.trades).filter(|trade| trade.order_uid == uid);
        let invalidated = events().flat_map(|events| &events.invalidations).any(|event| event.order_uid == uid);
        (
            trades().map(|t| t.sell_amount.0.to::<u64>()).sum(),
            trades().map(|t| t.buy_amount.0.to::<u64>()).sum(),
            invalidated,
        )
    }
}
