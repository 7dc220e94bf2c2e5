//! What operators do to a running indexer: reload, pause, restart and replace it.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use cow_indexer::devnet::{Network::*, Program, Twap, UNKNOWN_HANDLER, account};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{
    activity::history,
    harness::{
        Indexer, Stage,
        rows::{generator, order},
        wait_until,
    },
    supervision::{report, wait_for_report},
};

#[track_caller]
fn chain_becomes(indexer: &Indexer, chain: &str, state: &str) {
    wait_for_report(indexer, Some(chain), "ChainActor", |report| report["state"] == state);
}

#[track_caller]
fn reload(indexer: &Indexer) -> Value {
    let (status, body) = indexer.admin("reload");
    assert_eq!(status, 200, "{body}");
    serde_json::from_str(&body).unwrap()
}

#[test]
fn a_reload_touches_only_the_chains_that_changed() {
    let stage = Stage::new();
    let twap = stage.mainnet.create(account("alice"), Twap::new(2, 600));
    let indexer = stage.index();

    stage.configure(&[Mainnet, Gnosis], "");
    assert_eq!(
        reload(&indexer),
        json!({ "started": ["mainnet"], "stopped": [], "restarted": [], "unchanged": ["gnosis"] })
    );
    stage.db.shows(&generator(&twap, "chain_id"), &["1"]);

    stage.configure(&[Gnosis, Mainnet], "contracts_see_parent_blocks = true");
    assert_eq!(
        reload(&indexer),
        json!({ "started": [], "stopped": [], "restarted": ["mainnet"], "unchanged": ["gnosis"] })
    );

    stage.configure(&[Gnosis], "");
    indexer.signal(Signal::SIGHUP);
    wait_for_report(&indexer, Some("mainnet"), "ChainActor", Value::is_null);
    assert_eq!(report(&indexer, Some("gnosis"), "ChainActor")["restarts"], 0);
    assert_eq!(stage.db.rows(&generator(&twap, "chain_id")), ["1"]);
}

#[test]
fn a_bad_config_is_refused_and_the_old_one_runs_on() {
    let stage = Stage::new();
    let indexer = stage.index();

    stage.configure(&[Gnosis], "finality_block = 3");
    let (status, body) = indexer.admin("reload");

    assert!((400..500).contains(&status) && body.contains("finality_blocks"), "{status} {body}");
    let twap = stage.gnosis.create(account("alice"), Twap::new(2, 600));
    stage.db.shows(&generator(&twap, "order_status"), &["Active"]);
    assert_eq!(report(&indexer, Some("gnosis"), "ChainActor")["restarts"], 0);
}

#[test]
fn a_new_factory_and_a_new_handler_apply_to_history_without_a_reindex() {
    let stage = Stage::new();
    let (chain, db, alice, factory) = (&stage.gnosis, &stage.db, account("alice"), account("new factory"));
    let input = [account("token").into_word()].concat();
    let burner = chain.create(chain.build_shed_by(factory, alice), Program::Raw(UNKNOWN_HANDLER, input.into()));
    chain.mine(300);
    let indexer = stage.index();
    let columns = generator(&burner, "order_type, decoded_params->>'tokenIn', resolved_owner");
    assert_eq!(db.rows(&columns), [format!("Unknown - {:#x}", burner.owner)]);

    let more = format!("shed_factories = \"{factory}\"\nhandlers.ERC4626CowSwapFeeBurner = \"{UNKNOWN_HANDLER}\"");
    stage.configure(&[Gnosis], &more);
    assert_eq!(reload(&indexer)["restarted"], json!(["gnosis"]));

    db.shows(&columns, &[&format!("ERC4626CowSwapFeeBurner {:#x} {alice:#x}", account("token"))]);
}

#[test]
fn parts_and_trades_are_stamped_anew_when_their_owner_turns_out_to_be_a_shed() {
    let stage = Stage::new();
    let (chain, db, alice, factory) = (&stage.gnosis, &stage.db, account("alice"), account("new factory"));
    let twap = chain.create(chain.build_shed_by(factory, alice), Twap::new(3, 100_000));
    chain.fill(&twap.part(0));
    let indexer = stage.index();
    db.shows("select count(*) from trade", &["1"]);
    let cursor = db.number("select revision from chain_state");

    stage.configure(&[Gnosis], &format!("shed_factories = \"{factory}\""));
    reload(&indexer);

    let news =
        |table| format!("select count(*) from {table} where resolved_owner = '{alice:#x}' and revision > {cursor}");
    db.shows(&news("part_order"), &["3"]);
    db.shows(&news("trade"), &["1"]);
}

