//! Says what an order sets out to do, for someone who is about to sign it.

use alloy::primitives::{Address, U512};
use serde_json::{Map, Value};

use super::{Trigger, order::describe_trigger};
use crate::domain::{
    format::{Pair, TokenLabel, amount, counted, exact_duration, symbol, time},
    generator::terms::OrderTerms,
    ids::Amount,
    order::OrderKind,
};

/// `params` are its decoded parameters, and `label` names a token.
pub fn plan_text(
    terms: &OrderTerms,
    params: Option<&Map<String, Value>>,
    starts_at_creation: bool,
    label: impl Fn(Address) -> TokenLabel,
) -> Vec<String> {
    let field = |name: &str| params?.get(name)?.as_str();
    let address = |name: &str| field(name)?.parse::<Address>().ok();
    let pair = Pair { sell: terms.sell_token.map(&label), buy: terms.buy_token.map(&label) };
    let trigger =
        match (field("strike").and_then(|strike| strike.parse().ok()), address("tokenA").zip(address("tokenB"))) {
            (Some(strike), _) => Some(Trigger::Strike(strike)),
            (_, Some((a, b))) => Some(Trigger::Rebalancing(label(a), label(b))),
            _ => None,
        };
    let receiver = address("receiver").filter(|receiver| !receiver.is_zero());
    let sentences = [
        pair.sell.is_some().then(|| exchange(terms, &pair)),
        timing(terms, starts_at_creation),
        trigger.map(|trigger| describe_trigger(&trigger, &pair)),
        receiver.map(|receiver| format!("What it buys goes to {receiver:#x}.")),
    ];
    let sentences = Vec::from_iter(sentences.into_iter().flatten());
    if sentences.is_empty() { vec!["We cannot read from its input what it trades.".into()] } else { sentences }
}

fn exchange(terms: &OrderTerms, pair: &Pair) -> String {
    let parts = terms.count.unwrap_or(1);
    let in_all = |each: Option<Amount>, token: &Option<TokenLabel>| {
        each.map(|each| amount(U512::from(each.0) * U512::from(parts), token.as_ref()))
    };
    let (sold, bought) = (in_all(terms.sell_amount, &pair.sell), in_all(terms.buy_amount, &pair.buy));
    let what = match (sold, bought) {
        (Some(sold), Some(bought)) if terms.kind == Some(OrderKind::Buy) => format!("buys {bought} for at most {sold}"),
        (Some(sold), Some(bought)) => format!("sells {sold} for at least {bought}"),
        (sold, _) => {
            format!("sells {} for {}", sold.unwrap_or_else(|| symbol(pair.sell.as_ref())), symbol(pair.buy.as_ref()))
        }
    };
    match terms.cadence {
        Some(cadence) => {
            let (parts, interval) = (counted(parts.into(), "part"), exact_duration(cadence.interval_seconds.into()));
            format!("It {what}, in {parts}, one every {}.", interval.strip_prefix("1 ").unwrap_or(&interval))
        }
        None => format!("It {what}."),
    }
}

fn timing(terms: &OrderTerms, starts_at_creation: bool) -> Option<String> {
    let end = terms.ends_at?;
    Some(match terms.starts_at {
        Some(start) if starts_at_creation => {
            format!("It starts when it is created, and runs for {}.", exact_duration(end.next().since(start).as_secs()))
        }
        Some(start) => format!("It runs from {} to {}.", time(start), time(end)),
        None => format!("It is valid until {}.", time(end)),
    })
}
