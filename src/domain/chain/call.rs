//! A contract call, and its outcome.

use alloy::{
    primitives::{Address, Bytes, Selector},
    sol_types::SolCall,
};

use super::contracts::LIKE_SOLIDITY;

const MAX_REASON_CHARS: usize = 256;

/// How one contract call ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CallOutcome {
    Returned(Bytes),
    Reverted(Bytes),
    /// Even when sent alone, the call runs out of gas or its result is too large. A timeout is an error, not an
    /// outcome.
    Exhausted,
}

impl CallOutcome {
    /// The bytes that the contract returned or reverted with.
    pub fn data(&self) -> &[u8] {
        match self {
            Self::Returned(data) | Self::Reverted(data) => data,
            Self::Exhausted => &[],
        }
    }

    /// Decodes the return value of `C`. `None` if the call failed or returned something else.
    pub fn value<C: SolCall>(&self) -> Option<C::Return> {
        match self {
            Self::Returned(data) => C::abi_decode_returns_with_config(data, LIKE_SOLIDITY).ok(),
            Self::Reverted(_) | Self::Exhausted => None,
        }
    }
}

pub fn printable(reason: &[u8]) -> String {
    let visible = |c: char| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c };
    String::from_utf8_lossy(reason).chars().take(MAX_REASON_CHARS).map(visible).collect()
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ContractCall {
    pub target: Address,
    pub data: Bytes,
}

impl ContractCall {
    pub fn new(target: Address, call: &impl SolCall) -> Self {
        Self { target, data: call.abi_encode().into() }
    }

    pub fn selector(&self) -> Selector {
        self.data.first_chunk().copied().unwrap_or_default().into()
    }

    /// A generous estimate of the call's gas. Only calls that run a handler have much data, because they carry its
    /// input.
    pub fn gas(&self) -> u64 {
        if self.data.len() > 100 { 150_000 } else { 15_000 }
    }
}
