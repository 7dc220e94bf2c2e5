//! `lookup` finds orders by whatever a user pastes.

use cow_indexer::devnet::{Twap, account};
use serde_json::json;

use super::{
    client::{ask, assert_refused, get_json},
    world::{World, hex},
};
use crate::harness::{Indexer, Stage, rows::generator, wait_until};

const QUERY: &str = "query ($text: String!) { lookup(text: $text) {
    generators { totalCount items { eventId summary { totalParts } } } flashLoanOrders { totalCount items { orderUid } }
} }";

/// How many generators and flash loans.
#[track_caller]
fn found(api: &Indexer, text: &str) -> [u64; 2] {
    let answer = ask(api, QUERY, json!({ "text": text }));
    let count = |list| answer["data"]["lookup"][list]["totalCount"].as_u64();
    ["generators", "flashLoanOrders"].map(|list| count(list).unwrap_or_else(|| panic!("{text}: {answer}")))
}

#[test]
fn every_form_finds_its_orders_on_every_chain() {
    let world = World::shared();
    let (db, uid, alice) = (&world.stage.db, world.twap.part(0).uid(), hex("alice"));
    let one = |sql: &str| db.rows(sql).remove(0);
    let cases = [
        (alice.clone(), [3, 1]),
        (format!("  gno:{} ", account_in_capitals(&alice)), [3, 1]),
        (format!("https://app.safe.global/home?safe=eth:{alice}"), [3, 1]),
        (alice[2..].into(), [3, 1]),
        (format!("{:#x}", world.shed), [2, 0]),
        (format!("{:#x}", world.flash_loan.owner), [0, 1]),
        (format!("https://explorer.cow.fi/gc/orders/{uid}?tab=overview"), [1, 0]),
        (world.flash_loan.uid(), [0, 1]),
        (world.twap.hash.to_string(), [1, 0]),
        (world.twap_id(), [1, 0]),
        (one(&generator(&world.twap, "tx_hash")), [1, 0]),
        (one(&format!("select tx_hash from trade where order_uid = '{uid}'")), [1, 0]),
        (one("select tx_hash from flash_loan_order"), [0, 1]),
        (hex("nobody"), [0, 0]),
    ];
    cases.iter().for_each(|(text, expected)| assert_eq!(&found(&world.api, text), expected, "{text}"));

    world.api.graphql(&format!(r#"{{ lookup(text: "{alice}") {{ generators {{ __typename }} }} }}"#));
    let rest = get_json(&world.api, &format!("/api/lookup?text={uid}"));
    assert_eq!(rest["generators"]["items"][0]["eventId"], world.twap_id());
    assert_refused(&ask(&world.api, QUERY, json!({ "text": "my order" })), "transaction hash");
    let (status, body) = world.api.get("/api/lookup?text=0x12");
    assert!(status == 400 && body.contains("transaction hash"), "{status} {body}");
}

fn account_in_capitals(address: &str) -> String {
    format!("0x{}", address[2..].to_uppercase())
}

#[test]
fn it_reads_no_rows_but_those_that_it_finds() {
    let stage = Stage::new();
    let (chain, db) = (&stage.gnosis, &stage.db);
    let twap = chain.create(account("alice"), Twap::new(2, 1_000));
    chain.fill(&twap.part(0));
    let flash_loan = chain.flash_loan(account("alice"));
    let indexer = stage.index();
    db.shows("select count(*) from trade union all select count(owner) from flash_loan_order", &["1", "1"]);
    indexer.stop();
    let mut texts = vec![hex("alice"), twap.part(0).uid(), flash_loan.uid(), twap.hash.to_string()];
    texts.extend(db.rows("select tx_hash from trade union select event_id from generator_state"));

    let tables = ["conditional_order_generator", "generator_state", "part", "matched_trade", "flash_loan_order"];
    let keys = "'{event_id, generator_id, order_uid, owner, resolved_owner, adapter, hash, tx_hash}'::text[]";
    for table in tables {
        db.rows(&format!(
            "insert into {table} select copy.* from (select t from {table} t limit 1) one, generate_series(1, 3000) n,
             jsonb_populate_record(one.t, (select jsonb_object_agg(key, md5(n::text)) from unnest({keys}) key)) copy;
             analyze {table}"
        ));
    }
    let rows_read = || {
        // A connection hands its counts in when it ends.
        let ours = "from pg_stat_activity where datname = current_database() and application_name = 'cow-indexer'";
        wait_until("its connections have ended", || db.number(&format!("select count(*) {ours}")) == 0);
        db.rows("select pg_stat_force_next_flush()");
        let names = tables.join(",");
        db.number(&format!(
            "select sum(seq_tup_read + idx_tup_fetch) from pg_stat_user_tables where relname = any('{{{names}}}')"
        ))
    };
    let before = rows_read();

    let api = stage.launch().args(&["serve"]).start();
    texts.iter().for_each(|text| assert_ne!(found(&api, text), [0, 0], "{text}"));
    api.stop();

    let read = rows_read() - before;
    assert!((1..500).contains(&read), "{read} rows were read");
}

#[test]
fn the_command_prints_an_orders_sentences_and_its_parts() {
    let world = World::shared();
    let lookup = |text: &str| world.stage.launch().port(world.api.port).args(&["lookup", text]).run();
    let (id, sentences) = (world.twap_id(), get_json(&world.api, &format!("/api/lookup?text={}", world.twap_id())));

    let printed = lookup(&id).stdout;

    assert!(printed.starts_with(&format!("TWAP on gnosis, {id}\n")), "{printed}");
    assert!(printed.contains(sentences["generators"]["items"][0]["text"][0].as_str().unwrap()), "{printed}");
    let parts = Vec::from_iter(
        printed.lines().skip_while(|line| !line.contains("OUTCOME")).skip(1).filter(|line| !line.is_empty()),
    );
    let statuses = ["fulfilled    Sold", "expired", "expired", "open", "unconfirmed", "unconfirmed"];
    assert!(parts.len() == 6 && parts.iter().zip(statuses).all(|(line, status)| line.contains(status)), "{printed}");
    assert!(lookup(&account("alice").to_string()).stdout.contains("Flash loan on gnosis"));
    assert_eq!([lookup(&account("nobody").to_string()).code, lookup("nonsense").code], [Some(1), Some(2)]);
}
