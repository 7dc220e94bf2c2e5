//! The programmatic orders that can be created, and the discrete orders that they yield.
//!
//! This module computes inputs and windows without the indexer's decoders. Otherwise a bug in a decoder would be on
//! both sides of a test, and would go unnoticed.

use alloy::{
    primitives::{Address, B256, Bytes, U256, address},
    sol_types::SolValue,
};

use crate::domain::{
    chain::contracts::{OrderData, Params},
    ids::OrderUid,
    order::{Domain, OrderKind},
};

/// The TWAP handler's address on every chain.
pub const TWAP_HANDLER: Address = address!("6cf1e9ca41f7611def408122793c358a3d11e5a5");
/// A handler that no built-in configuration names.
pub const UNKNOWN_HANDLER: Address = Address::repeat_byte(0x77);
pub(super) const STOP_LOSS_HANDLER: Address = address!("412c36e5011cd2517016d243a2dfb37f73a242e7");
const PERPETUAL_SWAP_HANDLER: Address = address!("519ba24e959e33b3b6220ca98bd353d8c2d89920");
const THRESHOLD_HANDLER: Address = address!("812308712a6d1367f437e1c1e4af85c854e1e9f6");
pub(super) const CIRCLES_HANDLER: Address = address!("43866c5602b0e3b3272424396e88b849796dc608");

pub(super) const SELL_TOKEN: Address = address!("e91d153e0b41518a2ce8dd3d7944fa863463a97d");
pub(super) const BUY_TOKEN: Address = address!("177127622c4a00f3d409b75571e12cb3c8973d3c");
pub(super) const SELL_AMOUNT: u128 = 1_000;

/// When a TWAP's first part opens.
#[derive(Clone, Copy, Debug)]
pub enum Start {
    /// `t0` is 0, and the cabinet holds the creation block's time.
    AtCreation,
    /// `t0` is this time.
    At(u32),
    /// `t0` is 0, and the cabinet holds this time.
    InCabinet(u32),
}

/// A TWAP's schedule.
#[derive(Clone, Copy, Debug)]
pub struct Twap {
    /// The number of parts, which the contract calls `n`.
    pub parts: u32,
    /// The seconds from one part's start to the next, which the contract calls `t`.
    pub interval: u32,
    /// How long each part is open, or 0 for the whole interval.
    pub span: u32,
    /// When the first part opens, which the contract calls `t0`.
    pub start: Start,
    /// What each part sells.
    pub part_amount: u128,
    /// The least that each part must buy. The default is half of `part_amount`.
    pub part_limit: Option<u128>,
}

impl Twap {
    /// Returns a TWAP that starts when it is created, and sells 1,000 units in each part.
    pub fn new(parts: u32, interval: u32) -> Self {
        Self { parts, interval, span: 0, start: Start::AtCreation, part_amount: SELL_AMOUNT, part_limit: None }
    }
}

/// The type and terms of a generator to create. Each order sells 1,000 units for at least 500, unless a [`Twap`] sets
/// other amounts.
#[derive(Clone, Debug)]
pub enum Program {
    /// A TWAP, whose parts are precomputed.
    Twap(Twap),
    /// A stop-loss: one precomputed, partially fillable sell order with this `validTo`.
    StopLoss(u32),
    /// Like `StopLoss`, but a buy order.
    BuyingStopLoss(u32),
    /// A Circles backing: one precomputed order with this `validTo`. Only Gnosis has its handler.
    CirclesBacking(u32),
    /// A perpetual swap, which is polled.
    PerpetualSwap,
    /// An order that sells once a balance reaches a threshold. It is polled.
    TradeAboveThreshold,
    /// Any handler with any `staticInput`.
    Raw(Address, Bytes),
}

impl From<Twap> for Program {
    fn from(twap: Twap) -> Self {
        Self::Twap(twap)
    }
}

impl Program {
    /// Encodes the params for ComposableCoW. `salt` is also used as the `appData`, so that two generators with equal
    /// terms yield different UIDs.
    fn params(&self, salt: B256) -> Params {
        let (sell, buy, nobody) = (SELL_AMOUNT, SELL_AMOUNT / 2, Address::ZERO);
        let (handler, input) = match *self {
            Self::Twap(Twap { parts, interval, span, start, part_amount, part_limit }) => {
                let t0 = if let Start::At(time) = start { time } else { 0 };
                let amounts = (part_amount, part_limit.unwrap_or(part_amount / 2));
                (TWAP_HANDLER, (SELL_TOKEN, BUY_TOKEN, nobody, amounts, t0, parts, interval, span, salt).abi_encode())
            }
            Self::StopLoss(valid_to) | Self::BuyingStopLoss(valid_to) => {
                let is_sell_order = matches!(self, Self::StopLoss(_));
                let order = (SELL_TOKEN, BUY_TOKEN, sell, buy, salt, nobody, is_sell_order, true, valid_to);
                (STOP_LOSS_HANDLER, (order, SELL_TOKEN, BUY_TOKEN, -5_i64, 3_600_u32).abi_encode())
            }
            Self::CirclesBacking(valid_to) => (CIRCLES_HANDLER, (BUY_TOKEN, buy, valid_to, salt).abi_encode()),
            Self::PerpetualSwap => {
                (PERPETUAL_SWAP_HANDLER, (SELL_TOKEN, BUY_TOKEN, 900_u32, 25_u32, salt).abi_encode())
            }
            Self::TradeAboveThreshold => {
                (THRESHOLD_HANDLER, (SELL_TOKEN, BUY_TOKEN, nobody, 900_u32, sell, salt).abi_encode())
            }
            Self::Raw(handler, ref input) => (handler, input.to_vec()),
        };
        Params { handler, salt, staticInput: input.into() }
    }
}

