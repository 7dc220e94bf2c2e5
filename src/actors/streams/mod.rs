//! The event streams. Each turns its logs into facts.

mod composable_cow;
mod cow_shed;
mod poller;
mod reader;
mod settlement;
mod trade_fetcher;
mod trades;

use std::collections::{BTreeSet, HashMap};

pub use composable_cow::add_constants;
pub use reader::{Batch, Reader, Stream};

use crate::{
    domain::chain::{
        blocks::Source,
        contracts::{OrderInvalidated, SETTLEMENT},
        events::Log,
    },
    net::Lane,
    rpc::{Filter, RpcError},
};

pub const STREAMS: [&dyn Stream; 5] = [
    &composable_cow::ComposableCow,
    &cow_shed::CowShed,
    &settlement::Settlement,
    &trades::Trades,
    &poller::FundingPoller,
];

impl Reader {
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

    /// Fetches the block times that the provider left out of the logs. It skips trades, pollers' logs and other
    /// solvers' settlements. Trades are many, so only those of our own orders get their time, and later.
    pub async fn add_times(&self, lane: Lane, logs: &mut [Log]) -> Result<(), RpcError> {
        let needs_time =
            |log: &&Log| log.address != SETTLEMENT || settlement::is_by_router(log) || log.is::<OrderInvalidated>();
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
