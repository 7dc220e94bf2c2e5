//! The calls that following a chain takes.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use alloy::{hex, primitives::keccak256};
use cow_indexer::devnet::{Twap, account};

use super::{filled_twap, is_indexed};
use crate::harness::{Stage, tamper::Strikes, wait_until};

const STEPS: usize = 6;
const STEPS_A_MONTH: f64 = 30.0 * 86_400.0 / 2.0;

fn with_fast_blocks(stage: &Stage) {
    let config = std::fs::read_to_string(stage.config_file()).unwrap();
    std::fs::write(stage.config_file(), config.replace("block_time_seconds = 1.0", "block_time_seconds = 0.25"))
        .unwrap();
}

/// A step proves its head's ancestry with a contract's word, and not with a header.
#[test]
fn a_reorg_between_two_steps_is_found_although_the_new_branch_has_no_logs() {
    let stage = Stage::new();
    stage.forget_sockets();
    with_fast_blocks(&stage);
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.index();
    let twap = chain.create(account("alice"), Twap::new(2, 60_000));
    let asked_for_a_hash = Strikes::default();
    let (counted, selector) = (asked_for_a_hash.clone(), hex::encode(&keccak256("getBlockHash(uint256)")[..4]));
    chain.tamper_with_rpc(0, move |call, _| {
        counted.add(call["params"][1]["requireCanonical"] == true && call.to_string().contains(&selector));
    });
    let mining = chain.mine_every(Duration::from_millis(250));
    asked_for_a_hash.reach(1);
    drop(mining);
    chain.fill(&twap.part(0));
    db.shows("select count(*) from trade", &["1"]);

    chain.rewind(1);
    chain.mine(4);

    db.shows("select count(*), (select reorgs from chain_state) from trade", &["0 1"]);
}

/// Counts the calls of some steps on a chain with fast blocks, and compares them with what `doctor` expects.
#[test]
fn doctor_foretells_the_calls_of_a_chain_that_is_followed_in_steps() {
    let measure = |has_socket: bool| {
        let stage = Stage::new();
        if !has_socket {
            stage.forget_sockets();
        }
        with_fast_blocks(&stage);
        stage.gnosis.create(account("alice"), Twap::new(2, 60_000));
        let doctor = stage.launch().args(&["doctor"]).run().stdout;
        let row = doctor.lines().skip_while(|line| !line.starts_with("CALLS A MONTH")).nth(1).unwrap();
        let millions: f64 = row.split_whitespace().rev().nth(1).unwrap().parse().unwrap();
        let indexer = stage.index();
        let _blocks = stage.gnosis.mine_every(Duration::from_millis(250));
        let settled = stage.gnosis.head() + 10;
        wait_until("it has settled", || stage.db.number("select max(number) from block") >= settled);

        let calls = Arc::new(Mutex::new(BTreeMap::<String, usize>::new()));
        let counted = calls.clone();
        stage.gnosis.tamper_with_rpc(0, move |call, _| {
            *counted.lock().unwrap().entry(call["method"].as_str().unwrap().into()).or_default() += 1;
        });
        let steps = || calls.lock().unwrap().get("eth_getLogs").copied().unwrap_or(0);
        wait_until("it has taken the steps", || steps() >= STEPS);

        let (steps, calls) = (steps() as f64, calls.lock().unwrap().clone());
        let (measured, expected) = (calls.values().sum::<usize>() as f64 / steps, millions * 1e6 / STEPS_A_MONTH);
        assert!((0.6 * expected..1.25 * expected).contains(&measured), "{expected} a step were expected: {calls:?}");
        let chains: serde_json::Value = serde_json::from_str(&indexer.get("/api/chains").1).unwrap();
        assert!(chains[0]["rpcCallsPerMinute"].as_u64() >= Some(30), "{chains}");
        measured
    };
    let [polling, with_socket] = std::thread::scope(|scope| {
        [false, true].map(|socket| scope.spawn(move || measure(socket))).map(|run| run.join().unwrap())
    });
    assert!(with_socket < polling, "{with_socket} calls a step with a socket, and {polling} without");
}

#[test]
fn a_long_step_takes_many_blocks_without_counting_them_as_downtime() {
    let stage = Stage::new();
    let _indexer = stage.launch().env("POLL_SECONDS_100", "4").ready();
    let history_end = || stage.db.rows("select history_end::text from chain_state");
    let before = history_end();

    let twap = filled_twap(&stage, "alice");
    stage.gnosis.mine(10);

    is_indexed(&stage, &twap);
    assert_eq!(history_end(), before);
}
