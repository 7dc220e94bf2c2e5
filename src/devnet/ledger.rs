//! The state of one simulated chain's contracts at each of its blocks. This is unrelated to the indexer's own ledger in
//! `domain::ledger`.

use alloy::{
    primitives::{Address, B256, Bytes, U256, keccak256},
    sol_types::{SolCall, SolError, SolEvent, SolValue},
};

use super::{
    blocks::{Block, Blocks, Log},
    journal::Journal,
    posts::signature,
    program::{CIRCLES_HANDLER, Generator, Order, SELL_AMOUNT, SELL_TOKEN},
    wallets::Reply,
};
use crate::domain::{
    chain::{
        contracts::*,
        periphery::{OrderNotValid, filledAmountCall},
    },
    generator::merkle,
    ids::{ChainId, OrderUid},
};

/// What `getTradeableOrderWithSignature` does for a generator that is authorised.
#[derive(Clone, Debug)]
pub enum PollAnswer {
    /// Returns this order until it expires, and then reverts with `PollTryNextBlock`.
    Tradeable(Box<Order>),
    /// Returns the part of this TWAP that is open.
    OpenPart(Box<Generator>),
    /// Reverts with `PollTryAtEpoch`.
    TryAtEpoch(U256),
    /// Reverts with `PollTryAtBlock`.
    TryAtBlock(U256),
    /// Reverts with `PollNever`. The reason is given as bytes, so that a test can send invalid UTF-8.
    Never(Bytes),
    /// Reverts with exactly these bytes.
    Revert(Bytes),
    /// Uses up all gas, so that the later calls in the same multicall fail too.
    BurnGas,
}

/// A storage slot of ComposableCoW. The address is the owner's, and the hash identifies the generator.
#[derive(PartialEq, Eq, Hash)]
pub enum Slot {
    SingleOrder(Address, B256),
    Cabinet(Address, B256),
    Root(Address),
}

/// What the settlement contract has done with one order.
#[derive(Clone, Copy, Default)]
pub struct Settled {
    pub sold: U256,
    pub bought: U256,
    pub invalidated: bool,
}

pub struct Adapter {
    pub factory: Address,
    pub implementation: Address,
    pub owner: Address,
}

pub enum CallResult {
    Returned(Vec<u8>),
    Reverted(Vec<u8>),
    OutOfGas,
}

pub struct Ledger {
    pub chain: ChainId,
    pub blocks: Blocks,
    /// The logs of the block that is being built.
    pending: Vec<Log>,
    /// The hash and the index of the transaction that is emitting logs.
    transaction: (B256, u64),
    pub next_log_index: Option<u64>,
    nonce: u64,
    pub storage: Journal<Slot, B256>,
    pub answers: Journal<(Address, B256), PollAnswer>,
    pub settled: Journal<OrderUid, Settled>,
    pub adapters: Journal<Address, Adapter>,
    /// The call results that a script has set, by contract address and calldata.
    pub replies: Journal<(Address, Bytes), Reply>,
    pub balances: Journal<Address, U256>,
    /// The current `authEpoch` of each funding schedule, by its id.
    pub epochs: Journal<B256, u64>,
}

impl Ledger {
    pub fn new(chain: ChainId, genesis_time: u32) -> Self {
        let mut ledger = Self {
            chain,
            blocks: Blocks::new(chain, genesis_time),
            pending: Vec::new(),
            transaction: Default::default(),
            next_log_index: None,
            nonce: 0,
            storage: Journal::default(),
            answers: Journal::default(),
            settled: Journal::default(),
            adapters: Journal::default(),
            replies: Journal::default(),
            balances: Journal::default(),
            epochs: Journal::default(),
        };
        ledger.seal(genesis_time + 1);
        ledger
    }

    pub fn head(&self) -> &Block {
        self.blocks.head()
    }

    pub fn next_number(&self) -> u64 {
        self.head().number + 1
    }

    pub fn next_time(&self) -> u32 {
        self.head().time + 1
    }

