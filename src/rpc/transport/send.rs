//! Picks an endpoint for a request, and tries again or elsewhere when it fails.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{endpoint::RawResult, wire::Quantity};
use crate::{
    config::ChainConfig,
    domain::{chain::blocks::BlockRange, ids::BlockNumber},
    net::{Lane, heartbeat},
    rpc::{Call, Cause, Endpoint, Kind, Rpc, RpcError},
};

/// How many failures a call tolerates before it returns the error. Being rate-limited does not count.
pub const ATTEMPTS: u32 = 5;
const BATCHES_AT_ONCE: usize = 8;

/// How a request is to be sent.
#[derive(Clone, Copy)]
pub struct Routing {
    pub lane: Lane,
    /// The endpoint must have this block.
    pub needs: BlockNumber,
    /// The endpoint must have the logs of these blocks, which end at the head.
    pub history: Option<BlockRange>,
    pub attempts: u32,
}

impl Routing {
    pub fn new(lane: Lane) -> Self {
        Self { lane, needs: BlockNumber(0), history: None, attempts: ATTEMPTS }
    }
}

/// Requests for the tip start with a short timeout, since retrying is faster than waiting for one that hangs.
fn timeout(lane: Lane, failures: u32) -> Duration {
    Duration::from_secs(if lane == Lane::Live { 4 << failures.min(3) } else { 30 })
}

pub async fn pause(failures: u32) {
    heartbeat::waiting(tokio::time::sleep(Duration::from_millis(25 << failures.min(5)))).await;
}

impl Rpc {
    /// The endpoints, best first: the healthy ones in their configured order, then the others by when their rest ends.
    pub(in crate::rpc) fn ranked(&self, second_opinion: bool) -> Vec<&Endpoint> {
        let now = Instant::now();
        let mut order: Vec<_> = self.endpoints.iter().collect();
        order.sort_by_cached_key(|endpoint| endpoint.state().resting_until.max(now));
        if second_opinion && order.get(1).is_some_and(|second| second.state().resting_until <= now) {
            order.swap(0, 1);
        }
        order
    }

    pub(in crate::rpc) fn preferred(&self) -> &Endpoint {
        self.ranked(false)[0]
    }

    pub(in crate::rpc) async fn chain_id(&self, endpoint: &Endpoint) -> Result<u64, RpcError> {
        self.number(endpoint, Call::chain_id()).await
    }

    pub(in crate::rpc) async fn check_chain_id(&self, endpoint: &Endpoint) -> Result<(), RpcError> {
        self.require_chain(endpoint, self.chain_id(endpoint).await?)
    }

    pub(in crate::rpc) fn require_chain(&self, endpoint: &Endpoint, found: u64) -> Result<(), RpcError> {
        let ChainConfig { name, id, .. } = &*self.config;
        let is_ours = found == u64::from(id.0);
        endpoint.state().chain_checked = is_ours;
        if is_ours {
            return Ok(());
        }
        // Set the message directly: scrubbing would remove the chain's name if the URL contains it.
        let message = format!("it answers with chain id {found}, but {name} is chain {id}");
        Err(RpcError { message, ..endpoint.error(Call::chain_id().method, Cause::WrongChain, "") })
    }

    pub(in crate::rpc) async fn number(&self, endpoint: &Endpoint, call: Call) -> Result<u64, RpcError> {
        let method = call.method;
        let (mut answers, _) = endpoint.exchange(&self.client, Lane::Live, &[call], timeout(Lane::Live, 0)).await?;
        let number = endpoint.decode::<Quantity>(method, answers.swap_remove(0))?.0;
        self.failures.answered(method);
        Ok(number)
    }

    /// Sends one request to one endpoint, after making sure that it is on our chain. Also returns the time taken.
    pub(in crate::rpc) async fn exchange(
        &self,
        endpoint: &Endpoint,
        lane: Lane,
        calls: &[Call],
        failures: u32,
    ) -> Result<(Vec<RawResult>, Duration), RpcError> {
        if !endpoint.state().chain_checked {
            self.check_chain_id(endpoint).await?;
        }
        let (answers, took) = endpoint.exchange(&self.client, lane, calls, timeout(lane, failures)).await?;
        if let Some((call, Ok(_))) = calls.last().zip(answers.last()) {
            self.failures.answered(call.method);
        }
        Ok((answers, took))
    }

    async fn ask_all<T: DeserializeOwned>(
        &self,
        endpoint: &Endpoint,
        lane: Lane,
        calls: &[Call],
        failures: u32,
    ) -> Result<Vec<T>, RpcError> {
        let (answers, _) = self.exchange(endpoint, lane, calls, failures).await?;
        calls.iter().zip(answers).map(|(call, answer)| endpoint.decode(call.method, answer)).collect()
    }

    pub(in crate::rpc) async fn ask<T: DeserializeOwned>(
        &self,
        endpoint: &Endpoint,
        lane: Lane,
        call: &Call,
        failures: u32,
    ) -> Result<T, RpcError> {
        Ok(self.ask_all(endpoint, lane, std::slice::from_ref(call), failures).await?.swap_remove(0))
    }

