//! Words for what keeps an order from trading, and for why a part did not fill.

use alloy::primitives::U512;
use serde::Deserialize;

use crate::domain::{
    format::{TokenLabel, amounts_apart, outside_text},
    ids::Amount,
    obstacle_kind::ObstacleKind,
    obstacles::flaw::Flaw,
    part::{StatusReason, cause::Cause},
};

/// An obstacle's kind and particulars, under the names that the API gives them.
#[derive(Clone, Debug, Deserialize)]
pub struct Hindrance {
    pub kind: ObstacleKind,
    pub needed: Option<Amount>,
    pub available: Option<Amount>,
    pub detail: Option<String>,
}

impl Hindrance {
    /// Whether the order only waits, so that its owner has nothing to mend.
    pub(super) fn is_waiting(&self) -> bool {
        self.kind.only_waits()
    }

    /// What is in the way, as the end of a sentence. `token` is the token that the amounts count.
    pub(super) fn clause(&self, token: Option<&TokenLabel>) -> String {
        let detail = self.detail.as_deref().map(outside_text);
        let funder = || detail.as_ref().map_or("its funder".into(), |address| format!("its funder {address}"));
        let shortfall = || match self.available.zip(self.needed) {
            Some((available, needed)) => {
                let [available, needed] = amounts_apart([available.0, needed.0].map(U512::from), token);
                format!("{available} of the {needed} needed")
            }
            None => "too little".into(),
        };
        let flaw = self.detail.as_deref().and_then(Flaw::from_detail);
        match self.kind {
            ObstacleKind::Condition | ObstacleKind::NotPosted if let Some(flaw) = flaw => {
                format!("{}, so the orderbook would refuse it", flaw.detail())
            }
            ObstacleKind::Balance => format!("the account holds {}", shortfall()),
            ObstacleKind::Allowance => format!("the account has approved {}", shortfall()),
            ObstacleKind::FallbackHandler => "the Safe is not set up for programmatic orders".into(),
            ObstacleKind::DomainVerifier => "the Safe does not have ComposableCoW verify its orders".into(),
            ObstacleKind::SwapGuard => "the account's swap guard refuses the order".into(),
            ObstacleKind::Signature => "the account does not accept the order's signature".into(),
            ObstacleKind::Condition => match &detail {
                Some(reason) => format!("its handler says “{reason}”"),
                None => "its condition is not met".into(),
            },
            ObstacleKind::FunderBalance => format!("{} holds {}", funder(), shortfall()),
            ObstacleKind::FunderAllowance => format!("{} has approved {}", funder(), shortfall()),
            ObstacleKind::NotPosted => "nobody has posted it to the orderbook".into(),
            ObstacleKind::TooSmall => detail.unwrap_or("the network fee was too high for it when it was posted".into()),
            ObstacleKind::Price => detail.unwrap_or("the market was short of its limit when it was posted".into()),
            ObstacleKind::Refused => match &detail {
                Some(reason) => format!("the orderbook refuses it with “{reason}”"),
                None => "the orderbook refuses it".into(),
            },
        }
    }
}

/// An obstacle of this kind, as a noun.
pub(super) fn obstacle_name(kind: ObstacleKind) -> &'static str {
    match kind {
        ObstacleKind::Balance => "a lack of funds",
        ObstacleKind::Allowance => "a missing approval",
        ObstacleKind::FallbackHandler => "the Safe's fallback handler",
        ObstacleKind::DomainVerifier => "the Safe's missing verifier",
        ObstacleKind::SwapGuard => "the swap guard",
        ObstacleKind::Signature => "a signature that the account refused",
        ObstacleKind::Condition => "an unmet condition",
        ObstacleKind::FunderBalance => "the funder's lack of funds",
        ObstacleKind::FunderAllowance => "the funder's missing approval",
        ObstacleKind::NotPosted => "the lack of a post to the orderbook",
        ObstacleKind::TooSmall => "an amount too small for the network fee at posting",
        ObstacleKind::Price => "a limit beyond the market at posting",
        ObstacleKind::Refused => "the orderbook's refusal",
    }
}

/// Why a part did not fill, in whole sentences. Empty if neither is known.
pub fn why_unfilled(reason: Option<StatusReason>, cause: Option<Cause>) -> String {
    reasons(reason, cause, ["It", "it", "its"])
}

/// The same for several parts.
pub(super) fn why_all_unfilled(reason: Option<StatusReason>, cause: Option<Cause>) -> String {
    reasons(reason, cause, ["They", "them", "their"])
}

fn reasons(reason: Option<StatusReason>, cause: Option<Cause>, [subject, object, possessive]: [&str; 3]) -> String {
    let is_never_posted = reason == Some(StatusReason::NeverPosted);
    let reason = reason.and_then(|reason| match reason {
        StatusReason::Filled => None,
        StatusReason::PartiallyFilled => Some(format!("{subject} traded only in part.")),
        StatusReason::NeverPosted => Some(format!("Nobody posted {object}.")),
        StatusReason::PostedNotFilled => Some(format!("No solver took {object}.")),
        StatusReason::ParentRemoved => Some("The whole order was cancelled.".into()),
        StatusReason::Invalidated => Some(format!("The owner cancelled {object} on chain.")),
        StatusReason::CancelledOnOrderbook => Some(format!("The owner cancelled {object} on the orderbook.")),
    });
    let cause = cause.and_then(|cause| match cause {
        Cause::Obstacle(ObstacleKind::NotPosted) if is_never_posted => None,
        Cause::Obstacle(kind) => Some(format!("The cause was {}.", obstacle_name(kind))),
        Cause::NoObstacle => Some(format!("Nothing was in {possessive} way.")),
        Cause::Unobserved => Some("The cause was not observed.".into()),
    });
    Vec::from_iter(reason.into_iter().chain(cause)).join(" ")
}
