//! Reads contracts through Multicall3, always at a block named by its hash.

use std::{collections::HashMap, time::Duration};

use alloy::{
    primitives::{Bytes, Selector},
    sol_types::SolCall,
};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    domain::chain::{
        blocks::Block,
        call::{CallOutcome, ContractCall},
        contracts::{Call3, MULTICALL, Outcome, aggregate3Call, getChainIdCall},
    },
    net::Lane,
    rpc::{
        Call, Cause, Endpoint, Reporter, Routing, Rpc, RpcError,
        transport::{send::ATTEMPTS, wire::CALL},
    },
};

const MOST_CALLS: usize = 2_000;
/// The most calldata in one request. Hex doubles it, which is still under the smallest limit that providers set.
const MOST_BYTES: usize = 450_000;
/// The bytes that ABI encoding adds to each call in a multicall.
const MEMBER_OVERHEAD: usize = 190;
/// The bytes that ABI encoding adds to each call's result.
const ANSWER_OVERHEAD: usize = 128;
/// No provider caps results below this size, so a refusal of a smaller result had another cause.
const SMALLEST_RESULT_CAP: usize = 4_000;
/// Many times the gas that an honest contract needs for any of our calls, but too little to keep a node busy.
const LITTLE_GAS: u64 = 5_000_000;
/// A handler that still has work retries well within this time, so an older failure no longer matters.
const ABANDONED_AFTER: Duration = Duration::from_secs(20);

/// An error means that the call got no response even when sent alone, although the node answered other calls.
pub type CallResult = Result<CallOutcome, RpcError>;

/// The state that all multicalls of a chain share.
pub struct MulticallState {
    /// The mean size of the latest results, by function selector. It predicts how many calls fit into a request.
    answer_bytes: Mutex<HashMap<Selector, usize>>,
    /// Reports failures of the block handlers' reads. `failed_at` is the time of the latest one.
    reporter: Reporter,
    failed_at: Mutex<Option<Instant>>,
}

impl MulticallState {
    pub fn new(reporter: Reporter) -> Self {
        Self { answer_bytes: Default::default(), reporter, failed_at: None.into() }
    }

    pub(super) fn report<T>(&self, result: Result<T, &RpcError>) {
        *self.failed_at.lock() = result.is_err().then(Instant::now);
        self.reporter.set(result.err());
    }

    /// Clears an old failure. A handler that has nothing left to read would never clear it by succeeding.
    pub fn forget_abandoned_failure(&self) {
        if self.failed_at.lock().take_if(|at| at.elapsed() > ABANDONED_AFTER).is_some() {
            self.reporter.clear();
        }
    }

    fn note_sizes(&self, calls: &[ContractCall], outcomes: &[CallOutcome]) {
        let mut totals = HashMap::<_, (usize, usize)>::new();
        for (call, outcome) in calls.iter().zip(outcomes) {
            let (bytes, count) = totals.entry(call.selector()).or_default();
            (*bytes, *count) = (*bytes + answer_bytes(outcome), *count + 1);
        }
        self.answer_bytes.lock().extend(totals.into_iter().map(|(selector, (bytes, count))| (selector, bytes / count)));
    }
}

fn answer_bytes(outcome: &CallOutcome) -> usize {
    ANSWER_OVERHEAD + outcome.data().len().next_multiple_of(32)
}

/// The calldata of a multicall. The calls have no gas limits of their own, so those after a gas burner revert without
/// data. We append a harmless call: if it succeeds, there was enough gas and the others' reverts are real.
pub(super) fn encode(calls: &[ContractCall]) -> Bytes {
    let canary = ContractCall::new(MULTICALL, &getChainIdCall {});
    let member = |call: &ContractCall| Call3 { target: call.target, allowFailure: true, callData: call.data.clone() };
    aggregate3Call { calls: calls.iter().chain([&canary]).map(member).collect() }.abi_encode().into()
}

impl Rpc {
    /// Returns an outcome for each call. Fails if any call got no response, since that says nothing about its contract.
    pub async fn multicall(&self, lane: Lane, at: Block, calls: &[ContractCall]) -> Result<Vec<CallOutcome>, RpcError> {
        self.call_each(lane, at, calls).await?.into_iter().collect()
    }

    /// Returns a result for each call. If one call makes its batch fail, the batch is halved until that call fails
    /// alone.
    pub async fn call_each(&self, lane: Lane, at: Block, calls: &[ContractCall]) -> Result<Vec<CallResult>, RpcError> {
        Ok(self.call_by_halving(lane, at, calls).await?.0)
    }

