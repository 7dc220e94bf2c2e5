//! The ways in which real RPC providers and the orderbook are known to misbehave.

use std::{cell::RefCell, time::Duration};

use alloy::primitives::{B256, Bloom, U64};
use cow_indexer::devnet::{FINALITY_BLOCKS, Program, Twap, account};
use serde_json::{Value, json};

use crate::{
    backfill::indexes_every_kind,
    harness::{
        Stage,
        rows::{PROGRESS, generator, order, parts},
        tamper::{Strikes, behave, error, misbehave, range, result},
        wait_until,
    },
};

#[test]
fn a_hint_in_the_errors_data_that_only_echoes_the_request_is_not_followed() {
    let echo = |call: &Value, _: &Value| {
        let (first, last) = range(call).filter(|(first, last)| last - first >= 100)?;
        let data = format!("QUERY EXCEEDS MAX RESULTS 20000, retry with the range {first}-{last}");
        Some(json!({ "error": { "code": -32602, "message": "invalid params", "data": data } }))
    };
    indexes_every_kind(|chain| misbehave(chain, echo)).reach(1);
}

#[test]
fn a_cap_on_results_splits_the_busy_stretch() {
    let cap = |call: &Value, logs: &Value| {
        range(call).and((logs.as_array()?.len() > 2).then(|| error(-32005, "Too many logs requested.")))
    };
    indexes_every_kind(|chain| misbehave(chain, cap)).reach(1);
}

#[test]
fn an_unknown_error_gets_a_smaller_range() {
    let vague = |call: &Value, _: &Value| {
        range(call).filter(|(first, last)| last - first >= 150).map(|_| error(-32000, "something went wrong"))
    };
    indexes_every_kind(|chain| misbehave(chain, vague)).reach(1);
}

#[test]
fn a_cap_on_topics_splits_the_filter() {
    let cap = |call: &Value, _: &Value| {
        let owners = call["params"][0]["topics"][1].as_array()?;
        (owners.len() > 1).then(|| error(-32000, "exceed max addresses or topics per search position"))
    };
    indexes_every_kind(|chain| misbehave(chain, cap)).reach(1);
}

#[test]
fn answers_that_mean_not_now_are_asked_for_again() {
    let hiccups = vec![
        ("eth_getBlockByNumber", result(Value::Null)),
        ("eth_getLogs", error(429, "Your app has exceeded its compute units per second capacity")),
        ("eth_getLogs", error(-32000, "header not found")),
        ("eth_getCode", result("0x")),
        ("eth_call", result("0x")),
        ("eth_call", error(-32000, "missing trie node 12ab")),
    ];
    let (count, left) = (hiccups.len(), RefCell::new(hiccups));
    let each_once = move |call: &Value, _: &Value| {
        let next = left.borrow().iter().position(|(method, _)| call["method"] == *method)?;
        Some(left.borrow_mut().remove(next).1)
    };
    indexes_every_kind(|chain| misbehave(chain, each_once)).reach(count);
}

#[test]
fn an_endpoint_that_will_never_give_logs_is_passed_over() {
    for (code, message) in
        [(429, "Monthly capacity limit exceeded"), (-32005, "limit exceeded"), (4444, "pruned history unavailable")]
    {
        let stage = Stage::new();
        let chain = &stage.gnosis;
        let twap = chain.create(account("alice"), Twap::new(2, 600));
        chain.fill(&twap.part(0));
        let strikes = misbehave(chain, move |call, _| (call["method"] == "eth_getLogs").then(|| error(code, message)));

        let _indexer = stage.launch_with_two_endpoints().ready();

        assert_eq!(stage.db.rows(&parts(&twap, "status")), ["fulfilled", "unconfirmed"], "{message}");
        strikes.reach(1);
    }
}

