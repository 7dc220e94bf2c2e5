//! A chain's JSON-RPC endpoints, as one client that fails over and learns their limits.

mod depth;
mod endpoint;
mod estimate;
mod heads;
mod logs;
mod multicall;
mod refusal;
mod socket;
pub mod survey;
mod wire;

use std::{sync::Arc, time::Duration};

use alloy::primitives::{Address, B256, Bytes};
use endpoint::Endpoint;
pub use estimate::{Estimate, estimate_backfill};
use futures_util::{StreamExt, TryStreamExt, stream};
pub use logs::{Filter, Scan};
pub use multicall::ContractCall;
use refusal::Refusal;
use serde::de::DeserializeOwned;
use serde_json::json;
pub use socket::wake_on_heads;
pub use survey::{survey, survey_sockets};
use tokio::time::Instant;
pub use wire::Header;
use wire::{Call, Quantity};

use crate::{
    config::ChainConfig,
    domain::{blocks::Block, ids::BlockNumber},
    net::{self, Lane, pulse},
};

/// Failures that one call puts up with before its caller hears of it. A rate limit is no failure.
const ATTEMPTS: u32 = 5;
const BATCHES_AT_ONCE: usize = 8;

#[derive(Clone, Debug, thiserror::Error)]
pub enum RpcError {
    #[error("the RPC endpoint refused: {1}")]
    Refused(Refusal, String),
    #[error("the RPC endpoint did not answer in time")]
    Timeout,
    #[error("the RPC endpoint failed: {0}")]
    Unreachable(String),
    #[error("{0}")]
    WrongChain(String),
}

impl RpcError {
    pub fn not_yet(why: &str) -> Self {
        Self::Refused(Refusal::NotYet, why.into())
    }
}

/// How a request is to be sent.
#[derive(Clone, Copy)]
struct Route {
    lane: Lane,
    /// The endpoint must have this block.
    needs: BlockNumber,
    /// A second opinion should come from another endpoint than the usual one.
    second_opinion: bool,
    attempts: u32,
}

impl Route {
    fn new(lane: Lane, needs: BlockNumber) -> Self {
        Self { lane, needs, second_opinion: false, attempts: ATTEMPTS }
    }

    /// Live work would rather ask again than wait out a request that hangs.
    fn timeout(self, failures: u32) -> Duration {
        Duration::from_secs(if self.lane == Lane::Live { 4 << failures.min(3) } else { 30 })
    }
}

pub struct Rpc {
    config: Arc<ChainConfig>,
    client: reqwest::Client,
    endpoints: Vec<Endpoint>,
    parked: multicall::Parked,
    pub faults: net::faults::Faults,
}

/// Fails if an endpoint is on another chain. One that is down is checked when it comes back.
pub async fn check_chain_ids<'a>(chains: impl IntoIterator<Item = &'a Arc<ChainConfig>>) -> anyhow::Result<()> {
    let clients = chains.into_iter().map(|config| Rpc::new(config.clone())).collect::<Result<Vec<_>, _>>()?;
    let checks = clients.iter().flat_map(|rpc| rpc.endpoints.iter().map(|endpoint| rpc.check_chain_id(endpoint)));
    let results = futures_util::future::join_all(checks).await;
    Ok(results.into_iter().find(|result| matches!(result, Err(RpcError::WrongChain(_)))).unwrap_or(Ok(()))?)
}

impl Rpc {
    pub fn new(config: Arc<ChainConfig>) -> anyhow::Result<Self> {
        anyhow::ensure!(!config.rpc_urls.is_empty(), "{} is not set", config.rpc_variable());
        let endpoint = |(url, number): (&_, usize)| {
            Endpoint::new(&config.name, number, Clone::clone(url), config.caps.log_range.into())
        };
        Ok(Self {
            client: net::client(&config.rpc_urls)?,
            endpoints: config.rpc_urls.iter().zip(1..).map(endpoint).collect(),
            parked: Default::default(),
            faults: Default::default(),
            config,
        })
    }

    async fn check_chain_id(&self, endpoint: &Endpoint) -> Result<(), RpcError> {
        let found = self.ask_number(endpoint, "eth_chainId").await?;
        if found != u64::from(self.config.id.0) {
            let ChainConfig { name, id, .. } = &*self.config;
            return Err(RpcError::WrongChain(format!(
                "URL {} of {} answers with chain id {found}, but {name} is chain {id}: point it at a node of {name}",
                endpoint.number,
                self.config.rpc_variable(),
            )));
        }
        endpoint.learnt().chain_checked = true;
        Ok(())
    }

    async fn ask_number(&self, endpoint: &Endpoint, method: &'static str) -> Result<u64, RpcError> {
        let call = Call { method, params: json!([]) };
        let answers: Vec<Quantity> =
            endpoint.exchange(&self.client, Lane::Live, &[call], Duration::from_secs(4)).await?;
        Ok(answers.first().map_or(0, |answer| answer.0))
    }

    /// The first in the configured order that is not resting, or else the one that will be rested soonest.
    fn pick(&self, second_opinion: bool) -> &Endpoint {
        let now = Instant::now();
        let mut order: Vec<_> = self.endpoints.iter().collect();
        order.sort_by_cached_key(|endpoint| endpoint.learnt().resting_until.max(now));
        let second = order.get(1).filter(|endpoint| second_opinion && endpoint.learnt().resting_until <= now);
        second.unwrap_or(&order[0])
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        endpoint: &Endpoint,
        route: Route,
        calls: &[Call],
        failures: u32,
    ) -> Result<Vec<T>, RpcError> {
        if !endpoint.learnt().chain_checked {
            self.check_chain_id(endpoint).await?;
        }
        // A node that lacks a block may answer for it all the same, with nothing.
        if endpoint.learnt().head < route.needs {
            let head = BlockNumber(self.ask_number(endpoint, "eth_blockNumber").await?);
            endpoint.learnt().head = head;
            if head < route.needs {
                endpoint.failed(false);
                return Err(RpcError::not_yet("it is behind"));
            }
        }
        endpoint.exchange(&self.client, route.lane, calls, route.timeout(failures)).await
    }

