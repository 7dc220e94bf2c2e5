//! The examples of `docs/api.md` and `docs/wallets.md`, run as they are written.

use std::{
    fs::{self, File},
    process::{Child, Command},
};

use cow_indexer::devnet::{Twap, account};
use reqwest::Method;
use serde_json::{Value, json};

use super::{client::send, socket::Socket, world::World};
use crate::harness::{ADMIN_TOKEN, Stage, free_port, wait_until};

const API: &str = include_str!("../../../docs/api.md");
const WALLETS: &str = include_str!("../../../docs/wallets.md");

fn examples(text: &'static str, language: &str) -> Vec<&'static str> {
    let blocks = text.split("```").skip(1).step_by(2);
    let examples: Vec<_> = blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect();
    assert!(!examples.is_empty(), "{language}");
    examples
}

/// An example that finds nothing shows nothing.
#[track_caller]
fn assert_has_rows(answer: &Value, example: &str) {
    assert!(has_rows(answer), "{example}\n{answer}");
}

fn has_rows(value: &Value) -> bool {
    match value {
        Value::Array(rows) => !rows.is_empty(),
        Value::Object(fields) => fields.values().any(has_rows),
        _ => false,
    }
}

#[test]
fn the_graphql_examples_give_rows() {
    let world = World::shared();
    for example in [API, WALLETS].into_iter().flat_map(|page| examples(page, "graphql")) {
        if example.starts_with("subscription") {
            let mut socket = Socket::open(&world.api);
            socket.subscribe(example);
            assert!(socket.change()["item"].is_object(), "{example}");
        } else {
            assert_has_rows(&world.api.graphql(example), example);
        }
    }
}

#[test]
fn the_shell_examples_give_rows() {
    let world = World::shared();
    for example in examples(API, "sh") {
        let script = example.replace("127.0.0.1:42069", &format!("127.0.0.1:{}", world.api.port));
        let output = Command::new("sh").args(["-c", &script]).env("no_proxy", "127.0.0.1").output().unwrap();
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{example}\n{output:?}"));
        // SQL's `fields` and GraphQL's `errors` are lists too.
        assert!(answer["errors"].is_null(), "{example}\n{answer}");
        assert_has_rows(answer.get("rows").unwrap_or(&answer), example);
    }
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn the_receiver_prints_signed_events_and_refuses_others() {
    let (stage, port) = (Stage::new(), free_port());
    let api = stage.launch().env("WEBHOOKS_ALLOW_PRIVATE", "true").ready();
    let add_webhook = || {
        let request = api.request(Method::POST, "/admin/webhooks").bearer_auth(ADMIN_TOKEN);
        send(request.json(&json!({ "url": format!("http://127.0.0.1:{port}") }))).json(200)
    };
    let (own, stranger) = (add_webhook(), add_webhook());

    let [script, output] = ["receiver.mjs", "receiver.out"].map(|name| stage.folder.path().join(name));
    let (_, section) = API.split_once("### A receiver\n").unwrap();
    fs::write(&script, examples(section, "js")[0]).unwrap();
    let mut node = Command::new("node");
    node.arg(script).env("PORT", port.to_string()).env("WEBHOOK_SECRET", own["secret"].as_str().unwrap());
    node.stdout(File::create(&output).unwrap());
    let _receiver = KilledOnDrop(node.spawn().expect("install Node for this test"));

    stage.gnosis.fill(&stage.gnosis.create(account("alice"), Twap::new(2, 600)).part(0));

    let printed = |kind: &str| {
        let lines = fs::read_to_string(&output).unwrap();
        lines.lines().filter(|line| line.starts_with(kind)).count()
    };
    wait_until("the receiver prints the trade", || printed("part_traded") > 0);
    let refusal =
        format!("select last_error like '%401%' from webhook where id = '{}'", stranger["id"].as_str().unwrap());
    stage.db.shows(&refusal, &["t"]);
    assert_eq!(printed("created"), 1);
}