#[test]
fn a_call_that_fails_or_gives_nothing_cancels_nothing() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let [kept, removed] = ["alice", "bob"].map(|name| chain.create(account(name), Twap::new(2, 60_000)));
    let _indexer = stage.index();

    for answer in [result("0x"), error(-32000, "historical state 0x12 is not available"), error(-32000, "out of gas")] {
        let strikes = misbehave(chain, move |call, _| (call["method"] == "eth_call").then(|| answer.clone()));
        wait_until("calls have failed", || {
            chain.mine(1);
            strikes.count() >= 6
        });
        assert_eq!(db.rows("select order_status from conditional_order_generator"), ["Active"; 2]);
    }

    behave(chain);
    chain.remove(&removed);
    let _miner = chain.mine_every(Duration::from_millis(100));
    db.shows(&generator(&removed, "order_status"), &["Cancelled"]);
    assert_eq!(db.rows(&generator(&kept, "order_status")), ["Active"]);
}

#[test]
fn a_socket_that_stays_silent_loses_no_block() {
    let stage = Stage::new();
    // The other chain's socket accepts the subscription, and then has nothing to say.
    let _indexer = stage.launch().env("GNOSIS_WS_RPC_URL", &stage.mainnet.socket_url()).ready();

    let twap = stage.gnosis.create(account("alice"), Twap::new(2, 600));

    stage.db.shows(&generator(&twap, "order_status"), &["Active"]);
}

#[test]
fn logs_with_one_index_and_no_transaction_hash_stay_apart() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let twaps = chain.in_one_block(|| ["alice", "bob"].map(|name| chain.create(account(name), Twap::new(2, 600))));
    chain.in_one_block(|| twaps.iter().for_each(|twap| chain.fill(&twap.part(0))));
    let strikes = misbehave(chain, |_, logs| {
        let mut logs = logs.as_array().filter(|logs| logs.iter().any(|log| log["logIndex"].is_string()))?.clone();
        for log in &mut logs {
            (log["logIndex"], log["transactionHash"]) = (json!("0x0"), json!(B256::ZERO));
        }
        Some(result(logs))
    });

    let _indexer = stage.index();

    for twap in &twaps {
        assert_eq!(stage.db.rows(&parts(twap, "status")), ["fulfilled", "unconfirmed"]);
    }
    assert_eq!(stage.db.number("select count(*) from trade"), 2);
    strikes.reach(1);
}

#[test]
fn a_second_look_at_a_node_on_a_fork_adds_none_of_its_logs() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.launch_with_two_endpoints().ready();
    let stop_loss = chain.create(account("alice"), Program::StopLoss(u32::MAX)).part(0);
    chain.fill_partly(&stop_loss, 40);
    db.shows(&order(&stop_loss, PROGRESS), &["open 400 240 7"]);
    db.shows("select doubtful from chain_state", &["{}"]);
    let (filled_in, strikes) = (chain.head(), Strikes::default());
    chain.mine(1);
    stage.caught_up();
    let counted = strikes.clone();
    // On its branch, the fill was mined one block later.
    chain.tamper_with_rpc(1, move |_, reply| {
        let logs = reply.get_mut("result").and_then(Value::as_array_mut).into_iter().flatten();
        for log in logs.filter(|log| log["blockNumber"] == json!(U64::from(filled_in))) {
            (log["blockNumber"], log["blockHash"]) = (json!(U64::from(filled_in + 1)), json!(B256::repeat_byte(7)));
            counted.add(true);
        }
    });

    chain.mine(FINALITY_BLOCKS);
    strikes.reach(1);
    chain.tamper_with_rpc(1, |_, _| {});

    db.shows("select lower(unverified) from chain_state", &[&(filled_in + 2).to_string()]);
    assert_eq!(db.rows(&order(&stop_loss, PROGRESS)), ["open 400 240 7"]);
}

fn with_bloom(header: &Value, bloom: Bloom) -> Option<Value> {
    let mut header = header.as_object()?.clone();
    header.insert("logsBloom".into(), json!(bloom));
    Some(result(header))
}

