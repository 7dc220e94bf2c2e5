//! Probes what each of a chain's endpoints can do, for `doctor`. It takes a few seconds.

use std::{sync::Arc, time::Duration};

use alloy::sol_types::SolEvent;
use futures_util::future::join_all;

use super::{
    Call, Cause, Endpoint, Filter, Header, Rpc, RpcError,
    logs::{depth::Sample, range_limit::RangeLimit},
    transport::{socket, wire::Logs},
};
use crate::{
    config::ChainConfig,
    domain::{
        chain::{
            blocks::{Block, BlockRange},
            contracts::{COMPOSABLE_COW, ConditionalOrderCreated},
            interval::mean_interval,
        },
        ids::BlockNumber,
    },
    net::Lane,
};

/// The time limit for each probe. The probes run concurrently.
const PATIENCE: Duration = Duration::from_secs(8);
/// The time between blocks is averaged over this many blocks.
const INTERVAL_SAMPLE: u64 = 500;
const BATCH_SIZES: [usize; 4] = [20, 10, 5, 2];

/// The result of a probe. The error says why it failed, and holds no secret.
pub type Finding<T> = Result<T, String>;

#[derive(Clone, Debug)]
pub struct EndpointSurvey {
    /// The endpoint's position in the list of URLs, counted from 1.
    pub number: usize,
    /// An error if the endpoint cannot be reached.
    pub chain_id: Finding<u64>,
    /// An error if the endpoint cannot be reached or serves another chain.
    pub abilities: Finding<Abilities>,
}

#[derive(Clone, Debug)]
pub struct Abilities {
    pub head: Block,
    pub history: Finding<History>,
    /// The most blocks that one `eth_getLogs` may cover.
    pub range_limit: Finding<Limit>,
    /// The most calls in one request. `Limit::At(1)` means that the endpoint takes no batches.
    pub batch_limit: Finding<Limit>,
    /// Whether logs carry their block's timestamp. `None` if no recent log was found.
    pub log_timestamps: Option<bool>,
}

/// How far back an endpoint's logs go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum History {
    /// The logs reach back to the first block that we index.
    Whole,
    /// The node is pruned. Its logs begin at this block or a little earlier.
    From(BlockNumber),
    /// None of the sampled blocks has logs, so we cannot tell.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// This size was accepted, and a larger one was refused.
    At(u64),
    /// The largest size that the indexer uses was accepted.
    AtLeast(u64),
}

impl Limit {
    pub fn usable(self) -> u64 {
        let (Self::At(size) | Self::AtLeast(size)) = self;
        size
    }
}

#[derive(Clone, Debug)]
pub struct SocketSurvey {
    /// The socket's position in the list of WebSocket URLs, counted from 1.
    pub number: usize,
    /// Whether the socket is on this chain and accepts a subscription to new heads.
    pub subscribes: Finding<()>,
}

/// One entry for each RPC URL, in their order.
pub async fn survey(config: Arc<ChainConfig>) -> Vec<EndpointSurvey> {
    match Rpc::new(config.clone()) {
        Ok(rpc) => join_all(rpc.endpoints.iter().map(|endpoint| rpc.survey(endpoint))).await,
        Err(error) => {
            let why = format!("{error:#}");
            let failed = |number| EndpointSurvey { number, chain_id: Err(why.clone()), abilities: Err(why.clone()) };
            (1..=config.rpc_urls.len()).map(failed).collect()
        }
    }
}

/// One entry for each WebSocket URL, in their order.
pub async fn survey_sockets(config: Arc<ChainConfig>) -> Vec<SocketSurvey> {
    crate::net::tls_provider();
    let checks = config.ws_urls.iter().zip(1..).map(async |(url, number)| {
        let subscribes = find(socket::check(url, config.id)).await;
        SocketSurvey { number, subscribes: subscribes.map_err(|why| url.scrub(&why)) }
    });
    join_all(checks).await
}

async fn find<T, E: ToString>(probe: impl Future<Output = Result<T, E>>) -> Finding<T> {
    let found = tokio::time::timeout(PATIENCE, probe).await;
    found.map_err(|_| format!("no answer in {} s", PATIENCE.as_secs()))?.map_err(|error| error.to_string())
}

