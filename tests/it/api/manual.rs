//! The examples on the manual's reference pages, run as they are written, and the manual's links.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use super::world::World;
use crate::guides::code_blocks;

const API: &str = include_str!("../../../docs/api.md");
const WEBHOOKS: &str = include_str!("../../../docs/webhooks.md");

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
    for example in [API, WEBHOOKS].into_iter().flat_map(|page| code_blocks(page, "graphql")) {
        assert_has_rows(&world.api.graphql(example), example);
    }
}

#[test]
fn the_sql_examples_give_rows() {
    let world = World::shared();
    for example in code_blocks(API, "sh") {
        let script = example.replace("127.0.0.1:42069", &format!("127.0.0.1:{}", world.api.port));
        let output = Command::new("sh").args(["-c", &script]).env("no_proxy", "127.0.0.1").output().unwrap();
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{example}\n{output:?}"));
        assert_has_rows(&answer["rows"], example);
    }
}

/// The lines of a page that are outside its code blocks.
fn prose(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    text.split("```").step_by(2).flat_map(str::lines).map(String::from).collect()
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    title.chars().filter(|letter| letter.is_alphanumeric() || "-_".contains(*letter)).collect()
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.into() } else { page.with_file_name(file) };
    let has_heading = || prose(&target).iter().any(|line| line.starts_with('#') && anchor(line) == wanted);
    target.exists() && (wanted.is_empty() || has_heading())
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = [".", "docs", "docs/guides"].into_iter().flat_map(|folder| fs::read_dir(root.join(folder)).unwrap());
    let is_page = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "md");

    let mut broken = Vec::new();
    for page in files.map(|file| file.unwrap().path()).filter(is_page) {
        let text = prose(&page).join("\n");
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        let dead = links.filter(|link| !link.starts_with("https://") && !leads_somewhere(&page, link));
        broken.extend(dead.map(|link| format!("{}: {link}", page.display())));
    }

    assert!(broken.is_empty(), "{broken:#?}");
    for dead in ["docs/nothing.md", "docs/api.md#nothing", "#nothing"] {
        assert!(!leads_somewhere(&root.join("README.md"), dead), "{dead}");
    }
}
