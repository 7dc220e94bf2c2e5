//! The interfaces of what stands between an order and its trade: tokens, owners, handlers and the funding poller.

#![allow(missing_docs)]

use alloy::{
    primitives::{Address, address},
    sol,
};

/// The spender that an owner approves.
pub const VAULT_RELAYER: Address = address!("C92E8bdf79f0507f65a392b0ab4667716BFE0110");

sol! {
    #![sol(extra_derives(Debug, PartialEq, Eq))]

    function balanceOf(address holder) returns (uint256);
    function allowance(address holder, address spender) returns (uint256);
    function symbol() returns (string);
    function name() returns (string);
    function decimals() returns (uint8);

    function getThreshold() returns (uint256);
    function getStorageAt(uint256 slot, uint256 words) returns (bytes);
    function domainVerifiers(address safe, bytes32 domain) returns (address);
    function isValidSignature(bytes32 digest, bytes signature) returns (bytes4);

    // The settlement contract sets it to the maximum for an order that was invalidated.
    function filledAmount(bytes orderUid) returns (uint256);

    function swapGuards(address owner) returns (address);
    // It returns an `OrderData`.
    function getTradeableOrder(address owner, address sender, bytes32 context, bytes staticInput, bytes offchainInput);

    error OrderNotValid(string reason);
    error SwapGuardRestricted();
    error InvalidFallbackHandler();
    error InterfaceNotSupported();

    event ScheduleRegistered(
        bytes32 indexed id, address indexed owner, address indexed funder, uint96 authEpoch, bytes32 paramsHash
    );
    event ScheduleRevoked(bytes32 indexed id, address indexed owner, address indexed funder);
    event Pulled(bytes32 indexed id, bytes32 indexed orderDigest, uint256 amount);
}
