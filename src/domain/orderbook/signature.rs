//! Reads which generator an EIP-1271 signature speaks for.

use alloy::{
    primitives::Address,
    sol_types::{SolCall, SolValue},
};

use crate::domain::chain::contracts::{LIKE_SOLIDITY, OrderData, Params, Payload, safeSignatureCall};

/// The params of the generator that the signature names. If a solver filled the order without posting it, the orderbook
/// lists the signature with the owner's address in front, so both forms are tried.
pub fn signed_params(signature: &[u8]) -> Option<Params> {
    params_of(signature).or_else(|| params_of(signature.get(Address::len_bytes()..)?))
}

/// A Safe wraps the payload in a call. A forwarder puts it after the order.
fn params_of(signature: &[u8]) -> Option<Params> {
    let payload = if signature.starts_with(&safeSignatureCall::SELECTOR) {
        let call = safeSignatureCall::abi_decode_with_config(signature, LIKE_SOLIDITY).ok()?;
        Payload::abi_decode_with_config(&call.payload, LIKE_SOLIDITY).ok()?
    } else {
        <(OrderData, Payload)>::abi_decode_params_with_config(signature, LIKE_SOLIDITY).ok()?.1
    };
    Some(payload.params)
}
