//! Turns selected fields into a tree of columns, rows and pages.

use async_graphql::{Pos, Value};
use serde_json::Value as Json;

use super::{
    budget::Budget,
    filter::{Condition, conditions},
    window::Window,
};
use crate::{
    api::graphql::{
        error::Failure,
        parse::{Operation, Selected, integer, parameter},
    },
    store::tables::{Column, Relation, Table},
};

/// An object's keys, each with the way to its value.
pub type Fields<T> = Vec<(String, T)>;

pub enum Planned {
    TypeName(&'static str),
    Column(&'static Column),
    Row(Row),
    Page(Box<Page>),
    /// This field fails, and the rest may stand.
    Failed(String, Pos),
}

pub struct Row {
    pub table: &'static Table,
    pub choice: RowChoice,
    pub fields: Fields<Planned>,
}

pub enum RowChoice {
    ByKey(Vec<(&'static Column, Json)>),
    Related(&'static Relation),
}

pub struct Page {
    pub table: &'static Table,
    /// Ties the rows to their parent.
    pub relation: Option<&'static Relation>,
    pub conditions: Vec<Condition<'static>>,
    pub window: Window,
    pub parts: Fields<PagePart<Planned>>,
}

/// `T` is the way to an item's field.
pub enum PagePart<T> {
    TypeName(String),
    TotalCount,
    Items(Fields<T>),
    /// Each key with the name of the field that it stands for.
    Info(Fields<String>),
}

/// In each method, `count` is how many parents there can be in the whole answer.
pub struct Planning<'p, 'a> {
    pub operation: &'p Operation<'a>,
    pub budget: &'p mut Budget,
}

impl<'a> Planning<'_, 'a> {
    /// The fields selected in `parent`, for a row of `table`.
    pub fn fields(
        &mut self,
        parent: &Selected<'a>,
        table: &'static Table,
        count: u64,
    ) -> Result<Fields<Planned>, Failure> {
        let mut fields = Fields::new();
        for field in self.operation.inside(parent)? {
            let relation = table.relations.iter().find(|relation| relation.field == field.name);
            let related = relation.and_then(|relation| Some((relation, Table::named(relation.target)?)));
            let planned = match (table.column(field.name), related) {
                (Some(column), _) => Planned::Column(column),
                (None, Some((relation, table))) if relation.many => self.page(&field, table, Some(relation), count)?,
                (None, Some((relation, table))) => {
                    let fields = self.fields(&field, table, count)?;
                    Planned::Row(Row { table, choice: RowChoice::Related(relation), fields })
                }
                (None, None) => Planned::TypeName(table.name),
            };
            fields.push((field.key.into(), planned));
        }
        Ok(fields)
    }

    /// A top-level field that names one row by its key.
    pub fn row_by_key(&mut self, field: &Selected<'a>, table: &'static Table) -> Result<Planned, Failure> {
        let mut key = Vec::new();
        for column in table.key_columns() {
            let missing = || Failure::invalid(format!("the argument \"{}\" is required", column.field));
            let value = match self.operation.argument(field, column.field)?.ok_or_else(missing)? {
                // `chainId` is a Float, and no chain has a fraction.
                number @ Value::Number(_) if integer(&number).is_none() => Json::Null,
                value => parameter(column, &value)?,
            };
            key.push((column, self.budget.count_value(value)?));
        }
        Ok(Planned::Row(Row { table, choice: RowChoice::ByKey(key), fields: self.fields(field, table, 1)? }))
    }

    pub fn page(
        &mut self,
        field: &Selected<'a>,
        table: &'static Table,
        relation: Option<&'static Relation>,
        count: u64,
    ) -> Result<Planned, Failure> {
        let mut window = match Window::read(self.operation, field, table) {
            Err(Failure::Field(message)) => return Ok(Planned::Failed(message, field.at)),
            window => window?,
        };
        let selected = self.operation.inside(field)?;
        let selects = |name| selected.iter().any(|part| part.name == name);
        let has_rows = selects("items") || selects("pageInfo");
        let items = count.saturating_mul(window.limit.max(1));
        self.budget.count_rows(if has_rows { items } else { count })?;

        let mut parts = Fields::new();
        for part in &selected {
            let planned = match part.name {
                "items" => PagePart::Items(self.fields(part, table, items)?),
                "totalCount" => PagePart::TotalCount,
                "pageInfo" => PagePart::Info(
                    self.operation.inside(part)?.iter().map(|info| (info.key.into(), info.name.into())).collect(),
                ),
                _ => PagePart::TypeName(format!("{}Page", table.name)),
            };
            parts.push((part.key.into(), planned));
        }

        let filter = self.operation.argument(field, "where")?.filter(|_| has_rows || selects("totalCount"));
        let conditions = conditions(table, &filter.unwrap_or_default(), self.budget)?;
        for value in window.cursor.iter_mut().filter(|_| has_rows) {
            *value = self.budget.count_value(value.take())?;
        }
        Ok(Planned::Page(Box::new(Page { table, relation, conditions, window, parts })))
    }
}
