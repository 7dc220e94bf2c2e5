//! What an owner registers with ComposableCoW, and the orders that it yields.

use std::{cell::RefCell, collections::BTreeMap};

use alloy::{
    primitives::{Address, B256, Bytes, U256},
    sol_types::SolValue,
};

use super::{CHAIN, Storage};
use crate::domain::{
    chain::contracts::{OrderData, Params},
    generator::order_types::OrderType,
    ids::OrderUid,
    order::{Domain, Terms},
};

/// Every order sells this much of the first token, for at least `BUY_AMOUNT` of the second.
pub const SELL_AMOUNT: u64 = 1_000;
pub const BUY_AMOUNT: u64 = 10;
pub const TOKENS: [Address; 2] = [Address::repeat_byte(0xaa), Address::repeat_byte(0xbb)];
/// The index polls a TWAP with more parts than this.
pub const MOST_PRECOMPUTED_PARTS: u64 = 1_000;
/// A perpetual swap yields a new order every so many seconds.
const BUCKET_SECONDS: u64 = 60;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// A `start` of 0 is read from the cabinet. The handler refuses a TWAP of one part.
    Twap {
        start: u64,
        parts: u64,
        interval: u64,
        window: u64,
    },
    StopLoss {
        valid_to: u64,
    },
    /// Its poster chooses the buy amount, so a poll never finds its order.
    GoodAfterTime {
        start: u64,
        end: u64,
    },
    /// Goes on until it is removed, or until its handler gives up.
    Perpetual,
}

/// Twins are programs that differ only in their salt. They yield the same orders under the same start.
#[derive(Clone, Debug)]
pub struct Program {
    pub owner: Address,
    pub shape: Shape,
    pub params: Params,
    pub hash: B256,
    pub root: Option<B256>,
    pub app_data: B256,
    /// In how many of 100 blocks a solver fills its open order.
    pub liquidity: u8,
    /// Orders by `validTo`, kept because hashing them is slow.
    hashed: RefCell<BTreeMap<u64, Terms>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Order {
    pub terms: Terms,
    pub opens: u64,
    /// The last second in which it can trade.
    pub closes: u64,
}

impl Order {
    pub fn uid(&self) -> OrderUid {
        self.terms.order_uid
    }
}

impl Program {
    pub fn new(owner: Address, shape: Shape, root: Option<B256>, app_data: B256, liquidity: u8) -> Self {
        let nobody = Address::ZERO;
        let (handler, input) = match shape {
            Shape::Twap { start, parts, interval, window } => {
                (1, (TOKENS, nobody, SELL_AMOUNT, BUY_AMOUNT, start, parts, interval, window, app_data).abi_encode())
            }
            Shape::StopLoss { valid_to } => {
                let (oracles, strike_and_age) = (TOKENS, [0_u64; 2]);
                let amounts = [SELL_AMOUNT, BUY_AMOUNT];
                (2, (TOKENS, amounts, app_data, nobody, true, true, valid_to, oracles, strike_and_age).abi_encode())
            }
            Shape::GoodAfterTime { start, end } => {
                (3, (TOKENS, nobody, SELL_AMOUNT, 0_u64, start, end, false, Bytes::new(), app_data).abi_encode())
            }
            Shape::Perpetual => (4, (TOKENS, BUCKET_SECONDS, 1_u32, app_data).abi_encode()),
        };
        let params = Params { handler: Address::with_last_byte(handler), salt: B256::ZERO, staticInput: input.into() };
        Self { owner, shape, hash: params.hash(), params, root, app_data, liquidity, hashed: RefCell::default() }
    }

    pub fn twin(&self, salt: B256) -> Self {
        let params = Params { salt, ..self.params.clone() };
        Self { hash: params.hash(), params, ..self.clone() }
    }

    pub fn order_type(&self) -> OrderType {
        let name = match self.shape {
            Shape::Twap { .. } => "TWAP",
            Shape::StopLoss { .. } => "StopLoss",
            Shape::GoodAfterTime { .. } => "GoodAfterTime",
            Shape::Perpetual => "PerpetualSwap",
        };
        OrderType::named(name).unwrap()
    }

    pub fn uses_cabinet(&self) -> bool {
        matches!(self.shape, Shape::Twap { start: 0, .. })
    }

    pub fn is_invalid(&self) -> bool {
        matches!(self.shape, Shape::Twap { parts: 1, .. })
    }

    /// Whether the index lists its orders in advance. Otherwise it finds them by polling, or in the orderbook.
    pub fn is_precomputed(&self) -> bool {
        match self.shape {
            Shape::Twap { parts, .. } => parts <= MOST_PRECOMPUTED_PARTS,
            Shape::StopLoss { .. } => true,
            Shape::GoodAfterTime { .. } | Shape::Perpetual => false,
        }
    }

    /// Its start if it is authorised: the word in the cabinet, or 0 if it does not use that.
    pub fn start_in(&self, storage: &Storage) -> Option<u64> {
        let word = match self.root {
            None => storage.singles.get(&self.hash).copied(),
            Some(own) => storage.roots.get(&self.owner).filter(|(root, _)| *root == own).map(|(_, word)| *word),
        };
        word.map(|word| if self.uses_cabinet() { word } else { 0 })
    }

    /// The orders that follow from its input and this start. There are none to list for a perpetual swap.
    pub fn orders(&self, start: u64) -> Vec<Order> {
        let mut time = 0;
        let next = || self.order_from(start, time).inspect(|order| time = order.closes + 1);
        let is_endless = !self.is_precomputed() && !matches!(self.shape, Shape::GoodAfterTime { .. });
        if is_endless { Vec::new() } else { std::iter::from_fn(next).collect() }
    }

    /// The first order whose window has not closed at `time`.
    pub fn order_from(&self, cabinet: u64, time: u64) -> Option<Order> {
        let (opens, closes) = match self.shape {
            Shape::Twap { start, parts, interval, window } => {
                let start = if start == 0 { cabinet } else { start };
                let index = time.saturating_sub(start + window - 1).div_ceil(interval);
                let opens = (index < parts && !self.is_invalid()).then_some(start + index * interval)?;
                (opens, opens + window - 1)
            }
            Shape::StopLoss { valid_to } => (0, valid_to),
            Shape::GoodAfterTime { start, end } => (start, end),
            Shape::Perpetual => {
                let opens = time - time % BUCKET_SECONDS;
                (opens, opens + BUCKET_SECONDS - 1)
            }
        };
        (time <= closes).then(|| Order { terms: self.terms(closes), opens, closes })
    }

    /// The order that the contract would accept at `time`.
    pub fn open_order(&self, storage: &Storage, time: u64) -> Option<Order> {
        let start = self.start_in(storage).filter(|_| !storage.given_up.contains(&self.hash))?;
        self.order_from(start, time).filter(|order| order.opens <= time)
    }

    fn terms(&self, valid_to: u64) -> Terms {
        *self.hashed.borrow_mut().entry(valid_to).or_insert_with(|| {
            let data = OrderData {
                sellToken: TOKENS[0],
                buyToken: TOKENS[1],
                sellAmount: U256::from(SELL_AMOUNT),
                buyAmount: U256::from(BUY_AMOUNT),
                validTo: valid_to as u32,
                appData: self.app_data,
                partiallyFillable: matches!(self.shape, Shape::StopLoss { .. }),
                ..OrderData::plain()
            };
            data.terms(Domain::of(CHAIN), self.owner)
        })
    }
}