#[test]
fn a_paused_chain_stands_still_until_it_is_resumed() {
    let stage = Stage::new();
    stage.configure(&[Mainnet, Gnosis], "");
    let indexer = stage.index();
    let command = |args| {
        let finished = stage.launch().port(indexer.port).args(args).run();
        assert_eq!(finished.code, Some(0), "{finished:?}");
        finished.stdout
    };

    command(&["chain", "pause", "gnosis"]);
    chain_becomes(&indexer, "gnosis", "paused");
    let twap = stage.gnosis.create(account("alice"), Twap::new(2, 600));
    for _ in 0..3 {
        stage.mainnet.mine(1);
        stage.db.reaches(&stage.mainnet);
    }
    assert_eq!(stage.db.number("select count(*) from conditional_order_generator"), 0);
    assert!(command(&["status"]).contains("paused"));

    command(&["chain", "resume", "gnosis"]);
    stage.db.shows(&generator(&twap, "order_status"), &["Active"]);
    command(&["chain", "restart", "gnosis"]);
    wait_for_report(&indexer, Some("gnosis"), "ChainActor", |report| report["restarts"].as_u64() > Some(0));
}

#[test]
fn a_standby_takes_over_from_a_killed_leader() {
    let stage = Stage::new();
    let (leader, standby) = (stage.index(), stage.index());
    chain_becomes(&standby, "gnosis", "standby");

    drop(leader);

    let twap = stage.gnosis.create(account("alice"), Twap::new(2, 600));
    stage.db.shows(&generator(&twap, "part_orders_count"), &["2"]);
    chain_becomes(&standby, "gnosis", "running");
}

#[test]
fn a_deposed_leader_writes_nothing() {
    let stage = Stage::new();
    // The old leader follows a node of its own, whose chain has an order that the real one lacks.
    let fork = Stage::new();
    let leader = fork.launch().env("DATABASE_URL", &stage.db.url).ready();
    let standby = stage.launch().start();
    chain_becomes(&standby, "gnosis", "standby");

    leader.signal(Signal::SIGSTOP);
    chain_becomes(&standby, "gnosis", "running");
    let real = stage.gnosis.create(account("alice"), Twap::new(2, 600));
    stage.caught_up();
    fork.gnosis.create(account("mallory"), Twap::new(2, 600));
    let reorgs = stage.db.rows("select reorgs, head from chain_state");
    leader.signal(Signal::SIGCONT);
    chain_becomes(&leader, "gnosis", "standby");

    assert_eq!(stage.db.rows("select hash from conditional_order_generator"), [real.hash.to_string()]);
    assert_eq!(stage.db.rows("select reorgs, head from chain_state"), reorgs);
    stage.gnosis.fill(&real.part(0));
    stage.db.shows(&order(&real.part(0), "status"), &["fulfilled"]);
}

#[test]
fn restarts_and_a_rolling_replacement_fail_no_query() {
    struct RaiseOnDrop<'a>(&'a AtomicBool);
    impl Drop for RaiseOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let stage = Stage::new();
    stage.configure(&[Mainnet, Gnosis], "");
    let mut activity = history(&stage.gnosis, 5, 20);
    let launch = || stage.launch().args(&["--set", "REUSE_PORT=true"]);
    let (mut old, done) = (launch().ready(), AtomicBool::new(false));
    let client = *old;

    let (answered, _new) = thread::scope(|scope| {
        let stop_queries = RaiseOnDrop(&done);
        let queries = scope.spawn(|| {
            let mut answered = 0;
            while !done.load(Ordering::Relaxed) {
                let answer = client.graphql("{ conditionalOrderGenerators { totalCount } }");
                assert!(answer["conditionalOrderGenerators"]["totalCount"].as_u64() > Some(0));
                answered += 1;
                thread::sleep(Duration::from_millis(5));
            }
            answered
        });
        for _ in 0..20 {
            assert!(old.admin("chains/gnosis/restart").0 < 300);
            activity.step();
            stage.mainnet.create(account("bob"), Program::StopLoss(u32::MAX));
            stage.db.reaches(&stage.mainnet);
            stage.caught_up();
        }
        assert_eq!(report(&old, Some("mainnet"), "ChainActor")["restarts"], 0);

        let new = launch().port(old.port).spawn();
        // The port is shared, and the old process stands by for a moment after each restart.
        wait_until("the new process has the port", || new.log().contains("listening on"));
        wait_until("the new process answers too", || report(&new, Some("gnosis"), "ChainActor")["state"] == "standby");
        old.signal(Signal::SIGTERM);
        assert_eq!(old.exit().code(), Some(0));
        (0..5).for_each(|_| activity.step());
        activity.finish();
        stage.caught_up();
        drop(stop_queries);
        (queries.join().unwrap(), new)
    });

    assert!(answered > 20);
    assert_eq!(stage.db.number("select count(*) from conditional_order_generator where chain_id = 1"), 20);
    let _mining = stage.gnosis.mine_every(Duration::from_secs(2));
    stage.matches_a_cold_index();
}
