//! `cow_cache` and the trust rule.

use std::time::{Duration, UNIX_EPOCH};

use cow_indexer::devnet::{Chain, Program, Ticker, Twap, account};

use crate::harness::{
    Stage,
    rows::{PROGRESS, TOTALS, generator, order, parts},
    wait_until,
};

const DAY: u64 = 86_400;
const CACHED: &str = "select status from cow_cache.order_uid_cache";

fn uids_asked(chain: &Chain) -> Vec<String> {
    chain.take_orderbook_requests().into_iter().flat_map(|request| request.uids).collect()
}

#[test]
fn a_fill_that_the_orderbook_takes_back_reopens_the_order() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let twap = chain.create(account("alice"), Twap::new(2, 600));
    chain.amend(&twap.part(0), |entry| entry.phantom_fill = true);
    let _indexer = stage.index();
    db.shows(&generator(&twap, TOTALS), &["1000 500 7"]);
    db.shows(CACHED, &["fulfilled"]);

    chain.amend(&twap.part(0), |entry| entry.phantom_fill = false);

    db.shows(&order(&twap.part(0), PROGRESS), &["open 0 0 0"]);
    db.shows(&generator(&twap, &format!("fill_status, {TOTALS}")), &["none 0 0 0"]);
    db.shows(CACHED, &[]);
}

#[test]
fn an_empty_schema_with_a_warm_cache_asks_nothing_about_trusted_orders() {
    let stage = Stage::starting_ago(DAY);
    let (chain, db) = (&stage.gnosis, &stage.db);
    let twap = chain.create(account("alice"), Twap::new(2, 100));
    chain.fill(&twap.part(0));
    chain.mine_at(twap.part(1).opens_at);
    chain.post(&twap.part(1));
    chain.flash_loan(account("alice"));
    chain.mine_at(chain.now() + 1_000);
    let first = stage.index();
    db.shows(&format!("{CACHED} order by 1"), &["expired", "fulfilled", "fulfilled"]);
    first.stop();
    chain.take_orderbook_requests();

    let _second = stage.launch().env("DATABASE_SCHEMA", "second").ready();

    db.rows("set search_path = second");
    assert_eq!(db.rows(&parts(&twap, PROGRESS)), ["fulfilled 1000 600 7", "expired 0 0 0"]);
    assert_eq!(db.rows("select kind, buy_amount_intended from flash_loan_order"), ["sell 500"]);
    assert_eq!(chain.take_orderbook_requests().len(), 0);
}

#[test]
fn a_soft_row_is_served_while_the_orderbook_is_down_and_asked_about_again() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let part = chain.create(account("alice"), Program::StopLoss(u32::MAX)).part(0);
    chain.amend(&part, |entry| entry.cancelled = true);
    let first = stage.index();
    db.shows(CACHED, &["cancelled"]);
    first.stop();
    let terminal_since = db.rows("select terminal_since from cow_cache.order_uid_cache");
    chain.set_orderbook_down(true);
    chain.take_orderbook_requests();

    let _second = stage.launch().env("DATABASE_SCHEMA", "second").start();

    db.rows("set search_path = second");
    db.shows(&order(&part, "status, status_reason"), &["cancelled cancelled_on_orderbook"]);
    wait_until("it asks again", || uids_asked(chain).contains(&part.uid()));
    chain.set_orderbook_down(false);
    db.shows(
        "select terminal_since from cow_cache.order_uid_cache where fetched_at > terminal_since",
        &[&terminal_since[0]],
    );
}

#[test]
fn a_row_that_was_written_under_a_clock_that_was_ahead_is_replaced() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let part = chain.create(account("alice"), Program::StopLoss(u32::MAX)).part(0);
    chain.amend(&part, |entry| entry.cancelled = true);
    let first = stage.index();
    db.shows(CACHED, &["cancelled"]);
    first.stop();
    // As it would be if it had been seen twice, a day apart.
    db.rows(&format!("update cow_cache.order_uid_cache set fetched_at = fetched_at + {DAY}"));
    chain.amend(&part, |entry| entry.cancelled = false);

    let _second = stage.launch().env("DATABASE_SCHEMA", "second").start();

    db.rows("set search_path = second");
    db.shows(&order(&part, "status"), &["open"]);
    db.shows(CACHED, &[]);
}