impl Rpc {
    async fn survey(&self, endpoint: &Endpoint) -> EndpointSurvey {
        let chain_id = find(self.chain_id(endpoint)).await;
        let abilities = async {
            chain_id.clone()?;
            let head = find(self.latest_of(endpoint, 0)).await?.block();
            let (history, range_limit, batch_limit, log_timestamps, _) = tokio::join!(
                find(self.history(endpoint, head.number)),
                find(self.range_limit(endpoint, head.number)),
                find(self.batch_limit(endpoint)),
                find(self.log_timestamps(endpoint, head.number)),
                find(self.measure_interval(endpoint, head)),
            );
            Ok(Abilities { head, history, range_limit, batch_limit, log_timestamps: log_timestamps.ok().flatten() })
        };
        EndpointSurvey { number: endpoint.number, abilities: abilities.await, chain_id }
    }

    /// Measures the time between blocks and stores it in the chain's config, as the follower does.
    async fn measure_interval(&self, endpoint: &Endpoint, head: Block) -> Result<(), RpcError> {
        let earlier: Header =
            self.ask_with_retries(endpoint, &Call::header_at(head.number.minus(INTERVAL_SAMPLE))).await?;
        if let Some(interval) = mean_interval(earlier.block(), head) {
            self.config.measured_interval.set(interval);
        }
        Ok(())
    }

    async fn history(&self, endpoint: &Endpoint, head: BlockNumber) -> Result<History, RpcError> {
        let sample = match self.sample(endpoint, self.config.first_block(), head).await? {
            Sample::Quiet => self.sample_widely(endpoint, head).await?,
            sample => sample,
        };
        Ok(match sample {
            Sample::VerifiedHistory(..) => History::Whole,
            Sample::Lacks(block) => History::From(self.oldest_logs(endpoint, block, head).await?),
            Sample::Quiet => History::Unknown,
        })
    }

    async fn range_limit(&self, endpoint: &Endpoint, head: BlockNumber) -> Result<Limit, RpcError> {
        let events = vec![ConditionalOrderCreated::SIGNATURE_HASH];
        let filter = Filter { addresses: vec![COMPOSABLE_COW], events, subjects: Vec::new() }.matching_nothing();
        let widest = u64::from(self.config.caps.log_range).min(head.0).max(1);
        let mut limit = RangeLimit::new(widest);
        while !limit.is_settled() {
            let width = limit.take(widest);
            let call = filter.in_range(BlockRange { first: head.plus(1).minus(width), last: head });
            match self.ask::<Logs>(endpoint, Lane::Live, &call, 0).await {
                Ok(_) => limit.answered(width),
                Err(error) if error.cause == Cause::RateLimited => {}
                Err(error) if width > 1 => _ = limit.refused(width, error.cause),
                Err(error) => return Err(error),
            }
        }
        Ok(if limit.width() == widest {
            Limit::AtLeast(self.config.caps.log_range.into())
        } else {
            Limit::At(limit.width())
        })
    }

    async fn batch_limit(&self, endpoint: &Endpoint) -> Result<Limit, RpcError> {
        for size in BATCH_SIZES {
            let answers = self.exchange(endpoint, Lane::Live, &vec![Call::chain_id(); size], 0).await;
            if answers.is_ok_and(|(answers, _)| answers.iter().all(Result::is_ok)) {
                return Ok(if size == BATCH_SIZES[0] { Limit::AtLeast } else { Limit::At }(size as u64));
            }
        }
        Ok(Limit::At(1))
    }

    async fn log_timestamps(&self, endpoint: &Endpoint, head: BlockNumber) -> Result<Option<bool>, RpcError> {
        for width in [1, 10, 1_000] {
            let call = Filter::default().in_range(BlockRange { first: head.plus(1).minus(width), last: head });
            if let Some(log) = self.ask_with_retries::<Logs>(endpoint, &call).await?.logs.first() {
                return Ok(Some(log.timestamp.is_some()));
            }
        }
        Ok(None)
    }
}
