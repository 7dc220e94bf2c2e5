//! Reads that a client of the API has asked for. They wait behind all indexing, and are never split and tried again.

use alloy::rpc::types::BlockNumberOrTag;

use crate::{
    domain::chain::{blocks::Block, call::CallOutcome},
    net::Lane,
    rpc::{Call, ContractCall, Header, Routing, Rpc, RpcError},
};

/// The gas limit of one request. Honest contracts need well under a fifth of it.
const GAS: u64 = 5_000_000;

impl Rpc {
    pub async fn latest_when_idle(&self) -> Result<Block, RpcError> {
        let routing = Routing { attempts: 2, ..Routing::new(Lane::Idle) };
        let block = self.one::<Header>(routing, Call::header(BlockNumberOrTag::Latest)).await?.block();
        self.note_head(block.number);
        Ok(block)
    }

    /// Fails as a whole if one of the calls uses up the gas.
    pub async fn call_when_idle(&self, at: Block, calls: &[ContractCall]) -> Result<Vec<CallOutcome>, RpcError> {
        // A call that burns its gas leaves a 64th of it. That starves the next calls, which then seem to revert, but is
        // enough to finish the request. So every call is sent twice, and a second burn fails the request.
        let mut outcomes = self.aggregate(Lane::Idle, at, &[calls, calls].concat(), Some(GAS)).await?;
        outcomes.truncate(calls.len());
        Ok(outcomes)
    }
}
