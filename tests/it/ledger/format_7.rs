//! A database of format 7 opens whole. `tests/fixtures/README.md` says what the fixture holds.

use std::collections::BTreeMap;

use super::migration::launch_alone;
use crate::{
    harness::{Database, Stage, wait_until},
    webhooks::receiver::{Manner, Receiver},
};

const FORMAT_7: &str = include_str!("../../fixtures/format-7.sql");
const PUBLIC: &str =
    "'{transaction, programmatic_order, discrete_order, candidate_discrete_order, trade, obstacle, token, event}'";
/// The migration corrects a generator's end, and gives its row a new cursor. The test checks these on their own.
const CORRECTED: &str = "'{ended_at, updated_at_block, revision}'";

/// For each public table, a query for the columns that it has now, as text.
fn queries(db: &Database) -> Vec<String> {
    db.rows(&format!(
        "select format('select %s from %I order by 1', string_agg(format('coalesce(%I::text, ''-'')', column_name), ' || '' '' || '), table_name)
         from information_schema.columns
         where table_schema = 'public' and table_name = any({PUBLIC})
           and (table_name <> 'programmatic_order' or column_name <> all({CORRECTED}))
         group by table_name"
    ))
}

fn cursors(db: &Database) -> BTreeMap<String, u64> {
    let rows = db.rows("select event_id, updated_at_block from programmatic_order");
    rows.iter().filter_map(|row| row.split_once(' ')).map(|(id, cursor)| (id.into(), cursor.parse().unwrap())).collect()
}

#[test]
fn its_rows_events_and_cursors_stay_and_its_webhook_gets_only_its_backlog() {
    let (stage, receiver) = (Stage::new(), Receiver::start(Manner::Answers(200)));
    let db = &stage.db;
    db.rows(FORMAT_7);
    db.rows(&format!("reset all; update webhook set url = '{}'", receiver.url));
    let queries = queries(db);
    let rows = || Vec::from_iter(queries.iter().map(|query| db.rows(query)));
    let (before, cursors_before) = (rows(), cursors(db));
    assert!(before.len() == 8 && before.iter().all(|rows| !rows.is_empty()));

    let _indexer = launch_alone(&stage).env("WEBHOOKS_ALLOW_PRIVATE", "true").start();
    db.shows("select replan_after, (select count(parts_to_sweep) from generator_state) from chain_state", &["- 0"]);

    assert_eq!(rows(), before);
    assert!(cursors(db).iter().all(|(id, cursor)| *cursor >= cursors_before[id]));
    // Nobody watched the removal, so its end is now an estimate. The TWAP that ran out has its last second.
    let ends = "select state, ended_at_is_estimate, ended_at between ended_after and ended_by from programmatic_order
                where ended_at is not null order by event_id";
    assert_eq!(db.rows(ends), ["partially_filled f t", "cancelled t t"]);
    wait_until("the backlog is delivered", || !receiver.events().is_empty());
    let delivered =
        Vec::from_iter(receiver.events().iter().map(|event| format!("{} {}", event["sequence"], event["kind"])));
    assert_eq!(delivered, [r#""11" "obstacle_opened""#]);
}