    /// Returns a new value for use as a hash or a salt. A reorg does not rewind the counter, so a replaced block's hash
    /// is never reused.
    pub fn unique(&mut self) -> B256 {
        self.nonce += 1;
        keccak256((self.chain.0, self.nonce).abi_encode())
    }

    pub fn begin_transaction(&mut self) {
        self.transaction = (self.unique(), self.pending.last().map_or(0, |log| log.tx_index + 1));
    }

    pub fn emit(&mut self, address: Address, event: &impl SolEvent) {
        let index = self.next_log_index.take().unwrap_or(self.pending.len() as u64);
        let (tx_hash, tx_index) = self.transaction;
        self.pending.push(Log { address, content: event.encode_log_data(), tx_hash, tx_index, index });
    }

    pub fn store(&mut self, slot: Slot, value: B256) {
        self.storage.set(slot, self.next_number(), value);
    }

    pub fn settle(&mut self, uid: OrderUid, change: impl FnOnce(&mut Settled)) {
        let block = self.next_number();
        let mut settled = self.settled.at(&uid, block).copied().unwrap_or_default();
        change(&mut settled);
        self.settled.set(uid, block, settled);
    }

    /// Mines the pending logs into a new block with this time.
    pub fn seal(&mut self, time: u32) {
        let (number, hash) = (self.next_number(), self.unique());
        self.blocks.push(number, hash, time, std::mem::take(&mut self.pending));
    }

    pub fn rewind_to(&mut self, block: u64) {
        self.blocks.rewind_to(block);
        self.storage.rewind_to(block);
        self.answers.rewind_to(block);
        self.settled.rewind_to(block);
        self.adapters.rewind_to(block);
        self.replies.rewind_to(block);
        self.balances.rewind_to(block);
        self.epochs.rewind_to(block);
    }

    pub fn read(&self, slot: &Slot, at: &Block) -> B256 {
        self.storage.at(slot, at.number).copied().unwrap_or_default()
    }

    pub fn code(&self, address: Address, at: &Block) -> Bytes {
        self.adapters
            .at(&address, at.number)
            .map(|adapter| clone_header(adapter.implementation))
            .unwrap_or_default()
            .into()
    }

    pub fn call(&self, target: Address, data: &[u8], at: &Block) -> CallResult {
        if let Some(result) = self.call_wallet(target, data, at.number) {
            return result;
        }
        let calls = |signature: &str| data.starts_with(&keccak256(signature)[..4]);
        let word = match (target, self.adapters.at(&target, at.number)) {
            (MULTICALL, _) => match aggregate3Call::abi_decode(data) {
                Ok(batch) => return self.aggregate(&batch.calls, at),
                Err(_) => Some(match getBlockHashCall::abi_decode(data) {
                    Ok(call) => self.recent_hash(call.number.saturating_to(), at),
                    Err(_) => U256::from(self.chain.0).into(),
                }),
            },
            (COMPOSABLE_COW, _) => match getTradeableOrderWithSignatureCall::abi_decode(data) {
                Ok(poll) => return self.poll(&poll, at),
                Err(_) => slot_read_by(data).map(|slot| self.read(&slot, at)),
            },
            (SETTLEMENT, _) if calls(filledAmountCall::SIGNATURE) => self.filled_amount(data, at).map(Into::into),
            (CIRCLES_HANDLER, _) if calls("SELL_TOKEN()") => Some(SELL_TOKEN.into_word()),
            (CIRCLES_HANDLER, _) if calls("SELL_AMOUNT()") => Some(U256::from(SELL_AMOUNT).into()),
            (_, Some(adapter)) if calls(FACTORYCall::SIGNATURE) => Some(adapter.factory.into_word()),
            (_, Some(adapter)) if calls(ownerCall::SIGNATURE) => Some(adapter.owner.into_word()),
            (_, Some(_)) => None,
            (_, None) => return CallResult::Returned(Vec::new()),
        };
        word.map_or(CallResult::Reverted(Vec::new()), |word| CallResult::Returned(word.to_vec()))
    }

