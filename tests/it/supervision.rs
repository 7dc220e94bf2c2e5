//! Actors that panic, stop or hang are rebuilt, and lose nothing.

use cow_indexer::devnet::{Network, PollAnswer, Program, Twap, account};
use serde_json::Value;

use crate::harness::{
    Indexer, Stage, eventually,
    rows::{PROGRESS, generator, parts},
};

pub const CHILDREN: [&str; 18] = [
    "Follower",
    "ComposableCow",
    "CowShed",
    "Settlement",
    "Trades",
    "OrderDiscoveryPoller",
    "CandidateConfirmer",
    "OrderStatusTracker",
    "CancellationWatcher",
    "OwnerBackfill",
    "FlashLoanOrderBackfiller",
    "FlashLoanOrderEnricher",
    "FundingPoller",
    "ObstacleWatcher",
    "ObstacleProber",
    "TokenReader",
    "OrderDetailsBackfiller",
    "BackupPoster",
];

/// An actor's entry in `/api/actors`, or null.
pub fn report(indexer: &Indexer, chain: Option<&str>, name: &str) -> Value {
    let reports: Vec<Value> = serde_json::from_str(&indexer.get("/api/actors").1).unwrap();
    reports.into_iter().find(|report| report["name"] == name && report["chain"].as_str() == chain).unwrap_or_default()
}

#[track_caller]
pub fn wait_for_report(indexer: &Indexer, chain: Option<&str>, name: &str, holds: impl Fn(&Value) -> bool) {
    eventually(|| {
        let report = report(indexer, chain, name);
        holds(&report).then_some(()).ok_or_else(|| format!("{name} reports {report}"))
    });
}

fn drill(indexer: &Indexer, chain: Option<&str>, name: &str, kind: &str) {
    let chain = chain.map(|chain| format!("&chain={chain}")).unwrap_or_default();
    let (status, body) = indexer.admin(&format!("drill?actor={name}&kind={kind}{chain}"));
    assert!(status < 300, "{name}: {status} {body}");
}

/// Gives every actor something to do, and checks what it made of it.
fn every_actor_works(stage: &Stage, name: &str) {
    let (chain, db, user) = (&stage.gnosis, &stage.db, account(name));
    let twap = chain.create(chain.build_shed(user), Twap::new(3, 100));
    chain.fill(&twap.part(0));
    let swap = chain.create(user, Program::PerpetualSwap);
    chain.fill(&swap.order(chain.now() + 400));
    chain.answer_polls(&swap, PollAnswer::Tradeable(swap.order(chain.now() + 500).into()));
    chain.flash_loan(user);
    chain.mine_at(twap.part(1).opens_at);
    chain.post(&twap.part(1));
    db.shows(&parts(&twap, PROGRESS), &["fulfilled 1000 600 7", "open 0 0 0", "unconfirmed - - -"]);
    chain.amend(&twap.part(1), |entry| entry.cancelled = true);
    chain.remove(&twap);

    db.shows(&parts(&twap, "status_reason"), &["filled", "cancelled_on_orderbook", "parent_removed"]);
    db.shows(&generator(&twap, "resolved_owner"), &[&format!("{user:#x}")]);
    db.shows(&format!("select count(*) from trade where order_uid = '{}'", twap.part(0).uid()), &["1"]);
    db.shows(&parts(&swap, "status"), &["fulfilled", "unconfirmed"]);
    db.shows(&format!("select kind from flash_loan_order where owner = '{user:#x}'"), &["sell"]);
}

fn every_actor_survives(kind: &str, cause: &str) {
    let stage = Stage::new();
    let mut indexer = stage.launch().env("ACTOR_HANG_SECONDS", "3").ready();
    let children = CHILDREN.map(|name| (Some("gnosis"), name));
    let others = [(None, "DbWriter"), (None, "Cache"), (None, "WebhookSender"), (Some("gnosis"), "ChainActor")];

    for actors in [&children[..], &others] {
        actors.iter().for_each(|(chain, name)| drill(&indexer, *chain, name, kind));
        every_actor_works(&stage, actors[0].1);
        for (chain, name) in actors {
            wait_for_report(&indexer, *chain, name, |report| {
                report["state"] == "running" && report["restarts"].as_u64() > Some(0)
            });
        }
    }

    assert!(indexer.log().matches(cause).count() >= CHILDREN.len(), "the log does not say {cause:?} of each");
    assert!(indexer.is_running());
    stage.matches_a_cold_index();
}

#[test]
fn every_actor_survives_a_panic() {
    every_actor_survives("panic", "it panicked");
}

#[test]
fn every_actor_survives_a_stop() {
    every_actor_survives("stop", "it stopped");
}

#[test]
fn every_actor_survives_a_hang() {
    every_actor_survives("hang", "it hung");
}

#[test]
fn a_child_that_keeps_failing_restarts_its_chain_and_no_other() {
    let stage = Stage::new();
    stage.configure(&[Network::Mainnet, Network::Gnosis], "");
    let indexer = stage.index();

    eventually(|| {
        drill(&indexer, Some("gnosis"), "OrderStatusTracker", "panic");
        let chain = report(&indexer, Some("gnosis"), "ChainActor");
        chain["lastError"]
            .to_string()
            .contains("OrderStatusTracker keeps failing")
            .then_some(())
            .ok_or(chain.to_string())
    });

    every_actor_works(&stage, "alice");
    assert_eq!(report(&indexer, Some("gnosis"), "ChainActor")["restarts"], 1);
    assert_eq!(report(&indexer, Some("mainnet"), "ChainActor")["restarts"], 0);
}
