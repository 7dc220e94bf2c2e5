use alloy::primitives::U256;

use super::*;
use crate::domain::{
    generator::tally::Tally,
    orderbook::listing::OrderStatus,
    part::{OrderState, Part},
};

const TOKENS: [Address; 2] = [Address::repeat_byte(1), Address::repeat_byte(2)];

/// A random amount of any size, up to the largest.
fn amount(random: &mut fastrand::Rng) -> U256 {
    let bits = U256::from_limbs([(); 4].map(|()| random.u64(..)));
    (bits >> [0_usize, 0, 60, 180, 230][random.usize(..5)]).max(U256::from(100))
}

fn part(random: &mut fastrand::Rng, terms: &OrderTerms) -> Part {
    use OrderStatus::*;
    let status =
        [None, Some(Open), Some(Fulfilled), Some(Fulfilled), Some(Expired), Some(Cancelled)][random.usize(..6)];
    let (sell, buy) = (terms.sell_amount.unwrap().0, terms.buy_amount.unwrap().0);
    let better = U256::from(random.u8(..50));
    let (sold, bought) = match terms.kind {
        Some(OrderKind::Buy) => (sell - better, buy),
        _ => (sell, buy.saturating_add(better)),
    };
    let executed = |amount| (status == Some(Fulfilled)).then_some(Amount(amount));
    let state = OrderState {
        status_is_estimate: false,
        status,
        status_reason: None,
        executed_sell_amount: executed(sold),
        executed_buy_amount: executed(bought),
        executed_fee: executed(amount(random)),
    };
    Part { state, fee_token: [None, Some(TOKENS[0]), Some(TOKENS[1])][random.usize(..3)], ..Part::default() }
}

/// Whether `price` is within half a unit of its eighteenth digit of the exact ratio.
fn is_close(price: &str, bought: U512, sold: U512, [sell_decimals, buy_decimals]: [u8; 2]) -> bool {
    let (whole, fraction) = price.split_once('.').unwrap_or((price, ""));
    let ten = |power: usize| U1024::from(10).pow(U1024::from(power));
    let shown = format!("{whole}{fraction}").parse::<U1024>().unwrap() * U1024::from(sold) * ten(buy_decimals.into());
    let exact = U1024::from(bought) * ten(fraction.len() + usize::from(sell_decimals));
    shown.abs_diff(exact) * U1024::from(2) * ten(17) <= exact
}

#[test]
fn figures_that_were_adjusted_part_by_part_equal_a_recount() {
    for seed in 0..200 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (count, kind) = (random.u32(1..12), if random.bool() { OrderKind::Sell } else { OrderKind::Buy });
        let (sell, buy) = (amount(random), amount(random));
        let terms = OrderTerms {
            sell_token: Some(TOKENS[0]),
            buy_token: Some(TOKENS[1]),
            kind: Some(kind),
            sell_amount: Some(Amount(sell)),
            buy_amount: Some(Amount(buy)),
            count: Some(count),
            ..OrderTerms::default()
        };
        let mut state = GeneratorState { terms, expanded: true, ..GeneratorState::default() };
        let mut parts = vec![Part::default(); count as usize];
        parts.iter().for_each(|part| state.tally.add(Tally::of(part)));
        for _ in 0..30 {
            let changing = &mut parts[random.usize(..count as usize)];
            state.tally.subtract(Tally::of(changing));
            *changing = part(random, &terms);
            state.tally.add(Tally::of(changing));
        }

        let figures = Figures::of(&state);
        let with = |status| parts.iter().filter(move |part| part.state.status == status);
        let counted = |status| with(status).count() as u64;
        let filled = || with(Some(OrderStatus::Fulfilled));
        let sum = |each: &dyn Fn(&Part) -> U256| filled().map(|part| U512::from(each(part))).sum::<U512>();
        assert_eq!(
            [figures.filled_parts, figures.expired_parts, figures.cancelled_parts, figures.remaining_parts],
            [
                filled().count() as u64,
                counted(Some(OrderStatus::Expired)),
                counted(Some(OrderStatus::Cancelled)),
                counted(None) + counted(Some(OrderStatus::Open))
            ]
        );
        let [sold_by, bought_by]: [fn(&Part) -> U256; 2] =
            [|part| part.state.executed_sell_amount.unwrap().0, |part| part.state.executed_buy_amount.unwrap().0];
        let (sold, bought) = (sum(&sold_by), sum(&bought_by));
        let gain = sum(&|part| if kind == OrderKind::Sell { bought_by(part) - buy } else { sell - sold_by(part) });
        let shown = [figures.executed_sell_amount, figures.executed_buy_amount, figures.surplus, figures.sell_amount];
        assert_eq!(shown, [sold, bought, gain, U512::from(sell) * U512::from(count)].map(|sum| Some(sum.to_string())));
        assert!((figures.filled_fraction.unwrap() - filled().count() as f64 / f64::from(count)).abs() < 1e-12);

        let fee = |token| {
            let is_in = |part: &Part| part.fee_token.unwrap_or(TOKENS[0]) == token;
            let amount = sum(&|part| part.state.executed_fee.filter(|_| is_in(part)).unwrap_or_default().0);
            (!amount.is_zero()).then(|| Fee { token, amount: amount.to_string() })
        };
        assert_eq!(figures.fees, Vec::from_iter(TOKENS.into_iter().filter_map(fee)));
        for decimals in [[6, 18], [18, 6], [18, 18]] {
            let whole = |price: Price| price.in_whole_tokens(decimals[0], decimals[1]);
            assert!(
                is_close(&whole(figures.limit_price.unwrap()), U512::from(buy), U512::from(sell), decimals),
                "{seed}"
            );
            assert_eq!(figures.average_price.is_some(), !sold.is_zero());
            assert!(
                figures.average_price.is_none_or(|price| is_close(&whole(price), bought, sold, decimals)),
                "{seed}"
            );
        }
    }
}

#[test]
fn a_part_is_current_only_while_its_window_is_open() {
    let cadence = Cadence { interval_seconds: 100, open_seconds: 29, count: 2 };
    let windows = Windows { start: Timestamp(1_000), cadence, earlier: 0 };
    let at = |time| (windows.current_part(Timestamp(time)), windows.next_part_at(Timestamp(time)).map(|time| time.0));
    assert_eq!(
        [999, 1_029, 1_030, 1_100, 1_130].map(at),
        [(None, Some(1_000)), (Some(1), Some(1_100)), (None, Some(1_100)), (Some(2), None), (None, None)]
    );
}
