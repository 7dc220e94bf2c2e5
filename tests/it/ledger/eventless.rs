//! Orders that end, return and restart with no event. Each is watched as it happens, and then found in history.

use cow_indexer::devnet::{Generator, Order, Program, ProofLayout, Start, Twap, account};

use crate::harness::{
    Database, Stage,
    rows::{TOTALS, generator, order, parts},
};

/// Runs `check` on the stage's database and on a cold index of its chain, and has `verify` pass on both.
fn live_and_cold(stage: &Stage, check: impl Fn(&Database)) {
    stage.caught_up();
    check(&stage.db);
    let cold = Database::create();
    stage.gnosis.mine(300);
    let _indexer = stage.launch().env("DATABASE_URL", &cold.url).ready();
    check(&cold);
    for db in [&stage.db, &cold] {
        let verified = stage.launch().env("DATABASE_URL", &db.url).args(&["verify", "gnosis"]).run();
        assert_eq!(verified.code, Some(0), "{verified:?}");
    }
}

fn shows_parts(db: &Database, twap: &Generator, expected: &[Order]) {
    let uids: Vec<_> = expected.iter().map(Order::uid).collect();
    db.shows(&parts(twap, "order_uid"), &Vec::from_iter(uids.iter().map(String::as_str)));
}

#[test]
fn a_restarted_twap_keeps_both_fills_and_lists_only_parts_that_existed() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let twap = chain.create(account("alice"), Twap::new(3, 1_000));
    chain.fill(&twap.part(0));
    let _indexer = stage.index();
    // Were every owner's trades fetched again, their coverage would have to shrink first.
    db.rows(
        "create function refuse() returns trigger language plpgsql as $$ begin raise 'uncovered'; end $$;
         create trigger refuse before update on coverage for each row when (not new.blocks @> old.blocks) execute function refuse()",
    );

    chain.mine(7);
    let restarted = chain.create_silently(&twap, Start::AtCreation);
    chain.fill(&restarted.part(0));

    live_and_cold(&stage, |db| {
        shows_parts(db, &twap, &[twap.part(0), restarted.part(0), restarted.part(1), restarted.part(2)]);
        let shown = format!("Active {} 2000 1200 14", restarted.created_at);
        db.shows(&generator(&twap, &format!("order_status, decoded_params->>'t0', {TOTALS}")), &[&shown]);
        db.shows("select count(*) from trade", &["2"]);
    });
}

#[test]
fn a_finished_twap_of_short_parts_that_is_restarted_is_active_again() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let _indexer = stage.index();
    let twap = chain.create(account("alice"), Twap::new(2, 10));
    chain.fill(&twap.part(0));
    chain.mine_at(twap.part(1).opens_at);
    chain.fill(&twap.part(1));
    db.shows(&generator(&twap, "order_status"), &["Completed"]);

    let restarted = chain.create_silently(&twap, Start::InCabinet(chain.now() + 1_003));
    db.shows(&generator(&twap, "order_status, part_orders_count"), &["Active 4"]);
    chain.mine_at(restarted.part(1).opens_at);
    chain.fill(&restarted.part(1));
    chain.mine_at(restarted.part(1).valid_to() + 1);

    live_and_cold(&stage, |db| {
        db.shows(&parts(&twap, "status_reason"), &["filled", "filled", "never_posted", "filled"]);
        db.shows(&generator(&twap, "order_status"), &["Completed"]);
    });
}

#[test]
fn the_start_of_a_removed_twap_is_found_from_its_trades_or_its_posted_orders() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let _indexer = stage.index();
    let start = Start::InCabinet(chain.now() + 5_037);
    let [filled, posted] =
        ["alice", "bob"].map(|name| chain.create(account(name), Twap { start, ..Twap::new(4, 100) }));
    for index in [0, 1] {
        chain.mine_at(filled.part(index).opens_at);
        chain.fill(&filled.part(index));
        chain.post(&posted.part(index));
    }
    stage.db.shows(&order(&posted.part(1), "status"), &["open"]);
    chain.in_one_block(|| [&filled, &posted].map(|twap| chain.remove(twap)));

    live_and_cold(&stage, |db| {
        for twap in [&filled, &posted] {
            shows_parts(db, twap, &[0, 1, 2, 3].map(|index| twap.part(index)));
            db.shows(
                &generator(twap, "order_status, decoded_params->>'t0'"),
                &[&format!("Cancelled {}", twap.part(0).opens_at)],
            );
        }
        db.shows(&parts(&filled, "status_reason"), &["filled", "filled", "parent_removed", "parent_removed"]);
    });
}

