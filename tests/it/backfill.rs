//! Indexing from cold.

use cow_indexer::devnet::{Chain, Network, Program, Provider, TWAP_HANDLER, Twap, UNKNOWN_HANDLER, account};
use serde_json::json;

use crate::{
    activity::history,
    harness::{
        Launch, Stage, eventually, open_folder,
        rows::{PROGRESS, TOTALS, generator, order, parts},
        tamper::{misbehave, result},
        wait_until,
    },
};

/// `set_up` gets the finished chain, before the indexer starts.
pub fn indexes_every_kind<T>(set_up: impl FnOnce(&Chain) -> T) -> T {
    let stage = Stage::starting_ago(10_000);
    let (chain, db, alice) = (&stage.gnosis, &stage.db, account("alice"));
    let shed = chain.build_shed(alice);
    let twap = chain.create(shed, Twap::new(5, 1_000));
    chain.fill(&twap.part(0));
    chain.mine_at(twap.part(1).opens_at);
    chain.post(&twap.part(1));
    let stop_loss = chain.create(alice, Program::StopLoss(u32::MAX));
    chain.fill_partly(&stop_loss.part(0), 40);
    let circles = chain.create(alice, Program::CirclesBacking(chain.now() + 100));
    chain.fill(&circles.part(0));
    let swap = chain.create(account("bob"), Program::PerpetualSwap);
    let (by_safe, by_forwarder) = (swap.order(chain.now() + 50), swap.order(chain.now() + 60));
    chain.fill(&by_safe);
    chain.amend(&by_forwarder, |entry| entry.forwarder_signature = true);
    let unknown = chain.create(alice, Program::Raw(UNKNOWN_HANDLER, [1, 2, 3].into()));
    let garbled = chain.create(alice, Program::Raw(TWAP_HANDLER, [1, 2, 3].into()));
    let removed = chain.create(alice, Twap::new(2, 50_000));
    chain.remove(&removed);
    let loan = chain.flash_loan(alice);
    chain.mine(400);
    chain.mine_at(twap.part(3).opens_at);
    chain.post(&twap.part(3));
    let output = set_up(chain);

    let _indexer = stage.index();

    // Readiness promises that these are right already.
    let rows = |sql: String| db.rows(&sql);
    assert_eq!(
        rows(parts(&twap, "status, status_reason")),
        ["fulfilled filled", "expired posted_not_filled", "expired never_posted", "open -", "unconfirmed -"]
    );
    assert_eq!(rows(parts(&twap, "order_uid")), Vec::from_iter((0..5).map(|index| twap.part(index).uid())));
    assert_eq!(
        rows(generator(&twap, &format!("order_type, order_status, fill_status, {TOTALS}, decoded_params->>'t0'"))),
        [format!("TWAP Active partial 1000 600 7 {}", twap.created_at)]
    );
    assert_eq!(rows(generator(&twap, "resolved_owner, owner_address_type")), [format!("{alice:#x} cowshed_proxy")]);
    assert_eq!(rows(parts(&stop_loss, &format!("{PROGRESS}, valid_to"))), ["open 400 240 7 4294967295"]);
    assert_eq!(
        rows(generator(&circles, "order_status, fill_status, decoded_params->>'sellAmount'")),
        ["Completed full 1000"]
    );
    assert_eq!(rows(parts(&swap, PROGRESS)), ["fulfilled 1000 600 7", "expired 0 0 0"]);
    assert_eq!(rows(generator(&swap, "order_type, history_backfilled, fill_status")), ["PerpetualSwap t -"]);
    assert_eq!(rows(generator(&unknown, "order_type, decoded_params, decode_error")), ["Unknown - -"]);
    assert_eq!(rows(generator(&garbled, "order_type, decoded_params, decode_error")), ["TWAP - invalid_static_input"]);
    assert_eq!(rows(generator(&removed, "order_status, last_poll_result")), ["Cancelled cancelled:removeMapping"]);
    db.shows(&parts(&removed, "status, status_reason"), &["cancelled parent_removed"; 2]);
    assert_eq!(
        db.rows("select order_uid, owner, receiver, type, kind, executed_buy_amount, buy_amount_intended from flash_loan_order"),
        [format!("{} {alice:#x} {alice:#x} CollateralSwap sell 600 500", loan.uid())]
    );
    assert_eq!(
        db.rows("select address, address_type, resolution_depth from owner_mapping order by block_number"),
        [format!("{shed:#x} cowshed_proxy 0"), format!("{:#x} flash_loan_helper 1", loan.owner)]
    );
    assert_eq!(db.number("select count(*) from transaction"), 9);
    db.shows("select count(*), count(block_timestamp) from trade", &["4 4"]);
    output
}

