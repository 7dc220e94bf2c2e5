//! `compare`, against a second indexer of the same chains.

use cow_indexer::devnet::{Twap, account};
use serde_json::{Value, json};

use crate::harness::{Database, Stage, wait_until};

#[test]
fn compare_tells_altered_rows_from_those_that_are_the_same_or_too_recent() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    // It has more parts than fit on a page.
    chain.create(account("alice"), Twap::new(600, 100_000));
    let filled = chain.create(account("bob"), Twap::new(2, 100_000)).part(0);
    chain.fill(&filled);
    chain.build_shed(account("carol"));
    chain.mine(200);
    let other_db = Database::create();
    let (ours, theirs) = (stage.index(), stage.launch().env("DATABASE_URL", &other_db.url).ready());
    let other_url = format!("http://127.0.0.1:{}/graphql", theirs.port);
    let compare =
        |flags| stage.launch().port(ours.port).args(&["compare", &other_url, "--recent", "60"]).args(flags).run();
    let findings = || serde_json::from_str::<Value>(&compare(&["--json"]).stdout).unwrap();
    let counts = |findings: &Value, column: &str| {
        Value::from_iter(findings["tables"].as_array().unwrap().iter().map(|table| table[column].clone()))
    };
    for db in [&stage.db, &other_db] {
        db.shows("select count(executed_fee) from part_order", &["1"]);
    }
    assert_eq!(compare(&[]).code, Some(0));
    assert_eq!(counts(&findings(), "same"), json!([2, 602, 1, 0, 3]));

    theirs.admin("chains/gnosis/pause");
    theirs.answers("/api/actors", 200, "paused");
    chain.create(account("dave"), Twap::new(3, 100_000));
    stage.caught_up();
    let found = findings();
    assert_eq!((counts(&found, "recent"), &found["unexplainedCount"]), (json!([1, 3, 0, 0, 1]), &json!(0)));

    let uid = other_db
        .rows("update part set executed_buy_amount = 1 where status = 'fulfilled' returning order_uid")
        .remove(0);
    let shed = other_db.rows("delete from owner_mapping returning address").remove(0);
    // The other server cannot know of these edits, so it may repeat its answers for a few seconds.
    wait_until("both edits show", || findings()["unexplainedCount"] == 2);
    let (printed, found) = (compare(&[]), findings());
    assert!(printed.code == Some(1) && printed.stdout.contains(&uid) && printed.stdout.contains(&shed), "{printed:?}");
    assert_eq!(counts(&found, "unexplained"), json!([0, 1, 1, 0, 0]));
    assert_eq!(found["unexplained"][0]["fields"]["executedBuyAmount"]["theirs"], "1");
    assert_eq!(found["unexplained"][1]["onlyIn"], "ours");
}