/// A programmatic order that a script has created. Creating the same order again gives a new `Generator`.
#[derive(Clone, Debug)]
pub struct Generator {
    /// The account that created it.
    pub owner: Address,
    /// The hash of its params.
    pub hash: B256,
    /// The time of the block that it was created in.
    pub created_at: u32,
    pub(super) params: Params,
    pub(super) program: Program,
    domain: Domain,
}

impl Generator {
    pub(super) fn new(domain: Domain, owner: Address, program: Program, salt: B256, created_at: u32) -> Self {
        let params = program.params(salt);
        Self { owner, hash: params.hash(), created_at, params, program, domain }
    }

    /// The start time that creating this generator writes to ComposableCoW's cabinet, if any.
    pub(super) fn cabinet(&self) -> Option<u32> {
        match self.program {
            Program::Twap(Twap { start: Start::AtCreation, .. }) => Some(self.created_at),
            Program::Twap(Twap { start: Start::InCabinet(time), .. }) => Some(time),
            _ => None,
        }
    }

    /// Returns a TWAP's part, counted from 0. For a stop-loss or a Circles backing, index 0 gives its only order.
    ///
    /// # Panics
    /// If the program is a polled one.
    pub fn part(&self, index: u32) -> Order {
        let (mut data, mut opens_at) = (plain_order(self.params.salt, 0), self.created_at);
        match self.program {
            Program::Twap(Twap { interval, span, start, part_amount, part_limit, .. }) => {
                let first = if let Start::At(time) | Start::InCabinet(time) = start { time } else { self.created_at };
                opens_at = first.saturating_add(index.saturating_mul(interval));
                data.validTo = opens_at.saturating_add(if span == 0 { interval } else { span }) - 1;
                (data.sellAmount, data.buyAmount) =
                    (U256::from(part_amount), U256::from(part_limit.unwrap_or(part_amount / 2)));
            }
            Program::StopLoss(valid_to) => (data.validTo, data.partiallyFillable) = (valid_to, true),
            Program::BuyingStopLoss(valid_to) => {
                (data.validTo, data.partiallyFillable, data.kind) = (valid_to, true, OrderKind::Buy.hash())
            }
            Program::CirclesBacking(valid_to) => (data.validTo, data.receiver) = (valid_to, self.owner),
            _ => panic!("a polled program has no parts"),
        }
        Order::new(self.domain, self.owner, data, opens_at, Some(self.params.clone()))
    }

    /// Returns the TWAP's part that is open at `time`, if there is one.
    pub fn part_at(&self, time: u32) -> Option<Order> {
        let Program::Twap(Twap { parts, interval, .. }) = self.program else { return None };
        let index = time.checked_sub(self.part(0).opens_at)?.checked_div(interval)?;
        (index < parts).then(|| self.part(index)).filter(|part| time <= part.valid_to())
    }

    /// Builds an order for a polled generator. A script can pass it to `Chain::answer_polls`, post it or fill it.
    pub fn order(&self, valid_to: u32) -> Order {
        let data = plain_order(self.params.salt, valid_to);
        Order::new(self.domain, self.owner, data, self.created_at, Some(self.params.clone()))
    }
}

pub(super) fn plain_order(app_data: B256, valid_to: u32) -> OrderData {
    OrderData {
        sellToken: SELL_TOKEN,
        buyToken: BUY_TOKEN,
        sellAmount: U256::from(SELL_AMOUNT),
        buyAmount: U256::from(SELL_AMOUNT / 2),
        validTo: valid_to,
        appData: app_data,
        ..OrderData::plain()
    }
}

/// A discrete order.
#[derive(Clone, Debug)]
pub struct Order {
    /// The account that trades.
    pub owner: Address,
    /// The earliest time at which it can be posted.
    pub opens_at: u32,
    pub(super) uid: OrderUid,
    pub(super) data: OrderData,
    /// The params of the generator that the order's signature names. A flash-loan order has none.
    pub(super) signer: Option<Params>,
}

impl Order {
    pub(super) fn new(domain: Domain, owner: Address, data: OrderData, opens_at: u32, signer: Option<Params>) -> Self {
        Self { owner, opens_at, uid: data.uid(domain, owner), data, signer }
    }

    /// The order's UID, as lower-case hex.
    pub fn uid(&self) -> String {
        self.uid.to_string()
    }

    /// The hash of its app data document.
    pub fn app_data(&self) -> B256 {
        self.data.appData
    }

    /// The last second in which it can trade.
    pub fn valid_to(&self) -> u32 {
        self.data.validTo
    }
}
