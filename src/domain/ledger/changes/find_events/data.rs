//! The `data` of each kind of event. It holds enough to tell a user without a further query.

use serde_json::{Value, json};

use crate::domain::{
    chain::events::{FlashLoan, Trade},
    generator::{Generator, summary::Figures},
    ledger::ChangeKind,
    obstacles::obstacle::Obstacle,
    part::{Part, cause::Cause},
};

/// The fields that every event of a generator has, followed by `own`, those of its kind.
fn with_progress(generator: &Generator, own: Value) -> Value {
    let (public, figures) = (&generator.public, Figures::of(&generator.state));
    let mut data = json!({
        "orderType": generator.order_type,
        "state": public.state,
        "stateIsEstimate": public.state_is_estimate,
        "sellToken": public.sell_token,
        "buyToken": public.buy_token,
        "progress": {
            "totalParts": figures.total_parts,
            "filledParts": figures.filled_parts,
        },
    });
    own.as_object().into_iter().flatten().for_each(|(name, value)| data[name] = value.clone());
    data
}

pub fn generator(generator: &Generator) -> Value {
    let own = generator.public.end.map(|end| json!({ "endedAtIsEstimate": end.is_estimate() }));
    with_progress(generator, own.unwrap_or_default())
}

pub fn part(generator: &Generator, part: &Part) -> Value {
    let shortfall = part.shortfall().filter(|shortfall| part.cause == Some(Cause::Obstacle(shortfall.kind)));
    let own = json!({
        "status": part.state.status,
        "statusReason": part.state.status_reason,
        "statusIsEstimate": part.state.status_is_estimate,
        "cause": part.cause,
        "detail": shortfall.map(|shortfall| shortfall.detail),
        "quotedAmount": part.quoted_amount,
        "partNumber": part.number,
        "validTo": part.valid_to(),
        "sellToken": part.sell_token.or(generator.public.sell_token),
        "buyToken": part.buy_token.or(generator.public.buy_token),
        "sellAmount": part.terms.sell_amount,
        "buyAmount": part.terms.buy_amount,
    });
    with_progress(generator, own)
}

pub fn trade(generator: &Generator, traded: &Part, trade: &Trade) -> Value {
    // The orderbook gives one fee for the whole order, so it is this trade's only if there is no other.
    let is_only_trade = traded.state.executed_sell_amount == Some(trade.sell_amount);
    let fee = traded.state.executed_fee.filter(|_| is_only_trade && !traded.has_unknown_fee());
    let mut data = part(generator, traded);
    data["sellAmount"] = json!(trade.sell_amount);
    data["buyAmount"] = json!(trade.buy_amount);
    data["feeAmount"] = json!(trade.fee_amount);
    data["executedFee"] = json!(fee);
    data["executedFeeToken"] = json!(fee.and(traded.fee_token));
    data
}

pub fn obstacle(generator: &Generator, obstacle: &Obstacle, kind: ChangeKind) -> Value {
    let mut own = json!({
        "kind": obstacle.kind,
        "sinceBlock": obstacle.since_block.to_string(),
        "needed": obstacle.particulars.needed,
        "available": obstacle.particulars.available,
        "detail": obstacle.particulars.detail,
        "advice": obstacle.advice(),
        "sinceIsEstimate": obstacle.since_is_estimate,
        "sellToken": obstacle.particulars.sell_token.or(generator.public.sell_token),
    });
    if kind == ChangeKind::ObstacleClosed {
        // An obstacle that closes after the last window was not mended, even if the generator has not ended yet.
        let last_second = generator.state.deadline().unwrap_or(generator.state.schedule.last_valid_to);
        let is_mended = generator.is_running() && obstacle.until_timestamp <= Some(last_second);
        own["reason"] = json!(if is_mended { "mended" } else { "order_ended" });
    }
    with_progress(generator, own)
}

pub fn flash_loan(loan: &FlashLoan) -> Value {
    json!({
        "type": loan.r#type,
        "sellToken": loan.sell_token,
        "buyToken": loan.buy_token,
        "sellAmount": loan.executed_sell_amount,
        "buyAmount": loan.executed_buy_amount,
        "feeAmount": loan.fee_amount,
    })
}
