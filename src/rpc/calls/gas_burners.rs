//! Finds the calls that use up all the gas that they are given.
//!
//! A call is given only 63 of 64 parts of what is left. So one such call looks like any revert without a word, and sinks
//! only a request that needs much gas after it.

use alloy::primitives::Bytes;

use super::multicall::CallResult;
use crate::{
    domain::{chain::blocks::Block, generator::poll::CallOutcome},
    net::Lane,
    rpc::{Cause, ContractCall, Rpc, RpcError},
};

/// This many in a row leave too little for anything.
const REPEATS: usize = 3;

impl Rpc {
    /// Like `call_each`, and such a call is `Exhausted`. Unless one `is_expected`, they are looked for only after a
    /// request has sunk.
    pub async fn call_strangers(
        &self,
        lane: Lane,
        at: Block,
        calls: &[ContractCall],
        is_expected: bool,
    ) -> Result<Vec<CallResult>, RpcError> {
        let (mut results, has_sunk) = self.call_by_halving(lane, at, calls).await?;
        let is_wordless = |place: &usize| results[*place].as_ref().ok() == Some(&CallOutcome::Reverted(Bytes::new()));
        let suspects = Vec::from_iter((0..calls.len()).filter(is_wordless));
        let mut pieces = Vec::from_iter((is_expected || has_sunk).then_some(&suspects[..]));
        while let Some(piece) = pieces.pop().filter(|piece| !piece.is_empty()) {
            let repeated = piece.iter().flat_map(|place| std::iter::repeat_n(calls[*place].clone(), REPEATS));
            let repeated = Vec::from_iter(repeated);
            let fits = piece.len() == 1 || self.fitting(&repeated) == repeated.len();
            match if fits { Some(self.aggregate(lane, at, &repeated, None).await) } else { None } {
                // These answers count, since the first may have been starved of gas.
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
