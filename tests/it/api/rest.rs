//! The routes under `/api`.

use cow_indexer::devnet::{Twap, account};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    client::{each, get_json, list, send},
    world::{World, hex},
};
use crate::harness::{Stage, rows::order};

fn by_owner(world: &World, owner: &str, query: &str) -> Value {
    get_json(&world.api, &format!("/api/orders/by-owner/{owner}?{query}"))
}

#[test]
fn an_owners_orders_include_those_of_its_proxies_on_the_same_chain() {
    let world = World::shared();
    for (query, orders, flash_loans) in [
        ("", 7, 1),
        ("unknown=1", 7, 1),
        ("chainId=1", 1, 0),
        ("chainId=100", 6, 1),
        ("chainId=5", 0, 0),
        ("status=fulfilled", 2, 1),
        ("status=expired", 2, 0),
        ("ownerAddressType=cowshed_proxy", 2, 0),
        ("ownerAddressType=flash_loan_helper", 0, 1),
    ] {
        let answer = by_owner(&world, &hex("alice").to_uppercase().replace('X', "x"), query);
        let counts = [list(&answer["orders"]).len(), list(&answer["flashLoanOrders"]).len()];
        assert_eq!(counts, [orders, flash_loans], "{query}");
    }
    let stranger = by_owner(&world, &hex("nobody"), "");
    assert_eq!([&stranger["orders"], &stranger["flashLoanOrders"]], [&json!([]); 2]);
}

#[test]
fn an_order_comes_with_its_generator_and_its_reason() {
    let world = World::shared();
    let answer = by_owner(&world, &hex("alice"), "chainId=100&status=fulfilled");
    let (order, part) = (&answer["orders"][0], world.twap.part(0));
    for (pointer, expected) in [
        ("/orderUid", json!(part.uid())),
        ("/validTo", json!(part.valid_to())),
        ("/executedSellAmount", json!("1000")),
        ("/statusReason", json!("filled")),
        ("/generator/eventId", json!(world.twap_id())),
        ("/generator/status", json!("Active")),
        ("/generator/fillStatus", json!("partial")),
        ("/generator/ownerAddressType", Value::Null),
    ] {
        assert_eq!(order.pointer(pointer), Some(&expected), "{pointer}");
    }
    assert_eq!(each(&answer["flashLoanOrders"], "orderUid"), json!([world.flash_loan.uid()]));
    assert_eq!(by_owner(&world, &hex("bob"), "")["orders"][0]["validTo"], u32::MAX);
}

#[test]
fn pages_of_an_owners_orders_add_up_to_the_whole() {
    let world = World::shared();
    let whole = by_owner(&world, &hex("alice"), "");
    let pages = [0, 3, 6, 9].map(|offset| by_owner(&world, &hex("alice"), &format!("limit=3&offset={offset}")));
    assert_eq!(pages.each_ref().map(|page| list(&page["orders"]).len()), [3, 3, 1, 0]);
    assert_eq!(each(&json!(pages), "hasMore"), json!([true, true, false, false]));
    for kind in ["orders", "flashLoanOrders"] {
        assert_eq!(Value::from_iter(pages.iter().flat_map(|page| list(&page[kind]).to_vec())), whole[kind]);
    }
}

#[test]
fn an_owner_with_more_orders_than_one_statement_reads_gets_each_once() {
    let stage = Stage::new();
    for _ in 0..2 {
        stage.gnosis.create(account("alice"), Twap::new(2, 100));
    }
    stage.index().stop();
    // Indexing this many would take far longer than listing them.
    let mut expected = stage.db.rows(
        "insert into part (order_uid, chain_id, generator_id, status, sell_amount, buy_amount, fee_amount, creation_date,
                           origin, valid_to, trusted, missing, updated_at_block, revision)
         select md5(event_id || part), 100, event_id, 'expired', '2', '1', '0', 0, 'schedule', 0, true, false, 0, 0
         from conditional_order_generator, generate_series(1, 2100) part returning order_uid",
    );
    let api = stage.launch().args(&["serve"]).start();
    let orders = &get_json(&api, &format!("/api/orders/by-owner/{}", hex("alice")))["orders"];
    let mut uids: Vec<_> = list(orders).iter().map(|order| order["orderUid"].as_str().unwrap()).collect();
    uids.sort_unstable();
    expected.sort_unstable();
    assert!(uids == expected, "{} orders", uids.len());
}

