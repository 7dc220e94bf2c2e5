//! Reads contracts through Multicall3, always at a block named by its hash.

use std::time::Duration;

use alloy::{
    primitives::{Address, Bytes},
    sol_types::SolCall,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::oneshot;

use super::{Call, Refusal, Route, Rpc, RpcError};
use crate::{
    domain::{
        blocks::Block,
        contracts::{Call3, MULTICALL, aggregate3Call, getChainIdCall},
        poll::CallOutcome,
    },
    net::{Lane, pulse},
};

const MOST_CALLS: usize = 2_000;
/// Doubled by hex, this stays under the smallest request limits in use.
const MOST_BYTES: usize = 450_000;
/// What the ABI adds to each member.
const MEMBER_OVERHEAD: usize = 190;
/// How long a handler's calls wait for another's to share a request with.
const WAIT_FOR_COMPANY: Duration = Duration::from_millis(40);
const SHARED_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct ContractCall {
    pub target: Address,
    pub data: Bytes,
}

impl ContractCall {
    pub fn new(target: Address, call: &impl SolCall) -> Self {
        Self { target, data: call.abi_encode().into() }
    }
}

pub struct Passenger {
    at: Block,
    calls: Vec<ContractCall>,
    outcomes: oneshot::Sender<Vec<CallOutcome>>,
}

pub type Parked = Mutex<Option<Passenger>>;

impl Rpc {
    /// An outcome for each call. A member that sinks its batch is found by halving, and fails alone.
    pub async fn multicall(&self, lane: Lane, at: Block, calls: &[ContractCall]) -> Result<Vec<CallOutcome>, RpcError> {
        let mut outcomes = Vec::with_capacity(calls.len());
        let mut pieces = vec![calls];
        while let Some(piece) = pieces.pop() {
            let (piece, rest) = piece.split_at(fitting(piece));
            pieces.extend(Some(rest).filter(|rest| !rest.is_empty()));
            if piece.is_empty() {
                continue;
            }
            let error = match self.aggregate(lane, at, piece).await {
                Ok(answers) => {
                    outcomes.extend(answers);
                    continue;
                }
                Err(error) => error,
            };
            let out_of_gas = matches!(
                error,
                RpcError::Refused(Refusal::Exhausted | Refusal::TooManyResults(_) | Refusal::Reverted(_), _)
            );
            if !out_of_gas && !matches!(error, RpcError::Timeout | RpcError::Refused(Refusal::Other, _)) {
                return Err(error);
            }
            // A node in trouble fails in the same ways, so the calls are blamed only if a multicall without them works.
            if !out_of_gas || piece.len() == 1 {
                self.aggregate(lane, at, &[]).await?;
            }
            match piece.len() {
                1 => outcomes.push(CallOutcome::Exhausted),
                count => pieces.extend(piece.chunks(count.div_ceil(2)).rev()),
            }
        }
        Ok(outcomes)
    }

    /// Like `multicall` at the tip, but two handlers that read the same block share one request.
    pub async fn shared_multicall(&self, at: Block, calls: &[ContractCall]) -> Result<Vec<CallOutcome>, RpcError> {
        if calls.is_empty() {
            return Ok(Vec::new());
        }
        let company = self.parked.lock().take_if(|parked| parked.at == at);
        if let Some(passenger) = company {
            let together = [passenger.calls.as_slice(), calls].concat();
            // If it fails, each goes on alone, so that one's trouble does not delay the other.
            if fitting(&together) == together.len()
                && let Ok(Ok(mut theirs)) =
                    tokio::time::timeout(SHARED_PATIENCE, self.aggregate(Lane::Live, at, &together)).await
            {
                let ours = theirs.split_off(passenger.calls.len());
                let _ = passenger.outcomes.send(theirs);
                return Ok(ours);
            }
        } else {
            let (outcomes, mut ride) = oneshot::channel();
            *self.parked.lock() = Some(Passenger { at, calls: calls.to_vec(), outcomes });
            let answer = match tokio::time::timeout(WAIT_FOR_COMPANY, &mut ride).await {
                Ok(answer) => answer,
                Err(_) => {
                    self.parked.lock().take_if(|parked| parked.at == at);
                    pulse::waiting(ride).await
                }
            };
            if let Ok(outcomes) = answer {
                return Ok(outcomes);
            }
        }
        self.multicall(Lane::Live, at, calls).await
    }

    async fn aggregate(&self, lane: Lane, at: Block, calls: &[ContractCall]) -> Result<Vec<CallOutcome>, RpcError> {
        // Members have no gas limit of their own, and those after a greedy one fail without a word.
        // If a last, harmless one still works, their failures are their own.
        let canary = ContractCall::new(MULTICALL, &getChainIdCall {});
        let member =
            |call: &ContractCall| Call3 { target: call.target, allowFailure: true, callData: call.data.clone() };
        let data =
            Bytes::from(aggregate3Call { calls: calls.iter().chain([&canary]).map(member).collect() }.abi_encode());
        let call =
            Call { method: "eth_call", params: json!([{ "to": MULTICALL, "data": data }, { "blockHash": at.hash }]) };
        let answer: Bytes = self.one(Route::new(lane, at.number), call).await?;
        // A node that is recovering answers `0x`, which is no verdict on anything.
        let decoded =
            aggregate3Call::abi_decode_returns(&answer).ok().filter(|members| members.len() == calls.len() + 1);
        let mut members = decoded.ok_or_else(|| {
            self.pick(false).failed(false);
            RpcError::not_yet("eth_call gave an empty or malformed answer")
        })?;
        if !members.pop().is_some_and(|canary| canary.success) {
            return Err(RpcError::Refused(Refusal::Exhausted, "the multicall ran out of gas".into()));
        }
        let outcome = |member: crate::domain::contracts::Outcome| match member.success {
            true => CallOutcome::Returned(member.returnData),
            false => CallOutcome::Reverted(member.returnData),
        };
        Ok(members.into_iter().map(outcome).collect())
    }
}

/// How many of the calls fit in one request. The first always does.
fn fitting(calls: &[ContractCall]) -> usize {
    let mut bytes = 0;
    let fits = |call: &&ContractCall| {
        bytes += call.data.len() + MEMBER_OVERHEAD;
        bytes <= MOST_BYTES
    };
    calls.iter().take(MOST_CALLS).take_while(fits).count().max(calls.len().min(1))
}
