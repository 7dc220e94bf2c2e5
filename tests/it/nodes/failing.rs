//! Requests that time out, keep failing, meet a limit, or get an answer that cannot be read.

use std::time::Duration;

use cow_indexer::devnet::{PollAnswer, Program, Provider, account};
use serde_json::{Value, json};

use super::{filled_twap, is_indexed};
use crate::{
    harness::tamper::{behave, error, misbehave, range, result},
    harness::{Stage, rows::parts, wait_until},
};

fn calls(call: &Value, address: alloy::primitives::Address) -> bool {
    call["method"] == "eth_call" && call["params"][0].to_string().contains(&format!("{address:x}"))
}

#[test]
fn a_call_that_gets_no_answer_loses_no_flash_loan() {
    for words in ["execution aborted (timeout = 5s)", "internal error", "out of gas"] {
        let stage = Stage::new();
        let adapter = stage.gnosis.flash_loan(account("alice")).owner;
        stage.gnosis.mine(300);
        misbehave(&stage.gnosis, move |call, _| calls(call, adapter).then(|| error(-32000, words)));

        let indexer = stage.launch().start();

        wait_until("it is logged", || indexer.log().contains("eth_call failed on endpoint 1"));
        behave(&stage.gnosis);
        indexer.answers("/readyz", 200, "");
        assert_eq!(stage.db.number("select count(*) from flash_loan_order"), 1, "{words}");
    }
}

#[test]
fn a_poll_that_times_out_holds_up_no_other_and_is_asked_again() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let _indexer = stage.index();
    let strikes = misbehave(chain, |call, _| {
        let is_poll = calls(call, account("slow")) && call["params"][0]["data"].as_str()?.len() > 2_000;
        is_poll.then(|| error(-32000, "request timed out"))
    });
    let [slow, quick] = ["slow", "quick"].map(|owner| chain.create(account(owner), Program::PerpetualSwap));
    for swap in [&slow, &quick] {
        chain.answer_polls(swap, PollAnswer::Tradeable(swap.order(chain.now() + 5_000).into()));
    }
    stage.db.shows(&parts(&quick, "status"), &["unconfirmed"]);
    strikes.reach(1);

    behave(chain);
    chain.mine(1);

    stage.db.shows(&parts(&slow, "status"), &["unconfirmed"]);
}

#[test]
fn malformed_hints_are_ignored() {
    let stage = Stage::new();
    let old = filled_twap(&stage, "alice");
    stage.gnosis.mine(300);
    stage.gnosis.tamper_with_rpc(0, |call, reply| {
        (reply["id"], reply["error"]) = (json!(call["id"].to_string()), reply["error"].take());
        if let Some(header) = reply["result"].as_object_mut() {
            header.extend(["logsBloom", "parentHash", "transactions"].map(|hint| (hint.to_owned(), json!("0x"))));
        }
        for log in reply["result"].as_array_mut().into_iter().flatten() {
            (log["blockTimestamp"], log["removed"]) = (json!("yesterday"), json!(""));
        }
    });

    let _indexer = stage.index();

    is_indexed(&stage, &old);
    is_indexed(&stage, &filled_twap(&stage, "bob"));
}

#[test]
fn an_unreadable_log_is_counted_and_named_and_not_skipped() {
    let stage = Stage::new();
    let indexer = stage.index();
    for (field, owner) in [("blockNumber", "alice"), ("data", "bob")] {
        misbehave(&stage.gnosis, move |call, logs| {
            let mut logs = logs.as_array().filter(|_| call["method"] == "eth_getLogs")?.clone();
            logs.first_mut()?[field] = if field == "data" { json!("0x12") } else { json!("twelve") };
            Some(result(logs))
        });
        let twap = filled_twap(&stage, owner);

        indexer.answers("/readyz", 503, "unreadable");

        behave(&stage.gnosis);
        is_indexed(&stage, &twap);
        indexer.answers("/readyz", 200, "");
    }
    indexer.answers("/metrics", 200, "cow_indexer_unreadable_answers_total{chain=\"gnosis\",server=\"rpc\"}");
}

