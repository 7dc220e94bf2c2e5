//! `cow-indexer doctor`.

use cow_indexer::devnet::{Provider, RPC_KEY, Twap, account};

use crate::harness::{
    Finished, Launch, Stage,
    tamper::{error, misbehave, range},
};

const SCHEMAS: &str = "select nspname, (select count(*) from pg_class where relnamespace = n.oid) from pg_namespace n";

/// Runs of spaces count as one.
#[track_caller]
fn diagnoses(launch: Launch, code: i32, phrases: &[&str]) {
    let Finished { code: found, stdout, stderr } = launch.args(&["doctor"]).run();
    let said = Vec::from_iter(stdout.split_whitespace()).join(" ");
    assert!(found == Some(code) && phrases.iter().all(|phrase| said.contains(phrase)), "{phrases:?}\n{stdout}{stderr}");
    let output = stdout + &stderr;
    assert!(!output.contains(RPC_KEY) && !output.contains("hunter2"), "{output}");
}

#[test]
fn it_shows_each_endpoints_limits_and_changes_nothing() {
    let stage = Stage::new();
    stage.gnosis.create(account("alice"), Twap::new(2, 600));
    stage.gnosis.mine(300);
    stage.gnosis.set_provider(1, Provider { max_range: Some(50), no_batches: true, ..Provider::default() });
    let before = stage.db.rows(SCHEMAS);

    let phrases = ["100000 or more 20 or more", " 50 1 ", "subscribes", "requests and", "to be set up", "enough"];
    diagnoses(stage.launch_with_two_endpoints(), 0, &phrases);
    assert_eq!(stage.db.rows(SCHEMAS), before);

    diagnoses(stage.launch().env("DATABASE_URL", ""), 0, &["a private Postgres"]);
    assert!(!stage.folder.path().join("postgres").exists());
}

#[test]
fn it_fails_only_for_what_would_stop_the_indexer() {
    let stage = Stage::new();
    let wrong_password = stage.db.url.replace("://postgres:", "://postgres:hunter2");
    diagnoses(stage.launch().env("GNOSIS_RPC_URL", &stage.mainnet.rpc_url(0)), 1, &["serves chain 1, but gnosis"]);
    diagnoses(stage.launch().env("DATABASE_URL", &wrong_password), 1, &["password authentication failed"]);
    diagnoses(stage.launch().env("DATABASE_MAX_CONNECTIONS", "9000"), 1, &["lower DATABASE_MAX_CONNECTIONS"]);
    diagnoses(Launch::new(stage.folder.path()).env("DATABASE_URL", &stage.db.url), 1, &["no chain is set"]);

    stage.gnosis.set_provider(0, Provider { down: true, ..Provider::default() });
    diagnoses(stage.launch_with_two_endpoints(), 0, &["warning: URL 1 of GNOSIS_RPC_URL cannot be used"]);
    stage.gnosis.set_orderbook_down(true);
    diagnoses(stage.launch(), 1, &["problem: no URL of GNOSIS_RPC_URL", "problem: gnosis: the orderbook"]);
}

#[test]
fn it_fails_for_each_request_that_indexing_needs_and_the_node_refuses() {
    let stage = Stage::new();
    stage.gnosis.create(account("alice"), Twap::new(2, 600));
    stage.gnosis.mine(300);
    for method in ["eth_call", "eth_getBlockByHash"] {
        misbehave(&stage.gnosis, move |call, _| (call["method"] == method).then(|| error(-32601, "it is turned off")));
        diagnoses(stage.launch(), 1, &[&format!("problem: gnosis cannot be followed: {method} failed")]);
    }
    misbehave(&stage.gnosis, |call, _| (range(call)?.1 < 100).then(|| error(-32000, "old logs need a paid plan")));
    diagnoses(stage.launch(), 1, &["problem: gnosis's oldest logs cannot be fetched", "paid plan"]);
}

#[test]
fn the_statements_that_it_gives_are_enough_for_a_limited_role() {
    let stage = Stage::new();
    stage.db.rows("create role patient login password 'hunter2'");
    let url = format!("postgres://patient:hunter2@{}", stage.db.url.split_once('@').unwrap().1);
    let launch = || stage.launch().env("DATABASE_URL", &url).env("DATABASE_SCHEMA", "orders");

    let said = launch().args(&["doctor"]).run().stdout;
    let statements: Vec<_> = said.lines().filter_map(|line| Some(line.split_once("run: ")?.1)).collect();
    assert_eq!(statements.len(), 2, "{said}");
    stage.db.rows(&statements.concat());

    diagnoses(launch(), 0, &["patient: enough"]);
    stage.db.rows("create table orders.discrete_order ()");
    diagnoses(launch(), 1, &["not cow-indexer's (discrete_order)"]);
}

#[test]
fn a_pruned_endpoint_is_a_problem_only_while_nothing_else_has_the_history() {
    let stage = Stage::new();
    for _ in 0..100 {
        stage.gnosis.build_shed(account(&stage.gnosis.head().to_string()));
    }
    stage.gnosis.set_provider(0, Provider { pruned_below: 80, ..Provider::default() });

    diagnoses(stage.launch(), 1, &["from 80", "problem: GNOSIS_RPC_URL has no logs below block 80"]);
    diagnoses(stage.launch_with_two_endpoints(), 0, &["from 80", "whole"]);
    stage.launch_with_two_endpoints().ready().stop();
    diagnoses(stage.launch(), 0, &["They are indexed, but a reindex needs"]);
}