#[test]
fn an_answer_that_was_given_before_follows_every_commit_in_a_process_that_only_serves() {
    let stage = Stage::new();
    let (chain, db, alice) = (&stage.gnosis, &stage.db, account("alice"));
    let twap = chain.create(alice, Twap::new(2, 600));
    let _indexer = stage.index();
    let api = stage.launch().args(&["serve"]).start();
    // Each is asked once, straight after the commit.
    let answer = || get_json(&api, &format!("/api/orders/by-owner/{}", hex("alice")));
    let (orders, loans) = (|field| each(&answer()["orders"], field), |field| each(&answer()["flashLoanOrders"], field));
    assert_eq!(orders("status"), json!([]));

    chain.post(&twap.part(0));
    db.shows(&order(&twap.part(0), "status"), &["open"]);
    assert_eq!(orders("status"), json!(["open"]));
    chain.fill(&twap.part(0));
    db.shows(&order(&twap.part(0), "status"), &["fulfilled"]);
    assert_eq!(orders("status"), json!(["fulfilled"]));
    chain.rewind(1);
    chain.mine(2);
    db.shows(&order(&twap.part(0), "status"), &["open"]);
    assert_eq!(orders("status"), json!(["open"]));

    chain.set_orderbook_down(true);
    chain.flash_loan(alice);
    db.shows("select kind is null from flash_loan_order", &["t"]);
    assert_eq!(loans("kind"), json!([null]));
    chain.set_orderbook_down(false);
    db.shows("select kind from flash_loan_order", &["sell"]);
    assert_eq!(loans("kind"), json!(["sell"]));
}

#[test]
fn a_summary_counts_a_generators_orders_but_not_its_candidates() {
    let world = World::shared();
    let counts = |id: &str| {
        let summary = get_json(&world.api, &format!("/api/generator/{id}/execution-summary?chainId=100"));
        ["totalParts", "filledParts", "openParts", "expiredParts", "cancelledParts"].map(|key| summary[key].clone())
    };
    assert_eq!(counts(&world.twap_id()), [4, 1, 1, 2, 0]);
    assert_eq!(counts("unknown"), [0; 5]);
}

#[test]
fn a_bad_parameter_is_a_400_that_names_it() {
    let world = World::shared();
    let orders = |query: &str| format!("/api/orders/by-owner/{}?{query}", hex("alice"));
    for (path, parameter, code) in [
        ("/api/orders/by-owner/0x12".into(), "owner", "invalid_string"),
        (orders("status=Open"), "status", "invalid_enum_value"),
        (orders("ownerAddressType="), "ownerAddressType", "invalid_enum_value"),
        (orders("chainId=0"), "chainId", "too_small"),
        (orders("chainId="), "chainId", "too_small"),
        (orders("chainId=1.5"), "chainId", "invalid_type"),
        (orders("chainId=1&chainId=100"), "chainId", "invalid_type"),
        (orders("chainId=99999999999"), "chainId", "too_big"),
        (orders("limit=-1"), "limit", "too_small"),
        ("/api/generator/1/execution-summary".into(), "chainId", "invalid_type"),
    ] {
        let answer = send(world.api.request(Method::GET, &path)).json(400);
        let issue = &answer["error"]["issues"][0];
        assert_eq!((&issue["path"], &issue["code"]), (&json!([parameter]), &json!(code)), "{path}");
        assert_eq!((&answer["success"], &answer["error"]["name"]), (&json!(false), &json!("ZodError")));
    }
}

#[test]
fn progress_and_status_name_each_chain_in_the_order_of_their_ids() {
    let world = World::shared();
    let (status, progress) = (get_json(&world.api, "/status"), get_json(&world.api, "/api/sync-progress"));
    let gnosis = &world.stage.gnosis;
    assert_eq!(Vec::from_iter(status.as_object().unwrap().keys()), ["mainnet", "gnosis"]);
    assert_eq!(status["gnosis"]["id"], 100);
    assert_eq!(status["gnosis"]["block"], json!({ "number": gnosis.head(), "timestamp": gnosis.now() }));
    for chain in [&progress["mainnet"], &progress["gnosis"]] {
        assert_eq!(chain["historicalBlocksFetchedPct"].as_f64(), Some(100.0));
        assert_eq!((&chain["isComplete"], &chain["processedBlocks"]), (&json!(true), &chain["totalBlocks"]));
    }
}

#[test]
fn the_openapi_document_has_the_routes_and_its_viewer_is_served_from_here() {
    let world = World::shared();
    let document = get_json(&world.api, "/openapi.json");
    assert_eq!(document["servers"][0]["url"], "/api");
    for path in ["/orders/by-owner/{owner}", "/generator/{eventId}/execution-summary", "/sync-progress"] {
        assert!(document["paths"][path]["get"]["responses"]["200"].is_object(), "{path}");
    }
    let (status, page) = world.api.get("/docs");
    assert!(status == 200 && page.contains("swagger") && !page.contains("https://"), "{status} {page}");
    let assets = Vec::from_iter(page.split('"').filter(|quoted| quoted.starts_with("/docs/")));
    assert!(assets.len() >= 2, "it needs a script and a style sheet: {page}");
    for asset in assets {
        assert_eq!(world.api.get(asset).0, 200, "{asset}");
    }
}
