//! The contracts' interfaces, as far as we use them.

#![allow(missing_docs)]

use alloy::{
    primitives::{Address, B256, address, keccak256},
    sol,
    sol_types::{SolEvent, SolValue, abi::AbiDecoderConfig},
};

use super::periphery::{Pulled, ScheduleRegistered, ScheduleRevoked};

pub const COMPOSABLE_COW: Address = address!("fdaFc9d1902f4e0b84f65F49f244b32b31013b74");
pub const SETTLEMENT: Address = address!("9008D19f58AAbD9eD0D60971565AA8510560ab41");
pub const MULTICALL: Address = address!("cA11bde05977b3631167028862bE2a173976CA11");
pub const FLASH_LOAN_ROUTER: Address = address!("9da8B48441583a2b93e2eF8213aAD0EC0b392C69");

/// Decodes as Solidity does, with a memory limit. Offsets may overlap, so a short input can describe a huge value.
pub const LIKE_SOLIDITY: AbiDecoderConfig = AbiDecoderConfig::new().validate(true).memory_limit(32 << 20);

sol! {
    #![sol(extra_derives(Debug, PartialEq, Eq))]

    struct Params {
        address handler;
        bytes32 salt;
        bytes staticInput;
    }

    struct Proof {
        uint256 location;
        bytes data;
    }

    struct Leaf {
        bytes32[] proof;
        Params params;
    }

    struct Payload {
        bytes32[] proof;
        Params params;
        bytes offchainInput;
    }

    struct OrderData {
        address sellToken;
        address buyToken;
        address receiver;
        uint256 sellAmount;
        uint256 buyAmount;
        uint32 validTo;
        bytes32 appData;
        uint256 feeAmount;
        bytes32 kind;
        bool partiallyFillable;
        bytes32 sellTokenBalance;
        bytes32 buyTokenBalance;
    }

    event ConditionalOrderCreated(address indexed owner, Params params);
    event MerkleRootSet(address indexed owner, bytes32 root, Proof proof);
    event COWShedBuilt(address user, address shed);
    event Settlement(address indexed solver);
    event OrderInvalidated(address indexed owner, bytes orderUid);
    event Trade(
        address indexed owner, address sellToken, address buyToken,
        uint256 sellAmount, uint256 buyAmount, uint256 feeAmount, bytes orderUid
    );

    function getTradeableOrderWithSignature(address owner, Params params, bytes offchainInput, bytes32[] proof)
        returns (OrderData order, bytes signature);
    function create(Params params, bool dispatch);
    function createWithContext(Params params, address factory, bytes data, bool dispatch);
    // A swap guard's.
    function verify(OrderData order, bytes32 context, Params params, bytes offchainInput) returns (bool);
    function singleOrders(address owner, bytes32 hash) returns (bool);
    function cabinet(address owner, bytes32 key) returns (bytes32);
    function roots(address owner) returns (bytes32);
    function safeSignature(bytes32 domainSeparator, bytes32 typeHash, bytes encodeData, bytes payload);
    function FACTORY() returns (address);
    function owner() returns (address);

    error SingleOrderNotAuthed();
    error ProofNotAuthed();
    error PollNever(string reason);
    error PollTryNextBlock(string reason);
    error PollTryAtBlock(uint256 blockNumber, string reason);
    error PollTryAtEpoch(uint256 timestamp, string reason);

    struct Call3 {
        address target;
        bool allowFailure;
        bytes callData;
    }

    struct Outcome {
        bool success;
        bytes returnData;
    }

    function aggregate3(Call3[] calls) returns (Outcome[] outcomes);
    function getChainId() returns (uint256);
    function getBlockHash(uint256 number) returns (bytes32);
    // A function of the ArbSys precompile on Arbitrum's chains.
    function arbBlockHash(uint256 number) returns (bytes32);
}

/// Makes each list of topics, and `is_corrupt` for the events of all the lists.
macro_rules! followed_events {
    ($($name:ident = [$($event:ty),*];)*) => {
        $(pub const $name: &[B256] = &[$(<$event>::SIGNATURE_HASH),*];)*

        /// Whether a log was corrupted on its way to us. The contracts that we follow encode their own events, so a real
        /// one always decodes.
        pub fn is_corrupt(topics: &[B256], data: &[u8]) -> bool {
            topics.is_empty() $($(|| topics[0] == <$event>::SIGNATURE_HASH
                && <$event>::decode_raw_log_with_config(topics, data, LIKE_SOLIDITY).is_err())*)*
        }
    };
}

followed_events! {
    GENERATOR_TOPICS = [ConditionalOrderCreated, MerkleRootSet];
    SHED_TOPICS = [COWShedBuilt];
    SETTLEMENT_TOPICS = [Settlement];
    ORDER_TOPICS = [Trade, OrderInvalidated];
    FUNDING_TOPICS = [ScheduleRegistered, ScheduleRevoked, Pulled];
}

impl Params {
    pub fn hash(&self) -> B256 {
        keccak256(self.abi_encode())
    }
}

const CLONE_PREFIX: [u8; 10] = alloy::hex!("363d3d373d3d3d363d73");

/// The implementation behind an EIP-1167 clone.
pub fn clone_target(code: &[u8]) -> Option<Address> {
    code.strip_prefix(&CLONE_PREFIX)?.get(..20).map(Address::from_slice)
}

/// The part of a clone's code that [`clone_target`] reads.
pub fn clone_header(implementation: Address) -> Vec<u8> {
    [&CLONE_PREFIX, implementation.as_slice()].concat()
}
