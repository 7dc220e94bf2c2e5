use alloy::primitives::U256;

use super::{LifecycleState::*, *};
use crate::domain::{format::tests::token, ids::Amount, obstacle_kind::ObstacleKind};

const NOW: Timestamp = Timestamp(1_000);

fn pair() -> Pair {
    Pair { sell: Some(token("WETH", 0)), buy: Some(token("USDC", 0)) }
}

fn exchange(pair: Pair, sold: u64, bought: u64) -> Exchange {
    Exchange { pair, sold: U512::from(sold), bought: U512::from(bought) }
}

/// A TWAP whose last window closes at 600, and which has filled two of its three parts.
fn twap(state: LifecycleState, ended: Option<(u64, u64)>) -> OrderFacts {
    let progress = Progress {
        total_parts: 3,
        filled_parts: 2,
        ends_at: Some(Timestamp(600)),
        limit_price: Some(1_800.0),
        average_price: Some(1_980.0),
        exchanges: vec![exchange(pair(), 2, 3_960)],
        ..Progress::default()
    };
    let ending = ended.map(|(after, by)| Ending { after: Timestamp(after), by: Timestamp(by) });
    OrderFacts { state, pair: pair(), progress: Some(progress), ending, ..OrderFacts::default() }
}

#[test]
fn time_runs_out_only_at_the_deadline() {
    assert_eq!(
        order_text(&twap(PartiallyFilled, Some((600, 600))), NOW),
        [
            "Sold 2 of 3 parts: 2 WETH for 3,960 USDC, 10% better than the limit.",
            "Its time ran out on 1 Jan 1970, 00:10:00 UTC."
        ]
    );
    assert_eq!(order_text(&twap(PartiallyFilled, Some((540, 540))), NOW)[1], "It ended on 1 Jan 1970, 00:09:00 UTC.");
}

#[test]
fn the_quote_comes_before_the_limit_and_says_which_parts_it_covers() {
    let sentence = |quoted_parts, bps| {
        let mut order = twap(Trading, None);
        order.progress = order.progress.map(|it| Progress { quoted_parts, versus_quote_bps: Some(bps), ..it });
        order_text(&order, NOW)[0].replace("Sold 2 of 3 parts: 2 WETH for 3,960 USDC, ", "")
    };
    assert_eq!(sentence(2, 12.0), "0.12% better than quoted and 10% better than the limit.");
    assert_eq!(sentence(2, 0.0), "as quoted and 10% better than the limit.");
    assert_eq!(
        sentence(1, -250.0),
        "2.5% worse than quoted (for the 1 part with a quote) and 10% better than the limit."
    );
}

#[test]
fn an_end_that_nobody_saw_is_given_by_its_bounds() {
    assert_eq!(
        order_text(&twap(Cancelled, Some((60, 540))), NOW)[1],
        "Its owner cancelled it at some time between 1 Jan 1970, 00:01:00 UTC and 1 Jan 1970, 00:09:00 UTC."
    );
    assert_eq!(
        order_text(&OrderFacts { state_is_estimate: true, ..twap(Cancelled, Some((60, 600))) }, NOW)[1],
        "It ended at some time between 1 Jan 1970, 00:01:00 UTC and 1 Jan 1970, 00:10:00 UTC. Its owner has removed it, \
         but perhaps only after its time had run out."
    );
}

#[test]
fn an_obstacle_that_was_there_at_the_first_look_has_lasted_at_least_that_long() {
    let blocked = |since_is_estimate| {
        let [needed, available] = [5, 1].map(|units| Some(Amount(U256::from(units))));
        let hindrance = Hindrance { kind: ObstacleKind::Balance, needed, available, detail: None };
        let obstacle = OpenObstacle { hindrance, token: pair().sell, since: Timestamp(956), since_is_estimate };
        order_text(&OrderFacts { obstacles: vec![obstacle], ..twap(Blocked, None) }, NOW).remove(1)
    };
    assert_eq!(blocked(false), "Blocked for 44 seconds: the account holds 1 WETH of the 5 WETH needed.");
    assert_eq!(blocked(true), "Blocked for at least 44 seconds: the account holds 1 WETH of the 5 WETH needed.");
}

#[test]
fn a_stop_loss_gives_its_strike_and_is_not_all_sold_until_it_is() {
    let progress = Progress {
        total_parts: 1,
        filled_fraction: Some(0.999_6),
        ends_at: Some(Timestamp(2_000)),
        exchanges: vec![exchange(pair(), 9_996, 18_000_000)],
        ..Progress::default()
    };
    let trigger = Some(Trigger::Strike("1900500000000000000000".parse().unwrap()));
    assert_eq!(
        order_text(&OrderFacts { pair: pair(), trigger, progress: Some(progress), ..OrderFacts::default() }, NOW),
        [
            "Sold 99.96% of it: 9,996 WETH for 18,000,000 USDC.",
            "Nothing is known to be in its way.",
            "It sells only while its oracles price one WETH at 1,900.5 USDC or less."
        ]
    );
}

#[test]
fn a_perpetual_swap_gives_its_amounts_in_both_directions() {
    let back = Pair { sell: pair().buy, buy: pair().sell };
    let exchanges = vec![exchange(pair(), 2, 4_000), exchange(back, 1_900, 1)];
    let progress = Some(Progress { total_parts: 3, filled_parts: 3, exchanges, ..Progress::default() });
    let trigger = Some(Trigger::Rebalancing(token("WETH", 0), token("USDC", 0)));
    let text = order_text(&OrderFacts { trigger, progress, ..OrderFacts::default() }, NOW);
    assert_eq!(text[0], "Filled 3 orders: 2 WETH for 4,000 USDC, and 1,900 USDC for 1 WETH.");
    assert_eq!(text[2], "It swaps between WETH and USDC until it is cancelled.");
}

#[test]
fn a_twin_names_the_order_that_has_its_fills() {
    let orders_held_by = Some(EventId("17".into()));
    let twin = OrderFacts { orders_held_by, progress: Some(Progress::default()), ..OrderFacts::default() };
    assert_eq!(
        order_text(&twin, NOW)[0],
        "It yields the same orders as the order 17, and their fills are counted there."
    );
}