    /// Sends one request until it is answered. A refusal that a smaller request may cure comes back
    /// at once, with the endpoint that made it.
    async fn send<T: DeserializeOwned>(&self, route: Route, calls: &[Call]) -> Result<Vec<T>, (RpcError, &Endpoint)> {
        let mut failures = 0;
        loop {
            let endpoint = self.pick(route.second_opinion);
            let error = match self.ask(endpoint, route, calls, failures).await {
                Ok(answers) => return Ok(answers),
                Err(error) => error,
            };
            match &error {
                RpcError::Refused(Refusal::RateLimited, _) if calls.len() > endpoint.batch_size().max(2) => {
                    return Err((error, endpoint));
                }
                RpcError::Refused(Refusal::RateLimited, _) => {
                    if self.endpoints.len() > 1 {
                        endpoint.failed(false);
                    }
                    continue;
                }
                RpcError::Refused(Refusal::Quota, _) | RpcError::WrongChain(_) => endpoint.failed(true),
                RpcError::Refused(Refusal::NotYet, _) if failures == 0 => {}
                RpcError::Refused(Refusal::NotYet | Refusal::Pruned | Refusal::Other, _)
                | RpcError::Timeout
                | RpcError::Unreachable(_) => {
                    endpoint.failed(false);
                }
                RpcError::Refused(..) => return Err((error, endpoint)),
            }
            failures += 1;
            // Timeouts are slow to come by, and a smaller request may be the cure.
            let attempts = if matches!(error, RpcError::Timeout) { route.attempts.min(2) } else { route.attempts };
            if failures >= attempts + self.endpoints.len() as u32 - 1 {
                return Err((error, endpoint));
            }
            tracing::debug!(chain = self.config.name, endpoint = endpoint.number, %error, "asking again");
            pulse::waiting(tokio::time::sleep(Duration::from_millis(25 << failures.min(5)))).await;
        }
    }

    async fn one<T: DeserializeOwned>(&self, route: Route, call: Call) -> Result<T, RpcError> {
        let mut answers = self.send(route, &[call]).await.map_err(|(error, _)| error)?;
        answers.pop().ok_or_else(|| RpcError::not_yet("the answer is empty"))
    }

    /// Many calls, in batches where the endpoint takes them.
    async fn many<T: DeserializeOwned>(&self, route: Route, calls: &[Call]) -> Result<Vec<T>, RpcError> {
        let size = self.pick(route.second_opinion).batch_size();
        let batches = stream::iter(calls.chunks(size)).map(|batch| self.batch(route, batch));
        batches.buffered(BATCHES_AT_ONCE).try_concat().await
    }

    async fn batch<T: DeserializeOwned>(&self, route: Route, calls: &[Call]) -> Result<Vec<T>, RpcError> {
        // One null spoils a whole batch, so a batch that fails is split rather than repeated.
        let attempts = if calls.len() > 1 { 1 } else { route.attempts };
        let (error, endpoint) = match self.send(Route { attempts, ..route }, calls).await {
            Ok(answers) => return Ok(answers),
            Err((error, _)) if calls.len() == 1 => return Err(error),
            Err(failure) => failure,
        };
        endpoint.note_batch_refusal(&error, calls.len());
        let mut answers = Vec::with_capacity(calls.len());
        for half in calls.chunks(calls.len().div_ceil(2)) {
            answers.extend(Box::pin(self.many::<T>(route, half)).await?);
        }
        Ok(answers)
    }

    pub async fn headers_by_hash(&self, lane: Lane, hashes: &[B256]) -> Result<Vec<Header>, RpcError> {
        let calls: Vec<_> =
            hashes.iter().map(|hash| Call { method: "eth_getBlockByHash", params: json!([hash, false]) }).collect();
        self.many(Route::new(lane, BlockNumber(0)), &calls).await
    }

    pub async fn blocks(&self, lane: Lane, numbers: &[BlockNumber]) -> Result<Vec<Block>, RpcError> {
        let calls: Vec<_> = numbers.iter().copied().map(Call::header_at).collect();
        let headers: Vec<Header> = self.many(Route::new(lane, BlockNumber(0)), &calls).await?;
        Ok(headers.iter().map(Header::block).collect())
    }

    pub async fn block(&self, lane: Lane, number: BlockNumber) -> Result<Block, RpcError> {
        Ok(self.one::<Header>(Route::new(lane, BlockNumber(0)), Call::header_at(number)).await?.block())
    }

    /// The code of contracts that are known to exist.
    /// `pin` gives the block to read, and is asked again for each slice: a node keeps few old states.
    pub async fn codes(
        &self,
        lane: Lane,
        pin: impl Fn() -> Block,
        addresses: &[Address],
    ) -> Result<Vec<Bytes>, RpcError> {
        let mut codes = Vec::with_capacity(addresses.len());
        for slice in addresses.chunks(100) {
            let at = pin();
            let call = |address| Call { method: "eth_getCode", params: json!([address, { "blockHash": at.hash }]) };
            codes.extend(
                self.many::<Bytes>(Route::new(lane, at.number), &slice.iter().map(call).collect::<Vec<_>>()).await?,
            );
        }
        if codes.iter().any(|code| code.is_empty()) {
            return Err(RpcError::not_yet("a contract that has just answered has no code"));
        }
        Ok(codes)
    }
}