    /// Asks one endpoint, and retries after transient failures. It uses the live lane, because other work waits for the
    /// checks that call it.
    pub(in crate::rpc) async fn ask_with_retries<T: DeserializeOwned>(
        &self,
        endpoint: &Endpoint,
        call: &Call,
    ) -> Result<T, RpcError> {
        let mut failures = 0;
        loop {
            let error = match self.ask(endpoint, Lane::Live, call, failures).await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            failures += 1;
            let attempts = match error.cause {
                Cause::RateLimited | Cause::NotYet | Cause::Unreachable => ATTEMPTS - 1,
                Cause::TimedOut | Cause::Other => 2,
                _ => 1,
            };
            if failures >= attempts {
                return Err(error);
            }
            pause(failures - 1).await;
        }
    }

    /// Fails if the endpoint is behind `needed`. A node that lacks a block may otherwise return an empty result for it.
    async fn require_block(&self, endpoint: &Endpoint, needed: BlockNumber) -> Result<(), RpcError> {
        if endpoint.state().head >= needed {
            return Ok(());
        }
        let head = BlockNumber(self.number(endpoint, Call::block_number()).await?);
        endpoint.showed_head(head);
        if head < needed {
            let message = format!("it is behind: its head is block {head}, and we need block {needed}");
            return Err(endpoint.error(Call::block_number().method, Cause::NotYet, &message));
        }
        Ok(())
    }

    /// Runs `request`, which makes `size` calls, until some endpoint answers. `request` is given the number of failures
    /// so far. An error that a smaller request may avoid is returned at once, so that the caller can split it.
    pub(in crate::rpc) async fn send<T>(
        &self,
        route: Routing,
        size: usize,
        request: impl AsyncFn(&Endpoint, u32) -> Result<T, RpcError>,
    ) -> Result<T, RpcError> {
        let (mut failures, reporter) = (0, self.failures.reporter(Kind::Request));
        loop {
            let (endpoint, _) = self.pick(false, route.history).await?;
            let attempt = async {
                self.require_block(endpoint, route.needs).await?;
                request(endpoint, failures).await
            };
            let error = match attempt.await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            if route.lane != Lane::Idle {
                reporter.failed(&error);
            }
            match error.cause {
                Cause::RateLimited if size > endpoint.batch_size().max(1) => return Err(error),
                Cause::RateLimited => {
                    if self.endpoints.len() > 1 {
                        endpoint.failed(&error);
                    }
                    continue;
                }
                Cause::NotYet if failures == 0 && endpoint.state().head >= route.needs => {}
                Cause::RangeTooWide(_)
                | Cause::TooManyResults { .. }
                | Cause::TooManyTopics
                | Cause::BatchTooLarge(_)
                | Cause::Execution => return Err(error),
                _ => endpoint.failed(&error),
            }
            failures += 1;
            // Timeouts get few attempts, because each is slow and a smaller request may be what helps.
            let attempts = if error.cause == Cause::TimedOut { route.attempts.min(2) } else { route.attempts };
            if failures >= attempts + self.endpoints.len() as u32 - 1 {
                return Err(error);
            }
            tracing::debug!(chain = self.config.name, %error, "asking again");
            pause(failures).await;
        }
    }

    pub(in crate::rpc) async fn one<T: DeserializeOwned>(&self, route: Routing, call: Call) -> Result<T, RpcError> {
        self.send(route, 1, async |endpoint, failures| self.ask(endpoint, route.lane, &call, failures).await).await
    }

    /// Many calls, in batches where the endpoint takes them.
    pub(in crate::rpc) async fn many<T: DeserializeOwned>(
        &self,
        route: Routing,
        calls: &[Call],
    ) -> Result<Vec<T>, RpcError> {
        let size = self.preferred().batch_size();
        let batches = stream::iter(calls.chunks(size)).map(|batch| self.batch(route, batch));
        batches.buffered(BATCHES_AT_ONCE).try_concat().await
    }

    async fn batch<T: DeserializeOwned>(&self, route: Routing, calls: &[Call]) -> Result<Vec<T>, RpcError> {
        // One null fails a whole batch, so a failed batch is split instead of repeated.
        let attempts = if calls.len() > 1 { 1 } else { route.attempts };
        let request = async |endpoint: &Endpoint, failures| self.ask_all(endpoint, route.lane, calls, failures).await;
        match self.send(Routing { attempts, ..route }, calls.len(), request).await {
            Err(_) if calls.len() > 1 => {}
            result => return result,
        }
        let mut answers = Vec::with_capacity(calls.len());
        for half in calls.chunks(calls.len().div_ceil(2)) {
            answers.extend(Box::pin(self.many::<T>(route, half)).await?);
        }
        Ok(answers)
    }

    /// Diagnoses a vague failure. Fails if the endpoint is down. If it only refuses batches, they are switched off.
    pub(in crate::rpc) async fn check_health(&self, endpoint: &Endpoint) -> Result<(), RpcError> {
        self.check_chain_id(endpoint).await?;
        if endpoint.witnessed_batch_size().is_some() && endpoint.state().limits.largest_batch_answered < 2 {
            for _ in 0..2 {
                match self.ask_all::<Quantity>(endpoint, Lane::Live, &[Call::chain_id(), Call::chain_id()], 0).await {
                    Err(error) if error.cause != Cause::RateLimited => {}
                    _ => return Ok(()),
                }
            }
            self.check_chain_id(endpoint).await?;
            endpoint.state().limits.batch = 1;
        }
        Ok(())
    }
}
