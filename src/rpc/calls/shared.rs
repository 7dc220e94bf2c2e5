//! One multicall for each head, shared by the handlers that read contracts at every head.
//!
//! A handler makes nearly the same calls each time. So whoever first needs a call at a new head also sends the calls that
//! the others made last, and those handlers find their results waiting. Calls that were not foreseen, and all calls
//! when the shared request fails, go in a request of their own.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use alloy::primitives::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::multicall::{self, CallResult};
use crate::{
    domain::chain::{blocks::Block, call::CallOutcome, contracts::MULTICALL},
    net::{Lane, heartbeat},
    rpc::{Call, Cause, ContractCall, Endpoint, Rpc, RpcError, transport::endpoint::RawResult},
};

/// The shared request holds contracts that anyone can deploy. This is the longest that they can delay the others.
const PATIENCE: Duration = Duration::from_secs(2);
/// After a failure that the calls may have caused, nothing is shared for this long.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);
/// A handler's calls are repeated at this many heads, since obstacles are checked only in every second block.
const REPEATS: u8 = 2;

/// The handlers that share. Their calls are sent in this order, so that strangers' contracts get the gas that is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Caller {
    Authorisations,
    Obstacles,
    Polls,
}

#[derive(Default)]
pub struct SharedCalls {
    expected: Mutex<Expected>,
    /// Locked while the shared request is out, so that the other handlers wait for its results.
    results: tokio::sync::Mutex<Results>,
}

#[derive(Default)]
struct Expected {
    /// Each handler's calls, with the number of heads for which they are still sent.
    calls: BTreeMap<Caller, (Vec<ContractCall>, u8)>,
    failed_at: Option<Instant>,
}

#[derive(Default)]
struct Results {
    at: Block,
    outcomes: HashMap<ContractCall, CallOutcome>,
}

impl Expected {
    fn is_paused(&self) -> bool {
        self.failed_at.is_some_and(|at| at.elapsed() < PAUSE_AFTER_FAILURE)
    }

    fn note_failure(&mut self, cause: Cause) {
        if !matches!(cause, Cause::NotYet | Cause::RateLimited | Cause::Unreachable) {
            self.failed_at = Some(Instant::now());
        }
    }
}

impl Rpc {
    /// Says which calls a handler will probably make at the next head.
    pub fn expect_calls(&self, caller: Caller, calls: Vec<ContractCall>) {
        self.shared.expected.lock().calls.insert(caller, (calls, REPEATS));
    }

    /// Returns a result for each call. A call that gets no response does not fail the others.
    pub async fn call_shared(
        &self,
        caller: Caller,
        at: Block,
        calls: &[ContractCall],
    ) -> Result<Vec<CallResult>, RpcError> {
        let known = self.shared_outcomes(caller, at, calls).await;
        let unforeseen = calls.iter().zip(&known).filter(|(_, known)| known.is_none());
        let unforeseen = Vec::from_iter(unforeseen.map(|(call, _)| call.clone()));
        let rest = match caller {
            Caller::Obstacles => self.call_untrusted(Lane::Live, at, &unforeseen, false).await?,
            Caller::Authorisations | Caller::Polls => self.call_each(Lane::Live, at, &unforeseen).await?,
        };
        let mut rest = rest.into_iter();
        Ok(known.into_iter().filter_map(|known| known.map(Ok).or_else(|| rest.next())).collect())
    }

    /// Reports the result of a read that the rows depend on, so that readiness fails while the node keeps refusing it.
    pub fn report_read<T>(&self, result: Result<T, RpcError>) -> Result<T, RpcError> {
        self.calls.report(result.as_ref());
        result
    }

    async fn shared_outcomes(&self, caller: Caller, at: Block, calls: &[ContractCall]) -> Vec<Option<CallOutcome>> {
        if calls.is_empty() {
            return Vec::new();
        }
        let mut results = heartbeat::waiting(self.shared.results.lock()).await;
        // A turn that runs late must not replace the results of the head that came after its own.
        if results.at != at && results.at.timestamp <= at.timestamp {
            self.expect_calls(caller, calls.to_vec());
            let all = self.take_expected(Vec::new());
            *results = Results { at, outcomes: HashMap::new() };
            // A failure is cheaper to handle where calls are split, so one handler's calls alone are sent from there.
            if all.len() > calls.len() {
                match timeout(PATIENCE, self.aggregate(Lane::Live, at, &all, None)).await {
                    Ok(Ok(outcomes)) => results.outcomes.extend(all.into_iter().zip(outcomes)),
                    Ok(Err(error)) => self.shared.expected.lock().note_failure(error.cause),
                    Err(_) => self.shared.expected.lock().note_failure(Cause::TimedOut),
                }
            }
        }
        calls.iter().map(|call| results.outcomes.get(call).filter(|_| results.at == at).cloned()).collect()
    }

    /// Adds to `all` the calls of each handler that fit into one request with it.
    fn take_expected(&self, mut all: Vec<ContractCall>) -> Vec<ContractCall> {
        let expected = &mut *self.shared.expected.lock();
        if expected.is_paused() {
            return all;
        }
        expected.calls.retain(|_, (_, repeats)| *repeats > 0);
        for (calls, repeats) in expected.calls.values_mut() {
            *repeats -= 1;
            let (length, known) = (all.len(), HashSet::<_>::from_iter(all.clone()));
            all.extend(calls.iter().filter(|call| !known.contains(call)).cloned());
            if self.fitting(&all) < all.len() {
                all.truncate(length);
            }
        }
        all
    }

    /// Sends the shared multicall for a new head in one batch with requests for logs. A node can answer the multicall only
    /// if it has that head, so it is their witness. Returns `None` if the logs need another witness after all.
    pub(in crate::rpc) async fn witnessed_by_shared_calls(
        &self,
        endpoint: &Endpoint,
        head: Block,
        own_calls: Vec<ContractCall>,
        requests: &[Call],
    ) -> Option<(Vec<RawResult>, Duration)> {
        let mut results = self.shared.results.try_lock().ok().filter(|results| results.at != head)?;
        if self.shared.expected.lock().is_paused() {
            return None;
        }
        let all = self.take_expected(own_calls);
        let multicall = Call::contract_on_chain(MULTICALL, multicall::encode(&all), head.hash);
        let exchange = async {
            let batch = [&[multicall], requests].concat();
            let (mut answers, took) = self.exchange(endpoint, Lane::Live, &batch, 0).await?;
            let answer: Bytes = endpoint.decode(batch[0].method, answers.remove(0))?;
            Ok::<_, RpcError>((self.decode_outcomes(endpoint, &all, &answer)?, answers, took))
        };
        match timeout(PATIENCE, exchange).await.map_err(|_| Cause::TimedOut).and_then(|it| it.map_err(|it| it.cause)) {
            Ok((outcomes, answers, took)) => {
                *results = Results { at: head, outcomes: all.into_iter().zip(outcomes).collect() };
                Some((answers, took))
            }
            Err(cause) => {
                self.shared.expected.lock().note_failure(cause);
                None
            }
        }
    }

    /// The result of a call, if the shared request for this block had it.
    pub(super) async fn shared_outcome(&self, at: Block, call: &ContractCall) -> Option<CallOutcome> {
        let results = heartbeat::waiting(self.shared.results.lock()).await;
        results.outcomes.get(call).filter(|_| results.at == at).cloned()
    }
}
