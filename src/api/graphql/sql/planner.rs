//! Takes one operation from its plan to its statement.

use super::{
    shape::{Fields, Slots},
    statement::Statement,
};
use crate::{
    api::graphql::{
        error::Failure,
        parse::{Operation, Selected},
        plan::Planning,
    },
    store::tables::Table,
};

pub struct Planner<'a> {
    pub operation: Operation<'a>,
    pub statement: Statement,
}

/// Rows of one table, under an alias in the statement.
#[derive(Clone, Copy)]
pub struct Rows<'r> {
    pub table: &'static Table,
    pub alias: &'r str,
    /// How many of them there can be in the whole answer.
    pub count: u64,
}

impl<'a> Planner<'a> {
    pub fn plan(&mut self) -> Planning<'_, 'a> {
        Planning { operation: &self.operation, budget: &mut self.statement.budget }
    }

    /// The fields selected in `parent`, for rows whose `from` the caller writes.
    pub fn fields(&mut self, parent: &Selected<'a>, rows: Rows<'_>, slots: &mut Slots) -> Result<Fields, Failure> {
        let planned = self.plan().fields(parent, rows.table, rows.count)?;
        Ok(self.statement.select_all(planned, rows.alias, slots))
    }
}
