//! Reads the data with which a handler or ComposableCoW reverts.

use alloy::{
    primitives::{Bytes, U256},
    sol_types::{Revert, SolError, SolValue},
};

use crate::domain::chain::{
    call::printable,
    contracts::{PollTryAtBlock, PollTryAtEpoch, PollTryNextBlock},
    periphery::OrderNotValid,
};

const SCHEDULE_REASONS: [&str; 5] =
    ["before twap start", "not within span", "after twap finish", "order expired", "too early"];

pub(super) fn is<E: SolError>(revert: &[u8]) -> bool {
    revert.starts_with(&E::SELECTOR)
}

/// The reason in a revert. It is decoded as bytes, since a handler need not keep to UTF-8.
pub(super) fn reason(revert: &[u8]) -> Option<String> {
    let (selector, arguments) = revert.split_first_chunk::<4>()?;
    let text = match *selector {
        OrderNotValid::SELECTOR | PollTryNextBlock::SELECTOR | Revert::SELECTOR => Bytes::abi_decode(arguments).ok()?,
        PollTryAtEpoch::SELECTOR | PollTryAtBlock::SELECTOR => <(U256, Bytes)>::abi_decode_params(arguments).ok()?.1,
        _ => return None,
    };
    Some(printable(&text))
}

pub(super) fn is_about_the_schedule(revert: &[u8]) -> bool {
    reason(revert).is_some_and(|reason| SCHEDULE_REASONS.contains(&reason.as_str()))
}
