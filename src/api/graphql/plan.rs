//! Turns selected fields into one SQL expression that yields nested JSON arrays, and a shape to read them by.

use async_graphql::{Pos, Value};
use serde_json::Value as Json;

use super::{
    error::Failure,
    filter::{cast, integer, parameter},
    page::PageShape,
    selection::{Operation, Selected},
};
use crate::{
    api::limits,
    store::{
        Param,
        tables::{Column, Kind, Table},
    },
};

/// The parameters of a statement that is being built, and what it has used of the limits.
#[derive(Default)]
pub struct Statement {
    params: Vec<Json>,
    param_bytes: usize,
    conditions: usize,
    rows: u64,
    aliases: usize,
}

impl Statement {
    pub fn bind(&mut self, value: Json) -> Result<String, Failure> {
        let length = |value: &Json| value.as_str().map_or(8, str::len);
        self.param_bytes += value.as_array().map_or(length(&value), |items| items.iter().map(length).sum());
        if self.param_bytes > 8 * limits::BODY_BYTES {
            return Err(Failure::over_limit("the size of all filters' values", 8 * limits::BODY_BYTES));
        }
        self.params.push(value);
        Ok(format!("${}", self.params.len()))
    }

    pub fn params(&self) -> Vec<&dyn Param> {
        self.params.iter().map(|param| param as &dyn Param).collect()
    }

    pub fn count_condition(&mut self) -> Result<(), Failure> {
        self.conditions += 1;
        if self.conditions > limits::CONDITIONS {
            Err(Failure::over_limit("filter conditions", limits::CONDITIONS))
        } else {
            Ok(())
        }
    }

    pub fn count_rows(&mut self, rows: u64) -> Result<(), Failure> {
        self.rows = self.rows.saturating_add(rows);
        if self.rows > limits::PAGE_PRODUCT {
            Err(Failure::over_limit("the product of nested page sizes", limits::PAGE_PRODUCT))
        } else {
            Ok(())
        }
    }

    pub fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("t{}", self.aliases)
    }
}

/// The SQL expressions that make up one JSON array.
#[derive(Default)]
pub struct Slots(Vec<String>);

impl Slots {
    pub fn add(&mut self, sql: String) -> usize {
        self.0.iter().position(|known| *known == sql).unwrap_or_else(|| {
            self.0.push(sql);
            self.0.len() - 1
        })
    }

    pub fn sql(&self) -> String {
        format!("json_build_array({})", self.0.join(", "))
    }
}

/// An object's keys, each with the way to its value.
pub type Fields<S = Shape> = Vec<(String, S)>;

pub enum Shape {
    /// JSON that is known without asking the database.
    Constant(String),
    Slot(usize),
    /// An object made of the same slots as its parent.
    Inline(Fields),
    /// A slot that holds another row's slots, or null.
    Row(usize, Fields),
    Page(usize, Box<PageShape>),
    Failed(String, Pos),
}

pub fn type_name(name: &str) -> String {
    format!("\"{name}\"")
}

/// A column as its GraphQL type shows it.
pub fn column_value(alias: &str, column: &Column) -> String {
    format!("{alias}.{}{}", column.sql, if matches!(column.kind, Kind::BigInt) { "::text" } else { "" })
}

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
    /// The fields selected in `parent`, for one of `rows`.
    pub fn fields(&mut self, parent: &Selected<'a>, rows: Rows<'_>, slots: &mut Slots) -> Result<Fields, Failure> {
        let mut fields = Fields::new();
        for field in self.operation.inside(parent)? {
            let relation = rows.table.relations.iter().find(|relation| relation.field == field.name);
            let shape = if let Some(column) = rows.table.column(field.name) {
                Shape::Slot(slots.add(column_value(rows.alias, column)))
            } else if let Some((relation, table)) =
                relation.and_then(|relation| Some((relation, Table::named(relation.target)?)))
            {
                let (ours, alias) = (rows.alias, self.statement.alias());
                let join = format!(
                    "{alias}.chain_id = {ours}.chain_id and {alias}.{} = {ours}.{}",
                    relation.theirs, relation.ours
                );
                let related = Rows { table, alias: &alias, count: rows.count };
                if relation.many {
                    self.page(&field, related, vec![join], slots)?
                } else {
                    self.row(&field, related, &join, slots)?
                }
            } else {
                Shape::Constant(type_name(rows.table.name))
            };
            fields.push((field.key.into(), shape));
        }
        Ok(fields)
    }

    fn row(
        &mut self,
        field: &Selected<'a>,
        rows: Rows<'_>,
        condition: &str,
        slots: &mut Slots,
    ) -> Result<Shape, Failure> {
        let mut own = Slots::default();
        let fields = self.fields(field, rows, &mut own)?;
        Ok(Shape::Row(
            slots.add(format!("(select {} from {} {} where {condition})", own.sql(), rows.table.sql, rows.alias)),
            fields,
        ))
    }

    /// A top-level field that names one row by its key.
    pub fn row_by_key(
        &mut self,
        field: &Selected<'a>,
        table: &'static Table,
        slots: &mut Slots,
    ) -> Result<Shape, Failure> {
        let (alias, mut conditions) = (self.statement.alias(), Vec::new());
        for column in table.key_columns() {
            let value = self.operation.argument(field, column.field)?;
            let value = match value
                .ok_or_else(|| Failure::invalid(format!("the argument \"{}\" is required", column.field)))?
            {
                // `chainId` is a Float, and no chain has a fraction.
                number @ Value::Number(_) if integer(&number).is_none() => Json::Null,
                value => parameter(column, &value)?,
            };
            conditions.push(format!("{alias}.{} = {}{}", column.sql, self.statement.bind(value)?, cast(column)));
        }
        self.row(field, Rows { table, alias: &alias, count: 1 }, &conditions.join(" and "), slots)
    }
}
