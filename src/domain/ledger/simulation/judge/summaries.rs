//! Judges each generator's summary. Amounts come from the world, and counts from parts that are judged themselves.

use std::collections::BTreeMap;

use alloy::primitives::Address;
use serde_json::{Value, json};

use super::{Case, Faults, life::Life};
use crate::domain::{
    ids::OrderUid,
    ledger::simulation::{
        rows::{OrderStatus, PartRow, State, StatusReason},
        world::{APP_CODE, BUY_AMOUNT, SELL_AMOUNT, Shape, fee_for, fee_token},
    },
};

/// What one field must be, and the kind of fault if it is not.
type Expected = (&'static str, &'static str, Value);

pub fn judge(case: &Case<'_>, faults: &mut Faults) {
    for life in case.lives.iter().filter(|life| !life.program.is_invalid()) {
        let row = &case.rows.generators[life.id];
        let own = case.rows.parts.iter().filter(|(_, part)| part.generator_id == *life.id);
        let parts = Vec::from_iter(own.map(|(uid, part)| (*uid, &part.row)));
        let (counts, amounts) = (counts(life, &parts, row.end.is_some()), amounts(life, &parts));
        for (kind, field, value) in
            [counts, amounts, fees(life, &parts), quotes(life, &parts), terms(case, life, &parts)].concat()
        {
            if row.summary[field] != value {
                faults.add(kind, format!("{field} is {}, not {value}: {life}", row.summary[field]));
            }
        }

        for (uid, part) in &parts {
            let net = life.world.orderbook.market_for(*uid).map(|market| market.net);
            // The orderbook is not asked about an order that its generator never yielded, even if a twin has posted it.
            let order = life.possible_order(*uid);
            let was_seen_offered = order.is_some_and(|order| {
                life.moments.iter().any(|it| it.was_read && order.opens <= it.time && life.could_trade(&order, it.time))
            });
            let may_be_unasked = part.reason == Some(StatusReason::ParentRemoved)
                && part.sold.is_none()
                && (!was_seen_offered || life.has_false_witness);
            check!(
                faults,
                part.quoted == net || may_be_unasked && part.quoted.is_none(),
                "part's quotedAmount",
                "{part:?} was quoted {net:?}: {life}"
            );
        }

        let count = |field: &str| row.summary[field].as_u64().unwrap();
        let sum: u64 = ["filledParts", "expiredParts", "cancelledParts", "remainingParts"].map(count).iter().sum();
        check!(faults, sum == count("totalParts"), "summary's counts do not add up", "{}: {life}", row.summary);
        let has_unfilled = row.state == State::Filled && count("filledParts") < count("totalParts");
        check!(faults, !has_unfilled, "filled with parts that are not", "{}: {life}", row.summary);
    }
}

fn counts(life: &Life<'_>, parts: &[(OrderUid, &PartRow)], has_ended: bool) -> Vec<Expected> {
    let with = |status| parts.iter().filter(|(_, part)| part.status == Some(status)).count() as u64;
    let filled = with(OrderStatus::Fulfilled);
    let counts = match life.program.shape {
        // Most parts of a TWAP that is too long to precompute have no row.
        Shape::Twap { parts: total, start, interval, window } if !life.program.is_precomputed() => {
            let now = life.world.now;
            let closed = (0..total).take_while(|index| start + index * interval + window <= now).count() as u64;
            let is_over = |part: &PartRow| part.status.is_some_and(|status| status != OrderStatus::Open);
            let over_early = parts.iter().filter(|(uid, part)| uid.valid_to().0 >= now && is_over(part)).count() as u64;
            let remaining = if has_ended { 0 } else { total - closed - over_early };
            vec![("totalParts", total), ("filledParts", filled), ("remainingParts", remaining)]
        }
        _ => vec![
            ("totalParts", parts.len() as u64),
            ("filledParts", filled),
            ("expiredParts", with(OrderStatus::Expired)),
            ("cancelledParts", with(OrderStatus::Cancelled)),
        ],
    };
    counts.into_iter().map(|(field, count)| ("summary's counts", field, json!(count))).collect()
}

fn amounts(life: &Life<'_>, parts: &[(OrderUid, &PartRow)]) -> Vec<Expected> {
    let sold: u64 = parts.iter().map(|(uid, _)| life.world.settled(*uid).sold()).sum();
    let bought: u64 = parts.iter().map(|(uid, _)| life.world.settled(*uid).bought()).sum();
    // A perpetual swap has no fixed tokens to add up, and a GoodAfterTime no fixed limit.
    let has_tokens = life.program.shape != Shape::Perpetual;
    let has_limit = matches!(life.program.shape, Shape::Twap { .. } | Shape::StopLoss { .. });
    let surplus = bought as i64 - (sold * BUY_AMOUNT).div_ceil(SELL_AMOUNT) as i64;
    vec![
        ("summary's amounts", "executedSellAmount", json!(has_tokens.then(|| sold.to_string()))),
        ("summary's amounts", "executedBuyAmount", json!(has_tokens.then(|| bought.to_string()))),
        ("summary's amounts", "surplus", json!(has_limit.then(|| surplus.to_string()))),
    ]
}

