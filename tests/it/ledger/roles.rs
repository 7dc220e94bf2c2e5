//! A role that may create no schema.

use cow_indexer::devnet::{Twap, account};

use crate::harness::{Launch, Stage};

/// Runs each statement that a refusal gives until the indexer starts, and gives them.
fn cures(stage: &Stage, role: &str) -> Vec<String> {
    stage.db.rows(&format!("create role {role} login password 'secret'"));
    let url = format!("postgres://{role}:secret@{}", stage.db.url.split_once('@').unwrap().1);
    let launch = || -> Launch { stage.launch().env("DATABASE_URL", &url).env("DATABASE_SCHEMA", "ours") };
    let twap = stage.gnosis.create(account("alice"), Twap::new(2, 600));
    stage.gnosis.fill(&twap.part(0));
    let mut cures = Vec::new();
    for _ in 0..2 {
        let refused = launch().run();
        let (_, statements) =
            refused.stderr.split_once("Have an administrator run: ").unwrap_or_else(|| panic!("{refused:?}"));
        stage.db.rows(statements);
        cures.push(statements.trim().to_owned());
    }
    let _indexer = launch().ready();
    stage.db.shows("select status, executed_fee from ours.discrete_order", &["fulfilled 7"]);
    cures
}

#[test]
fn a_role_that_owns_just_its_two_schemas_indexes_and_is_told_how_to_get_them() {
    let expected = ["create schema ours authorization tenant;", "create schema cow_cache authorization tenant;"];
    assert_eq!(cures(&Stage::new(), "tenant"), expected);
}

#[test]
fn a_cache_that_another_role_owns_needs_only_grants() {
    let stage = Stage::new();
    stage.index().stop();
    assert!(cures(&stage, "guest")[1].starts_with("grant usage on schema cow_cache to guest; grant select, insert"));
}
