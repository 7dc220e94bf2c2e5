//! What a preflight finds, what it could not check, and the verdict that follows from the two.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::domain::{
    format::TokenLabel,
    generator::terms::OrderTerms,
    obstacle_kind::ObstacleKind,
    obstacles::{flaw::Flaw, obstacle::Particulars},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    WillNotTrade,
    NeedsSetup,
    Ready,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    Invalid,
    WindowTooShort,
    ValidityTooLong,
    Duplicate,
    Underfunded,
    AppDataUnknown,
    #[serde(untagged)]
    Obstacle(ObstacleKind),
}

impl FindingKind {
    /// Every kind that a preflight can report.
    pub fn all() -> Vec<Self> {
        let own = [Self::Invalid, Self::WindowTooShort, Self::ValidityTooLong, Self::Duplicate];
        let obstacles = Check::OF_THE_OWNER.iter().flat_map(|(_, kinds)| kinds.iter().copied().map(Self::Obstacle));
        own.into_iter().chain(obstacles).chain([Self::Underfunded, Self::AppDataUnknown]).collect()
    }

    /// Whether the fault is in the order itself, so that only a new order can fix it.
    fn lies_in_the_order(self) -> bool {
        matches!(self, Self::Invalid | Self::WindowTooShort | Self::ValidityTooLong | Self::Duplicate)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub kind: FindingKind,
    pub particulars: Particulars,
    pub advice: &'static str,
}

impl Finding {
    pub(super) fn new(kind: FindingKind, detail: impl Into<String>, advice: &'static str) -> Self {
        Self { kind, particulars: Particulars { detail: Some(detail.into()), ..Particulars::default() }, advice }
    }

    pub(super) fn invalid(detail: impl Into<String>, advice: &'static str) -> Self {
        Self::new(FindingKind::Invalid, detail, advice)
    }

    pub(super) fn of_flaw(flaw: Flaw) -> Self {
        let (kind, advice) = match flaw {
            Flaw::WindowTooShort => (FindingKind::WindowTooShort, flaw.advice()),
            Flaw::ValidityTooLong => (FindingKind::ValidityTooLong, flaw.advice()),
            _ => (FindingKind::Invalid, "The owner can choose other terms, because the orderbook refuses these."),
        };
        Self::new(kind, flaw.detail(), advice)
    }
}

/// The things that a preflight checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    /// The balance and the allowance.
    Funds,
    /// Whether the owner accepts the order's signature.
    Account,
    SwapGuard,
    /// Whether the handler will yield an order.
    Handler,
    /// Whether the addresses in the order are contracts, and the order has not been used up.
    Contracts,
    AppData,
    Duplicate,
    /// When the first part opens.
    Start,
    /// The other calls of the transaction.
    Batch,
    /// Whether anyone will post the order.
    Posting,
}

impl Check {
    /// The checks that the diagnosis of obstacles makes, with the kinds that each can find.
    pub(super) const OF_THE_OWNER: [(Self, &[ObstacleKind]); 3] = [
        (Self::Funds, &ObstacleKind::LACK_OF_FUNDS),
        (Self::Account, &[ObstacleKind::FallbackHandler, ObstacleKind::DomainVerifier, ObstacleKind::Signature]),
        (Self::SwapGuard, &[ObstacleKind::SwapGuard]),
    ];
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unchecked {
    pub what: Check,
    /// A whole sentence.
    pub why: String,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub findings: Vec<Finding>,
    pub unchecked: Vec<Unchecked>,
    pub decoded_params: Option<Map<String, Value>>,
    pub terms: OrderTerms,
    /// The times in `terms` are those that it would have if it were created now.
    pub starts_at_creation: bool,
    /// `None` for a type that goes on until it is cancelled, as the next two are.
    pub total_parts: Option<u32>,
    /// The parts that have not closed, been filled or been cancelled.
    pub remaining_parts: Option<u32>,
    /// Also `None` if the funds could not be checked.
    pub funded_parts: Option<u32>,
    /// The order's tokens, with what they say of themselves.
    pub tokens: Vec<TokenLabel>,
}

impl Report {
    pub fn verdict(&self) -> Verdict {
        if self.findings.iter().any(|finding| finding.kind.lies_in_the_order()) {
            Verdict::WillNotTrade
        } else if !self.findings.is_empty() {
            Verdict::NeedsSetup
        } else if self.unchecked.is_empty() {
            Verdict::Ready
        } else {
            Verdict::Unknown
        }
    }

    /// Only the first reason for each check is kept.
    pub(super) fn leave_unchecked(&mut self, what: Check, why: impl Into<String>) {
        if self.unchecked.iter().all(|known| known.what != what) {
            self.unchecked.push(Unchecked { what, why: why.into() });
        }
    }
}
