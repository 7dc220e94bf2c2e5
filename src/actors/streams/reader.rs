//! What a stream is given, and what it must provide.

use std::{collections::HashMap, sync::Arc};

use alloy::primitives::{Address, B256};
use futures_util::future::LocalBoxFuture;

use super::trade_fetcher::TradeFetcher;
use crate::{
    config::ChainConfig,
    domain::{
        chain::{
            blocks::{Block, Source},
            events::Log,
        },
        facts::Facts,
    },
    net::Lane,
    rpc::{Rpc, RpcError},
};

pub trait Stream: Sync {
    fn name(&self) -> &'static str;

    /// The contract and the event signatures to fetch for `source`. `None` if this stream does not handle it.
    fn interest(&self, source: Source) -> Option<(Address, &'static [B256])>;

    /// Turns this stream's logs into facts. `batch` may hold other streams' logs too.
    fn read<'a>(&self, reader: &'a Reader, batch: &'a Batch) -> LocalBoxFuture<'a, Result<Facts, RpcError>>;
}

/// Sorted logs of one fetch.
pub struct Batch {
    pub logs: Vec<Log>,
    pub lane: Lane,
    /// True if the logs include every trade of their blocks, and were not filtered by owner.
    pub has_all_trades: bool,
}

/// Gives streams access to a chain's logs and contracts.
pub struct Reader {
    pub config: Arc<ChainConfig>,
    pub rpc: Arc<Rpc>,
    /// A recent block to read contracts at.
    pin: Box<dyn Fn() -> Block + Send + Sync>,
    pub(super) constants: tokio::sync::Mutex<HashMap<Address, Vec<B256>>>,
    pub(super) trade_fetcher: TradeFetcher,
}

impl Reader {
    pub fn new(config: Arc<ChainConfig>, pin: impl Fn() -> Block + Send + Sync + 'static) -> anyhow::Result<Self> {
        Ok(Self {
            rpc: Rpc::new(config.clone())?.into(),
            config,
            pin: Box::new(pin),
            constants: Default::default(),
            trade_fetcher: Default::default(),
        })
    }

    /// The block to read contracts at. It is recent enough for a node without an archive, and not earlier than any of
    /// the logs.
    pub(super) fn pin(&self, logs: &[Log]) -> Block {
        let newest = (self.pin)();
        logs.iter().rev().find_map(Log::block).filter(|block| block.number > newest.number).unwrap_or(newest)
    }
}
