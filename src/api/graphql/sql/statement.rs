//! A statement's parameters and conditions. Every value of a client's is bound, never written into the text.

use async_graphql::Value;
use serde_json::Value as Json;

use crate::{
    api::graphql::{
        error::Failure,
        plan::{self, Budget, Condition},
    },
    store::{
        Param,
        tables::{Column, Kind, Table},
    },
};

#[derive(Default)]
pub struct Statement {
    pub budget: Budget,
    params: Vec<Json>,
    aliases: usize,
}

impl Statement {
    /// For a value that no plan has counted.
    pub fn bind(&mut self, value: Json) -> Result<String, Failure> {
        let value = self.budget.count_value(value)?;
        Ok(self.placeholder(value))
    }

    pub(super) fn placeholder(&mut self, value: Json) -> String {
        self.params.push(value);
        format!("${}", self.params.len())
    }

    /// An `Int` may be out of its column's range, and must then match nothing.
    pub(super) fn operand(&mut self, column: &Column, value: Json) -> String {
        let cast = match column.kind {
            Kind::Int if value.is_array() => "::bigint[]",
            Kind::Int => "::bigint",
            _ => "",
        };
        self.placeholder(value) + cast
    }

    pub fn params(&self) -> Vec<&dyn Param> {
        self.params.iter().map(|param| param as &dyn Param).collect()
    }

    pub(super) fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("t{}", self.aliases)
    }

    /// Plans a `where` object, and writes its conditions on the rows of `alias`.
    pub fn filter(&mut self, table: &Table, alias: &str, filter: &Value) -> Result<Vec<String>, Failure> {
        let conditions = plan::conditions(table, filter, &mut self.budget)?;
        Ok(self.conditions(alias, conditions))
    }

    pub(super) fn conditions(&mut self, alias: &str, conditions: Vec<Condition<'_>>) -> Vec<String> {
        let write = |condition| match condition {
            Condition::IsNull(column) => format!("{alias}.{} is null", column.sql),
            Condition::IsNotNull(column) => format!("{alias}.{} is not null", column.sql),
            Condition::Compare(column, operator, value) => {
                format!("{alias}.{} {} ({})", column.sql, operator.sql, self.operand(column, value))
            }
            Condition::All(members) => format!("({})", self.conditions(alias, members).join(" and ")),
            Condition::Any(members) => format!("({})", self.conditions(alias, members).join(" or ")),
        };
        conditions.into_iter().map(write).collect()
    }
}

/// Gives null in place of a JSON value that is too large to fetch.
pub fn bounded(json_sql: &str, bytes: usize) -> String {
    format!(
        "(select case when octet_length(answer) <= {bytes} then answer end from (select {json_sql}::text as answer offset 0) whole)"
    )
}
