//! Counts what a comparison finds, and prints it.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::verdict::{Deliberate, Difference, Verdict};
use crate::cli::terminal::say;

/// The most differences that the JSON lists, since it is held in memory until the end. Text output has no limit.
const MOST_LISTED: usize = 1_000;

#[derive(Default, Serialize)]
struct Counts {
    chain: String,
    table: &'static str,
    same: u64,
    deliberate: u64,
    recent: u64,
    unexplained: u64,
}

pub struct Report {
    is_json: bool,
    tables: Vec<Counts>,
    deliberate: BTreeMap<Deliberate, u64>,
    unexplained: Vec<Value>,
}

impl Report {
    pub fn new(is_json: bool) -> Self {
        Self { is_json, tables: Vec::new(), deliberate: BTreeMap::new(), unexplained: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    pub fn has_unexplained(&self) -> bool {
        self.tables.iter().any(|counts| counts.unexplained > 0)
    }

    pub fn begin(&mut self, chain: &str, table: &'static str) {
        self.tables.push(Counts { chain: chain.into(), table, ..Counts::default() });
    }

    fn current(&mut self) -> &mut Counts {
        self.tables.last_mut().expect("a table has been begun")
    }

    pub fn count_same(&mut self) {
        self.current().same += 1;
    }

    pub fn add(&mut self, difference: &Difference, verdict: Verdict) {
        match verdict {
            Verdict::Recent => self.current().recent += 1,
            Verdict::Deliberate(rule) => {
                self.current().deliberate += 1;
                *self.deliberate.entry(rule).or_default() += 1;
            }
            Verdict::Unexplained => {
                self.current().unexplained += 1;
                self.list(difference);
            }
        }
    }

    fn list(&mut self, difference: &Difference) {
        let Difference { table, key, ours, theirs, .. } = difference;
        let chain = self.current().chain.clone();
        let only_in = difference.is_one_sided().then_some(if ours.is_null() { "theirs" } else { "ours" });
        let fields = if only_in.is_some() { Vec::new() } else { difference.fields() };
        // Shorten the value, since an order's creator controls its length. Printing it as JSON escapes control
        // characters.
        let shown = |value: &Value| format!("{:.200}", value.to_string());
        if !self.is_json {
            say(format!("{chain} {} {}", table.name, key.escape_debug()));
            only_in.iter().for_each(|side| say(format!("  is only in {side}")));
            for field in fields {
                say(format!("  {field} is {} in ours, and {} in theirs", shown(&ours[field]), shown(&theirs[field])));
            }
        } else if self.unexplained.len() < MOST_LISTED {
            let short =
                |value: &Value| if value.to_string().len() > 1_000 { shown(value).into() } else { value.clone() };
            let both = |field: &str| {
                (field.to_owned(), json!({ "ours": short(&ours[field]), "theirs": short(&theirs[field]) }))
            };
            let fields = Value::from_iter(fields.into_iter().map(both));
            self.unexplained
                .push(json!({ "chain": chain, "table": table.name, "id": key, "onlyIn": only_in, "fields": fields }));
        }
    }

    /// `skipped` has the ids of the chains that only one side indexes.
    pub fn finish(&self, skipped: Vec<u64>) {
        let unexplained: u64 = self.tables.iter().map(|counts| counts.unexplained).sum();
        if self.is_json {
            let deliberate = Value::from_iter(
                self.deliberate.iter().map(|(rule, rows)| json!({ "reason": rule.to_string(), "rows": rows })),
            );
            return say(json!({
                "tables": self.tables, "skippedChainIds": skipped, "deliberate": deliberate,
                "unexplainedCount": unexplained, "unexplained": self.unexplained,
            }));
        }
        say(format!(
            "\n{:<12}{:<16}{:>10}{:>12}{:>12}{:>13}",
            "CHAIN", "TABLE", "SAME", "DELIBERATE", "TOO RECENT", "UNEXPLAINED"
        ));
        for Counts { chain, table, same, deliberate, recent, unexplained } in &self.tables {
            say(format!("{chain:<12}{table:<16}{same:>10}{deliberate:>12}{recent:>12}{unexplained:>13}"));
        }
        say("");
        self.deliberate.iter().for_each(|(rule, rows)| say(format!("{rows:>8} deliberate: {rule}")));
        skipped.iter().for_each(|id| say(format!("Chain {id} was not compared, since only one side has it.")));
        say(match unexplained {
            0 => "Nothing is unexplained.".into(),
            1 => "1 difference is unexplained. It is listed above.".into(),
            count => format!("{count} differences are unexplained. They are listed above."),
        });
    }
}