#[test]
fn a_cold_index_finds_every_kind_of_order() {
    indexes_every_kind(|_| ());
}

#[test]
fn a_strict_provider_gives_the_same_rows() {
    let strict = Provider {
        max_range: Some(50),
        no_batches: true,
        no_log_timestamps: true,
        rate_limits_every: Some(25),
        ..Provider::default()
    };
    indexes_every_kind(|chain| chain.set_provider(0, strict));
}

#[test]
fn chains_do_not_mix() {
    let stage = Stage::new();
    stage.configure(&[Network::Mainnet, Network::Gnosis], "");
    let twaps = [&stage.mainnet, &stage.gnosis].map(|chain| chain.create(account("alice"), Twap::new(2, 600)));
    stage.mainnet.fill(&twaps[0].part(0));
    stage.gnosis.post(&twaps[1].part(0));
    stage.mainnet.build_shed(account("alice"));

    let _indexer = stage.index();

    stage.db.shows(&order(&twaps[0].part(0), "chain_id, status"), &["1 fulfilled"]);
    stage.db.shows(&order(&twaps[1].part(0), "chain_id, status"), &["100 open"]);
    assert_eq!(stage.db.rows("select chain_id from owner_mapping"), ["1"]);
}

#[test]
fn a_killed_backfill_resumes_where_it_stopped() {
    let stage = Stage::new();
    let mut activity = history(&stage.gnosis, 7, 0);
    for _ in 0..60 {
        activity.step();
        stage.gnosis.mine(100);
    }
    let launch = || stage.launch().env("ETH_GET_LOGS_BLOCK_RANGE_100", "20");
    let covered = "select coalesce(min(n), 0) from (select sum(upper(r) - lower(r)) as n from coverage, unnest(blocks) r group by source) s";

    let first = launch().start();
    wait_until("some history is in", || stage.db.try_rows(covered).is_ok_and(|rows| rows[0].len() > 3));
    drop(first);
    let calls_before = stage.gnosis.rpc_calls(0);
    let _second = launch().ready();
    let calls_to_finish = stage.gnosis.rpc_calls(0) - calls_before;

    let cold = crate::harness::Database::create();
    let _uninterrupted =
        launch().env("DATABASE_URL", &cold.url).env("GNOSIS_RPC_URL", &stage.gnosis.rpc_url(1)).ready();
    assert!(calls_to_finish < stage.gnosis.rpc_calls(1), "it began again: {calls_to_finish} calls");
    assert!(crate::harness::same_rows(&stage.db, &cold) > 30);
}

#[test]
fn the_demo_answers_the_query_that_it_prints() {
    let folder = open_folder();
    let demo = Launch::new(folder.path()).args(&["demo"]).ready();
    let command = eventually(|| {
        let output = demo.stdout() + &demo.log();
        output.lines().map(str::trim).find(|line| line.starts_with("curl")).map(str::to_owned).ok_or(output)
    });
    let body = command.split('\'').find_map(|quoted| serde_json::from_str::<serde_json::Value>(quoted).ok());
    let answer = demo.graphql(body.unwrap_or(json!({}))["query"].as_str().expect(&command)).to_string();

    assert!(command.contains(&format!(":{}/graphql", demo.port)), "{command}");
    for status in ["Active", "Completed", "Cancelled"] {
        assert!(answer.contains(status), "no {status} TWAP in {answer}");
    }
    demo.stop();
}

#[test]
fn adapters_are_told_by_their_code_in_bulk_or_one_by_one_where_a_node_refuses_that() {
    for (no_creations, expected_reads) in [(false, 0..5), (true, 40..100)] {
        let stage = Stage::new();
        let chain = &stage.gnosis;
        (0..40).for_each(|_| drop(chain.flash_loan(account("alice"))));
        chain.mine(100);
        chain.set_provider(0, Provider { no_creations, ..Provider::default() });
        let reads = misbehave(chain, |call, code| (call["method"] == "eth_getCode").then(|| result(code)));

        let _indexer = stage.index();

        stage
            .db
            .shows(&format!("select count(*) from flash_loan_order where owner = '{:#x}'", account("alice")), &["40"]);
        assert!(expected_reads.contains(&reads.count()), "{} reads of code", reads.count());
    }
}
