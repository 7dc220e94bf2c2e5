//! Makes each kind of request that indexing needs, through the client that the indexer itself uses.

use std::{sync::Arc, time::Duration};

use crate::{
    actors::streams::Reader,
    config::ChainConfig,
    domain::chain::{
        blocks::{Block, BlockRange},
        contracts::{COMPOSABLE_COW, MULTICALL, getChainIdCall},
    },
    net::Lane,
    rpc::{Cause, ContractCall, Scan, survey::Finding},
};

const PATIENCE: Duration = Duration::from_secs(20);
const OLD_BLOCKS: u64 = 10;

pub struct Rehearsal {
    /// Following the chain: its head, the newest logs, a header by its hash, and the state and code of a contract.
    pub tip: Finding<()>,
    /// Fetching the oldest logs that are indexed.
    pub history: Finding<()>,
}

impl Rehearsal {
    pub async fn of(config: &Arc<ChainConfig>) -> Self {
        let (tip, history) = tokio::join!(in_time(follow(config)), in_time(read_history(config)));
        Self { tip, history }
    }
}

async fn in_time(work: impl Future<Output = anyhow::Result<()>>) -> Finding<()> {
    let outcome = tokio::time::timeout(PATIENCE, work).await;
    outcome.map_err(|_| format!("no answer in {} s", PATIENCE.as_secs()))?.map_err(|error| format!("{error:#}"))
}

async fn connect(config: &Arc<ChainConfig>) -> anyhow::Result<(Reader, Block)> {
    let reader = Reader::new(config.clone(), Block::default)?;
    let head = reader.rpc.latest(true).await?.block();
    Ok((reader, head))
}

async fn follow(config: &Arc<ChainConfig>) -> anyhow::Result<()> {
    let (reader, head) = connect(config).await?;
    // Use a slightly older block, because the head may be reorged while we ask about it.
    let recent = reader.rpc.block(Lane::Live, head.number.minus(2)).await?;
    reader.rpc.logs_of_blocks(Lane::Live, &reader.everything(), &[recent], head.number).await?;
    reader.rpc.headers_by_hash(Lane::Live, &[recent.hash]).await?;
    reader.rpc.multicall(Lane::Live, recent, &[ContractCall::new(MULTICALL, &getChainIdCall {})]).await?;
    match reader.rpc.code_starts(Lane::Live, || recent, &[COMPOSABLE_COW]).await {
        // `NotYet` means that the method works and shows no code, as on a development chain.
        Err(error) if error.cause != Cause::NotYet => Err(error.into()),
        _ => Ok(()),
    }
}

async fn read_history(config: &Arc<ChainConfig>) -> anyhow::Result<()> {
    let (reader, head) = connect(config).await?;
    if let Some(history) = BlockRange::new(config.first_block(), head.number) {
        let scan = Scan { lane: Lane::Backlog, anchor: head, second_opinion: false };
        reader.rpc.logs(scan, &reader.everything(), history.split(OLD_BLOCKS).0).await?;
    }
    Ok(())
}
