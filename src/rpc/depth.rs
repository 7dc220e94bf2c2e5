//! How far back an endpoint's logs go. A pruned node answers for older blocks with an empty list.

use alloy::primitives::{Address, B256, Bloom};
use serde_json::json;

use super::{
    Call, Endpoint, Header, Refusal, Route, Rpc, RpcError,
    wire::{Receipt, WireLog},
};
use crate::{domain::ids::BlockNumber, net::Lane};

/// An empty block proves nothing, so these later ones stand in for it.
const SAMPLE_OFFSETS: [u64; 5] = [0, 1, 4, 16, 64];
/// The search for the oldest logs ends when it is this close, as a share of the depth.
const PRECISION: u64 = 32;

pub enum Sample {
    Has(B256, Address),
    Lacks,
    /// No block that was tried has a log to show.
    Quiet,
}

impl Rpc {
    /// Holds the logs of a block near `first` against what its header says.
    pub(super) async fn sample(
        &self,
        endpoint: &Endpoint,
        first: BlockNumber,
        head: BlockNumber,
    ) -> Result<Sample, RpcError> {
        let route = Route::new(Lane::Live, BlockNumber(0));
        for number in SAMPLE_OFFSETS.map(|offset| first.plus(offset)).into_iter().filter(|number| *number <= head) {
            let look = async {
                let header = self.ask::<Header>(endpoint, route, &[Call::header_at(number)], 0).await?.pop();
                let Some(header) =
                    header.filter(|header| header.transactions.as_ref().is_none_or(|all| !all.is_empty()))
                else {
                    return Ok(Sample::Quiet);
                };
                let hash = header.block().hash;
                let call = Call { method: "eth_getLogs", params: json!([{ "blockHash": hash }]) };
                let logs = self.ask::<Vec<WireLog>>(endpoint, route, &[call], 0).await?.into_iter().flatten();
                if let Some(log) = logs.filter_map(WireLog::into_log).next() {
                    return Ok(Sample::Has(hash, log.address));
                }
                let call = Call { method: "eth_getBlockReceipts", params: json!([hash]) };
                let lacks = match self.ask::<Vec<Receipt>>(endpoint, route, &[call], 0).await {
                    Ok(all) => all.iter().any(|block| block.is_empty() || block.iter().any(|one| !one.logs.is_empty())),
                    Err(_) => header.logs_bloom.is_some_and(|bloom| *bloom != Bloom::ZERO),
                };
                Ok(if lacks { Sample::Lacks } else { Sample::Quiet })
            };
            match look.await {
                Ok(Sample::Quiet) => {}
                Err(RpcError::Refused(Refusal::Pruned, _)) => return Ok(Sample::Lacks),
                verdict => return verdict,
            }
        }
        Ok(Sample::Quiet)
    }

    /// A block from which the endpoint has logs, not far above the first such one.
    pub(super) async fn oldest_logs(
        &self,
        endpoint: &Endpoint,
        mut lacks: BlockNumber,
        head: BlockNumber,
    ) -> Result<BlockNumber, RpcError> {
        let mut has = head;
        while has.since(lacks) > (head.since(has) / PRECISION).max(1) {
            let middle = lacks.plus(has.since(lacks) / 2);
            match self.sample(endpoint, middle, head).await? {
                Sample::Has(..) => has = middle,
                Sample::Lacks | Sample::Quiet => lacks = middle,
            }
        }
        Ok(has)
    }
}
