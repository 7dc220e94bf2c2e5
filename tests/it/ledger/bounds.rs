//! Each commit is bounded, has a cursor of its own, and does not fail unseen.

use cow_indexer::devnet::{Twap, account};

use crate::harness::{
    Stage,
    rows::{generator, order},
};

#[test]
fn a_long_twap_is_written_and_taken_back_in_slices() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.index();
    let twap = chain.create(account("alice"), Twap::new(6_500, 3_600));
    db.shows(&generator(&twap, "part_orders_count"), &["6500"]);
    assert!(db.number("select max(count) from (select count(*) from part group by revision) commits") <= 3_000);

    chain.rewind(1);
    chain.mine(2);

    db.shows("select count(*) from programmatic_order", &["0"]);
    let slices =
        "select count(*) from change_log where kind = 'candidate_withdrawn' group by revision order by revision";
    assert_eq!(db.rows(slices), ["3000", "3000", "500"]);
    stage.caught_up();
}

#[test]
fn a_background_commit_that_keeps_failing_is_told_and_tried_again() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let indexer = stage.index();
    db.rows("alter table part add constraint no_late_parts check (number < 400)");

    let twap = chain.create(account("alice"), Twap::new(500, 3_600));

    indexer.answers("/readyz", 503, "no_late_parts");
    assert!(indexer.log().contains("no_late_parts"));
    db.rows("alter table part drop constraint no_late_parts");
    db.shows(&generator(&twap, "part_orders_count"), &["500"]);
    indexer.answers("/readyz", 200, "");
}

#[test]
fn a_fee_that_follows_its_fill_within_one_block_has_a_higher_cursor() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let twap = chain.create(account("alice"), Twap::new(2, 600));
    let _indexer = stage.index();
    chain.set_orderbook_down(true);
    chain.fill(&twap.part(0));
    db.shows(&order(&twap.part(0), "status, executed_fee"), &["fulfilled -"]);
    let seen = db.number("select max(updated_at_block) from programmatic_order");

    chain.set_orderbook_down(false);

    db.shows(
        &format!("select executed_fee from part_order where updated_at_block > {seen} and part_number = 1"),
        &["7"],
    );
    assert_eq!(db.number(&format!("select count(*) from programmatic_order where updated_at_block > {seen}")), 1);
}

#[test]
fn jobs_that_were_put_off_under_a_clock_that_was_ahead_are_due_at_the_next_start() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let twap = chain.create(account("alice"), Twap::new(2, 600));
    chain.post(&twap.part(0));
    stage.index().stop();
    db.rows(
        "update part_job set due_at = due_at + 28800, looked_at = looked_at + 28800, book_fetched_at = book_fetched_at + 28800;
         update part set book_fetched_at = book_fetched_at + 28800",
    );
    chain.amend(&twap.part(0), |entry| entry.cancelled = true);

    let _indexer = stage.index();

    db.shows(&order(&twap.part(0), "status"), &["cancelled"]);
}
