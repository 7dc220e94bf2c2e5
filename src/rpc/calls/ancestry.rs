//! Checks that a new head descends from our tip, where several blocks lie between them.
//!
//! Fetching the tip's header again would take a call in every step. But a contract can tell the hash of a recent block, so
//! that question can travel in the head's shared multicall. Chains differ in which contract tells the true hash, so each
//! is tried once. Only an answer that equals our tip's hash counts, and in every other case we fetch the header.

use std::time::Duration;

use alloy::primitives::{Address, U256, address};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    domain::chain::{
        blocks::Block,
        call::CallOutcome,
        contracts::{MULTICALL, arbBlockHashCall, getBlockHashCall},
    },
    net::Lane,
    rpc::{Call, ContractCall, Rpc, RpcError},
};

/// On Arbitrum's chains, contracts see Ethereum's block numbers, and only this precompile knows the chain's own.
const ARB_SYS: Address = address!("0000000000000000000000000000000000000064");
/// Contracts can see the hashes of only this many blocks.
const VISIBLE_BLOCKS: u64 = 256;
/// If no contract told the hash, we try again after this long, since the node may just have failed.
const TRY_AGAIN_AFTER: Duration = Duration::from_hours(1);

#[derive(Clone, Copy)]
enum HashSource {
    Multicall,
    ArbSys,
}

impl HashSource {
    fn call(self, block: Block) -> ContractCall {
        let number = U256::from(block.number.0);
        match self {
            Self::Multicall => ContractCall::new(MULTICALL, &getBlockHashCall { number }),
            Self::ArbSys => ContractCall::new(ARB_SYS, &arbBlockHashCall { number }),
        }
    }
}

/// What is known of how this chain's contracts tell a block's hash.
#[derive(Default)]
pub struct Ancestry {
    source: Mutex<Option<HashSource>>,
    tried_at: Mutex<Option<Instant>>,
}

fn shows(outcome: &CallOutcome, block: Block) -> bool {
    outcome.value::<getBlockHashCall>() == Some(block.hash)
}

impl Rpc {
    /// The call that asks for the hash of `tip`, if the chain is known to have one.
    pub(in crate::rpc) fn hash_call(&self, tip: Block) -> Option<ContractCall> {
        self.ancestry.source.lock().map(|source| source.call(tip))
    }

    /// Whether `block` is on the chain that ends in `head`.
    pub async fn is_ancestor(&self, block: Block, head: Block) -> Result<bool, RpcError> {
        if let Some(call) = self.hash_call(block)
            && self.shared_outcome(head, &call).await.is_some_and(|outcome| shows(&outcome, block))
        {
            return Ok(true);
        }
        Ok(self.block(Lane::Live, block.number).await?.hash == block.hash)
    }

    /// Finds out which contract tells the hash of `ancestor`, unless that is known or was tried lately.
    pub async fn find_hash_source(&self, ancestor: Block, head: Block) {
        let was_tried = self.ancestry.tried_at.lock().is_some_and(|at| at.elapsed() < TRY_AGAIN_AFTER);
        if was_tried || self.hash_call(ancestor).is_some() || head.number.since(ancestor.number) > VISIBLE_BLOCKS {
            return;
        }
        *self.ancestry.tried_at.lock() = Some(Instant::now());
        for source in [HashSource::Multicall, HashSource::ArbSys] {
            // A refusal is an answer here, so it is neither repeated nor held against the endpoint.
            let ContractCall { target, data } = source.call(ancestor);
            let answer =
                self.ask(self.preferred(), Lane::Live, &Call::contract(target, data, None, head.hash), 0).await;
            if answer.is_ok_and(|answer| shows(&CallOutcome::Returned(answer), ancestor)) {
                *self.ancestry.source.lock() = Some(source);
                return;
            }
        }
    }
}
