//! Providers that fail or lie, a database that restarts, and a process that is killed.

use std::fs;

use cow_indexer::{
    PrivatePostgres,
    devnet::{FINALITY_BLOCKS, Network, Provider, RPC_KEY, Twap, account},
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::harness::{
    Database, Indexer, Stage, eventually,
    rows::{PROGRESS, generator, order, parts},
    wait_until,
};

fn down() -> Provider {
    Provider { down: true, ..Provider::default() }
}

#[track_caller]
fn a_new_fill_shows(stage: &Stage, db: &Database) {
    let part = stage.gnosis.create(account("alice"), Twap::new(2, 600)).part(0);
    stage.gnosis.fill(&part);
    db.shows(&order(&part, PROGRESS), &["fulfilled 1000 600 7"]);
}

#[test]
fn a_second_endpoint_stands_in_until_the_first_is_back() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let _indexer = stage.launch_with_two_endpoints().ready();

    chain.set_provider(0, down());
    a_new_fill_shows(&stage, &stage.db);

    let calls = chain.rpc_calls(0);
    chain.set_provider(0, Provider::default());
    wait_until("the first is asked again", || chain.rpc_calls(0) > calls + 3);
    chain.set_provider(1, down());
    a_new_fill_shows(&stage, &stage.db);
}

#[test]
fn a_frozen_endpoint_loses_its_place() {
    let stage = Stage::new();
    let _indexer = stage.launch_with_two_endpoints().ready();
    stage.gnosis.set_provider(0, Provider { frozen_at: Some(stage.gnosis.head()), ..Provider::default() });
    a_new_fill_shows(&stage, &stage.db);
}

#[test]
fn readyz_names_the_chain_whose_endpoints_are_down_and_no_secret_leaks() {
    let stage = Stage::new();
    stage.configure(&[Network::Mainnet, Network::Gnosis], "");
    let chain = stage.gnosis.clone();
    let _miner = cow_indexer::devnet::Ticker::start(std::time::Duration::from_millis(300), move || {
        chain.mine_at(std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as u32);
    });
    stage.gnosis.set_provider(0, Provider { frozen_at: Some(1), ..Provider::default() });
    let indexer = stage.launch().env("READINESS_MAX_LAG_SECONDS_100", "3").env("LOG_LEVEL", "debug").start();
    stage.db.reaches(&stage.mainnet);
    stage.gnosis.set_provider(0, down());

    indexer.answers("/api/actors", 200, "no backend");
    indexer.answers("/readyz", 503, "gnosis");
    let twap = stage.mainnet.create(account("alice"), Twap::new(2, 600));
    stage.db.shows(&generator(&twap, "chain_id"), &["1"]);
    assert_eq!(indexer.graphql("{ partOrders { totalCount } }")["partOrders"]["totalCount"], 2);
    let pages = ["/readyz", "/status", "/metrics", "/api/actors"].map(|path| indexer.get(path).1);
    for text in pages.into_iter().chain([indexer.log(), stage.launch().args(&["config"]).run().stdout]) {
        assert!(!text.is_empty() && !text.contains(RPC_KEY), "{text}");
    }

    stage.gnosis.set_provider(0, Provider::default());
    indexer.answers("/readyz", 200, "");
}

#[test]
fn logs_that_a_provider_left_out_are_found_by_the_second_look() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let indexer = stage.launch_with_two_endpoints().ready();
    let next = chain.head() + 1;
    chain.set_provider(0, Provider { omits_logs_of: vec![next, next + 1], ..Provider::default() });
    let twap = chain.create(account("alice"), Twap::new(2, 600));
    chain.fill(&twap.part(0));
    stage.caught_up();

    chain.mine(FINALITY_BLOCKS + 1);

    db.shows(&parts(&twap, "status"), &["fulfilled", "unconfirmed"]);
    db.shows("select count(*) from trade", &["1"]);
    wait_until("it is logged", || indexer.log().contains("a second look found"));
}

