//! One RPC URL, with what we have learnt of its limits and its health.

use std::{sync::Arc, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{
    error::Origin,
    limits::{LARGEST_BATCH, Limits},
    reply,
    wire::Call,
};
use crate::{
    config::{ChainConfig, SecretUrl},
    domain::ids::BlockNumber,
    metrics::METRICS,
    net::{self, Lane, Limiter, TransportError, heartbeat},
    rpc::{
        Cause, RpcError, cost,
        logs::{depth::Depth, range_limit::RangeLimit, witness::Backends},
    },
};

const IN_FLIGHT: usize = 12;
/// The limit on an answer that holds the logs of several blocks. Anyone can emit large logs, and such a request can be
/// split. One block's logs cannot, but its gas limit bounds them.
const MAX_RANGE_ANSWER_BYTES: usize = 8 << 20;
const LONGEST_REST: Duration = Duration::from_secs(30);
const FAILURES_WORTH_A_WARNING: u32 = 3;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// A batch is useful for logs only if it holds a range and its two witnesses.
const SMALLEST_USEFUL_BATCH: usize = 3;

/// The result of one member of a request.
pub type RawResult = Result<Box<RawValue>, RpcError>;

pub struct Endpoint {
    /// The position in the list of URLs, from 1. Logs and metrics show it instead of the URL, which may hold a key.
    pub number: usize,
    config: Arc<ChainConfig>,
    variable: Arc<str>,
    url: SecretUrl,
    limiter: Limiter,
    state: Mutex<EndpointState>,
    /// Held while an untested width is being tried, so that concurrent fetches wait for the result instead of all being
    /// refused.
    pub width_trial: tokio::sync::Mutex<()>,
    pub backends_test: tokio::sync::Mutex<()>,
    pub depth: tokio::sync::Mutex<Depth>,
}

pub struct EndpointState {
    pub chain_checked: bool,
    /// The head that the endpoint last reported.
    pub head: BlockNumber,
    /// When the endpoint first reported that head.
    pub head_since: Instant,
    pub range_limit: RangeLimit,
    /// How many ranges go in one batch. It shrinks when responses are slow or large.
    pub ranges_at_once: usize,
    pub limits: Limits,
    pub backends: Backends,
    failures: u32,
    warned_at: Option<Instant>,
    pub resting_until: Instant,
}

impl Endpoint {
    pub fn new(config: &Arc<ChainConfig>, number: usize, url: SecretUrl) -> Self {
        let state = EndpointState {
            chain_checked: false,
            head: BlockNumber(0),
            head_since: Instant::now(),
            range_limit: RangeLimit::new(config.caps.log_range.into()),
            ranges_at_once: LARGEST_BATCH / 4,
            limits: Limits::new(),
            backends: Backends::default(),
            failures: 0,
            warned_at: None,
            resting_until: Instant::now(),
        };
        Self {
            number,
            config: config.clone(),
            variable: config.rpc_variable().into(),
            url,
            limiter: Limiter::new(IN_FLIGHT),
            state: Mutex::new(state),
            width_trial: Default::default(),
            backends_test: Default::default(),
            depth: Default::default(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, EndpointState> {
        let mut state = self.state.lock();
        state.limits.forget_if_old();
        state
    }

    /// The calls per second that the endpoint allows. `None` until it has rate-limited us.
    pub fn rate(&self) -> Option<f64> {
        self.limiter.rate()
    }

    /// The size of an ordinary batch. It stays a small part of the rate limit, since a batch that needs most of a
    /// second's allowance would never get through a busy limiter.
    pub fn batch_size(&self) -> usize {
        let affordable = self.rate().map_or(LARGEST_BATCH / 2, |rate| (rate / 10.0) as usize);
        self.state().limits.batch.min(affordable).max(1)
    }

    /// The size of a batch of ranges and their witnesses. `None` if the endpoint's batches are too small for that.
    pub fn witnessed_batch_size(&self) -> Option<usize> {
        let affordable = match self.rate().map(|rate| rate as usize) {
            Some(rate) => (rate / 3).max(rate.min(SMALLEST_USEFUL_BATCH)),
            None => LARGEST_BATCH,
        };
        Some(self.state().limits.batch.min(affordable)).filter(|size| *size >= SMALLEST_USEFUL_BATCH)
    }

    /// Records the endpoint's head. A head that goes far back comes from another node, which may be stale or on another
    /// chain.
    pub fn showed_head(&self, head: BlockNumber) {
        let mut state = self.state();
        if state.head.since(head) > self.config.lagging_blocks() {
            state.chain_checked = false;
            state.backends.has_node_at(head);
        }
        if state.head != head {
            (state.head, state.head_since) = (head, Instant::now());
        }
    }

    /// Records a failure. Other endpoints are preferred for a time that doubles with each failure in a row.
    pub fn failed(&self, error: &RpcError) {
        self.rest(error, error.cause.is_lasting());
    }

    pub fn rest(&self, error: &RpcError, lasting: bool) {
        let mut state = self.state();
        state.failures = state.failures.saturating_add(1);
        let rest = if lasting { LONGEST_REST } else { Duration::from_millis(250 << state.failures.min(7)) };
        state.resting_until = Instant::now() + rest.min(LONGEST_REST);
        state.chain_checked &= error.cause != Cause::WrongChain;
        if (lasting || state.failures >= FAILURES_WORTH_A_WARNING)
            && state.warned_at.is_none_or(|at| at.elapsed() > WARNING_INTERVAL)
        {
            state.warned_at = Some(Instant::now());
            tracing::warn!(chain = self.config.name, endpoint = self.number, %error, "an RPC endpoint is failing");
        }
        self.report_health(false);
    }

    fn report_health(&self, healthy: bool) {
        METRICS
            .rpc_endpoint_healthy
            .set(&[("chain", &self.config.name), ("endpoint", &self.number.to_string())], healthy.into());
    }

    /// Builds an error. `message` may quote the server, so the URL's secrets are removed from it.
    pub fn error(&self, method: &'static str, cause: Cause, message: &str) -> RpcError {
        if cause == Cause::Unreadable {
            METRICS.unreadable_answers.add(&[("chain", &self.config.name), ("server", "rpc")], 1);
        }
        let origin = Origin { method, endpoint: self.number, variable: self.variable.clone() };
        RpcError { cause, origin: Some(origin), message: self.url.scrub(message) }
    }

    pub fn decode<T: DeserializeOwned>(&self, method: &'static str, answer: RawResult) -> Result<T, RpcError> {
        serde_json::from_str(answer?.get()).map_err(|error| {
            let why = error.to_string();
            let why = why.rsplit_once(" at line ").map_or(why.as_str(), |(why, _)| why);
            self.error(method, Cause::Unreadable, &format!("its answer is unreadable: {why}"))
        })
    }

    /// Sends one HTTP request, and returns the results in the order of `calls`. Errors and metrics name the method of
    /// the last call, since any before it may be witnesses.
    pub async fn exchange(
        &self,
        client: &reqwest::Client,
        lane: Lane,
        calls: &[Call],
        timeout: Duration,
    ) -> Result<(Vec<RawResult>, Duration), RpcError> {
        let method = calls.last().map_or("", |call| call.method);
        let requests: Vec<_> = calls.iter().zip(1..).map(|(call, id)| call.request(id)).collect();
        let permit = self.limiter.acquire(lane, calls.len()).await;
        cost::count_calls(self.config.id, calls.len());
        let post = client.post(self.url.expose().clone()).timeout(timeout);
        let post = if let [single] = &requests[..] { post.json(single) } else { post.json(&requests) };
        let can_be_split = calls.iter().map(|call| call.log_blocks).sum::<u64>() > 1;
        let limit = if can_be_split { MAX_RANGE_ANSWER_BYTES } else { net::MAX_ANSWER_BYTES };
        let started = Instant::now();
        let reply = heartbeat::waiting(net::send_limited(post, &self.url, limit)).await;
        let took = started.elapsed();
        let answers = match &reply {
            Ok(reply) => reply::read(self, reply, calls),
            Err(error) => {
                let cause = match error {
                    TransportError::Timeout => Cause::TimedOut,
                    TransportError::TooLarge { .. } => Cause::TooManyResults { fitting: None, named: None },
                    TransportError::Failed(_) => Cause::Unreachable,
                };
                Err(self.error(method, cause, &error.to_string()))
            }
        };

        let failure_of = |index: usize| match &answers {
            Ok(answers) => answers.get(index)?.as_ref().err().map(|error| error.cause),
            Err(error) => Some(error.cause),
        };
        let failures: Vec<_> = (0..calls.len()).map(failure_of).collect();
        for (call, failure) in calls.iter().zip(&failures) {
            let outcome = match failure {
                None => "ok",
                Some(Cause::RateLimited) => "rate_limited",
                Some(Cause::TimedOut) => "timeout",
                Some(Cause::Unreachable | Cause::Unreadable) => "failed",
                Some(_) => "refused",
            };
            METRICS.rpc_requests.add(&[("chain", &self.config.name), ("method", call.method), ("outcome", outcome)], 1);
        }
        METRICS.rpc_request_seconds.observe(&[("chain", &self.config.name), ("method", method)], took);
        if failures.contains(&Some(Cause::RateLimited)) {
            permit.refused(reply.ok().and_then(|reply| reply.retry_after));
        } else if failures.iter().all(Option::is_none) {
            self.state().failures = 0;
            self.report_health(true);
        }
        let limits = &mut self.state().limits;
        match failures.iter().flatten().find(|cause| matches!(cause, Cause::BatchTooLarge(_))) {
            Some(Cause::BatchTooLarge(stated)) if calls.len() > 1 => limits.batch_refused(calls.len(), *stated),
            _ if failures.contains(&None) => {
                limits.largest_batch_answered = limits.largest_batch_answered.max(calls.len())
            }
            _ => {}
        }
        answers.map(|answers| (answers, took))
    }
}