#[test]
fn endless_429s_are_named_until_they_end() {
    let stage = Stage::new();
    let twap = filled_twap(&stage, "alice");
    misbehave(&stage.gnosis, |call, _| (call["method"] == "eth_getLogs").then(|| error(429, "slow down")));

    let indexer = stage.launch().start();

    indexer.answers(
        "/readyz",
        503,
        "eth_getLogs failed on endpoint 1 of GNOSIS_RPC_URL: slow down. Raise the plan's rate",
    );
    behave(&stage.gnosis);
    indexer.answers("/readyz", 200, "");
    is_indexed(&stage, &twap);
}

#[test]
fn a_dead_endpoint_beside_a_working_one_is_only_logged() {
    let stage = Stage::new();
    let twap = filled_twap(&stage, "alice");
    stage.gnosis.set_provider(0, Provider { down: true, ..Provider::default() });

    let indexer = stage.launch_with_two_endpoints().ready();

    is_indexed(&stage, &twap);
    assert!(indexer.log().contains("failed on endpoint 1"));
}

#[test]
fn a_limit_on_the_range_is_learnt_whatever_its_words() {
    for words in ["Log response size exceeded. At most 50 are allowed", "oops"] {
        let stage = Stage::new();
        let twap = filled_twap(&stage, "alice");
        stage.gnosis.mine(5_000);
        let strikes = misbehave(&stage.gnosis, move |call, _| {
            range(call).filter(|(first, last)| last - first >= 50).map(|_| error(-32005, words))
        });

        let _indexer = stage.index();

        is_indexed(&stage, &twap);
        assert!(strikes.count() < 25, "{} refusals for 300 ranges: {words}", strikes.count());
    }
}

#[test]
fn a_backfill_that_will_take_long_is_announced() {
    let stage = Stage::new();
    stage.gnosis.mine(80_000);
    stage.gnosis.set_provider(0, Provider { max_range: Some(1), ..Provider::default() });

    let indexer = stage.launch().start();

    wait_until("it is logged", || {
        indexer.log().contains("at 1 blocks a request, the backfill is estimated to take about")
    });
}

#[test]
fn a_cap_on_a_calls_result_is_remembered() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let swaps = chain.in_one_block(|| [(); 40].map(|()| chain.create(account("alice"), Program::PerpetualSwap)));
    chain.in_one_block(|| {
        swaps
            .iter()
            .for_each(|swap| chain.answer_polls(swap, PollAnswer::Tradeable(swap.order(chain.now() + 5_000).into())));
    });
    let refusals = misbehave(chain, |call, data| {
        let said = "call returned result exceeding --rpc.returndata.limit 10000";
        (call["method"] == "eth_call" && data.as_str()?.len() > 20_002).then(|| error(-32000, said))
    });
    let _indexer = stage.index();
    let _miner = chain.mine_every(Duration::from_millis(100));
    let polled_up_to = || stage.db.number("select coalesce(min(last_check_block), 0) from conditional_order_generator");
    let poll_again = || {
        let head = chain.head();
        wait_until("every generator is polled again", || polled_up_to() > head + 2);
    };
    poll_again();
    let learning = refusals.count();

    poll_again();

    assert!(learning > 0 && refusals.count() == learning, "{learning}, then {}", refusals.count());
}

#[test]
fn endpoints_of_a_fast_chain_may_be_a_few_blocks_apart() {
    for (blocks_behind, is_astray) in [(3, false), (300, true)] {
        let stage = Stage::new();
        let config = std::fs::read_to_string(stage.config_file()).unwrap();
        std::fs::write(stage.config_file(), config.replace("block_time_seconds = 1.0", "block_time_seconds = 0.2"))
            .unwrap();
        stage.gnosis.mine(400);
        stage.gnosis.set_provider(1, Provider { frozen_at: Some(400 - blocks_behind), ..Provider::default() });

        let indexer = stage.launch_with_two_endpoints().start();

        stage.caught_up();
        assert_eq!(indexer.log().contains("behind or astray"), is_astray);
    }
}