#[test]
fn verify_reports_what_differs_and_repairs_it_under_a_running_indexer() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    chain.create(account("alice"), Twap::new(2, 600));
    let lost = chain.create(account("bob"), Twap::new(2, 600));
    let lost_in = chain.head();
    chain.fill(&lost.part(0));
    chain.mine(300);
    chain.set_provider(0, Provider { omits_logs_of: vec![lost_in], ..Provider::default() });
    let indexer = stage.index();
    chain.set_provider(0, Provider::default());
    let verify = |args: &[&str]| stage.launch().args(&["verify", "gnosis"]).args(args).run();

    let found = verify(&[]);
    assert!(found.code == Some(1) && found.stdout.lines().any(|line| line.starts_with("missing")), "{found:?}");
    assert_eq!(verify(&["--from", "1", "--to", &(lost_in - 1).to_string()]).code, Some(0));
    assert_eq!(db.number("select count(*) from conditional_order_generator"), 1);

    let repaired = verify(&["--repair"]);
    assert_eq!(repaired.code, Some(0), "{repaired:?}");
    db.shows(&parts(&lost, "status"), &["fulfilled", "unconfirmed"]);
    db.shows("select count(*) from trade", &["1"]);
    chain.mine(1);
    stage.caught_up();
    indexer.answers("/ready", 200, "");
    assert_eq!(verify(&[]).code, Some(0));

    db.rows("insert into matched_trade select chain_id, order_uid, tx_hash, block_number + 9, null, 0, 1, 1, 0, 0, 0 from trade");
    let found = verify(&[]);
    assert!(found.code == Some(1) && found.stdout.lines().any(|line| line.starts_with("surplus")), "{found:?}");
    assert_eq!(verify(&["--repair"]).code, Some(0));
    db.shows("select sell_amount from trade", &["1000"]);
    stage.matches_a_cold_index();
}

#[test]
fn reindex_starts_one_chain_afresh_and_keeps_the_cache() {
    let stage = Stage::starting_ago(86_400);
    stage.configure(&[Network::Mainnet, Network::Gnosis], "");
    let (chain, db) = (&stage.gnosis, &stage.db);
    stage.mainnet.create(account("alice"), Twap::new(2, 600));
    let twap = chain.create(account("alice"), Twap::new(2, 600));
    chain.fill(&twap.part(0));
    let _indexer = stage.index();
    db.shows("select executed_fee from cow_cache.order_uid_cache", &["7"]);
    db.rows("update conditional_order_generator set salt = 'spoilt'");
    chain.set_orderbook_down(true);

    let finished = stage.launch().args(&["reindex", "gnosis"]).run();

    assert_eq!(finished.code, Some(0), "{finished:?}");
    db.shows("select chain_id, salt = 'spoilt' from conditional_order_generator order by 1", &["1 t", "100 f"]);
    db.shows(&order(&twap.part(0), PROGRESS), &["fulfilled 1000 600 7"]);
}

#[test]
fn the_api_answers_503_while_postgres_is_away_and_indexing_goes_on_after() {
    let stage = Stage::new();
    let postgres = PrivatePostgres::open(stage.folder.path()).unwrap();
    let mut indexer = stage.launch().env("DATABASE_URL", &postgres.url()).ready();
    let pid_file = stage.folder.path().join("postgres/data/postmaster.pid");
    let pid = fs::read_to_string(&pid_file).unwrap().lines().next().unwrap().parse().unwrap();

    kill(Pid::from_raw(pid), Signal::SIGQUIT).unwrap();
    wait_until("Postgres has stopped", || !pid_file.exists());
    let missed = stage.gnosis.create(account("bob"), Twap::new(2, 600));
    indexer.answers("/readyz", 503, "");
    assert_eq!(indexer.post_graphql("{ partOrders { totalCount } }").unwrap().0, 503);

    postgres.revive().unwrap();
    let db = Database::connect(&postgres.url());
    db.shows(&generator(&missed, "part_orders_count"), &["2"]);
    a_new_fill_shows(&stage, &db);
    eventually(|| {
        let answer = indexer.post_graphql("{ partOrders { totalCount } }")?;
        answer.1.contains("\"totalCount\":4").then_some(()).ok_or(answer.1)
    });
    assert!(indexer.is_running());
}

#[test]
fn a_kill_leaves_the_private_postgres_usable() {
    /// Whoever opens the folder last stops a server that was left running.
    struct Tidy<'a>(&'a Stage);
    impl Drop for Tidy<'_> {
        fn drop(&mut self) {
            drop(PrivatePostgres::open(self.0.folder.path()));
        }
    }

    let stage = Stage::new();
    let _tidy = Tidy(&stage);
    let start = || stage.launch().env("DATABASE_URL", "").ready();
    let parts = |indexer: &Indexer| indexer.graphql("{ partOrders { totalCount } }")["partOrders"]["totalCount"].take();
    stage.gnosis.create(account("alice"), Twap::new(2, 600));
    drop(start());
    // It could not index the first TWAP again, so that must have been kept.
    stage.gnosis.set_provider(0, Provider { omits_logs_of: vec![stage.gnosis.head()], ..Provider::default() });
    stage.gnosis.create(account("alice"), Twap::new(3, 600));

    let indexer = start();

    wait_until("both TWAPs show", || parts(&indexer) == 5);
    indexer.stop();
    assert!(!stage.folder.path().join("postgres/data/postmaster.pid").exists(), "it left Postgres running");
}
