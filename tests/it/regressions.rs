//! Narrow cases in which a row could be wrong with no error to show for it.

use std::{
    io::{BufRead, BufReader},
    net::TcpListener,
    time::Duration,
};

use alloy::{
    primitives::{Address, B256, Bytes, U256, address, keccak256},
    sol_types::SolValue,
};
use cow_indexer::devnet::{
    Chain, FINALITY_BLOCKS, Generator, Network::Gnosis, Program, ProofLayout, Provider, Reply, Start, TWAP_HANDLER,
    Twap, account,
};
use serde_json::json;

use crate::{
    harness::tamper::{Strikes, misbehave, result},
    harness::{
        Stage, eventually,
        rows::{PROGRESS, generator, order, parts},
    },
};

const DAY: u64 = 86_400;
const COMPOSABLE_COW: Address = address!("fdaFc9d1902f4e0b84f65F49f244b32b31013b74");

#[test]
fn a_leaf_whose_root_has_returned_is_not_cancelled_by_a_read_at_an_older_head() {
    let stage = Stage::new();
    let (chain, db, alice) = (&stage.gnosis, &stage.db, account("alice"));
    let set_new_root = || chain.set_root(alice, [(); 2].map(|()| Program::StopLoss(u32::MAX)), ProofLayout::Tuples);
    let tree = set_new_root();
    set_new_root();
    let indexer = stage.index();
    db.shows(&generator(&tree[0], "order_status"), &["Cancelled"]);
    let (number, head) = (chain.head(), db.rows("select head from chain_state").remove(0));
    chain.set_root_of(&tree, None);
    db.shows(&generator(&tree[0], "order_status"), &["Active"]);
    indexer.stop();
    // This is what a handler sees when the root's return is committed after it has taken the head.
    db.rows(&format!(
        "update chain_state set head = '{head}'; update generator_state set stretches = '{{}}', watch = 'first'"
    ));
    chain.set_provider(0, Provider { frozen_at: Some(number), ..Provider::default() });

    let _indexer = stage.launch().start();

    let last_read = "(select max(s.last_block) from generator_state g, unnest(g.stretches) s
                      where g.event_id = programmatic_order.event_id)";
    db.shows(&generator(&tree[0], last_read), &[&number.to_string()]);
    assert_eq!(db.rows(&generator(&tree[0], "order_status")), ["Active"]);
}

#[test]
fn a_fill_that_is_read_again_under_another_log_index_counts_once() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.index();
    let part = chain.create(account("alice"), Program::StopLoss(u32::MAX)).part(0);
    chain.fill_partly(&part, 40);
    stage.caught_up();
    db.shows(&order(&part, PROGRESS), &["open 400 240 7"]);
    let filled_in = chain.head();
    let strikes = misbehave(chain, |_, logs| {
        let mut logs = logs.as_array().filter(|logs| logs.iter().any(|log| log["logIndex"].is_string()))?.clone();
        for log in &mut logs {
            log["logIndex"] = json!("0x9");
        }
        Some(result(logs))
    });

    chain.mine(FINALITY_BLOCKS);

    db.shows("select lower(unverified) from chain_state", &[&(filled_in + 1).to_string()]);
    strikes.reach(1);
    assert_eq!(db.rows("select sell_amount from trade"), ["400"]);
    assert_eq!(db.rows(&order(&part, PROGRESS)), ["open 400 240 7"]);
}

#[test]
fn equal_fills_of_one_block_each_count_and_each_get_an_event_although_they_come_apart() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.index();
    let part = chain.create(account("alice"), Program::StopLoss(u32::MAX)).part(0);
    stage.caught_up();
    // The first read of the block lacks its second fill.
    let strikes = misbehave(chain, |call, logs| {
        let mut logs = logs.as_array().filter(|_| call["params"][0]["blockHash"].is_string())?.clone();
        let last = logs.iter().rposition(|log| log["data"].as_str().is_some_and(|data| data.len() > 400))?;
        logs.remove(last);
        Some(result(logs))
    });
    chain.in_one_block(|| (0..2).for_each(|_| chain.fill_partly(&part, 20)));
    strikes.reach(1);
    db.shows("select sell_amount from trade", &["200"]);

    chain.mine(FINALITY_BLOCKS);

    db.shows("select sell_amount from trade", &["200", "200"]);
    db.shows("select count(*) from event where kind = 'part_traded'", &["2"]);
}

