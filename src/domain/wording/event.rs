//! A sentence for each event, made from the event's `data`.

use alloy::primitives::U512;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::reasons::{Hindrance, obstacle_name, why_all_unfilled, why_unfilled};
use crate::domain::{
    format::{Pair, amount, count, outside_text, symbol},
    generator::outcome::LifecycleState,
    ids::Amount,
    ledger::ChangeKind,
};

/// Parts that ended in the same way, one after another.
#[derive(Clone, Copy, Debug)]
pub struct PartRun {
    pub parts: u64,
    /// The lowest and the highest part number, if the parts have numbers.
    pub numbers: Option<(u64, u64)>,
}

const EXPIRED_OR_CANCELLED: &str = "did not fill. The whole order may have been cancelled by then.";

/// Events are kept for good, so an old one may lack a field. Its sentence then says less.
fn field<T: DeserializeOwned>(data: &Value, name: &str) -> Option<T> {
    T::deserialize(&data[name]).ok()
}

/// `pair` holds the tokens that `data` names, or else those of the generator.
pub fn event_text(kind: ChangeKind, data: &Value, pair: &Pair) -> String {
    let part = field(data, "partNumber").map_or("An order".into(), |number| format!("Part {}", count(number)));
    let why = || why_unfilled(field(data, "statusReason"), field(data, "cause"));
    match kind {
        ChangeKind::Created => match (pair.sell.as_ref(), pair.buy.as_ref()) {
            (sell @ Some(_), buy @ Some(_)) => {
                format!("The order was created, to sell {} for {}.", symbol(sell), symbol(buy))
            }
            _ => "The order was created.".into(),
        },
        ChangeKind::PartPosted => format!("{part} was posted."),
        ChangeKind::PartTraded => format!("{part} {}.", traded(data, pair)),
        ChangeKind::FlashLoanTraded => format!("A flash-loan order {}.", traded(data, pair)),
        ChangeKind::PartExpired | ChangeKind::PartCancelled if data["statusIsEstimate"] == true => {
            format!("{part} {EXPIRED_OR_CANCELLED}")
        }
        // Only a cause of the market has a detail, which says by how much.
        ChangeKind::PartExpired if let Some(detail) = field::<String>(data, "detail") => {
            format!("{part} expired: {}.", outside_text(&detail))
        }
        ChangeKind::PartExpired => format!("{part} expired. {}", why()).trim_end().into(),
        ChangeKind::PartCancelled => format!("{part} was cancelled. {}", why()).trim_end().into(),
        ChangeKind::ObstacleOpened => obstacle_opened(data, pair),
        ChangeKind::ObstacleClosed => obstacle_closed(data),
        ChangeKind::Completed | ChangeKind::Cancelled => ended(kind, data),
        ChangeKind::Retracted if data["reason"] == "readdressed" => {
            "An earlier event is sent again, to the user behind this account.".into()
        }
        ChangeKind::Retracted => match field(data, "kind") {
            Some(kind) => format!("This no longer holds: {}", event_text(kind, &data["data"], pair)),
            None => "An earlier event no longer holds.".into(),
        },
        _ => "A record was withdrawn.".into(),
    }
}

/// One text for a run of `part_expired` or `part_cancelled` events. `data` is that of any one of them.
pub fn run_text(kind: ChangeKind, data: &Value, run: PartRun) -> String {
    let parts = match run.numbers {
        Some((first, last)) if last - first + 1 == run.parts => format!("Parts {} to {}", count(first), count(last)),
        Some((first, last)) => format!("{} of the parts from {} to {}", count(run.parts), count(first), count(last)),
        None => format!("{} orders", count(run.parts)),
    };
    if data["statusIsEstimate"] == true {
        return format!("{parts} {EXPIRED_OR_CANCELLED}");
    }
    let verb = if kind == ChangeKind::PartCancelled { "were cancelled" } else { "expired" };
    let why = why_all_unfilled(field(data, "statusReason"), field(data, "cause"));
    format!("{parts} {verb}. {why}").trim_end().into()
}

fn traded(data: &Value, pair: &Pair) -> String {
    let units = |name| field(data, name).map(|amount: Amount| U512::from(amount.0));
    match units("sellAmount").zip(units("buyAmount")) {
        Some((sold, bought)) => {
            format!("sold {} for {}", amount(sold, pair.sell.as_ref()), amount(bought, pair.buy.as_ref()))
        }
        None => "traded".into(),
    }
}

fn obstacle_opened(data: &Value, pair: &Pair) -> String {
    let Ok(hindrance) = serde_json::from_value::<Hindrance>(data.clone()) else {
        return "Something keeps the order from trading.".into();
    };
    let state = if hindrance.is_waiting() { "waiting" } else { "blocked" };
    let verb = match () {
        () if data["stateIsEstimate"] == true => "seems to be",
        () if data["sinceIsEstimate"] == true => "was found to be",
        () => "is",
    };
    format!("The order {verb} {state}: {}.", hindrance.clause(pair.sell.as_ref()))
}