    /// Like `call_each`, and also returns whether any batch had to be split.
    pub(in crate::rpc) async fn call_by_halving(
        &self,
        lane: Lane,
        at: Block,
        calls: &[ContractCall],
    ) -> Result<(Vec<CallResult>, bool), RpcError> {
        let (mut results, mut was_split) = (Vec::with_capacity(calls.len()), false);
        let mut pieces = vec![calls];
        // To learn the endpoint's cap on results, keep the last refusal that may have been about size, and the size of
        // the largest result that it did give.
        let (mut size_refusal, mut largest) = (None, 0);
        while let Some(piece) = pieces.pop() {
            let (piece, rest) = piece.split_at(self.fitting(piece));
            pieces.extend(Some(rest).filter(|rest| !rest.is_empty()));
            if piece.is_empty() {
                continue;
            }
            let error = match self.aggregate(lane, at, piece, None).await {
                Ok(outcomes) => {
                    largest = largest.max(outcomes.iter().map(answer_bytes).sum());
                    results.extend(outcomes.into_iter().map(Ok));
                    continue;
                }
                Err(error) => error,
            };
            let is_certain = matches!(error.cause, Cause::Execution | Cause::TooManyResults { .. });
            if !is_certain && !error.cause.is_vague() {
                return Err(error);
            }
            // A broken node gives the same errors, so blame the calls only if an empty multicall succeeds.
            if !is_certain || piece.len() == 1 {
                self.aggregate(lane, at, &[], None).await?;
            }
            if piece.len() > 1 {
                was_split = true;
                pieces.extend(piece.chunks(piece.len().div_ceil(2)).rev());
                if !matches!(error.cause, Cause::Execution | Cause::TimedOut) {
                    size_refusal = Some(error);
                }
                continue;
            }
            size_refusal =
                size_refusal.filter(|refusal| matches!(refusal.cause, Cause::TooManyResults { named: Some(_), .. }));
            results.push(if is_certain {
                Ok(CallOutcome::Exhausted)
            } else {
                self.call_with_little_gas(lane, at, piece).await
            });
        }
        if let Some(RpcError { cause, origin: Some(origin), .. }) = size_refusal {
            let named = if let Cause::TooManyResults { named, .. } = cause { named } else { None };
            // Results vary in size, so stay a tenth under a limit that the endpoint states.
            let stated =
                named.map(|limit| limit as usize).filter(|limit| *limit >= largest).map(|limit| limit / 10 * 9);
            if let Some(limit) = Some(stated.unwrap_or(largest)).filter(|limit| *limit >= SMALLEST_RESULT_CAP) {
                self.endpoints[origin.endpoint - 1].state().limits.result_bytes = limit;
            }
        }
        Ok((results, was_split))
    }

    /// Retries a call that may be slow on purpose. With little gas it fails quickly on every node, which shows that the
    /// contract is at fault and not the node.
    async fn call_with_little_gas(&self, lane: Lane, at: Block, call: &[ContractCall]) -> CallResult {
        match self.aggregate(lane, at, call, Some(LITTLE_GAS)).await {
            // Running out of gas looks like a revert without data.
            Ok(outcomes) if outcomes[0] == CallOutcome::Reverted(Bytes::new()) => Ok(CallOutcome::Exhausted),
            Ok(mut outcomes) => Ok(outcomes.swap_remove(0)),
            Err(RpcError { cause: Cause::Execution, .. }) => Ok(CallOutcome::Exhausted),
            Err(error) => Err(error),
        }
    }

    pub(in crate::rpc) async fn aggregate(
        &self,
        lane: Lane,
        at: Block,
        calls: &[ContractCall],
        gas: Option<u64>,
    ) -> Result<Vec<CallOutcome>, RpcError> {
        let call = Call::contract(MULTICALL, encode(calls), gas, at.hash);
        let request = async |endpoint: &Endpoint, failures| {
            self.decode_outcomes(endpoint, calls, &self.ask(endpoint, lane, &call, failures).await?)
        };
        // With several calls, splitting the batch is more likely to help than repeating it.
        let attempts = if calls.len() > 1 { 3 } else { ATTEMPTS };
        self.send(Routing { needs: at.number, attempts, ..Routing::new(lane) }, 1, request).await
    }

    /// Reads Multicall3's answer to what [`encode`] made of the calls.
    pub(super) fn decode_outcomes(
        &self,
        endpoint: &Endpoint,
        calls: &[ContractCall],
        answer: &Bytes,
    ) -> Result<Vec<CallOutcome>, RpcError> {
        let decoded = aggregate3Call::abi_decode_returns(answer).ok();
        let Some(mut members) = decoded.filter(|members| members.len() == calls.len() + 1) else {
            // A node that is recovering answers `0x`, which says nothing about the contracts.
            return Err(match answer.is_empty() {
                true => endpoint.error(CALL, Cause::NotYet, "its answer is empty"),
                false => endpoint.error(CALL, Cause::Unreadable, "its answer is unreadable"),
            });
        };
        if !members.pop().is_some_and(|canary| canary.success) {
            return Err(endpoint.error(CALL, Cause::Execution, "the multicall ran out of gas"));
        }
        let outcome = |member: Outcome| match member.success {
            true => CallOutcome::Returned(member.returnData),
            false => CallOutcome::Reverted(member.returnData),
        };
        let outcomes: Vec<_> = members.into_iter().map(outcome).collect();
        self.calls.note_sizes(calls, &outcomes);
        Ok(outcomes)
    }

    /// How many of the calls fit into one request, given the limits on request and result size. Always at least one.
    pub(in crate::rpc) fn fitting(&self, calls: &[ContractCall]) -> usize {
        let most_answered = self.preferred().state().limits.result_bytes;
        let (sizes, mut sent, mut answered) = (self.calls.answer_bytes.lock(), 0, 0);
        let fits = |call: &&ContractCall| {
            sent += call.data.len() + MEMBER_OVERHEAD;
            answered += sizes.get(&call.selector()).copied().unwrap_or(ANSWER_OVERHEAD + 32);
            sent <= MOST_BYTES && answered <= most_answered
        };
        calls.iter().take(MOST_CALLS).take_while(fits).count().max(calls.len().min(1))
    }
}