#[test]
fn two_fills_under_one_log_index_get_an_event_each() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.index();
    let part = chain.create(account("alice"), Program::StopLoss(u32::MAX)).part(0);
    stage.caught_up();
    misbehave(chain, |_, logs| {
        let mut logs = logs.as_array().filter(|logs| logs.iter().any(|log| log["logIndex"].is_string()))?.clone();
        logs.iter_mut().for_each(|log| log["logIndex"] = json!("0x0"));
        Some(result(logs))
    });

    chain.in_one_block(|| [20, 30].map(|percent| chain.fill_partly(&part, percent)));

    db.shows("select data ->> 'sellAmount' from event where kind = 'part_traded' order by 1", &["200", "300"]);
}

fn answer_cabinet(chain: &Chain, twap: &Generator, reply: Reply) {
    let mut call = keccak256("cabinet(address,bytes32)")[..4].to_vec();
    call.extend((twap.owner, twap.hash).abi_encode());
    chain.answer_call(COMPOSABLE_COW, call, reply);
}

#[test]
fn a_cabinet_call_that_fails_or_gives_nothing_says_nothing() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let start = chain.now() + 250;
    let twaps = [Reply::Revert(Bytes::new()), Reply::Return(Bytes::new())].map(|reply| {
        let twap = chain.create(account("alice"), Twap { start: Start::InCabinet(start), ..Twap::new(2, 600) });
        answer_cabinet(chain, &twap, reply);
        twap
    });
    // It needs no cabinet, and is read in the same request as the others.
    chain.create(account("bob"), Program::StopLoss(u32::MAX));

    let _indexer = stage.launch().start();

    db.shows(
        "select order_status, last_check_block is not null from conditional_order_generator order by event_id",
        &["Active f", "Active f", "Active t"],
    );
    for twap in &twaps {
        answer_cabinet(chain, twap, Reply::Return(U256::from(start).abi_encode().into()));
        db.shows(&parts(twap, "order_uid"), &[&twap.part(0).uid(), &twap.part(1).uid()]);
    }
}

#[test]
fn a_listing_that_was_dropped_from_a_page_is_not_taken_for_absent() {
    let stage = Stage::starting_ago(DAY);
    let (chain, db, alice) = (&stage.gnosis, &stage.db, account("alice"));
    chain.create(alice, Program::PerpetualSwap);
    // With more parts than one request by UID takes, the owner's history answers for them.
    let last = chain.create(alice, Twap::new(200, 10)).part(199);
    chain.mine_at(last.opens_at);
    chain.post(&last);
    chain.mine_at(last.valid_to() + 1);
    chain.tamper_with_orderbook(|entries| {
        for listing in entries.iter_mut().filter(|entry| entry.get("uid").is_some()) {
            listing["signature"] = json!("0x");
        }
    });
    // While its handler is unknown, nothing ties the listing to the TWAP.
    stage.configure(&[Gnosis], &format!("handlers.Unknown = '{TWAP_HANDLER}'"));
    let indexer = stage.index();
    db.shows("select (finished).began_block from owner_history", &[&chain.head().to_string()]);
    indexer.stop();
    assert_eq!(db.rows(&order(&last, "status")).len(), 0);

    stage.configure(&[Gnosis], "");
    let _indexer = stage.launch().start();

    db.shows(&order(&last, "status, status_reason"), &["expired posted_not_filled"]);
}

