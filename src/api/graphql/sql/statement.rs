//! A statement's parameters and conditions. A client's values are always bound, never written into the SQL.

use serde_json::Value as Json;

use super::shape::Slots;
use crate::{
    api::{
        graphql::plan::{Condition, ORDINARY_VALUE_BYTES},
        schema::{Column, Kind},
    },
    store::Param,
};

/// A statement that is being built. `$1` is always the limit on the bytes that it may build.
pub struct Statement {
    /// The number of parameters that the caller supplies at each run. They come before `params`.
    given: usize,
    params: Vec<Json>,
    aliases: usize,
    /// Whether every row counts against the limit on size. Counting is slow, so with few rows only large values are
    /// counted.
    counts_every_row: bool,
}

impl Statement {
    pub fn new(given: usize, counts_every_row: bool) -> Self {
        Self { given, params: Vec::new(), aliases: 0, counts_every_row }
    }

    pub fn row_value(&self, slots: &Slots) -> String {
        if self.counts_every_row { counted(&slots.sql()) } else { slots.sql() }
    }

    pub(super) fn large_value(&self, value: &str) -> String {
        match self.counts_every_row {
            true => value.into(),
            false => format!(
                "case when octet_length({value}::text) > {ORDINARY_VALUE_BYTES} then {} else {value} end",
                counted(value)
            ),
        }
    }

    pub(super) fn placeholder(&mut self, value: Json) -> String {
        self.params.push(value);
        format!("${}", self.given + self.params.len())
    }

    /// Binds a value to compare `column` with. An `Int` is cast to bigint, so that one out of the column's range
    /// matches nothing instead of failing.
    pub(super) fn operand(&mut self, column: &Column, value: Json) -> String {
        let cast = match column.kind {
            Kind::Int if value.is_array() => "::bigint[]",
            Kind::Int => "::bigint",
            _ => "",
        };
        self.placeholder(value) + cast
    }

    pub fn params<'a>(&'a self, given: &[&'a dyn Param]) -> Vec<&'a dyn Param> {
        given.iter().copied().chain(self.params.iter().map(|param| param as &dyn Param)).collect()
    }

    pub fn values(&self) -> &[Json] {
        &self.params
    }

    pub(super) fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("t{}", self.aliases)
    }

    pub fn conditions(&mut self, alias: &str, conditions: Vec<Condition<'_>>) -> Vec<String> {
        let write = |condition| match condition {
            Condition::IsNull(column) => format!("{alias}.{} is null", column.sql),
            Condition::IsNotNull(column) => format!("{alias}.{} is not null", column.sql),
            Condition::Compare(column, operator, value) => {
                let cast = if matches!(column.kind, Kind::Amount) && operator.is_pattern() { "::text" } else { "" };
                format!("{alias}.{}{cast} {} ({})", column.sql, operator.sql, self.operand(column, value))
            }
            Condition::NamedBy(table, terms) => self.named_by(table, alias, &terms),
            Condition::All(members) => format!("({})", self.conditions(alias, members).join(" and ")),
            Condition::Any(members) => format!("({})", self.conditions(alias, members).join(" or ")),
        };
        conditions.into_iter().map(write).collect()
    }
}

fn counted(value: &str) -> String {
    format!("counted(counted_bytes(), {value}, $1::bigint)")
}

/// Wraps a JSON expression so that it yields null if it is larger than `bytes`.
pub fn bounded(json_sql: &str, bytes: impl std::fmt::Display) -> String {
    format!(
        "(select case when octet_length(answer) <= {bytes} then answer end from (select {json_sql}::text as answer offset 0) whole)"
    )
}
