//! The event streams. Each turns its logs into facts.

mod composable_cow;
mod cow_shed;
mod poller;
mod settlement;
mod trade_fetcher;
mod trades;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use actix::{Actor, Context, Handler, Message, ResponseActFuture, WrapFuture};
use alloy::primitives::{Address, B256};
pub use composable_cow::add_constants;
use futures_util::future::LocalBoxFuture;

use super::{context::ChainContext, keeper::kept};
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
    rpc::{Filter, Rpc, RpcError},
};

pub const STREAMS: [&dyn Stream; 5] = [
    &composable_cow::ComposableCow,
    &cow_shed::CowShed,
    &settlement::Settlement,
    &trades::Trades,
    &poller::FundingPoller,
];

pub trait Stream: Sync {
    fn name(&self) -> &'static str;

    /// The contract and the events behind `source`, if it is one of this stream's.
    fn interest(&self, source: Source) -> Option<(Address, &'static [B256])>;

    /// `batch` may hold other streams' logs too.
    fn read<'a>(&self, reader: &'a Reader, batch: &'a Batch) -> LocalBoxFuture<'a, Result<Facts, RpcError>>;
}

/// Sorted logs of one fetch.
pub struct Batch {
    pub logs: Vec<Log>,
    pub lane: Lane,
    /// Every trade of these blocks is among the logs.
    pub has_all_trades: bool,
}

/// The way to a chain's logs and contracts.
pub struct Reader {
    pub config: Arc<ChainConfig>,
    pub rpc: Rpc,
    /// A recent block to read contracts at.
    pin: Box<dyn Fn() -> Block + Send + Sync>,
    constants: tokio::sync::Mutex<HashMap<Address, Vec<B256>>>,
    trade_fetcher: trade_fetcher::TradeFetcher,
}

impl Reader {
    pub fn new(config: Arc<ChainConfig>, pin: impl Fn() -> Block + Send + Sync + 'static) -> anyhow::Result<Self> {
        Ok(Self {
            rpc: Rpc::new(config.clone())?,
            config,
            pin: Box::new(pin),
            constants: Default::default(),
            trade_fetcher: Default::default(),
        })
    }

    /// Recent enough for a node without an archive, and late enough for whatever the logs speak of.
    fn pin(&self, logs: &[Log]) -> Block {
        let newest = (self.pin)();
        logs.iter().rev().find_map(Log::block).filter(|block| block.number > newest.number).unwrap_or(newest)
    }

    /// One filter for the logs of all of `sources`.
    pub fn filter(sources: impl IntoIterator<Item = Source>) -> Filter {
        let interests =
            sources.into_iter().flat_map(|source| STREAMS.iter().filter_map(move |stream| stream.interest(source)));
        let (addresses, events): (BTreeSet<_>, Vec<_>) = interests.unzip();
        let events: BTreeSet<_> = events.into_iter().flatten().copied().collect();
        Filter { addresses: Vec::from_iter(addresses), events: Vec::from_iter(events), subjects: Vec::new() }
    }

    pub fn everything(&self) -> Filter {
        Self::filter(self.config.sources.keys().copied())
    }

    /// Fetches the timestamps that the provider left out. Trades, other solvers' settlements and pollers do without.
    pub async fn add_times(&self, lane: Lane, logs: &mut [Log]) -> Result<(), RpcError> {
        let needs_time =
            |log: &&Log| log.address != crate::domain::chain::contracts::SETTLEMENT || settlement::is_by_router(log);
        let is_a_pollers = |log: &Log| self.config.sources.contains_key(&Source::Poller(log.address));
        let untimed = logs.iter().filter(|log| log.timestamp.is_none() && !is_a_pollers(log)).filter(needs_time);
        let hashes = Vec::from_iter(untimed.map(|log| log.block_hash).collect::<BTreeSet<_>>());
        let headers = self.rpc.headers_by_hash(lane, &hashes).await?;
        let times: HashMap<_, _> =
            hashes.iter().zip(headers).map(|(hash, header)| (hash, header.block().timestamp)).collect();
        logs.iter_mut().for_each(|log| log.timestamp = log.timestamp.or(times.get(&log.block_hash).copied()));
        Ok(())
    }
}

pub(super) struct StreamActor {
    pub stream: &'static dyn Stream,
    pub context: Arc<ChainContext>,
}

kept!(StreamActor);

impl Actor for StreamActor {
    type Context = Context<Self>;
}

#[derive(Message)]
#[rtype(result = "Result<Facts, RpcError>")]
pub(super) struct Read(pub Arc<Batch>);

impl Handler<Read> for StreamActor {
    type Result = ResponseActFuture<Self, Result<Facts, RpcError>>;

    fn handle(&mut self, Read(batch): Read, _: &mut Context<Self>) -> Self::Result {
        let (stream, context) = (self.stream, self.context.clone());
        Box::pin(async move { stream.read(&context.reader, &batch).await }.into_actor(self))
    }
}
