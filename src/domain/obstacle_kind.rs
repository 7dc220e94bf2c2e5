//! The kinds of obstacle, which are also the causes of expired parts.

use serde::{Deserialize, Serialize};

/// The kinds of obstacle. If two lasted equally long, the one that comes first here is the cause.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::VariantArray,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ObstacleKind {
    Balance,
    Allowance,
    FallbackHandler,
    DomainVerifier,
    SwapGuard,
    Signature,
    Condition,
    FunderBalance,
    FunderAllowance,
    NotPosted,
    TooSmall,
    Price,
    Refused,
}

impl ObstacleKind {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub const LACK_OF_FUNDS: [Self; 4] = [Self::Balance, Self::Allowance, Self::FunderBalance, Self::FunderAllowance];

    pub const OF_THE_MARKET: [Self; 2] = [Self::TooSmall, Self::Price];

    pub fn is_lack_of_funds(self) -> bool {
        Self::LACK_OF_FUNDS.contains(&self)
    }

    /// Whether it lies in the owner's account or in the order's own terms, so that the contracts can tell of it.
    pub fn is_the_owners(self) -> bool {
        !matches!(self, Self::NotPosted | Self::TooSmall | Self::Price | Self::Refused)
    }

    /// Whether it follows from the orderbook's quote.
    pub fn is_the_markets(self) -> bool {
        Self::OF_THE_MARKET.contains(&self)
    }

    /// Whether it can pass by itself, so that the owner has nothing to mend.
    pub fn only_waits(self) -> bool {
        matches!(self, Self::Condition | Self::Price)
    }

    pub fn advice(self) -> &'static str {
        match self {
            Self::Balance => "The owner can send more of the sell token to the account that holds the order.",
            Self::Allowance => "The owner can approve CoW Protocol's VaultRelayer to spend the sell token.",
            Self::FallbackHandler => "The Safe's signers can make ExtensibleFallbackHandler its fallback handler.",
            Self::DomainVerifier => {
                "The Safe's signers can make ComposableCoW its verifier for the settlement contract's domain."
            }
            Self::SwapGuard => "The owner can change or remove its swap guard, or create an order that it allows.",
            Self::Signature => {
                "The user can create the order again from an account that signs through ComposableCoW, such as a Safe."
            }
            Self::Condition => "The owner can wait until the order's condition is met, or replace the order.",
            Self::FunderBalance => "The funder can add more of the sell token to its own account.",
            Self::FunderAllowance => "The funder can approve ComposableCowPoller to spend the sell token.",
            Self::NotPosted => "Anyone can post the order to the orderbook, which a watch-tower has failed to do.",
            Self::TooSmall => "The owner can replace the order with one that sells more at a time.",
            Self::Price => "The owner can wait for a better price, or replace the order with one that asks for less.",
            Self::Refused => "The owner can mend what the orderbook objects to, or replace the order.",
        }
    }
}
