//! A new deployment starts from another's dump.

use std::process::Command;

use cow_indexer::devnet::{Twap, account};

use crate::{
    activity::history,
    harness::{Database, Stage, same_rows},
};

#[test]
fn a_restored_dump_goes_on_from_where_it_was_taken() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    history(chain, 11, 25).finish();
    chain.mine(200);
    let (_first, seeded) = (stage.index(), Database::create());

    let script = r#"set -o pipefail; pg_dump --no-owner --exclude-table-data='*.webhook*' "$1" | psql --quiet --single-transaction --set ON_ERROR_STOP=1 "$2""#;
    let copy = Command::new("bash").args(["-c", script, "copy", &stage.db.url, &seeded.url]).output().unwrap();
    assert!(copy.status.success(), "{copy:?}");
    chain.fill(&chain.create(account("newcomer"), Twap::new(2, 600)).part(0));

    let _second = stage.launch().env("DATABASE_URL", &seeded.url).ready();

    stage.caught_up();
    seeded.reaches(chain);
    assert!(same_rows(&stage.db, &seeded) > 10);
    // Only what happens after the first head is in the timeline, so a cold start would have none.
    seeded.shows("select count(*) from event where kind = 'created'", &["1"]);
}