fn fees(life: &Life<'_>, parts: &[(OrderUid, &PartRow)]) -> Vec<Expected> {
    let (mut totals, mut unknown) = (BTreeMap::<Address, u64>::new(), 0);
    for (uid, _) in parts {
        match life.world.settled(*uid).sold() {
            0 => {}
            sold if life.world.orderbook.lists(*uid) => *totals.entry(fee_token(*uid)).or_default() += fee_for(sold),
            _ => unknown += 1,
        }
    }
    let fees = totals.into_iter().map(|(token, amount)| json!({ "token": token, "amount": amount.to_string() }));
    let mut expected = vec![
        ("summary's fees", "fees", fees.collect()),
        ("summary's partsWithUnknownFee", "partsWithUnknownFee", json!(unknown)),
    ];
    if parts.iter().any(|(_, part)| part.fee_token.is_some()) {
        expected.push(("summary's appCode", "appCode", json!(APP_CODE)));
    }
    expected
}

fn quotes(life: &Life<'_>, parts: &[(OrderUid, &PartRow)]) -> Vec<Expected> {
    let (mut count, mut promised, mut bought) = (0, 0, 0);
    for (uid, _) in parts.iter().filter(|(uid, _)| life.world.settled(*uid).sold() == SELL_AMOUNT) {
        if let Some(market) = life.world.orderbook.market_for(*uid) {
            (count, promised, bought) = (count + 1, promised + market.net, bought + life.world.settled(*uid).bought());
        }
    }
    let hundredths = (bought as f64 - promised as f64) / promised as f64 * 1e6;
    let bps = (count > 0 && life.program.shape != Shape::Perpetual).then(|| hundredths.round() / 100.0);
    vec![("summary's quotes", "quotedParts", json!(count)), ("summary's quotes", "versusQuoteBps", json!(bps))]
}

/// What the generator set out to trade, and when.
fn terms(case: &Case<'_>, life: &Life<'_>, parts: &[(OrderUid, &PartRow)]) -> Vec<Expected> {
    let cabinet = life.periods[0].start;
    let (orders, starts_at, ends_at) = match life.program.shape {
        Shape::Twap { start, parts, interval, window } => {
            let start = start.max(cabinet);
            (Some(parts), start, Some(start + (parts - 1) * interval + window - 1))
        }
        Shape::StopLoss { valid_to } => (Some(1), life.created_at(), Some(valid_to)),
        Shape::GoodAfterTime { start, end } => (Some(1), start, Some(end)),
        Shape::Perpetual => (None, life.created_at(), None),
    };
    let mut expected = Vec::new();
    let is_plain = life.has_one_start() && life.is_start_known(cabinet) && !life.has_false_witness;
    if is_plain {
        expected.push(("summary's times", "startsAt", json!(starts_at.to_string())));
        expected.push(("summary's times", "endsAt", json!(ends_at.map(|time| time.to_string()))));
    }
    if life.has_one_start()
        && !life.has_false_witness
        && case.rows.generators[life.id].summary["startIsEstimate"] == false
    {
        expected.push(("summary's start is a guess, and not marked as one", "startsAt", json!(starts_at.to_string())));
    }
    if life.has_one_start() && life.was_start_read(cabinet) && !life.has_false_witness {
        expected.push(("summary's start is known, and marked as a guess", "startIsEstimate", json!(false)));
    }
    // A restart adds the parts that it keeps. They can be counted from the rows unless another generator holds some.
    let is_alone = case.lives.iter().filter(|other| other.program.app_data == life.program.app_data).count() == 1;
    let orders = if is_plain { orders } else { orders.map(|orders| orders.max(parts.len() as u64)) };
    if is_plain || is_alone && !life.has_false_witness {
        let to_sell = orders.map(|orders| orders * SELL_AMOUNT);
        let sold: u64 = parts.iter().map(|(uid, _)| life.world.settled(*uid).sold()).sum();
        expected.push(("summary's terms", "sellAmount", json!(to_sell.map(|amount| amount.to_string()))));
        expected.push(("summary's terms", "filledFraction", json!(to_sell.map(|all| sold as f64 / all as f64))));
    }
    expected
}
