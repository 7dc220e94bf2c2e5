//! A reindex destroys nothing that cannot be read again, and tells nobody anything twice.

use cow_indexer::devnet::{Twap, account};

use crate::harness::{
    Stage,
    rows::{generator, order},
};

const OBSERVED: &str = "
    select order_uid, status, cause::text from part_order
    union all select event_id, state::text, ended_at || ' ' || ended_at_is_estimate from programmatic_order
    union all select kind::text, since_block::text, until_block::text from obstacle order by 1, 2";
const LOG: &str = "select kind, data ->> 'sinceBlock' from change_log order by sequence";

fn reindex(stage: &Stage) {
    let finished = stage.launch().args(&["reindex", "gnosis", "--yes"]).run();
    assert_eq!(finished.code, Some(0), "{finished:?}");
    assert_eq!(stage.db.number("select count(*) from part_order"), 0);
}

#[test]
fn causes_obstacles_and_ends_that_were_observed_come_back_and_nothing_is_logged() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let indexer = stage.index();
    chain.set_balance(account("alice"), 0);
    let twap = chain.create(account("alice"), Twap { span: 20, ..Twap::new(2, 100_000) });
    db.shows("select kind from obstacle", &["balance"]);
    chain.mine_at(twap.part(0).valid_to() + 1);
    db.shows(&order(&twap.part(0), "status, cause"), &["expired balance"]);
    chain.remove(&twap);
    db.shows("select count(*) from event where kind = 'cancelled'", &["1"]);
    indexer.stop();
    let (observed, log) = (db.rows(OBSERVED), db.rows(LOG));

    reindex(&stage);
    let _indexer = stage.index();

    db.shows("select is_rebuilding, (select count(*) from kept_part) from chain_state", &["f 0"]);
    db.shows(OBSERVED, &Vec::from_iter(observed.iter().map(String::as_str)));
    assert_eq!(db.rows(LOG), log);
}

#[test]
fn an_obstacle_that_is_mended_during_a_reindex_closes_under_the_block_that_it_opened_in() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let twap = chain.create(account("alice"), Twap::new(3, 100_000));
    chain.post(&twap.part(0));
    chain.set_balance(twap.owner, 0);
    let indexer = stage.index();
    let opened_in = db.eventually_one("select data ->> 'sinceBlock' from event where kind = 'obstacle_opened'");
    indexer.stop();

    reindex(&stage);
    chain.set_balance(twap.owner, 9_999);
    let _indexer = stage.index();

    let events = "select kind, data ->> 'sinceBlock', data ->> 'reason' from event order by sequence";
    db.shows(events, &[&format!("obstacle_opened {opened_in} -"), &format!("obstacle_closed {opened_in} mended")]);
    db.shows(&generator(&twap, "state"), &["trading"]);
}

#[test]
fn what_a_reorg_takes_during_a_reindex_is_withdrawn_and_retracted() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let indexer = stage.index();
    let twap = chain.create(account("alice"), Twap::new(2, 600));
    chain.fill(&twap.part(0));
    db.shows("select count(*) from event where kind in ('created', 'part_traded')", &["2"]);
    indexer.stop();

    reindex(&stage);
    chain.rewind(2);
    chain.mine(3);
    let _indexer = stage.index();

    let standing = "select count(*) from event e where kind <> 'retracted' and not exists (select from event where retracts = e.sequence)";
    db.shows(standing, &["0"]);
    db.shows(
        "select withdrawn ->> 'hash' from change_log where kind = 'generator_withdrawn'",
        &[&twap.hash.to_string()],
    );
}

#[test]
fn a_repair_keeps_what_was_observed_of_a_generator_that_is_stored_rightly() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let indexer = stage.index();
    chain.in_one_block(|| chain.fill(&chain.create(account("alice"), Twap::new(2, 100_000)).part(0)));
    chain.set_balance(account("alice"), 0);
    let mining = chain.mine_every(std::time::Duration::from_millis(300));
    db.shows("select kind from obstacle", &["balance"]);
    drop(mining);
    chain.mine(cow_indexer::devnet::FINALITY_BLOCKS);
    stage.caught_up();
    indexer.stop();
    let observed = "select kind, since_block, (select stretches from generator_state) from obstacle";
    let before = db.rows(observed);
    db.rows("update matched_trade set buy_amount = 1");

    assert_eq!(stage.launch().args(&["verify", "gnosis", "--repair"]).run().code, Some(0));

    assert_eq!(db.rows("select buy_amount from trade"), ["600"]);
    assert_eq!(db.rows(observed), before);
}