    /// The EVM gives zero for any block but the 256 before the current one.
    fn recent_hash(&self, number: u64, at: &Block) -> B256 {
        let is_visible = (at.number.saturating_sub(256)..at.number).contains(&number);
        self.blocks.by_number(number).filter(|_| is_visible).map_or(B256::ZERO, |block| block.hash)
    }

    fn filled_amount(&self, call: &[u8], at: &Block) -> Option<U256> {
        let uid = OrderUid::from_bytes(&filledAmountCall::abi_decode(call).ok()?.orderUid)?;
        let settled = self.settled.at(&uid, at.number).copied().unwrap_or_default();
        Some(if settled.invalidated { U256::MAX } else { settled.sold })
    }

    fn aggregate(&self, calls: &[Call3], at: &Block) -> CallResult {
        let mut gas_left = true;
        let outcome = |call: &Call3| {
            let result = if gas_left { self.call(call.target, &call.callData, at) } else { CallResult::OutOfGas };
            gas_left = !matches!(result, CallResult::OutOfGas);
            match result {
                CallResult::Returned(data) => Outcome { success: true, returnData: data.into() },
                CallResult::Reverted(data) => Outcome { success: false, returnData: data.into() },
                CallResult::OutOfGas => Outcome { success: false, returnData: Bytes::new() },
            }
        };
        CallResult::Returned(aggregate3Call::abi_encode_returns(&calls.iter().map(outcome).collect()))
    }

    fn poll(&self, call: &getTradeableOrderWithSignatureCall, at: &Block) -> CallResult {
        let (owner, hash) = (call.owner, call.params.hash());
        if call.proof.is_empty() {
            if self.read(&Slot::SingleOrder(owner, hash), at).is_zero() {
                return CallResult::Reverted(SingleOrderNotAuthed {}.abi_encode());
            }
        } else if call.proof.iter().copied().fold(keccak256(hash), merkle::parent) != self.read(&Slot::Root(owner), at)
        {
            return CallResult::Reverted(ProofNotAuthed {}.abi_encode());
        }
        let reason = String::from("not yet");
        let order = match self.answers.at(&(owner, hash), at.number).cloned() {
            None => None,
            Some(PollAnswer::Tradeable(order)) => Some(*order).filter(|order| order.valid_to() >= at.time),
            Some(PollAnswer::OpenPart(twap)) if twap.part_at(at.time).is_none() => {
                let reason = if at.time < twap.part(0).opens_at { "before twap start" } else { "not within span" };
                return CallResult::Reverted(OrderNotValid { reason: reason.into() }.abi_encode());
            }
            Some(PollAnswer::OpenPart(twap)) => twap.part_at(at.time),
            Some(PollAnswer::TryAtEpoch(timestamp)) => {
                return CallResult::Reverted(PollTryAtEpoch { timestamp, reason }.abi_encode());
            }
            Some(PollAnswer::TryAtBlock(block)) => {
                return CallResult::Reverted(PollTryAtBlock { blockNumber: block, reason }.abi_encode());
            }
            Some(PollAnswer::Never(reason)) => {
                return CallResult::Reverted([PollNever::SELECTOR.as_slice(), &reason.abi_encode()].concat());
            }
            Some(PollAnswer::Revert(data)) => return CallResult::Reverted(data.into()),
            Some(PollAnswer::BurnGas) => return CallResult::OutOfGas,
        };
        match order {
            Some(order) => {
                let signature = signature(&order.data, call);
                CallResult::Returned((order.data, signature).abi_encode_params())
            }
            None => CallResult::Reverted(PollTryNextBlock { reason }.abi_encode()),
        }
    }
}

fn slot_read_by(data: &[u8]) -> Option<Slot> {
    (singleOrdersCall::abi_decode(data).map(|call| Slot::SingleOrder(call.owner, call.hash)))
        .or_else(|_| cabinetCall::abi_decode(data).map(|call| Slot::Cabinet(call.owner, call.key)))
        .or_else(|_| rootsCall::abi_decode(data).map(|call| Slot::Root(call.owner)))
        .ok()
}