#[test]
fn a_cache_in_the_references_older_shape_is_taken_over() {
    let stage = Stage::starting_ago(DAY);
    let (chain, db) = (&stage.gnosis, &stage.db);
    let twap = chain.create(account("alice"), Twap::new(2, 100));
    chain.fill(&twap.part(0));
    let swap = chain.create(account("bob"), Program::PerpetualSwap);
    // The orderbook has neither this nor the TWAP's second part, so only the cache can tell of them.
    let polled = swap.order(chain.now() + 50);
    chain.mine_at(chain.now() + 1_000);
    let (filled, expired, then) = (twap.part(0).uid(), twap.part(1).uid(), chain.now());
    chain.mine_at(then + 1_000);
    db.rows(&format!(
        "create schema cow_cache;
         create table cow_cache.order_uid_cache (
             chain_id integer not null, order_uid text not null, status text not null, fetched_at bigint not null,
             executed_sell_amount text, executed_buy_amount text, primary key (chain_id, order_uid));
         create table cow_cache.composable_order (
             chain_id integer not null, order_uid text not null, owner text not null, generator_hash text not null,
             order_type text not null, status text not null, sell_amount text not null, buy_amount text not null,
             fee_amount text not null, valid_to integer, creation_date bigint not null, executed_sell_amount text,
             executed_buy_amount text, fetched_at bigint not null, primary key (chain_id, order_uid));
         insert into cow_cache.order_uid_cache values
             (100, '{filled}', 'fulfilled', {then}, '1000', '600'), (100, '{expired}', 'expired', {then}, '0', '0');
         insert into cow_cache.composable_order values
             (100, '{}', '{:#x}', '{}', 'PerpetualSwap', 'expired', '1000', '500', '0', {}, {}, '0', '0', {then})",
        polled.uid(),
        swap.owner,
        swap.hash,
        polled.valid_to(),
        swap.created_at,
    ));

    let _indexer = stage.index();

    db.shows(
        &parts(&twap, "status, status_reason, executed_fee"),
        &["fulfilled filled 7", "expired posted_not_filled -"],
    );
    db.shows(&parts(&swap, "order_uid, status"), &[&format!("{} expired", polled.uid())]);
    db.shows(
        "select executed_fee, cache_version, terminal_since from cow_cache.order_uid_cache where status = 'fulfilled'",
        &[&format!("7 1 {then}")],
    );
    // The orderbook is asked for the details that this shape lacks, and its silence takes nothing away.
    db.shows("select count(*) from part_job where queue = 'details'", &["0"]);
    assert_eq!(db.rows(&parts(&twap, "status_reason")), ["filled", "posted_not_filled"]);
}

#[test]
fn an_order_that_by_uids_lacks_is_found_in_its_owners_history() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.index();
    let twap = chain.create(account("alice"), Twap::new(2, 100));
    chain.amend(&twap.part(0), |entry| entry.absent_from_by_uids = true);
    chain.fill(&twap.part(0));
    chain.mine_at(twap.part(1).opens_at);
    chain.amend(&twap.part(1), |entry| entry.absent_from_by_uids = true);
    chain.mine_at(twap.part(1).valid_to() + 1);

    db.shows(&parts(&twap, "status_reason, executed_fee"), &["filled 7", "posted_not_filled 0"]);
}

#[test]
fn a_terminal_order_is_trusted_once_it_has_outlasted_the_reorg_window() {
    let stage = Stage::new();
    let config = std::fs::read_to_string(stage.config_file()).unwrap();
    std::fs::write(stage.config_file(), config.replace("reorg_window_seconds = 300", "reorg_window_seconds = 2"))
        .unwrap();
    let part = stage.gnosis.create(account("alice"), Program::StopLoss(u32::MAX)).part(0);
    stage.gnosis.fill(&part);

    let _indexer = stage.index();
    // The window must pass on the chain too.
    let chain = stage.gnosis.clone();
    let _blocks =
        Ticker::start(Duration::from_secs(1), move || chain.mine_at(UNIX_EPOCH.elapsed().unwrap().as_secs() as u32));

    stage.db.shows("select trusted, queue from part left join part_job using (order_uid)", &["t -"]);
    assert_eq!(stage.db.rows("select fetched_at - terminal_since > 2 from cow_cache.order_uid_cache"), ["t"]);
}