#[test]
fn orders_behind_a_history_cursor_that_another_deployment_moved_are_found() {
    const CURSOR: &str = "select delta_cursor from cow_cache.owner_drain";
    const ORDERS: &str = "select count(*) from discrete_order";
    let stage = Stage::starting_ago(DAY);
    let (chain, db) = (&stage.gnosis, &stage.db);
    let swap = chain.create(account("alice"), Program::PerpetualSwap);
    let post_later = |count: u32| {
        chain.mine_at(chain.now() + 2_000);
        (1..=count).for_each(|offset| chain.post(&swap.order(chain.now() + offset)));
        chain.now().to_string()
    };
    post_later(1);
    let ours = stage.index();
    db.shows(ORDERS, &["1"]);
    ours.stop();
    // These are more than a pass's first page holds, and all lie well behind the newest order.
    post_later(110);
    let newest = post_later(1);
    chain.mine(5);
    let theirs = stage.launch().env("DATABASE_SCHEMA", "second").ready();
    db.shows(CURSOR, &[&newest]);
    theirs.stop();

    let _ours = stage.launch().start();

    db.shows(ORDERS, &["112"]);
}

#[test]
fn other_owners_orders_and_jit_orders_in_a_page_are_left_out() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let (alice, bob) = (account("alice"), account("bob"));
    let swap = chain.create(alice, Program::PerpetualSwap);
    let own = swap.order(chain.now() + 400);
    chain.post(&own);
    let uid_of = |owner: Address| format!("{}{owner:x}{:08x}", B256::repeat_byte(7), own.valid_to());
    let extras = [
        json!({ "uid": uid_of(bob), "owner": bob, "status": "fulfilled" }),
        json!({ "uid": uid_of(alice), "class": "liquidity", "signature": "0x", "status": "fulfilled" }),
    ];
    let strikes = Strikes::default();
    let counted = strikes.clone();
    chain.tamper_with_orderbook(move |page| {
        let Some(listing) = page.first().filter(|entry| entry.get("uid").is_some()).cloned() else { return };
        counted.add(true);
        for changes in &extras {
            let mut extra = listing.clone();
            extra.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
            page.push(extra);
        }
    });

    let _indexer = stage.index();

    db.shows("select order_uid, status from discrete_order", &[&format!("{} open", own.uid())]);
    strikes.reach(1);
    assert_eq!(db.rows("select order_uid from cow_cache.composable_order"), [own.uid()]);
    assert_eq!(db.number("select count(*) from cow_cache.order_uid_cache"), 0);
}

#[test]
fn an_order_that_waits_for_its_presignature_is_open() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let part = chain.create(account("alice"), Program::StopLoss(u32::MAX)).part(0);
    chain.post(&part);
    chain.tamper_with_orderbook(|entries| {
        for entry in entries {
            let listing = if entry.get("order").is_some() { &mut entry["order"] } else { entry };
            listing["status"] = json!("presignaturePending");
        }
    });

    let _indexer = stage.index();

    stage.db.shows(&order(&part, PROGRESS), &["open 0 0 0"]);
}

/// Waits for a request, and gives its first line and its headers in lower case. It gets no answer.
fn next_request(listener: &TcpListener) -> Vec<String> {
    let (stream, _) = eventually(|| listener.accept().map_err(|error| format!("no request: {error}")));
    stream.set_nonblocking(false).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    lines.take_while(|line| !line.is_empty()).map(|line| line.to_lowercase()).collect()
}

#[test]
fn both_routes_of_the_orderbook_get_the_api_key() {
    let stage = Stage::new();
    stage.gnosis.create(account("alice"), Program::StopLoss(u32::MAX));
    stage.gnosis.create(account("bob"), Program::PerpetualSwap);
    let orderbook = TcpListener::bind("127.0.0.1:0").unwrap();
    orderbook.set_nonblocking(true).unwrap();
    let url = format!("http://{}", orderbook.local_addr().unwrap());

    let _indexer = stage.launch().env("ORDERBOOK_API_URL", &url).env("ORDERBOOK_API_KEY", "partner-key-77").start();

    let mut unseen = vec!["/orders/by_uids", "/account/"];
    eventually(|| {
        let request = next_request(&orderbook);
        let first_line = request.first().ok_or("a connection brought no request")?;
        assert!(request.iter().any(|line| line == "x-api-key: partner-key-77"), "{request:?}");
        unseen.retain(|route| !first_line.contains(*route));
        unseen.is_empty().then_some(()).ok_or_else(|| format!("no request for {unseen:?}"))
    });
}
