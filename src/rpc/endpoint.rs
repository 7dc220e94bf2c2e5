//! One RPC URL, with what we have learnt of its limits and its health.

use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    RpcError,
    refusal::{Refusal, classify},
    wire::{Call, Request, Response},
};
use crate::{
    config::SecretUrl,
    domain::ids::BlockNumber,
    metrics::METRICS,
    net::{self, Lane, Limiter, Reply, TransportError, pulse},
};

const IN_FLIGHT: usize = 12;
/// Members count against rate limits one by one, so a larger batch saves little and is refused sooner.
const LARGEST_BATCH: usize = 20;
const MOST_TOPICS: usize = 1_000;
/// A cap that we had to guess is tried a little wider after this many answers.
const ANSWERS_BEFORE_WIDENING: u32 = 20;
const LIMITS_LIFETIME: Duration = Duration::from_secs(600);
const LONGEST_REST: Duration = Duration::from_secs(30);

pub struct Endpoint {
    /// From 1. It stands for the URL in logs and metrics.
    pub number: usize,
    chain: String,
    url: SecretUrl,
    limiter: Limiter,
    widest_span: u64,
    learnt: Mutex<Learnt>,
    /// Held through the first wide request, so that one refusal teaches all the others.
    pub span_tested: tokio::sync::Mutex<bool>,
}

pub struct Learnt {
    pub chain_checked: bool,
    /// The highest block that it has shown us.
    pub head: BlockNumber,
    since: Instant,
    pub span: u64,
    refused_span: Option<u64>,
    answers_at_span: u32,
    pub topics: usize,
    pub batch: usize,
    failures: u32,
    pub resting_until: Instant,
}

impl Learnt {
    /// A stated cap is believed only if it is narrower than what was refused.
    pub fn span_refused(&mut self, refused: u64, stated: Option<u64>) {
        let stated = stated.filter(|cap| *cap < refused);
        self.span = self.span.min(stated.unwrap_or(refused / 2)).max(1);
        self.refused_span = stated.is_none().then(|| self.refused_span.map_or(refused, |span| span.min(refused)));
        self.answers_at_span = 0;
    }

    pub fn span_answered(&mut self) {
        self.answers_at_span += 1;
        let wider = self.span + self.span / 4;
        if self.answers_at_span >= ANSWERS_BEFORE_WIDENING && self.refused_span.is_some_and(|refused| wider < refused) {
            (self.span, self.answers_at_span) = (wider, 0);
        }
    }
}

impl Endpoint {
    pub fn new(chain: &str, number: usize, url: SecretUrl, span: u64) -> Self {
        let learnt = Learnt {
            chain_checked: false,
            head: BlockNumber(0),
            since: Instant::now(),
            span,
            refused_span: None,
            answers_at_span: 0,
            topics: MOST_TOPICS,
            batch: LARGEST_BATCH,
            failures: 0,
            resting_until: Instant::now(),
        };
        Self {
            number,
            chain: chain.into(),
            url,
            limiter: Limiter::new(IN_FLIGHT),
            widest_span: span,
            learnt: Mutex::new(learnt),
            span_tested: false.into(),
        }
    }

