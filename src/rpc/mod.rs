//! A chain's JSON-RPC endpoints, as one client that fails over, learns their limits and checks their answers.

mod calls;
mod cost;
mod heads;
mod logs;
pub mod survey;
mod transport;

use std::sync::{Arc, atomic::AtomicUsize};

use alloy::primitives::B256;
pub use calls::shared::Caller;
pub use cost::{MonthlyCalls, calls_per_minute, final_look_interval};
pub use heads::{is_ahead_of_the_clock, is_current};
pub use logs::depth::PRUNED_LIFETIME;
pub use logs::estimate::{Estimate, estimate_backfill};
pub use logs::filter::Filter;
pub use logs::ranges::{Portion, Query, Scan};
pub use logs::weight::{slices, weight};
pub use survey::{survey, survey_sockets};
pub use transport::announcements::Announcements;
use transport::endpoint::Endpoint;
pub use transport::error::{Cause, RpcError};
pub use transport::failures::Reporter;
use transport::failures::{Failures, Kind};
use transport::send::Routing;
use transport::wire::Call;
pub use transport::wire::Header;

pub use crate::domain::chain::call::ContractCall;
use crate::{
    config::ChainConfig,
    domain::{chain::blocks::Block, ids::BlockNumber},
    net::{self, Lane, faults::Faults},
};

pub struct Rpc {
    config: Arc<ChainConfig>,
    client: reqwest::Client,
    endpoints: Vec<Endpoint>,
    /// The index of the endpoint that last served historical logs. The next requests are sized to its limits.
    history_source: AtomicUsize,
    calls: calls::multicall::MulticallState,
    shared: calls::shared::SharedCalls,
    ancestry: calls::ancestry::Ancestry,
    failures: Failures,
    pub faults: Faults,
}

/// Fails if an endpoint serves another chain. An endpoint that is down now is checked when it comes back.
pub async fn check_chain_ids<'a>(chains: impl IntoIterator<Item = &'a Arc<ChainConfig>>) -> anyhow::Result<()> {
    let clients = chains.into_iter().map(|config| Rpc::new(config.clone())).collect::<Result<Vec<_>, _>>()?;
    let checks = clients.iter().flat_map(|rpc| rpc.endpoints.iter().map(|endpoint| rpc.check_chain_id(endpoint)));
    let mut errors = futures_util::future::join_all(checks).await.into_iter().filter_map(Result::err);
    errors.find(|error| error.cause == Cause::WrongChain).map_or(Ok(()), |error| Err(error.into()))
}

impl Rpc {
    pub fn new(config: Arc<ChainConfig>) -> anyhow::Result<Self> {
        anyhow::ensure!(!config.rpc_urls.is_empty(), "{} is not set", config.rpc_variable());
        let faults = Faults::default();
        let failures = Failures::new(faults.clone());
        Ok(Self {
            client: net::client(&config.rpc_urls)?,
            endpoints: config.rpc_urls.iter().zip(1..).map(|(url, n)| Endpoint::new(&config, n, url.clone())).collect(),
            history_source: AtomicUsize::new(0),
            calls: calls::multicall::MulticallState::new(failures.reporter(Kind::Work)),
            shared: Default::default(),
            ancestry: Default::default(),
            failures,
            faults,
            config,
        })
    }

    /// The calls per second that the preferred endpoint allows. `None` until it has rate-limited us.
    pub fn rate(&self) -> Option<f64> {
        self.preferred().rate()
    }

    /// Lets a loop report the RPC failures that keep the chain's rows from being correct or up to date.
    pub fn reporter(&self) -> Reporter {
        self.failures.reporter(Kind::Work)
    }

    pub async fn headers_by_hash(&self, lane: Lane, hashes: &[B256]) -> Result<Vec<Header>, RpcError> {
        self.many(Routing::new(lane), &Vec::from_iter(hashes.iter().copied().map(Call::header_of))).await
    }

    pub async fn blocks(&self, lane: Lane, numbers: &[BlockNumber]) -> Result<Vec<Block>, RpcError> {
        let calls: Vec<_> = numbers.iter().copied().map(Call::header_at).collect();
        let headers: Vec<Header> = self.many(Routing::new(lane), &calls).await?;
        Ok(headers.iter().map(Header::block).collect())
    }

    pub async fn block(&self, lane: Lane, number: BlockNumber) -> Result<Block, RpcError> {
        Ok(self.one::<Header>(Routing::new(lane), Call::header_at(number)).await?.block())
    }

    /// Blames the preferred endpoint for a head that does not fit the stored chain.
    pub fn blame_head(&self, cause: Cause, message: &str) -> RpcError {
        self.blame(transport::wire::GET_BLOCK, cause, message)
    }

    /// Blames the preferred endpoint for a call result that the contract cannot have given.
    pub fn blame_call(&self, message: &str) -> RpcError {
        self.blame(transport::wire::CALL, Cause::Other, message)
    }

    /// Builds the error for a response that proved wrong after its request had ended, and fails over to the next
    /// endpoint.
    fn blame(&self, method: &'static str, cause: Cause, message: &str) -> RpcError {
        let endpoint = self.preferred();
        let error = endpoint.error(method, cause, message);
        endpoint.failed(&error);
        error
    }
}
