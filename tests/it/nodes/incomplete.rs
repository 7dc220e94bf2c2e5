//! Pruned nodes, stale nodes and silent caps, which all leave logs out and report no error.

use cow_indexer::devnet::{Provider, account};

use super::{GENERATORS, filled_twap, is_indexed};
use crate::{
    harness::Stage,
    harness::tamper::{behave, error, misbehave, result},
};

const SHEDS: &str = "select count(*) from owner_mapping";

fn pruned() -> Provider {
    Provider { pruned_below: 200, ..Provider::default() }
}

fn build_sheds(stage: &Stage, name: &str, blocks: usize, each: usize) {
    for block in 0..blocks {
        let build = |shed| _ = stage.gnosis.build_shed(account(&format!("{name} {block} {shed}")));
        stage.gnosis.in_one_block(|| (0..each).for_each(build));
    }
}

#[test]
fn a_pruned_node_alone_is_not_ready_until_it_has_the_history() {
    let stage = Stage::new();
    let twap = filled_twap(&stage, "alice");
    stage.gnosis.mine(400);
    stage.gnosis.set_provider(0, pruned());

    let indexer = stage.launch().start();

    indexer.answers("/readyz", 503, "eth_getLogs failed on endpoint 1 of GNOSIS_RPC_URL: it is pruned");
    assert_eq!(indexer.get("/ready").0, 503);
    stage.gnosis.set_provider(0, Provider::default());
    indexer.answers("/readyz", 200, "");
    is_indexed(&stage, &twap);
}

#[test]
fn a_node_that_gives_null_for_old_headers_is_pruned() {
    let stage = Stage::new();
    let twap = filled_twap(&stage, "alice");
    build_sheds(&stage, "busy", 300, 1);
    stage.gnosis.set_provider(0, pruned());
    misbehave(&stage.gnosis, |_, header| {
        let number = u64::from_str_radix(header["number"].as_str()?.strip_prefix("0x")?, 16).ok()?;
        (number < 200).then(|| result(()))
    });

    let doctor = stage.launch().args(&["doctor"]).run();
    assert!(doctor.code == Some(1) && doctor.stdout.contains("has no logs below block 20"), "{doctor:?}");
    let indexer = stage.launch().start();
    indexer.answers("/readyz", 503, "it is pruned");
    indexer.stop();

    let _indexer = stage.launch_with_two_endpoints().ready();
    is_indexed(&stage, &twap);
}

#[test]
fn pruning_is_found_although_the_first_blocks_are_empty() {
    let stage = Stage::new();
    stage.gnosis.mine(120);
    build_sheds(&stage, "old", 30, 1);
    stage.gnosis.mine(250);
    stage.gnosis.set_provider(0, pruned());

    let indexer = stage.launch().start();

    indexer.answers("/readyz", 503, "it is pruned");
    stage.gnosis.set_provider(0, Provider::default());
    indexer.answers("/readyz", 200, "");
    assert_eq!(stage.db.number(SHEDS), 30);
}

#[test]
fn history_comes_from_the_endpoint_that_has_it() {
    for position in [0, 1] {
        let stage = Stage::new();
        let twap = filled_twap(&stage, "alice");
        stage.gnosis.flash_loan(account("bob"));
        stage.gnosis.mine(400);
        stage.gnosis.set_provider(position, pruned());

        let _indexer = stage.launch_with_two_endpoints().ready();

        is_indexed(&stage, &twap);
        assert_eq!(stage.db.number("select count(*) from flash_loan_order"), 1);
    }
}

#[test]
fn a_repair_deletes_nothing_on_the_word_of_a_node_that_lacks_logs() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    // The blocks that are sampled for pruning are all empty, so only the TWAP's own can give it away.
    chain.mine(100);
    let twap = filled_twap(&stage, "alice");
    let omits = Provider { omits_logs_of: vec![chain.head() - 1, chain.head()], ..Provider::default() };
    chain.mine(300);
    stage.index().stop();

    for (provider, code) in [(pruned(), 2), (omits, 0)] {
        chain.set_provider(0, provider);
        let finished = stage.launch().args(&["verify", "gnosis", "--repair"]).run();
        assert_eq!((finished.code, finished.stderr.contains("pruned")), (Some(code), code == 2), "{finished:?}");
        is_indexed(&stage, &twap);
    }
}

#[test]
fn a_stale_node_behind_a_balancer_loses_no_row() {
    for no_batches in [false, true] {
        let stage = Stage::new();
        let owners = ["alice", "bob", "carol", "dave"].map(|owner| {
            stage.gnosis.mine(150);
            filled_twap(&stage, owner)
        });
        stage.gnosis.mine(300);
        let provider = Provider { stale_node_at: Some(100), max_range: Some(200), no_batches, ..Provider::default() };
        stage.gnosis.set_provider(0, provider);

        let indexer = stage.launch().start();

        stage.caught_up();
        owners.iter().for_each(|twap| is_indexed(&stage, twap));
        stage.gnosis.set_provider(0, Provider::default());
        indexer.answers("/readyz", 200, "");
    }
}

#[test]
fn a_silent_cap_of_any_size_loses_no_log_in_history_or_at_the_tip() {
    for cap in [7, 50] {
        let stage = Stage::new();
        build_sheds(&stage, "spread", 30, 2);
        build_sheds(&stage, "crowded", 1, 60);
        stage.gnosis.mine(300);
        stage.gnosis.set_provider(0, Provider { cuts_logs_at: Some(cap), ..Provider::default() });

        let indexer = stage.index();

        assert_eq!(stage.db.number(SHEDS), 120);
        assert!(indexer.log().contains("cut short"));
        build_sheds(&stage, "new", 1, 60);
        stage.caught_up();
        assert_eq!(stage.db.number(SHEDS), 180);
    }
}

#[test]
fn a_block_that_is_cut_short_and_has_no_receipts_is_not_ready() {
    let stage = Stage::new();
    build_sheds(&stage, "crowded", 1, 60);
    stage.gnosis.mine(300);
    stage.gnosis.set_provider(0, Provider { cuts_logs_at: Some(50), ..Provider::default() });
    misbehave(&stage.gnosis, |call, _| {
        (call["method"] == "eth_getBlockReceipts").then(|| error(-32601, "no such method"))
    });

    let indexer = stage.launch().start();

    indexer.answers("/readyz", 503, "cut short at 50");
    behave(&stage.gnosis);
    indexer.answers("/readyz", 200, "");
    assert_eq!(stage.db.number(SHEDS), 60);
}

#[test]
fn a_block_whose_logs_are_refused_comes_from_its_receipts() {
    let stage = Stage::new();
    filled_twap(&stage, "alice");
    build_sheds(&stage, "crowded", 1, 4);
    stage.gnosis.mine(300);
    misbehave(&stage.gnosis, |call, logs| {
        (call["method"] == "eth_getLogs" && logs.as_array()?.len() > 3).then(|| error(-32000, "no"))
    });

    let _indexer = stage.index();

    assert_eq!([SHEDS, GENERATORS].map(|query| stage.db.number(query)), [4, 1]);
    build_sheds(&stage, "new", 1, 4);
    stage.db.shows(SHEDS, &["8"]);
}
