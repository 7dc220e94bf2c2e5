//! The answers of `summary` and `lookup`. Each struct is read from a GraphQL answer, whose selection is just above it.

use alloy::primitives::Address;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    api::rest::labels::{FlashLoanType, GeneratorState, GeneratorStatus, OrderType},
    domain::{
        generator::outcome::LifecycleState,
        ids::{ChainId, EventId},
        wording::Hindrance,
    },
};

pub const FRAGMENTS: &str = "
    fragment Token on token { address symbol name decimals }
    fragment Generator on programmaticOrder {
        chainId eventId orderType status state stateIsEstimate owner resolvedOwner hash txHash creationDate
        endedAt endedAtIsEstimate endedAfter endedBy ordersHeldBy
        summary {
            sellToken { ...Token } buyToken { ...Token }
            totalParts filledParts expiredParts cancelledParts remainingParts currentPart nextPartAt startsAt endsAt
            sellAmount minBuyAmount executedSellAmount executedBuyAmount filledFraction limitPrice averagePrice surplus
            quotedParts quotedPrice versusQuoteBps fees { token amount } partsWithUnknownFee appCode
            mayLackParts startIsEstimate
        }
        invalidReason limitHit decodedParams
        obstacles(where: { untilBlock: null }, limit: 20) { items { kind needed available detail sellToken sinceTimestamp sinceIsEstimate } }
    }";

pub const FLASH_LOAN_FIELDS: &str =
    "chainId orderUid type owner adapter sellToken buyToken executedSellAmount executedBuyAmount txHash blockTimestamp";

/// A programmatic order. Times are Unix seconds.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct FoundGenerator {
    #[schema(value_type = u32, example = 100)]
    pub chain_id: ChainId,
    #[schema(value_type = String)]
    pub event_id: EventId,
    #[schema(value_type = OrderType)]
    pub order_type: String,
    #[schema(value_type = GeneratorStatus)]
    status: String,
    #[schema(value_type = GeneratorState)]
    pub state: LifecycleState,
    /// True if `state` is a guess.
    pub state_is_estimate: bool,
    /// The account that holds the order, which may be a proxy.
    owner: String,
    /// The user behind that account.
    resolved_owner: Option<String>,
    hash: String,
    tx_hash: String,
    creation_date: String,
    ended_at: Option<String>,
    /// True if all that is known of its end is that it lies from `endedAfter` to `endedBy`.
    ended_at_is_estimate: bool,
    pub ended_after: Option<String>,
    pub ended_by: Option<String>,
    /// The `eventId` of a twin that yields the same orders, and lists them as its own.
    #[schema(value_type = Option<String>)]
    pub orders_held_by: Option<EventId>,
    /// Null for a moment after an upgrade.
    pub summary: Option<Summary>,
    /// Where the order stands, in plain sentences.
    #[serde(default)]
    #[schema(required)]
    pub text: Vec<String>,

    // These are read only for the sentences.
    #[serde(skip_serializing)]
    pub invalid_reason: Option<String>,
    #[serde(skip_serializing)]
    pub limit_hit: Option<String>,
    #[serde(skip_serializing)]
    pub decoded_params: Value,
    #[serde(skip_serializing)]
    pub obstacles: Items<Obstacle>,
}

