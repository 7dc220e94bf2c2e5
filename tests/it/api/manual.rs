//! The examples of `docs/api.md`, run as they are written.

use std::process::Command;

use serde_json::Value;

use super::{socket::Socket, world::World};

fn examples(language: &str) -> Vec<&'static str> {
    let blocks = include_str!("../../../docs/api.md").split("```").skip(1).step_by(2);
    let examples: Vec<_> = blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect();
    assert!(!examples.is_empty(), "{language}");
    examples
}

/// An example that finds nothing shows nothing.
#[track_caller]
fn assert_has_rows(answer: &Value, example: &str) {
    let lists = answer.as_object().unwrap().values().map(|value| value.get("items").unwrap_or(value));
    assert!(lists.filter_map(Value::as_array).any(|list| !list.is_empty()), "{example}\n{answer}");
}

#[test]
fn the_graphql_examples_give_rows() {
    let world = World::shared();
    for example in examples("graphql") {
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
    for example in examples("sh") {
        let script = example.replace("127.0.0.1:42069", &format!("127.0.0.1:{}", world.api.port));
        let output = Command::new("sh").args(["-c", &script]).env("no_proxy", "127.0.0.1").output().unwrap();
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{example}\n{output:?}"));
        assert_has_rows(answer.get("data").unwrap_or(&answer), example);
    }
}
