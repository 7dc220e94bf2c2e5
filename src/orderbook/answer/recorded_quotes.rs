//! Our reading of quotes against what the real orderbook said and did. `tests/fixtures/README.md` explains the recordings.

use std::time::SystemTime;

use serde_json::Value;

use super::{account, by_uids};
use crate::domain::{
    ids::OrderUid,
    obstacle_kind::ObstacleKind,
    orderbook::{listing::Listing, quote::QuoteAnswer},
    vectors::{list, read, vectors},
};

/// The responses whose names begin with `route`, each with the rest of its name.
fn responses(route: &str) -> Vec<(String, Value)> {
    let named =
        |vector: Value| Some((vector["name"].as_str()?.strip_prefix(route)?.into(), vector["response"].clone()));
    vectors("quotes").into_iter().filter_map(named).collect()
}

fn listing(response: &Value) -> Listing {
    let uid: OrderUid = read(&response[0]["order"]["uid"]);
    by_uids(response.to_string().as_bytes(), &[uid], SystemTime::now()).unwrap().found.listings[0]
}

fn named(route: &str, name: &str) -> Value {
    responses(route).into_iter().find(|(own, _)| own == name).unwrap().1
}

fn units(value: &Value) -> u128 {
    value.as_str().unwrap().parse().unwrap()
}

#[test]
fn every_recorded_order_is_inside_or_outside_the_market_as_it_was_there() {
    let (mut inside, mut outside, mut unquoted) = (Vec::new(), Vec::new(), Vec::new());
    for (name, response) in responses("by_uids_") {
        let listing = listing(&response);
        match listing.quote.given().map(|quote| quote.shortfall(&listing.terms())) {
            None => unquoted.push((name, listing.quote)),
            Some(None) => inside.push(name),
            Some(Some(shortfall)) => outside.push((name, shortfall.kind)),
        }
    }
    let (price, too_small) = (ObstacleKind::Price, ObstacleKind::TooSmall);
    assert_eq!(outside, [("outside_market".into(), price), ("too_small".into(), too_small), ("expired".into(), price)]);
    assert_eq!(unquoted, ["no_liquidity", "filled_unposted"].map(|name| (name.into(), QuoteAnswer::Absent)));
    assert_eq!(inside.len(), 14, "{inside:?}");
}

/// The orderbook takes half of an order's gain over its quote, but only from an order inside the market. So that fee
/// shows both its verdict and, to within a rounding, the amount that it held the quote to promise.
#[test]
fn the_quoted_amount_is_the_one_that_the_orderbook_took_its_share_of_the_gain_from() {
    for (order, trades, side) in [("filled", "by_owner", "buyAmount"), ("filled_buy_order", "by_order", "sellAmount")] {
        let (listing, trades) = (listing(&named("by_uids_", order)), named("trades_", trades));
        let fees = list(&trades[0]["executedProtocolFees"]);
        assert_eq!(fees[0]["policy"]["priceImprovement"]["factor"], 0.5);
        let (executed, all_fees) =
            (units(&trades[0][side]), fees.iter().map(|fee| units(&fee["amount"])).sum::<u128>());

        let quoted: u128 = listing.quote.given().unwrap().amount_for(&listing.terms()).unwrap().0.to();
        let gain = if side == "buyAmount" { executed + all_fees - quoted } else { quoted - (executed - all_fees) };
        assert_eq!(gain / 2, units(&fees[0]["amount"]), "{order}");
    }
}

#[test]
fn an_owners_list_says_nothing_of_quotes() {
    let pages = responses("account_").into_iter().flat_map(|(_, page)| {
        account(page.to_string().as_bytes(), read(&page[0]["owner"]), SystemTime::now()).unwrap().found.listings
    });
    assert_eq!(Vec::from_iter(pages.map(|listing| listing.quote)), [QuoteAnswer::Unknown; 5]);
}