#[derive(Deserialize)]
pub struct Items<T> {
    pub items: Vec<T>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Obstacle {
    #[serde(flatten)]
    pub hindrance: Hindrance,
    pub sell_token: Option<Address>,
    pub since_timestamp: String,
    pub since_is_estimate: bool,
}

/// A generator's progress. Amounts are in smallest units, and times are Unix seconds. What a type does not have is null.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub sell_token: Option<Token>,
    pub buy_token: Option<Token>,
    /// All its orders, or for a type without a schedule those so far.
    #[schema(example = 6)]
    pub total_parts: u64,
    #[schema(example = 3)]
    pub filled_parts: u64,
    expired_parts: u64,
    cancelled_parts: u64,
    #[schema(example = 3)]
    remaining_parts: u64,
    /// True if its parts from times when it was not watched are missing from the counts and sums.
    pub may_lack_parts: bool,
    /// The number of the part whose window is open.
    #[schema(example = 4)]
    pub current_part: Option<u64>,
    #[schema(example = "1770129900")]
    pub next_part_at: Option<String>,
    #[schema(example = "1770127500")]
    pub starts_at: Option<String>,
    /// True if its start is a guess, as are its end and its parts' numbers.
    start_is_estimate: bool,
    #[schema(example = "1770131099")]
    pub ends_at: Option<String>,
    #[schema(example = "1200000000")]
    sell_amount: Option<String>,
    #[schema(example = "360000000000000000")]
    min_buy_amount: Option<String>,
    #[schema(example = "600000000")]
    pub executed_sell_amount: Option<String>,
    #[schema(example = "198000000000000000")]
    pub executed_buy_amount: Option<String>,
    /// How much of the side that it fixes has traded, from 0 to 1.
    #[schema(example = 0.5)]
    pub filled_fraction: Option<f64>,
    /// Its worst price, as whole buy tokens for one whole sell token.
    #[schema(example = "0.0003")]
    pub limit_price: Option<String>,
    #[schema(example = "0.00033")]
    pub average_price: Option<String>,
    /// The filled parts that the orderbook had a quote for when they were posted.
    #[schema(example = 3)]
    pub quoted_parts: u64,
    /// The price that those quotes promised together, after the network fee.
    #[schema(example = "0.0003296")]
    quoted_price: Option<String>,
    /// How much better than their quotes those parts did, in basis points. Negative if worse.
    #[schema(example = 12.14)]
    pub versus_quote_bps: Option<f64>,
    /// Its gain over the limit: buy tokens, or for a buy order sell tokens that were saved.
    #[schema(example = "18000000000000000")]
    surplus: Option<String>,
    /// One sum for each token that the orderbook charged in.
    fees: Vec<Fee>,
    /// The parts that have traded and whose fee is missing from `fees`.
    parts_with_unknown_fee: u64,
    #[schema(example = "CoW Swap")]
    app_code: Option<String>,
}

/// What a token says about itself.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Token {
    #[schema(value_type = String, example = "0xa0b86991c6218b36c1d19d4a2e9eb0ce3606eb48")]
    pub address: Address,
    #[schema(example = "USDC")]
    symbol: Option<String>,
    #[schema(example = "USD Coin")]
    name: Option<String>,
    #[schema(example = 6)]
    decimals: Option<u32>,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct Fee {
    #[schema(example = "0xa0b86991c6218b36c1d19d4a2e9eb0ce3606eb48")]
    token: String,
    #[schema(example = "412000")]
    amount: String,
}

#[derive(Serialize, ToSchema)]
pub struct GeneratorSummary {
    #[serde(flatten)]
    pub summary: Summary,
    #[schema(value_type = GeneratorState)]
    pub state: LifecycleState,
    /// True if `state` is a guess.
    pub state_is_estimate: bool,
    /// Where the order stands, in plain sentences.
    #[schema(example = json!(["Sold 3 of 6 parts: 600 USDC for 0.198 WETH, 0.12% better than quoted and 10% better than the limit.", "Part 4 is under way."]))]
    pub text: Vec<String>,
}

/// An order of an Aave adapter that was settled with a flash loan.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct FoundFlashLoan {
    #[schema(value_type = u32, example = 100)]
    pub chain_id: ChainId,
    order_uid: String,
    #[schema(value_type = Option<FlashLoanType>)]
    r#type: Option<String>,
    /// The user behind the adapter.
    owner: Option<String>,
    adapter: String,
    #[schema(value_type = String)]
    pub sell_token: Address,
    #[schema(value_type = String)]
    pub buy_token: Address,
    pub executed_sell_amount: String,
    pub executed_buy_amount: String,
    tx_hash: String,
    pub block_timestamp: String,
    /// What it did, in plain sentences.
    #[serde(default)]
    #[schema(required)]
    pub text: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Lookup {
    #[schema(inline)]
    pub generators: Page<FoundGenerator>,
    #[schema(inline)]
    pub flash_loan_orders: Page<FoundFlashLoan>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Page<T> {
    total_count: u64,
    pub items: Vec<T>,
}
