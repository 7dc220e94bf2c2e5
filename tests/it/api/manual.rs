//! The examples of `docs/api.md` and `docs/wallets.md`, run as they are written.

use std::process::Command;

use serde_json::Value;

use super::{socket::Socket, world::World};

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