#[test]
fn a_root_that_returns_leaves_only_the_parts_that_closed_under_the_other_cancelled() {
    for layout in [Some(ProofLayout::Tuples), None] {
        let stage = Stage::new();
        let (chain, alice) = (&stage.gnosis, account("alice"));
        let _indexer = stage.index();
        let twap = Twap { start: Start::At(chain.now() + 10), ..Twap::new(4, 1_000) };
        let tree = chain.set_root(alice, [twap.into(), Program::PerpetualSwap], ProofLayout::Tuples);
        let part = |index| tree[0].part(index);
        chain.mine_at(part(1).opens_at + 5);
        chain.set_root(alice, [Program::PerpetualSwap, Program::PerpetualSwap], ProofLayout::Tuples);
        chain.mine_at(part(2).opens_at + 5);
        chain.set_root_of(&tree, layout);
        chain.mine_at(part(3).opens_at + 5);

        live_and_cold(&stage, |db| {
            db.shows(&parts(&tree[0], "status_reason"), &["never_posted", "parent_removed", "never_posted", "-"]);
            db.shows(
                &generator(&tree[0], "order_status"),
                if layout.is_some() { &["Cancelled", "Active"] } else { &["Active"] },
            );
        });
    }
}

#[test]
fn a_removed_order_that_is_created_again_without_an_event_trades_again() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let start = Start::At(chain.now() + 5);
    let twap = chain.create(account("alice"), Twap { start, ..Twap::new(3, 1_000) });
    let _indexer = stage.index();
    chain.remove(&twap);
    db.shows(&parts(&twap, "status"), &["cancelled"; 3]);

    chain.mine_at(twap.part(1).opens_at);
    chain.create_silently(&twap, start);
    db.shows(&generator(&twap, "order_status"), &["Active"]);
    db.shows(&parts(&twap, "status"), &["cancelled", "unconfirmed", "unconfirmed"]);
    chain.fill(&twap.part(1));

    live_and_cold(&stage, |db| {
        db.shows(&generator(&twap, "order_status, fill_status"), &["Active partial"]);
        db.shows(&order(&twap.part(1), "status"), &["fulfilled"]);
        db.shows(&order(&twap.part(2), "status"), &["unconfirmed"]);
    });
}

#[test]
fn the_trades_of_an_order_that_returned_during_downtime_are_fetched_for_its_owner() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let start = Start::At(chain.now() + 5);
    let twap = chain.create(account("alice"), Twap { start, ..Twap::new(3, 10_000) });
    chain.remove(&twap);
    // So many newer generators leave no spare room for alice in the scans of history.
    let crowd =
        |index| {
            drop(chain.create(
                account(&format!("{index}")),
                Program::Raw(cow_indexer::devnet::TWAP_HANDLER, Default::default()),
            ))
        };
    chain.in_one_block(|| (0..1_000).for_each(crowd));
    stage.index().stop();

    chain.mine(10);
    chain.create_silently(&twap, start);
    chain.fill(&twap.part(0));
    chain.mine(400);
    let _indexer = stage.index();

    db.shows("select order_uid from trade", &[&twap.part(0).uid()]);
    db.shows(&generator(&twap, "order_status"), &["Active"]);
}

#[test]
fn verify_reports_and_mends_a_trade_of_a_generator_that_none_of_its_orders_has() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let twap = chain.create(account("alice"), Twap::new(2, 1_000));
    stage.index().stop();
    chain.mine(7);
    let lost = chain.create_silently(&twap, Start::AtCreation).part(0);
    chain.fill(&lost);
    // The indexer passes these blocks by, as one that did not know of restarts would have.
    db.rows(&format!(
        "update chain_state set head = row({0}, '{1}', {2}); update coverage set blocks = blocks + int8multirange(int8range(0, {0}, '[]'))",
        chain.head(),
        chain.head_hash(),
        chain.now()
    ));

    let verify = |args: &[&str]| stage.launch().args(&["verify", "gnosis"]).args(args).run();
    let found = verify(&[]);
    assert_eq!(found.code, Some(1), "{found:?}");
    assert!(found.stdout.contains(&lost.uid()) && found.stdout.contains("none of its orders"), "{found:?}");
    assert_eq!(verify(&["--repair"]).code, Some(0));
    assert_eq!(db.rows(&order(&lost, "status")), ["fulfilled"]);
    assert_eq!(verify(&[]).code, Some(0));
}