fn obstacle_closed(data: &Value) -> String {
    let name = field(data, "kind").map_or("an obstacle", obstacle_name);
    match data["reason"].as_str() {
        Some("mended") => format!("The order is no longer held up by {name}."),
        Some("order_ended") => format!("The order ended while it was held up by {name}."),
        _ => format!("The order is no longer held up by {name}, or it has ended."),
    }
}

fn ended(kind: ChangeKind, data: &Value) -> String {
    let outcome = match field(data, "state") {
        Some(LifecycleState::Expired) if data["stateIsEstimate"] == true => {
            "The order ended with no fill that we know of"
        }
        _ if data["stateIsEstimate"] == true => "The order was cancelled or ran out",
        Some(LifecycleState::Filled) => "The order was filled in full",
        Some(LifecycleState::PartiallyFilled) => "The order ended partly filled",
        Some(LifecycleState::Expired) => "The order ended with nothing sold",
        Some(LifecycleState::Invalid) => "The order can never trade",
        Some(LifecycleState::Cancelled) => "The owner cancelled the order",
        _ if kind == ChangeKind::Cancelled => "The owner cancelled the order",
        _ => "The order ended",
    };
    let doubt = if data["endedAtIsEstimate"] == true { ", at a time that is not known exactly" } else { "" };
    format!("{outcome}{doubt}.")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{ChangeKind::*, *};
    use crate::domain::format::tests::token;

    fn text(kind: ChangeKind, data: Value) -> String {
        event_text(kind, &data, &Pair { sell: Some(token("USDC", 6)), buy: Some(token("COW", 2)) })
    }

    #[test]
    fn a_trade_and_its_retraction_give_the_amounts() {
        let trade = json!({ "partNumber": 1200, "sellAmount": "200000000", "buyAmount": "41050" });
        assert_eq!(text(PartTraded, trade.clone()), "Part 1,200 sold 200 USDC for 410.5 COW.");
        assert_eq!(
            text(Retracted, json!({ "kind": "part_traded", "data": trade })),
            "This no longer holds: Part 1,200 sold 200 USDC for 410.5 COW."
        );
    }

    #[test]
    fn an_obstacle_names_the_funder_and_how_it_ended() {
        let obstacle = json!({ "kind": "funder_balance", "needed": "5000000", "available": "0", "detail": "0xf00d" });
        assert_eq!(
            text(ObstacleOpened, obstacle),
            "The order is blocked: its funder 0xf00d holds 0 USDC of the 5 USDC needed."
        );
        assert_eq!(
            text(
                ObstacleOpened,
                json!({ "kind": "condition", "detail": "the order sells nothing", "sinceIsEstimate": true })
            ),
            "The order was found to be waiting: the order sells nothing, so the orderbook would refuse it."
        );
        let closed = |reason| text(ObstacleClosed, json!({ "kind": "balance", "reason": reason }));
        assert_eq!(closed("mended"), "The order is no longer held up by a lack of funds.");
        assert_eq!(closed("order_ended"), "The order ended while it was held up by a lack of funds.");
    }

    #[test]
    fn an_ending_goes_by_the_state_and_admits_an_estimate() {
        assert_eq!(text(Completed, json!({ "state": "partially_filled" })), "The order ended partly filled.");
        assert_eq!(
            text(Completed, json!({ "state": "cancelled", "endedAtIsEstimate": true })),
            "The owner cancelled the order, at a time that is not known exactly."
        );
        assert_eq!(
            text(Cancelled, json!({ "state": "cancelled", "stateIsEstimate": true, "endedAtIsEstimate": true })),
            "The order was cancelled or ran out, at a time that is not known exactly."
        );
        assert_eq!(
            text(PartCancelled, json!({ "partNumber": 2, "statusReason": "parent_removed", "statusIsEstimate": true })),
            "Part 2 did not fill. The whole order may have been cancelled by then."
        );
    }

    #[test]
    fn a_run_claims_only_the_parts_that_are_in_it() {
        let data = json!({ "statusReason": "never_posted", "cause": "balance" });
        let run = |parts| run_text(PartExpired, &data, PartRun { parts, numbers: Some((3, 7)) });
        assert_eq!(run(5), "Parts 3 to 7 expired. Nobody posted them. The cause was a lack of funds.");
        assert!(run(4).starts_with("4 of the parts from 3 to 7 expired."));
    }

    #[test]
    fn an_event_without_data_still_has_a_sentence() {
        let texts = [PartTraded, PartExpired, Cancelled].map(|kind| text(kind, Value::Null));
        assert_eq!(texts, ["An order traded.", "An order expired.", "The owner cancelled the order."]);
    }
}
