//! Generators, created one by one or under a Merkle root.

use std::collections::hash_map::Entry;

use alloy::primitives::{Address, B256, keccak256};
use futures_util::future::LocalBoxFuture;

use super::reader::{Batch, Reader, Stream};
use crate::{
    domain::{
        chain::{
            blocks::{Block, Source},
            call::CallOutcome,
            contracts::{COMPOSABLE_COW, GENERATOR_TOPICS},
        },
        decode,
        facts::Facts,
        generator::facts::Creation,
    },
    net::{Lane, heartbeat},
    rpc::{ContractCall, RpcError},
};

pub struct ComposableCow;

impl Stream for ComposableCow {
    fn name(&self) -> &'static str {
        "ComposableCow"
    }

    fn interest(&self, source: Source) -> Option<(Address, &'static [B256])> {
        (source == Source::ComposableCow).then_some((COMPOSABLE_COW, GENERATOR_TOPICS))
    }

    fn read<'a>(&self, reader: &'a Reader, batch: &'a Batch) -> LocalBoxFuture<'a, Result<Facts, RpcError>> {
        Box::pin(async {
            let logs: Vec<_> = batch.logs.iter().filter(|log| log.address == COMPOSABLE_COW).cloned().collect();
            let mut facts = decode::generators(reader.config.id, &reader.config.handlers, &logs);
            add_constants(reader, batch.lane, reader.pin(&logs), &mut facts.creations).await?;
            Ok(facts)
        })
    }
}

/// Reads the handlers' constants that the creations' order types need, once for each handler.
pub async fn add_constants(reader: &Reader, lane: Lane, at: Block, creations: &mut [Creation]) -> Result<(), RpcError> {
    for creation in creations.iter_mut().filter(|creation| !creation.order_type.0.constants.is_empty()) {
        let mut known = heartbeat::waiting(reader.constants.lock()).await;
        if let Entry::Vacant(unknown) = known.entry(creation.handler) {
            let call = |signature: &&str| ContractCall {
                target: creation.handler,
                data: keccak256(signature)[..4].to_vec().into(),
            };
            let calls: Vec<_> = creation.order_type.0.constants.iter().map(call).collect();
            let word =
                |outcome| if let CallOutcome::Returned(data) = outcome { B256::try_from(&data[..]).ok() } else { None };
            let outcomes = reader.rpc.multicall(lane, at, &calls).await?;
            if outcomes.contains(&CallOutcome::Exhausted) {
                return Err(reader.rpc.blame_call("it gives up on reading a configured handler's constant"));
            }
            let words: Option<Vec<_>> = outcomes.into_iter().map(word).collect();
            unknown.insert(words.unwrap_or_default());
        }
        creation.constants = known.get(&creation.handler).cloned().unwrap_or_default();
    }
    Ok(())
}
