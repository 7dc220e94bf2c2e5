//! The notifier of `docs/guides/notify.md`, run as it is written.

use std::{
    fs,
    process::{Child, Command, Stdio},
    time::Duration,
};

use cow_indexer::devnet::{Twap, account};
use serde_json::{Value, json};

use super::{launch, receiver::register};
use crate::harness::{Database, Launch, Stage, eventually, free_port, rows};

const MANUAL: &str = include_str!("../../../docs/guides/notify.md");
const USERS: [&str; 5] = ["alice", "bob", "carol", "dave", "erin"];

/// Dropping it kills it.
struct Notifier(Child);

impl Notifier {
    fn start(stage: &Stage, port: u16, secret: &str) -> Self {
        let script = MANUAL.split_once("```js\n").unwrap().1.split_once("```").unwrap().0;
        assert!(script.lines().count() < 60);
        fs::write(stage.folder.path().join("notifier.mjs"), script).unwrap();
        let mut node = Command::new("node");
        node.arg("notifier.mjs").current_dir(&stage.folder).stdout(Stdio::null());
        node.env("PORT", port.to_string()).env("WEBHOOK_SECRET", secret);
        Self(node.spawn().expect("install Node for this test"))
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn journal(stage: &Stage) -> Vec<Value> {
    let text = fs::read_to_string(stage.folder.path().join("journal.jsonl")).unwrap_or_default();
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// Each message as its user's name and its event's kind.
fn told(stage: &Stage) -> Vec<String> {
    let line = |entry: Value| {
        let name = USERS.into_iter().find(|name| entry["event"]["resolvedOwner"] == json!(account(name))).unwrap();
        format!("{name} {}", entry["event"]["kind"].as_str().unwrap())
    };
    journal(stage).into_iter().filter(|entry| entry["message"].is_string()).map(line).collect()
}

/// Nobody posts these orders, and that is no part of the story.
fn patient(stage: &Stage) -> Launch {
    launch(stage).env("POSTING_GRACE_SECONDS", "100000")
}

fn run_shell(script: &str, database: &Database, stage: &Stage) {
    let mut shell = Command::new("sh");
    let output = shell.args(["-c", script, "sh", &database.url]).current_dir(&stage.folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn it_tells_each_user_the_true_story_once_through_kills_a_reorg_a_reindex_and_a_restore() {
    let (stage, port) = (Stage::new(), free_port());
    let (chain, db, indexer) = (&stage.gnosis, &stage.db, patient(&stage).ready());
    let webhook = register(&indexer, &format!("http://127.0.0.1:{port}"), json!({}));
    let stranger = register(&indexer, &format!("http://127.0.0.1:{port}"), json!({ "kinds": ["created"] }));
    let notifier = Notifier::start(&stage, port, &webhook.secret);
    let mut story = Vec::new();
    let mut tells = |next: &'static str| {
        story.push(next);
        eventually(|| (told(&stage) == story).then_some(()).ok_or(format!("{:?}, not {story:?}", told(&stage))));
    };
    let [alices, bobs, carols, daves, erins] = USERS.map(|name| chain.create(account(name), Twap::new(2, 100_000)));

    chain.fill(&alices.part(0));
    tells("alice part_traded");
    stranger.shows(&indexer, |shown| shown["lastError"].to_string().contains("401"));
    drop((indexer, notifier));
    chain.fill(&carols.part(0));
    let (indexer, _notifier) = (patient(&stage).ready(), Notifier::start(&stage, port, &webhook.secret));
    tells("carol part_traded");
    chain.rewind(1);
    chain.mine(2);
    tells("carol retracted");

    assert_eq!(stage.launch().args(&["reindex", "gnosis"]).run().code, Some(0));
    indexer.answers("/readyz", 200, "");
    db.shows(&rows::order(&alices.part(0), "status"), &["fulfilled"]);
    run_shell(r#"pg_dump --no-owner "$1" > dump.sql"#, db, &stage);

    // The restore loses these three.
    let _mining = chain.mine_every(Duration::from_millis(200));
    chain.fill(&daves.part(0));
    tells("dave part_traded");
    chain.remove(&alices);
    tells("alice cancelled");
    chain.set_balance(bobs.owner, 0);
    tells("bob obstacle_opened");
    drop(indexer);
    let last_sequence = db.number("select max(sequence) from event");
    let last_stamp = db.number("select stamp from chain_state");

    let restored = Database::create();
    run_shell(r#"psql --quiet --single-transaction --set ON_ERROR_STOP=1 -f dump.sql "$1""#, &restored, &stage);
    let indexer = patient(&stage).env("DATABASE_URL", &restored.url).ready();
    assert!(indexer.log().contains("its cursors skip ahead"));
    let found_again = format!(
        "select kind::text from event where sequence > {last_sequence} and updated_at_block > {last_stamp}
         and kind in ('part_traded', 'cancelled', 'obstacle_opened') order by 1"
    );
    restored.shows(&found_again, &["cancelled", "obstacle_opened", "part_traded"]);
    chain.set_balance(bobs.owner, 1_000_000);
    tells("bob obstacle_closed");
    chain.fill(&erins.part(0));
    tells("erin part_traded");

    let first = journal(&stage).into_iter().find(|entry| entry["message"].is_string()).unwrap();
    let symbol = &restored.rows(
        &format!("select symbol from token where address = {}", first["event"]["data"]["sellToken"]).replace('"', "'"),
    )[0];
    assert_eq!(first["event"]["tokens"]["sell"]["symbol"], **symbol);
    let message = first["message"].as_str().unwrap();
    assert!(message.starts_with("Part 1 sold ") && message.contains(symbol), "{message}");
}
