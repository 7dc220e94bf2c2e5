//! Orders that the orderbook writes in ways that we do not expect.

use cow_indexer::devnet::{Chain, Program, Twap, account};
use serde_json::{Value, json};

use crate::harness::{
    Indexer, Stage,
    rows::{PROGRESS, order, parts},
};

/// Changes each order of both routes.
fn bend(chain: &Chain, change: impl Fn(&mut Value) + Send + 'static) {
    chain.tamper_with_orderbook(move |entries| {
        for entry in entries {
            change(if entry.get("order").is_some() { &mut entry["order"] } else { entry });
        }
    });
}

fn counts_unreadable(indexer: &Indexer) -> bool {
    indexer.get("/metrics").1.contains(r#"cow_indexer_unreadable_answers_total{chain="gnosis",server="orderbook"}"#)
}

#[test]
fn hints_may_be_missing_and_values_spelt_otherwise() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let twap = chain.create(account("alice"), Twap::new(2, 600));
    chain.fill(&twap.part(0));
    let swap = chain.create(account("bob"), Program::PerpetualSwap);
    chain.post(&swap.order(chain.now() + 400));
    bend(chain, |order| {
        let fields = order.as_object_mut().unwrap();
        fields.retain(|name, _| !["feeAmount", "signingScheme", "validTo", "owner"].contains(&name.as_str()));
        order["creationDate"] = json!("2026-01-02T02:04:05.678+00:00");
        order["status"] = json!(order["status"].as_str().unwrap().to_uppercase());
        order["executedFee"] = order["executedFee"].as_str().unwrap().parse().unwrap();
    });

    let indexer = stage.index();

    db.shows(&order(&twap.part(0), PROGRESS), &["fulfilled 1000 600 7"]);
    db.shows(&parts(&swap, "status, creation_date"), &["open 1767319445"]);
    assert!(!counts_unreadable(&indexer));
}

#[test]
fn an_unknown_status_keeps_the_chain_from_being_ready_while_it_lasts() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let twap = chain.create(account("alice"), Twap::new(2, 600));
    chain.post(&twap.part(0));
    chain.mine_at(twap.part(1).opens_at + 1);
    chain.post(&twap.part(1));
    bend(chain, |order| {
        if order["status"] == "expired" {
            order["status"] = json!("lapsed");
        }
    });
    let indexer = stage.launch().start();

    indexer.answers("/readyz", 503, r#"its "status" is "lapsed""#);
    db.shows(&parts(&twap, "status"), &["unconfirmed", "open"]);
    assert!(counts_unreadable(&indexer) && indexer.log().contains("lapsed"));

    bend(chain, |_| {});
    indexer.answers("/readyz", 200, "");
    db.shows(&order(&twap.part(0), "status_reason"), &["posted_not_filled"]);
}

#[test]
fn an_order_that_only_a_page_shows_is_not_lost_to_a_passing_oddity() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let swap = chain.create(account("bob"), Program::PerpetualSwap);
    chain.post(&swap.order(chain.now() + 400));
    bend(chain, |order| order["signature"] = Value::Null);
    let indexer = stage.launch().start();

    indexer.answers("/readyz", 503, r#"it has no "signature""#);

    bend(chain, |_| {});
    indexer.answers("/readyz", 200, "");
    stage.db.shows(&parts(&swap, "status"), &["open"]);
}

#[test]
fn a_strangers_odd_order_in_a_page_holds_nothing_up() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let swap = chain.create(account("bob"), Program::PerpetualSwap);
    chain.post(&swap.order(chain.now() + 400));
    chain.tamper_with_orderbook(|entries| {
        entries.push(json!({ "uid": format!("0x{}", "ab".repeat(56)), "status": "parked" }));
    });

    let indexer = stage.index();

    assert_eq!(stage.db.rows(&parts(&swap, "status")), ["open"]);
    assert!(counts_unreadable(&indexer) && indexer.log().contains("parked"));
}
