//! The calls with which a wallet sets an account up for an order, and the reads that check an order's contracts.

#![allow(missing_docs)]

use alloy::{
    primitives::{Address, address},
    sol,
};

/// The value factory that makes a TWAP start in the block of its creation.
pub const TIMESTAMP_FACTORY: Address = address!("52eD56Da04309Aca4c3FECC595298d80C2f16BAc");

sol! {
    function execTransaction(
        address to, uint256 value, bytes data, uint8 operation, uint256 safeTxGas, uint256 baseGas, uint256 gasPrice,
        address gasToken, address refundReceiver, bytes signatures
    );
    function multiSend(bytes transactions);
    function setFallbackHandler(address handler);
    function setDomainVerifier(bytes32 domain, address verifier);
    function approve(address spender, uint256 amount);
    function setSwapGuard(address guard);
    function remove(bytes32 hash);

    function supportsInterface(bytes4 id) returns (bool);
    function getValue(bytes data) returns (bytes32);
}
