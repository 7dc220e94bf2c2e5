//! Turns selected fields into a tree of columns, rows and pages.

use async_graphql::{Pos, Value};
use serde_json::Value as Json;

use super::{
    event::DetailPart,
    filter::{Condition, conditions},
    summary::SummaryPart,
    usage::LimitUsage,
    window::Window,
};
use crate::{
    api::{
        graphql::{
            error::Failure,
            parse::{Operation, Selected, integer, parameter},
        },
        schema::{Column, EVENT_DETAILS, Relation, Table},
    },
    domain::lookup,
};

/// The keys of a response object, each with a `T` that says how to get its value.
pub type Fields<T> = Vec<(String, T)>;

pub enum Planned {
    /// JSON that is known without asking the database.
    Constant(String),
    /// An object that is not a row of a table.
    Group(Fields<Self>),
    Summary(Fields<SummaryPart<Self>>),
    /// An event's sentence.
    EventText,
    EventDetails(Fields<DetailPart>),
    Column(&'static Column),
    Row(Row),
    Page(Box<Page>),
    /// This field fails, but the rest of the response is still valid.
    Failed(String, Pos),
}

impl Planned {
    pub fn type_name(name: &str) -> Self {
        Self::Constant(format!("\"{name}\""))
    }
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
    /// For a nested page, the relation to the parent row.
    pub relation: Option<&'static Relation>,
    pub conditions: Vec<Condition<'static>>,
    pub window: Window,
    pub parts: Fields<PagePart<Planned>>,
}

/// A field of a page. `T` says how to get the value of an item's field.
pub enum PagePart<T> {
    TypeName(String),
    TotalCount,
    Items(Fields<T>),
    /// The fields of `pageInfo`: each response key, with the name of its field.
    Info(Fields<String>),
}

/// Plans the selected fields. In each method, `count` is the most parent rows that the whole response can have.
pub struct Planning<'p, 'a> {
    pub operation: &'p Operation<'a>,
    pub usage: &'p mut LimitUsage,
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
                (None, None) if field.name == "summary" => self.summary(&field, count)?,
                (None, None) if field.name == "text" => Planned::EventText,
                (None, None) if field.name == "tokens" => self.event_tokens(&field, count)?,
                (None, None) if field.name == "details" => Planned::EventDetails(self.details(&field, &EVENT_DETAILS)?),
                (None, None) => Planned::type_name(table.name),
            };
            fields.push((field.key.into(), planned));
        }
        Ok(fields)
    }

    /// Each response key inside `parent`, with the name of its field.
    pub(super) fn names(&self, parent: &Selected<'a>) -> Result<Fields<String>, Failure> {
        Ok(self.operation.inside(parent)?.iter().map(|field| (field.key.into(), field.name.into())).collect())
    }

    pub fn lookup(&mut self, field: &Selected<'a>) -> Result<Planned, Failure> {
        let Some(Value::String(text)) = self.operation.argument(field, "text")? else {
            return Err(Failure::invalid("\"text\" must be a string"));
        };
        let terms = lookup::terms(&text).map_err(|error| Failure::bad_request(error.to_string()))?;
        let mut fields = Fields::new();
        for found in self.operation.inside(field)? {
            let (table, time) = match found.name {
                "generators" => (Table::named("programmaticOrder"), "eventId"),
                "flashLoanOrders" => (Table::named("flashLoanOrder"), "blockTimestamp"),
                _ => (None, ""),
            };
            let mut planned = match table {
                Some(table) => self.page_in_order(&found, table, None, 1, Some(time))?,
                None => Planned::type_name("Lookup"),
            };
            match &mut planned {
                Planned::Page(page) if page.parts.iter().any(|(_, part)| !matches!(part, PagePart::TypeName(_))) => {
                    page.conditions.push(Condition::NamedBy(page.table, terms.clone()));
                }
                Planned::Failed(message, _) => return Err(Failure::Field(std::mem::take(message))),
                _ => {}
            }
            fields.push((found.key.into(), planned));
        }
        Ok(Planned::Group(fields))
    }

    /// A top-level field that names one row by its key.
    pub fn row_by_key(&mut self, field: &Selected<'a>, table: &'static Table) -> Result<Planned, Failure> {
        let mut key = Vec::new();
        for column in table.key_columns() {
            let missing = || Failure::invalid(format!("the argument \"{}\" is required", column.field));
            let value = match self.operation.argument(field, column.field)?.ok_or_else(missing)? {
                // `chainId` is a Float, so it may have a fraction. That matches no chain.
                number @ Value::Number(_) if integer(&number).is_none() => Json::Null,
                value => parameter(column, &value)?,
            };
            key.push((column, self.usage.count_value(value)?));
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
        self.page_in_order(field, table, relation, count, None)
    }

    fn page_in_order(
        &mut self,
        field: &Selected<'a>,
        table: &'static Table,
        relation: Option<&'static Relation>,
        count: u64,
        newest_first_by: Option<&str>,
    ) -> Result<Planned, Failure> {
        let mut window = match Window::read(self.operation, field, table, newest_first_by) {
            Err(Failure::Field(message)) => return Ok(Planned::Failed(message, field.at)),
            window => window?,
        };
        let selected = self.operation.inside(field)?;
        let selects = |name| selected.iter().any(|part| part.name == name);
        let has_rows = selects("items") || selects("pageInfo");
        let items = count.saturating_mul(window.limit.max(1));
        self.usage.count_rows(if has_rows { items } else { count });

        let mut parts = Fields::new();
        for part in &selected {
            let planned = match part.name {
                "items" => PagePart::Items(self.fields(part, table, items)?),
                "totalCount" => PagePart::TotalCount,
                "pageInfo" => PagePart::Info(self.names(part)?),
                _ => PagePart::TypeName(format!("{}Page", table.name)),
            };
            parts.push((part.key.into(), planned));
        }

        let filter = self.operation.argument(field, "where")?.filter(|_| has_rows || selects("totalCount"));
        let conditions = conditions(table, &filter.unwrap_or_default(), self.usage)?;
        for value in window.cursor.iter_mut().filter(|_| has_rows) {
            *value = self.usage.count_value(value.take())?;
        }
        Ok(Planned::Page(Box::new(Page { table, relation, conditions, window, parts })))
    }
}