#[test]
fn an_empty_bloom_skips_no_block() {
    let stage = Stage::new();
    stage.forget_sockets();
    let strikes = misbehave(&stage.gnosis, |_, header| with_bloom(header, Bloom::ZERO));
    let _indexer = stage.index();

    let twap = stage.gnosis.create(account("alice"), Twap::new(2, 600));

    stage.db.shows(&generator(&twap, "order_status"), &["Active"]);
    strikes.reach(1);
}

#[test]
fn a_bloom_that_promises_logs_gets_an_empty_block_read_again_before_it_is_final() {
    let stage = Stage::new();
    stage.forget_sockets();
    let _indexer = stage.index();
    stage.db.shows("select doubtful from chain_state", &["{}"]);
    misbehave(&stage.gnosis, |call, header| match call["params"][0].get("blockHash") {
        Some(_) => Some(result(json!([]))),
        None => with_bloom(header, Bloom::repeat_byte(0xff)),
    });

    let twap = stage.gnosis.create(account("alice"), Twap::new(2, 600));

    stage.db.shows(&generator(&twap, "order_status"), &["Active"]);
}

#[test]
fn blocks_become_final_by_depth_where_the_tag_is_refused() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let strikes = misbehave(chain, |call, _| {
        (call["params"][0] == "finalized").then(|| error(-32000, "finalized block not found"))
    });
    let _indexer = stage.index();

    chain.mine(FINALITY_BLOCKS + 5);

    let first_not_final = chain.head() - FINALITY_BLOCKS + 1;
    stage.db.shows("select lower(unverified) from chain_state", &[&first_not_final.to_string()]);
    strikes.reach(1);
}

#[test]
fn an_order_that_the_orderbook_cannot_render_is_not_taken_for_absent() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let twap = chain.create(account("alice"), Twap::new(2, 600));
    let _indexer = stage.index();
    let strikes = Strikes::default();
    let counted = strikes.clone();
    chain.tamper_with_orderbook(move |entries| {
        // An owner's history has no place for an error, and leaves the order out.
        entries.retain(|entry| entry.get("order").is_some());
        for entry in entries.iter_mut() {
            *entry = json!({ "error": { "uid": entry["order"]["uid"], "description": "could not be rendered" } });
        }
        counted.add(!entries.is_empty());
    });
    chain.post(&twap.part(0));
    chain.mine_at(twap.part(1).opens_at + 300);
    let _miner = chain.mine_every(Duration::from_millis(100));
    strikes.reach(2);
    assert_ne!(db.rows(&order(&twap.part(0), "status_reason")), ["never_posted"]);

    chain.tamper_with_orderbook(|_| {});

    db.shows(&order(&twap.part(0), "status, status_reason"), &["expired posted_not_filled"]);
}

#[test]
fn an_order_that_slips_over_the_edge_of_a_page_is_not_lost() {
    const ORDERS: u32 = 1_050;
    let stage = Stage::starting_ago(10_000);
    let chain = &stage.gnosis;
    let swap = chain.create(account("alice"), Program::PerpetualSwap);
    let orders = Vec::from_iter((1..=ORDERS).map(|offset| swap.order(chain.now() + offset)));
    orders.iter().for_each(|order| chain.post(order));
    chain.mine_at(chain.now() + 5_000);
    // Orders of one second have no fixed order, so a full page may lack the one that belongs at its end.
    let strikes = Strikes::default();
    let counted = strikes.clone();
    chain.tamper_with_orderbook(move |page| {
        if page.len() == 1_000 {
            page[999] = page[998].clone();
            counted.add(true);
        }
    });

    let _indexer = stage.index();

    assert_eq!(stage.db.number("select count(*) from discrete_order where status = 'expired'"), u64::from(ORDERS));
    assert_eq!(stage.db.rows(&order(&orders[50], PROGRESS)), ["expired 0 0 0"]);
    strikes.reach(1);
}
