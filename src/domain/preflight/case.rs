//! Everything that a preflight is told before it asks the chain.

use std::collections::BTreeMap;

use alloy::primitives::{Address, B256, Bytes};

use super::Creation;
use crate::domain::{
    chain::{blocks::Block, contracts::Params},
    generator::order_types::OrderType,
    ids::{Amount, ChainId, EventId, Timestamp},
    obstacles::diagnosis::GeneratorToCheck,
};

#[derive(Clone, Debug)]
pub struct Case {
    pub chain: ChainId,
    /// Its `head` is the block at which the contracts are read, and gives the time.
    pub subject: GeneratorToCheck,
    pub stage: Stage,
    /// The funding pollers whose schedules we index.
    pub pollers: Vec<Address>,
    /// The index has the chain's whole history, and is not behind.
    pub index_is_current: bool,
    /// Why the contracts are not read, if they are not.
    pub no_reads: Option<NoReads>,
    /// What the orderbook has said of each hash that it was asked about.
    pub app_data: BTreeMap<B256, AppData>,
}

#[derive(Clone, Debug)]
pub enum Stage {
    Planned {
        creation: Box<Creation>,
        /// The owner's active orders with the same handler.
        siblings: Vec<Sibling>,
        /// The owner has more of those than were loaded.
        has_more_siblings: bool,
    },
    Running {
        /// The `validTo` of its parts that are filled or cancelled although their windows have not closed.
        settled_early: Vec<Timestamp>,
        /// Those of the owner's active orders with the same handler that were created before it.
        siblings: Vec<Sibling>,
    },
    Ended,
}

#[derive(Clone, Debug)]
pub struct Sibling {
    pub event_id: EventId,
    pub hash: B256,
    pub static_input: Bytes,
    /// The start in force, if it takes one from the cabinet.
    pub start: Option<Amount>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoReads {
    NoRpcUrl,
    NodeFailed,
    NodeBehind,
    /// A running order's fills must be known up to the block that is read, or a fill would look like a lack of funds.
    IndexBehind,
}

impl NoReads {
    pub(super) fn sentence(self) -> &'static str {
        match self {
            Self::NoRpcUrl => "This server has no RPC URL for the chain.",
            Self::NodeFailed => "The chain's node did not answer in time, or a contract used too much gas.",
            Self::NodeBehind => "The chain's node is behind.",
            Self::IndexBehind => "This server has not caught up with the chain.",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum AppData {
    /// The orderbook has the document. These are the contracts that it has a solver call before the trade.
    Uploaded {
        pre_hooks: Vec<Address>,
    },
    Missing,
    /// The orderbook gave no answer.
    Unanswered,
}

impl GeneratorToCheck {
    /// A generator that would be created at `head`, and has no history.
    pub fn planned(head: Block, owner: Address, params: &Params, order_type: OrderType) -> Self {
        Self {
            head,
            event_id: EventId::default(),
            block_number: head.number,
            block_timestamp: head.timestamp,
            owner,
            resolved_owner: Some(owner),
            handler: params.handler,
            salt: params.salt,
            hash: params.hash(),
            static_input: params.staticInput.clone(),
            proof: Vec::new(),
            merkle_root: None,
            order_type,
            constants: Vec::new(),
            start: None,
            shares_orders: false,
            fulfilled_count: 0,
            parts: Vec::new(),
            schedules: Vec::new(),
            pulls: Vec::new(),
            open_obstacles: Vec::new(),
            last_watched: None,
            mended: Default::default(),
            last_verdict: None,
            is_unchecked: false,
            obstacles_are_known: false,
            pre_hook: None,
            has_unexplained_trade: false,
        }
    }
}
