//! Finds the calls in a multicall that use up all the gas they are given.
//!
//! The EVM passes on only 63/64 of the remaining gas. So a single such call looks like a revert without data, and fails
//! the whole request only if the later calls need much gas. Repeating a suspect several times exposes it.

use alloy::primitives::Bytes;

use super::multicall::CallResult;
use crate::{
    domain::chain::{blocks::Block, call::CallOutcome},
    net::Lane,
    rpc::{Cause, ContractCall, Rpc, RpcError},
};

/// After this many gas burners in a row, too little gas is left for any other call.
const REPEATS: usize = 3;

impl Rpc {
    /// Like `call_each`, but reports a call that burns all its gas as `Exhausted`. The search costs extra requests, so
    /// it runs only if a batch has failed or the caller expects a gas burner (`is_expected`).
    pub async fn call_untrusted(
        &self,
        lane: Lane,
        at: Block,
        calls: &[ContractCall],
        is_expected: bool,
    ) -> Result<Vec<CallResult>, RpcError> {
        let (mut results, was_split) = self.call_by_halving(lane, at, calls).await?;
        let is_empty_revert =
            |place: &usize| results[*place].as_ref().ok() == Some(&CallOutcome::Reverted(Bytes::new()));
        let suspects = Vec::from_iter((0..calls.len()).filter(is_empty_revert));
        let mut pieces = Vec::from_iter((is_expected || was_split).then_some(&suspects[..]));
        while let Some(piece) = pieces.pop().filter(|piece| !piece.is_empty()) {
            let repeated = piece.iter().flat_map(|place| std::iter::repeat_n(calls[*place].clone(), REPEATS));
            let repeated = Vec::from_iter(repeated);
            let fits = piece.len() == 1 || self.fitting(&repeated) == repeated.len();
            match if fits { Some(self.aggregate(lane, at, &repeated, None).await) } else { None } {
                // Use the new results, because the first attempt may have been left without gas by another call.
                Some(Ok(outcomes)) => {
                    let answered = piece.iter().zip(outcomes.into_iter().step_by(REPEATS));
                    answered.for_each(|(place, outcome)| results[*place] = Ok(outcome));
                }
                Some(Err(error)) if !matches!(error.cause, Cause::Execution) && !error.cause.is_vague() => {
                    return Err(error);
                }
                _ if piece.len() == 1 => results[piece[0]] = Ok(CallOutcome::Exhausted),
                _ => pieces.extend(piece.chunks(piece.len().div_ceil(2))),
            }
        }
        Ok(results)
    }
}
