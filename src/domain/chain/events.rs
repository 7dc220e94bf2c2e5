//! Logs, and the chain events that are not about generators: mappings, flash loans, trades and invalidations.

use alloy::{
    primitives::{Address, B256, Bytes},
    sol_types::SolEvent,
};
use serde::{Deserialize, Serialize};

use super::{blocks::Block, contracts::LIKE_SOLIDITY};
use crate::domain::ids::{Amount, BlockNumber, OrderUid, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Log {
    pub block_number: BlockNumber,
    pub tx_index: u64,
    pub log_index: u64,
    pub tx_hash: B256,
    pub block_hash: B256,
    pub timestamp: Option<Timestamp>,
    pub address: Address,
    pub topics: Vec<B256>,
    pub data: Bytes,
}

impl Log {
    pub fn is<E: SolEvent>(&self) -> bool {
        self.topics.first() == Some(&E::SIGNATURE_HASH)
    }

    pub fn decode<E: SolEvent>(&self) -> Option<E> {
        self.is::<E>().then(|| E::decode_raw_log_with_config(&self.topics, &self.data, LIKE_SOLIDITY).ok())?
    }

    pub fn block(&self) -> Option<Block> {
        Some(Block { number: self.block_number, hash: self.block_hash, timestamp: self.timestamp? })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AddressType {
    CowshedProxy,
    FlashLoanHelper,
}

impl AddressType {
    /// 0 if an event names the user, and 1 if the contract has to be asked.
    pub fn resolution_depth(self) -> u32 {
        (self == Self::FlashLoanHelper).into()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub address: Address,
    pub owner: Address,
    pub address_type: AddressType,
    pub tx_hash: B256,
    pub block_number: BlockNumber,
    pub block_timestamp: Timestamp,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::EnumString, strum::VariantNames,
)]
#[strum(ascii_case_insensitive)]
pub enum FlashLoanType {
    RepayWithCollateral,
    CollateralSwap,
    DebtSwap,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FlashLoan {
    pub order_uid: OrderUid,
    pub adapter: Address,
    pub owner: Option<Address>,
    pub r#type: Option<FlashLoanType>,
    pub sell_token: Address,
    pub buy_token: Address,
    pub executed_sell_amount: Amount,
    pub executed_buy_amount: Amount,
    pub fee_amount: Amount,
    pub valid_to: Timestamp,
    pub tx_hash: B256,
    pub block_number: BlockNumber,
    pub block_timestamp: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trade {
    pub order_uid: OrderUid,
    pub tx_hash: B256,
    pub block_number: BlockNumber,
    pub block_hash: B256,
    pub block_timestamp: Option<Timestamp>,
    pub log_index: u64,
    pub sell_amount: Amount,
    pub buy_amount: Amount,
    pub fee_amount: Amount,
}

impl Trade {
    /// Identifies the trade among the order's trades. The log index alone is not enough, because some providers repeat
    /// it.
    pub fn log(&self) -> (BlockNumber, u64, B256) {
        (self.block_number, self.log_index, self.tx_hash)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Invalidation {
    pub order_uid: OrderUid,
    pub block_number: BlockNumber,
    pub block_hash: B256,
    pub block_timestamp: Option<Timestamp>,
}
