//! `backup` and `restore`.

use std::{fs, os::unix::fs::PermissionsExt};

use cow_indexer::devnet::{Twap, account};

use crate::{
    activity::history,
    harness::{Database, Finished, Stage, same_rows},
};

const GENERATORS: &str = "select count(*) from conditional_order_generator";

#[track_caller]
fn assert_fails(finished: Finished, words: &str) {
    assert!(finished.code == Some(2) && finished.stderr.contains(words), "no {words:?} in {finished:?}");
}

#[track_caller]
fn assert_succeeds(finished: Finished) {
    assert_eq!(finished.code, Some(0), "{finished:?}");
}

#[test]
fn a_backup_passes_through_the_private_server_and_goes_on_from_where_it_was_taken() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    history(chain, 11, 25).finish();
    chain.mine(200);
    let (_first, copy) = (stage.index(), Database::create());
    let run = |url: &str, args| stage.launch().env("DATABASE_URL", url).args(args).run();

    assert_fails(run("", &["backup", "none"]), "check DATA_DIR");
    assert_succeeds(run(&stage.db.url, &["backup", "hosted"]));
    assert_succeeds(run("", &["restore", "hosted"]));
    assert_succeeds(run("", &["backup", "private"]));
    assert_succeeds(run(&copy.url, &["restore", "private"]));

    assert_eq!(stage.folder.path().join("private").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(copy.number("select count(*) from cow_cache.order_uid_cache") > 0);
    chain.fill(&chain.create(account("newcomer"), Twap::new(2, 600)).part(0));
    let _second = stage.launch().env("DATABASE_URL", &copy.url).ready();
    stage.caught_up();
    copy.reaches(chain);
    assert!(same_rows(&stage.db, &copy) > 10);
    // Only what happens after the first head is in the timeline, so a cold start would have none.
    copy.shows("select count(*) from event where kind = 'created'", &["1"]);
}

#[test]
fn a_restore_replaces_rows_only_when_it_is_told_to_and_only_with_a_whole_backup() {
    let stage = Stage::new();
    let run = |args| stage.launch().args(args).run();
    stage.gnosis.create(account("alice"), Twap::new(2, 600));
    let indexer = stage.index();
    stage.db.rows("insert into webhook (id, url, secret, has_owners, is_active) values ('w', 'http://127.0.0.1:1', 's', false, false)");
    assert_succeeds(run(&["backup", "whole"]));
    assert_fails(run(&["backup", "indexer.toml"]), "is not a backup");
    stage.gnosis.create(account("bob"), Twap::new(2, 600));
    stage.db.shows(GENERATORS, &["2"]);
    let whole = fs::read(stage.folder.path().join("whole")).unwrap();
    fs::write(stage.folder.path().join("cut"), &whole[..whole.len() - 200]).unwrap();

    assert_fails(run(&["restore", "whole", "--overwrite"]), "stop it first");
    indexer.stop();
    assert_fails(run(&["restore", "whole"]), "pass --overwrite");
    assert_fails(run(&["restore", "cut", "--overwrite"]), "nothing was changed");
    assert_fails(run(&["restore", "indexer.toml", "--overwrite"]), "was not written by");
    assert_fails(run(&["restore", "whole", "--database-schema", "other"]), "of the schema `public`");
    stage.db.rows("create table invoices (n integer)");
    assert_fails(run(&["restore", "whole", "--overwrite"]), "(invoices)");
    stage.db.rows("drop table invoices; update cow_indexer_schema set version = version + 1");
    assert_succeeds(run(&["backup", "newer"]));
    assert_fails(run(&["restore", "newer", "--overwrite"]), "newer cow-indexer");
    assert_eq!(stage.db.number(GENERATORS), 2);

    for (args, webhooks) in [(&["--overwrite"][..], 1), (&["--overwrite", "--without-webhooks"], 0)] {
        assert_succeeds(stage.launch().args(&["restore", "whole"]).args(args).run());
        assert_eq!((stage.db.number(GENERATORS), stage.db.number("select count(*) from webhook")), (1, webhooks));
    }
    let _indexer = stage.index();
    stage.db.shows(GENERATORS, &["2"]);
}
