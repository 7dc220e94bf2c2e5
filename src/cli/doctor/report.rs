//! The tables of findings, followed by the warnings and problems.

use std::fmt::{self, Display};

use serde_json::{Value, json};

use crate::VERSION;

#[derive(Default)]
pub struct Report {
    tables: Vec<Vec<Vec<String>>>,
    warnings: Vec<String>,
    stops: Vec<String>,
}

impl Report {
    /// Adds a table, unless it has no rows.
    pub fn table<const N: usize>(&mut self, heading: [&str; N], rows: Vec<[String; N]>) {
        if !rows.is_empty() {
            self.tables.push([heading.map(String::from)].into_iter().chain(rows).map(Vec::from).collect());
        }
    }

    /// Adds a warning: the indexer would work, but worse than it could.
    pub fn warn(&mut self, cause: impl Display) {
        self.warnings.push(cause.to_string());
    }

    /// Adds a problem: the indexer would not start, or would never become ready.
    pub fn stop(&mut self, cause: impl Display) {
        self.stops.push(cause.to_string());
    }

    pub fn to_json(&self) -> Value {
        let tables = Value::from_iter(self.tables.iter().map(|rows| json!({ "heading": rows[0], "rows": rows[1..] })));
        json!({ "version": VERSION, "ok": !self.has_stops(), "problems": self.stops, "warnings": self.warnings, "tables": tables })
    }

    pub fn has_stops(&self) -> bool {
        !self.stops.is_empty()
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for rows in &self.tables {
            let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
            for row in rows {
                let cells = row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}", width(column)));
                writeln!(f, "{}", Vec::from_iter(cells).join("  ").trim_end())?;
            }
            writeln!(f)?;
        }
        self.warnings.iter().try_for_each(|cause| writeln!(f, "warning: {cause}"))?;
        self.stops.iter().try_for_each(|cause| writeln!(f, "problem: {cause}"))?;
        f.write_str(match self.stops.len() {
            0 => "Nothing was found that would stop the indexer.",
            1 => "That problem would stop the indexer.",
            _ => "Those problems would stop the indexer.",
        })
    }
}
