//! What the orderbook's answer to a post means, and what an owner can do about a refusal.

use serde::{Deserialize, Serialize};

/// `TransferSimulationFailed` can be a fault of the orderbook's own. It is a refusal from this attempt on.
const ATTEMPTS_TO_BLAME_THE_TOKEN: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::VariantArray, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    /// Nothing was sent.
    DryRun,
    /// No answer has been recorded, so the orderbook may or may not have the order.
    Unanswered,
    Posted,
    /// Someone else posted the order first, which counts as a success.
    Duplicate,
    /// A temporary failure, which says nothing about the order.
    Failed,
    Refused,
}

/// What the orderbook said to a post. The texts are short and printable.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PostAnswer {
    /// `None` if no response came.
    pub http_status: Option<u16>,
    /// The body is the UID of the order that we posted.
    pub names_the_order: bool,
    pub error_type: Option<String>,
    pub description: Option<String>,
}

impl Outcome {
    /// `attempt` counts the order's attempts, from 1.
    pub fn of(answer: &PostAnswer, attempt: u32) -> Self {
        let Some(status) = answer.http_status else { return Self::Unanswered };
        match (status, answer.error_type.as_deref()) {
            (200..=299, _) if answer.names_the_order => Self::Posted,
            (_, Some("DuplicatedOrder")) => Self::Duplicate,
            // A 403 without an error type is the firewall's, and concerns us and not the order.
            (408 | 429 | 500..=599, _) | (403, None) => Self::Failed,
            // The solvers failed to quote, or the request was slow to arrive.
            (_, Some("NoLiquidity" | "InsufficientValidTo")) => Self::Failed,
            (_, Some("TransferSimulationFailed")) if attempt < ATTEMPTS_TO_BLAME_THE_TOKEN => Self::Failed,
            _ => Self::Refused,
        }
    }
}

/// Advice for the obstacle `refused` with this `detail`. `None` for an error type that we do not know.
pub fn refusal_advice(error_type: &str) -> Option<&'static str> {
    Some(match error_type {
        "InsufficientBalance" => "The owner can send more of the sell token to the account that holds the order.",
        "InsufficientAllowance" => "The owner can approve CoW Protocol's VaultRelayer to spend the sell token.",
        "InvalidAppData" => "The app that made the order can upload its app data document to the orderbook.",
        "InvalidEip1271Signature" => {
            "The owner can check that its account is set up to sign through ComposableCoW. If it is, the orderbook's \
             node may only be behind."
        }
        "TooManyLimitOrders" => {
            "The owner can cancel some of its open orders that are outside the market, or wait until they end."
        }
        "ExcessiveValidTo" => "The owner can replace the order with one that has an earlier deadline.",
        "ZeroAmount" => "The owner can replace the order with one whose amounts are both above zero.",
        "SameBuyAndSellToken" => "The owner can replace the order with one that buys another token than it sells.",
        "InvalidNativeSellToken" => "The owner can replace the order with one that sells the wrapped native token.",
        "UnsupportedToken" => "The owner can replace the order with one in tokens that CoW Protocol supports.",
        "TransferSimulationFailed" => {
            "The owner can check that the sell token lets its account transfer, and is not paused or frozen."
        }
        "TooMuchGas" => "The owner can replace the order with one whose hooks need less gas.",
        "Forbidden" => "The owner can ask CoW Protocol's support why the orderbook bars the account.",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::{Outcome::*, *};

    fn outcome(status: u16, error_type: Option<&str>, attempt: u32) -> Outcome {
        let answer =
            PostAnswer { http_status: Some(status), error_type: error_type.map(Into::into), ..Default::default() };
        Outcome::of(&answer, attempt)
    }

    #[test]
    fn what_is_unknown_is_a_refusal_and_never_a_success() {
        for (status, error_type) in [(400, Some("NewRule")), (404, None), (422, None), (201, None), (200, None)] {
            assert_eq!(outcome(status, error_type, 1), Refused, "{status}");
        }
    }

    #[test]
    fn the_firewall_and_the_servers_own_faults_pass() {
        assert_eq!([403, 429, 500, 503].map(|status| outcome(status, None, 1)), [Failed; 4]);
        assert_eq!(outcome(403, Some("Forbidden"), 1), Refused);
        assert_eq!(Outcome::of(&PostAnswer::default(), 1), Unanswered);
    }

    #[test]
    fn a_failed_transfer_is_a_refusal_once_it_lasts() {
        let outcomes = [1, 2, 3].map(|attempt| outcome(400, Some("TransferSimulationFailed"), attempt));
        assert_eq!(outcomes, [Failed, Failed, Refused]);
    }
}
