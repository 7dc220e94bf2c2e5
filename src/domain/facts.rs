//! What streams and handlers report. The writer stores these and derives everything else.

use alloy::primitives::{Address, B256, Bytes};
use serde::{Deserialize, Serialize};

use super::{
    chain::blocks::{Block, BlockRange, Source},
    generator::{input::LimitHit, order_types::OrderType, poll::NextPoll},
    ids::{Amount, BlockNumber, EventId, OrderUid, Timestamp, WallTime},
    obstacles::{
        funding::{FundingEvent, FundingSchedule},
        obstacle::Observation,
    },
    orderbook::{
        listing::{Details, Intent, Progress},
        quote::QuoteAnswer,
        trust::{Cached, Trust},
    },
    part::{Part, order::Terms},
    token::TokenRead,
};

macro_rules! facts {
    ($($(#[$doc:meta])* $field:ident: $kind:ty,)*) => {
        #[derive(Clone, Debug, Default)]
        pub struct Facts {
            $($(#[$doc])* pub $field: Vec<$kind>,)*
        }

        impl Facts {
            pub fn append(&mut self, mut other: Self) {
                $(self.$field.append(&mut other.$field);)*
            }

            pub fn count(&self) -> usize {
                0 $(+ self.$field.len())*
            }
        }
    };
}

facts! {
    heads: Head,
    /// Blocks that hold facts. Their hashes are kept for good.
    blocks: Block,
    covered: Covered,
    rechecks: Recheck,
    creations: Creation,
    roots: RootSet,
    mappings: Mapping,
    flash_loans: FlashLoan,
    trades: Trade,
    invalidations: Invalidation,
    /// Blocks whose trades came without a timestamp.
    trade_times: Block,
    owner_scans: OwnerScan,
    authorisations: Authorisation,
    polls: Poll,
    signed_orders: SignedOrder,
    answers: Answer,
    owner_reads: OwnerRead,
    /// Generators whose owner's whole history has been attached.
    backfilled: EventId,
    enrichments: Enrichment,
    registrations: FundingSchedule,
    funding_events: FundingEvent,
    /// The blocks of the registrations and the funding events. A block's time may be zero.
    funding_blocks: Block,
    observations: Observation,
    token_reads: TokenRead,
}

impl Facts {
    /// The size of the only facts that can be large: generators' input and their proofs.
    pub fn input_bytes(&self) -> usize {
        self.creations.iter().map(|creation| creation.static_input.len() + 32 * creation.proof.len()).sum()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub block: Block,
    /// Whether the blocks before this one were missed, as after downtime. They then count as history.
    pub after_gap: bool,
}

#[derive(Clone, Debug)]
pub struct Covered {
    pub source: Source,
    pub range: BlockRange,
    /// Set if the logs were filtered by owner. The range then counts as covered only if no relevant owner was left out.
    pub owners: Option<Vec<Address>>,
}

/// The trades of these generators' owners have been fetched.
#[derive(Clone, Debug)]
pub struct OwnerScan {
    pub generators: Vec<EventId>,
    pub range: BlockRange,
}

/// A change to the sets of blocks that must be read a second time.
#[derive(Clone, Copy, Debug)]
pub enum Recheck {
    /// The blocks were read before they were final.
    Unverified(BlockRange),
    /// The blocks were read from a node that may not have had them yet.
    Doubtful(BlockRange),
    Rechecked(BlockRange),
    Verified(BlockRange),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Creation {
    pub event_id: EventId,
    pub owner: Address,
    pub handler: Address,
    pub salt: B256,
    pub static_input: Bytes,
    pub hash: B256,
    pub order_type: OrderType,
    pub constants: Vec<B256>,
    pub merkle_root: Option<B256>,
    pub proof: Vec<B256>,
    pub event_limit: Option<LimitHit>,
    pub tx_hash: B256,
    pub block_number: BlockNumber,
    pub block_timestamp: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RootSet {
    pub event_id: EventId,
    pub owner: Address,
    pub root: B256,
    pub block_number: BlockNumber,
    pub block_timestamp: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AddressType {
    CowshedProxy,
    FlashLoanHelper,
}

impl AddressType {
    /// 0 if an event names the user, and 1 if the contract has to be asked.
    pub fn resolution_depth(self) -> u32 {
        (self == Self::FlashLoanHelper).into()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub address: Address,
    pub owner: Address,
    pub address_type: AddressType,
    pub tx_hash: B256,
    pub block_number: BlockNumber,
    pub block_timestamp: Timestamp,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::EnumString, strum::VariantNames,
)]
#[strum(ascii_case_insensitive)]
pub enum FlashLoanType {
    RepayWithCollateral,
    CollateralSwap,
    DebtSwap,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FlashLoan {
    pub order_uid: OrderUid,
    pub adapter: Address,
    pub owner: Option<Address>,
    pub r#type: Option<FlashLoanType>,
    pub sell_token: Address,
    pub buy_token: Address,
    pub executed_sell_amount: Amount,
    pub executed_buy_amount: Amount,
    pub fee_amount: Amount,
    pub valid_to: Timestamp,
    pub tx_hash: B256,
    pub block_number: BlockNumber,
    pub block_timestamp: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trade {
    pub order_uid: OrderUid,
    pub tx_hash: B256,
    pub block_number: BlockNumber,
    pub block_hash: B256,
    pub block_timestamp: Option<Timestamp>,
    pub log_index: u64,
    pub sell_amount: Amount,
    pub buy_amount: Amount,
    pub fee_amount: Amount,
}

impl Trade {
    /// Identifies the trade among the order's trades. The log index alone is not enough, because some providers repeat
    /// it.
    pub fn log(&self) -> (BlockNumber, u64, B256) {
        (self.block_number, self.log_index, self.tx_hash)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Invalidation {
    pub order_uid: OrderUid,
    pub block_number: BlockNumber,
    pub block_hash: B256,
    pub block_timestamp: Option<Timestamp>,
}

/// What ComposableCoW said of a generator at one block.
#[derive(Clone, Debug)]
pub struct Authorisation {
    pub event_id: EventId,
    pub authorised: bool,
    pub cabinet: Option<Amount>,
    pub block_number: BlockNumber,
    pub block_timestamp: Timestamp,
}

#[derive(Clone, Debug)]
pub struct Poll {
    pub event_id: EventId,
    pub block_number: BlockNumber,
    pub block_timestamp: Timestamp,
    pub next: NextPoll,
    /// The reason given with `PollNever`.
    pub never: Option<String>,
    pub exhausted: bool,
    pub order: Option<Terms>,
    /// The sell token and the buy token of `order`.
    pub tokens: Option<[Address; 2]>,
}

/// A listed order whose signature names a generator of its owner.
#[derive(Clone, Debug)]
pub struct SignedOrder {
    pub terms: Terms,
    pub hash: B256,
    pub created_at: Timestamp,
    pub created_at_is_estimate: bool,
    /// The sell token and the buy token. An old cached copy lacks them.
    pub tokens: Option<[Address; 2]>,
}

impl SignedOrder {
    /// A listed part, whose signature names `hash`.
    pub fn of(part: &Part, hash: B256) -> Self {
        let (created_at, created_at_is_estimate) = (part.creation_date, part.creation_date_is_estimate);
        Self { terms: part.terms, hash, created_at, created_at_is_estimate, tokens: None }
    }
}

/// The orderbook's response for one UID.
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    pub order_uid: OrderUid,
    /// `None` if the orderbook does not have the order.
    pub progress: Option<Progress>,
    pub details: Option<Details>,
    pub quote: QuoteAnswer,
    pub trusted: bool,
    pub route: AnswerSource,
    /// The chain's time when the request was sent.
    pub asked_at: Timestamp,
    /// When this response was requested from the orderbook. For a cached one, that is earlier than `asked_at`.
    pub fetched_at: WallTime,
}

impl Answer {
    pub fn from_row(&(row, trust): &(Cached, Trust), route: AnswerSource, asked_at: Timestamp) -> Self {
        Self {
            order_uid: row.uid,
            progress: Some(row.progress),
            details: row.details,
            quote: row.quote,
            trusted: trust == Trust::Trusted,
            route,
            asked_at,
            fetched_at: row.fetched_at,
        }
    }

    pub fn empty(order_uid: OrderUid, route: AnswerSource, asked_at: Timestamp) -> Self {
        Self {
            order_uid,
            progress: None,
            details: None,
            quote: QuoteAnswer::Unknown,
            trusted: false,
            route,
            asked_at,
            fetched_at: WallTime::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnswerSource {
    ByUids,
    Account,
    /// Served from the cache. Unless it is trusted, the orderbook must still be asked.
    Cache,
    /// The orderbook has the order but could not return it. This only postpones the next request.
    Unrenderable,
}

/// How far the reading of an owner's orders has got. A pass runs from the newest order backwards.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OwnerRead {
    pub owner: Address,
    pub running: Option<Pass>,
    pub finished: Option<Pass>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pass {
    /// The head when the first page was requested. Zero for a pass that was resumed from `cow_cache`.
    pub began_block: BlockNumber,
    pub began_at: Timestamp,
    /// The pass may stop at orders created before this time.
    pub back_to: Timestamp,
    pub next_offset: u64,
    pub pages: u64,
    /// Failed requests make the next page smaller, in case its size was the cause.
    pub failures: u32,
    /// Whether the pass met orders that could not be read or were not kept. An order that it lacks may then still
    /// exist.
    pub has_holes: bool,
    pub newest_order_at: Timestamp,
}

#[derive(Clone, Copy, Debug)]
pub struct Enrichment {
    pub order_uid: OrderUid,
    /// `None` when the answer lacked the order.
    pub intent: Option<Intent>,
    /// Whether the answer uses up an attempt.
    pub lacking: bool,
    pub trusted: bool,
    /// When to ask again.
    pub due_at: WallTime,
}
