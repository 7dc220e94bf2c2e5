//! Which active generators are visited when: in a crowd, and before the indexer is ready.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use cow_indexer::devnet::{PollAnswer, Program, Twap, account};
use serde_json::json;

use crate::harness::{Stage, rows::generator};

/// The selector of `getTradeableOrderWithSignature`.
const POLL_SELECTOR: &str = "26e0a196";

#[test]
fn in_a_crowd_a_new_order_is_checked_and_every_old_one_gets_its_turn() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let create = |number: u32| chain.create(account(&format!("owner {}", number % 25)), Program::PerpetualSwap);
    let crowd = chain.in_one_block(|| Vec::from_iter((0..250).map(create)));
    let _indexer = stage.launch().env("MAX_GENERATORS_PER_BLOCK_100", "100").ready();
    db.shows("select count(*) from obstacle where kind = 'condition' and until_block is null", &["250"]);

    chain.set_balance(account("alice"), 0);
    chain.create(account("alice"), Twap::new(2, 100_000));
    db.shows("select count(*) from obstacle where kind = 'balance'", &["1"]);

    let (removed, tradeable) = (&crowd[100], &crowd[101]);
    chain.remove(removed);
    chain.answer_polls(tradeable, PollAnswer::Tradeable(tradeable.order(chain.now() + 10_000).into()));
    let _mining = chain.mine_every(Duration::from_millis(200));
    db.shows(&generator(removed, "order_status"), &["Cancelled"]);
    db.shows(&generator(tradeable, "last_poll_result, state"), &["success trading"]);
}

#[test]
fn readiness_waits_for_the_first_poll_of_a_generator_from_history() {
    let stage = Stage::new();
    let swap = stage.gnosis.create(account("alice"), Program::PerpetualSwap);
    stage.gnosis.answer_polls(&swap, PollAnswer::Never("over".into()));
    let polls_fail = Arc::new(AtomicBool::new(true));
    let fails = polls_fail.clone();
    stage.gnosis.tamper_with_rpc(0, move |call, reply| {
        if fails.load(Ordering::Relaxed) && call.to_string().contains(POLL_SELECTOR) {
            reply["result"] = json!("0x");
        }
    });
    let indexer = stage.launch().start();
    indexer.answers("/readyz", 503, "1 generators await their first poll");

    polls_fail.store(false, Ordering::Relaxed);
    indexer.answers("/readyz", 200, "");
    assert_eq!(stage.db.rows(&generator(&swap, "order_status")), ["Completed"]);
}
