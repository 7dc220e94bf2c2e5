//! What the change log names, and what a reader is told once it has been cut.

use cow_indexer::devnet::{Twap, account};

use crate::harness::{Stage, eventually, rows::order};

#[test]
fn the_log_names_what_happens_after_the_first_head_and_nothing_of_history() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let old = chain.create(account("bob"), Twap::new(2, 600));
    chain.fill(&old.part(0));
    chain.remove(&old);
    let _indexer = stage.index();
    let mut expected = Vec::new();
    let mut logs = |kinds: &[&'static str]| {
        expected.extend(kinds);
        db.shows("select kind from event where kind::text not like 'obstacle%' order by sequence", &expected);
    };
    logs(&[]);

    let twap = chain.create(account("alice"), Twap::new(2, 600));
    logs(&["created"]);
    chain.post(&twap.part(0));
    logs(&["part_posted"]);
    chain.fill(&twap.part(0));
    logs(&["part_traded"]);
    chain.remove(&twap);
    logs(&["part_cancelled", "cancelled"]);
    chain.rewind(1);
    chain.mine(2);
    logs(&["retracted", "retracted"]);
}

#[test]
fn old_entries_go_and_a_subscriber_who_would_miss_them_is_told() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let indexer = stage.index();
    let undone = chain.create(account("alice"), Twap::new(2, 600));
    db.shows(&order(&undone.part(0), "status"), &["unconfirmed"]);
    chain.rewind(1);
    chain.mine(2);
    let kinds = "select kind from change_log where kind <> 'token_withdrawn' order by kind";
    db.shows(kinds, &["created", "retracted", "generator_withdrawn", "candidate_withdrawn", "candidate_withdrawn"]);
    let stamp = db.number("select max(updated_at_block) from change_log");

    db.rows("update change_log set recorded_at = recorded_at - 31 * 86400");
    let kept = chain.create(account("bob"), Twap::new(2, 600));
    eventually(|| {
        chain.mine(1);
        let kinds = db.rows("select kind from change_log");
        (kinds == ["created"]).then_some(()).ok_or(format!("{kinds:?}"))
    });

    let first_message = |since: u64| {
        let mut socket = crate::api::socket::Socket::open(&indexer);
        socket.subscribe(&format!(
            "subscription {{ conditionalOrderGenerators(since: \"{since}\") {{ item {{ hash }} }} }}"
        ));
        socket.receive().unwrap().to_string()
    };
    assert!(first_message(stamp).contains("no longer reaches back"));
    assert!([0, stamp + 1].iter().all(|since| first_message(*since).contains(&kept.hash.to_string())));

    // Now only an event is forgotten.
    db.rows("update change_log set recorded_at = recorded_at - 31 * 86400");
    eventually(|| {
        chain.mine(1);
        (db.number("select count(*) from change_log") == 0).then_some(()).ok_or("it is kept".to_string())
    });
    assert!(first_message(stamp + 1).contains("no longer reaches back"));
}