    pub fn learnt(&self) -> MutexGuard<'_, Learnt> {
        let mut learnt = self.learnt.lock();
        // A passing error can be mistaken for a limit, and plans change. Learning one again takes a few requests.
        if learnt.since.elapsed() > LIMITS_LIFETIME {
            (learnt.span, learnt.refused_span, learnt.since) = (self.widest_span, None, Instant::now());
            (learnt.topics, learnt.batch) = (MOST_TOPICS, LARGEST_BATCH);
        }
        learnt
    }

    /// A batch that takes most of a second's allowance would never get through a busy limiter.
    pub fn batch_size(&self) -> usize {
        let affordable = self.limiter.rate().map_or(LARGEST_BATCH / 2, |rate| (rate / 10.0) as usize);
        self.learnt().batch.min(affordable).max(1)
    }

    pub fn note_batch_refusal(&self, error: &RpcError, size: usize) {
        if let RpcError::Refused(Refusal::BatchTooLarge(stated), _) = error {
            let stated = stated.map(|limit| limit as usize).filter(|limit| *limit < size);
            let mut learnt = self.learnt();
            learnt.batch = learnt.batch.min(stated.unwrap_or(size / 2)).max(1);
        }
    }

    /// Others are preferred for a while, which grows with each failure in a row.
    pub fn failed(&self, lasting: bool) {
        let mut learnt = self.learnt();
        learnt.failures += 1;
        let rest = if lasting { LONGEST_REST } else { Duration::from_millis(250 << learnt.failures.min(7)) };
        learnt.resting_until = Instant::now() + rest.min(LONGEST_REST);
        self.report_health(false);
    }

    fn report_health(&self, healthy: bool) {
        METRICS
            .rpc_endpoint_healthy
            .set(&[("chain", &self.chain), ("endpoint", &self.number.to_string())], healthy.into());
    }

    /// One HTTP request. The answers are in the order of `calls`, and none of them is an error.
    pub async fn exchange<T: DeserializeOwned>(
        &self,
        client: &reqwest::Client,
        lane: Lane,
        calls: &[Call],
        timeout: Duration,
    ) -> Result<Vec<T>, RpcError> {
        let requests: Vec<_> =
            calls.iter().enumerate().map(|(id, call)| Request { jsonrpc: "2.0", id: id + 1, call }).collect();
        let permit = self.limiter.acquire(lane, calls.len()).await;
        let post = client.post(self.url.expose().clone()).timeout(timeout);
        let post = if let [single] = &requests[..] { post.json(single) } else { post.json(&requests) };
        let started = Instant::now();
        let reply = pulse::waiting(net::send(post, &self.url)).await;
        let answers = match &reply {
            Ok(reply) => self.read(reply, calls.len()),
            Err(TransportError::Timeout) => Err(RpcError::Timeout),
            Err(error @ TransportError::TooLarge) => {
                Err(RpcError::Refused(Refusal::TooManyResults(None), error.to_string()))
            }
            Err(TransportError::Failed(cause)) => Err(RpcError::Unreachable(cause.clone())),
        };

        let outcome = match &answers {
            Ok(_) => "ok",
            Err(RpcError::Refused(Refusal::RateLimited, _)) => "rate_limited",
            Err(RpcError::Refused(..)) => "refused",
            Err(RpcError::Timeout) => "timeout",
            Err(_) => "failed",
        };
        let method = calls.first().map_or("", |call| call.method);
        METRICS.rpc_requests.add(&[("chain", &self.chain), ("method", method), ("outcome", outcome)], calls.len());
        METRICS.rpc_request_seconds.observe(&[("chain", &self.chain), ("method", method)], started.elapsed());
        match &answers {
            Ok(_) => {
                self.learnt().failures = 0;
                self.report_health(true);
            }
            Err(RpcError::Refused(Refusal::RateLimited, _)) => {
                permit.refused(reply.ok().and_then(|reply| reply.retry_after))
            }
            Err(_) => {}
        }
        answers
    }

    fn read<T: DeserializeOwned>(&self, reply: &Reply, count: usize) -> Result<Vec<T>, RpcError> {
        let status = reply.status.as_u16();
        let is_list = reply.body.trim_ascii_start().starts_with(b"[");
        let parsed: Result<Vec<Response<'_>>, _> = if is_list {
            serde_json::from_slice(&reply.body)
        } else {
            serde_json::from_slice(&reply.body).map(|one| vec![one])
        };
        let mut responses = parsed.unwrap_or_default();
        if let Some(error) = responses.iter().find_map(|response| response.error.as_ref()) {
            let refusal = self.refusal(status, error);
            // One error for a whole batch is about the batch, whatever its words.
            return Err(match refusal {
                RpcError::Refused(Refusal::Other, text) if responses.len() < count && status < 500 => {
                    RpcError::Refused(Refusal::BatchTooLarge(None), text)
                }
                refusal => refusal,
            });
        }
        if !reply.status.is_success() || responses.is_empty() {
            let text = String::from_utf8_lossy(&reply.body[..reply.body.len().min(2_000)]);
            let message = format!("HTTP {status} without a JSON-RPC answer: {}", self.url.scrub(&text));
            // Half an answer or an error page can hold any words, so only a client error is read.
            return Err(match classify(status, None, &text, None) {
                Refusal::Other if count > 1 && status == 400 => {
                    RpcError::Refused(Refusal::BatchTooLarge(None), message)
                }
                refusal if refusal != Refusal::Other && reply.status.is_client_error() => {
                    RpcError::Refused(refusal, message)
                }
                _ if status == 504 || status == 408 => RpcError::Timeout,
                _ => RpcError::Unreachable(message),
            });
        }

        responses.sort_by_key(|response| response.id.as_u64());
        let complete =
            count == 1 || responses.iter().map(|response| response.id.as_u64()).eq((1..=count as u64).map(Some));
        if responses.len() != count || !complete {
            return Err(RpcError::Refused(Refusal::BatchTooLarge(None), "the answers do not match the batch".into()));
        }
        let decode = |response: &Response<'_>| {
            let result = response.result.ok_or_else(|| RpcError::not_yet("the answer is null"))?;
            serde_json::from_str(result.get())
                .map_err(|error| RpcError::Unreachable(self.url.scrub(&format!("a malformed answer: {error}"))))
        };
        responses.iter().map(decode).collect()
    }

    fn refusal(&self, status: u16, error: &Value) -> RpcError {
        let plain = |value: &Value| match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let message = plain(error.get("message").unwrap_or(error));
        let data = plain(&error["data"]);
        let refusal = classify(status, error["code"].as_i64(), &format!("{message} {data}"), data.parse().ok());
        RpcError::Refused(refusal, self.url.scrub(&message))
    }
}
