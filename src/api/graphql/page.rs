//! Plans a plural field: its order, its window and its cursors.

use async_graphql::Value;
use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    error::Failure,
    filter::{cast, integer, parameter},
    plan::{Fields, Planner, Rows, Shape, Slots, column_value, type_name},
    selection::Selected,
};
use crate::{
    api::limits,
    store::tables::{Column, Kind, Table},
};

/// Its slot holds the count and the rows. When the flags are wanted there is one row too many, if there are more.
pub struct PageShape {
    pub fields: Fields<PagePart>,
    pub limit: usize,
    pub start: Start,
    /// The slot of each row that holds its sort keys.
    pub cursor_slot: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    First,
    Offset,
    After,
    /// The rows come in reverse.
    Before,
}

pub enum PagePart {
    Constant(String),
    TotalCount,
    Items(Fields),
    /// Each key with the name of the field that it stands for.
    Info(Fields<String>),
}

struct Window {
    keys: Vec<&'static Column>,
    descending: bool,
    limit: u64,
    offset: u64,
    start: Start,
    /// A value for each key.
    cursor: Vec<serde_json::Value>,
}

impl<'a> Planner<'a> {
    /// `conditions` tie the rows to their parent.
    pub fn page(
        &mut self,
        field: &Selected<'a>,
        rows: Rows<'_>,
        mut conditions: Vec<String>,
        slots: &mut Slots,
    ) -> Result<Shape, Failure> {
        let window = match self.window(field, rows.table) {
            Err(Failure::Field(message)) => return Ok(Shape::Failed(message, field.at)),
            window => window?,
        };
        let parts = self.operation.inside(field)?;
        let selects = |name| parts.iter().any(|part| part.name == name);
        let (has_rows, has_count) = (selects("items") || selects("pageInfo"), selects("totalCount"));
        let items = Rows { count: rows.count.saturating_mul(window.limit.max(1)), ..rows };
        self.statement.count_rows(if has_rows { items.count } else { rows.count })?;

        let (mut row, mut fields) = (Slots::default(), Fields::new());
        let mut cursor_slot = None;
        for part in &parts {
            let shape = match part.name {
                "items" => PagePart::Items(self.fields(part, items, &mut row)?),
                "totalCount" => PagePart::TotalCount,
                "pageInfo" => {
                    let keys: Vec<_> = window
                        .keys
                        .iter()
                        .map(|key| format!("'{}', {}", key.field, column_value(rows.alias, key)))
                        .collect();
                    cursor_slot = (window.start != Start::Offset)
                        .then(|| row.add(format!("json_build_object({})", keys.join(", "))));
                    PagePart::Info(
                        self.operation.inside(part)?.iter().map(|info| (info.key.into(), info.name.into())).collect(),
                    )
                }
                _ => PagePart::Constant(type_name(&format!("{}Page", rows.table.name))),
            };
            fields.push((part.key.into(), shape));
        }

        let filter = self.operation.argument(field, "where")?.filter(|_| has_rows || has_count).unwrap_or_default();
        conditions.extend(self.statement.filter(rows.table, rows.alias, &filter)?);
        conditions.push("true".into());
        let from = format!("{} {} where {}", rows.table.sql, rows.alias, conditions.join(" and "));
        let count = if has_count { format!("(select count(*) from {from})") } else { "null".into() };
        let list = match has_rows {
            true => format!(
                "array(select {} from (select * from {from} {}) {})",
                row.sql(),
                self.window_sql(&window, rows.alias, selects("pageInfo"))?,
                rows.alias
            ),
            false => "json_build_array()".into(),
        };
        let shape = PageShape { fields, limit: window.limit as usize, start: window.start, cursor_slot };
        Ok(Shape::Page(slots.add(format!("json_build_array({count}, {list})")), Box::new(shape)))
    }

    fn window(&self, field: &Selected<'a>, table: &'static Table) -> Result<Window, Failure> {
        let text = |name| match self.operation.argument(field, name)? {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(_) => Err(Failure::invalid(format!("\"{name}\" must be a string"))),
        };
        let number = |name| {
            let Some(value) = self.operation.argument(field, name)? else { return Ok(None) };
            let number = integer(&value).ok_or_else(|| Failure::invalid(format!("\"{name}\" must be an integer")))?;
            u64::try_from(number).map(Some).map_err(|_| Failure::Field(format!("\"{name}\" must not be negative")))
        };
        let refuse = |message: &str| Err(Failure::Field(message.into()));

        let mut keys: Vec<_> = table.key_columns().collect();
        if let Some(name) = text("orderBy")? {
            let Some(first) = table.column(&name).filter(|column| !matches!(column.kind, Kind::Json)) else {
                return refuse(&format!("{} cannot be ordered by \"{name:.80}\"", table.plural));
            };
            keys.retain(|key| key.field != first.field);
            keys.insert(0, first);
        }
        let descending = match text("orderDirection")?.map(|word| word.to_lowercase()).as_deref() {
            None | Some("asc") => false,
            Some("desc") => true,
            Some(_) => return refuse("\"orderDirection\" must be \"asc\" or \"desc\""),
        };
        let (limit, offset) = (number("limit")?.unwrap_or(limits::DEFAULT_PAGE), number("offset")?.unwrap_or(0));
        if limit > limits::PAGE {
            return refuse(&format!("over the limit on a page's size, which is {}", limits::PAGE));
        }
        let (start, cursor) = match (text("after")?, text("before")?, offset) {
            (None, None, 0) => (Start::First, None),
            (None, None, _) => (Start::Offset, None),
            (Some(cursor), None, 0) => (Start::After, Some(cursor)),
            (None, Some(cursor), 0) => (Start::Before, Some(cursor)),
            _ => return refuse("only one of \"after\", \"before\" and \"offset\" can be given"),
        };
        let Some(cursor) = cursor.map_or(Some(Vec::new()), |cursor| decode_cursor(&cursor, &keys)) else {
            return refuse("the cursor cannot be read, or is from a page in another order");
        };
        Ok(Window { keys, descending, limit, offset, start, cursor })
    }

    /// What follows the filter. Nulls are last when ascending, as they are in Postgres.
    fn window_sql(&mut self, window: &Window, alias: &str, one_more: bool) -> Result<String, Failure> {
        let descending = window.descending != (window.start == Start::Before);
        let name = |key: &Column| format!("{alias}.{}", key.sql);
        let mut sql = String::new();
        if let (Some(first), Some(value)) = (window.keys.first(), window.cursor.first()) {
            let (mut names, mut values) = (Vec::new(), Vec::new());
            for (key, value) in window.keys.iter().zip(&window.cursor).filter(|(_, value)| !value.is_null()) {
                names.push(name(key));
                values.push(self.statement.bind(value.clone())? + cast(key));
            }
            let beyond =
                format!("({}) {} ({})", names.join(", "), if descending { "<" } else { ">" }, values.join(", "));
            sql = match (value.is_null(), descending) {
                (false, false) if first.nullable => format!("and ({beyond} or {} is null)", name(first)),
                (false, _) => format!("and {beyond}"),
                (true, false) => format!("and {} is null and {beyond}", name(first)),
                (true, true) => format!("and ({} is not null or {beyond})", name(first)),
            };
        }
        let order: Vec<_> = window.keys.iter().map(|key| name(key) + if descending { " desc" } else { "" }).collect();
        sql += &format!(" order by {} limit {}", order.join(", "), window.limit + u64::from(one_more));
        if window.offset > 0 {
            sql += &format!(" offset {}", self.statement.bind(window.offset.into())?);
        }
        Ok(sql)
    }
}

/// The layout is the reference's, so that a client can switch over in the middle of a walk.
pub fn encode_cursor(keys: &str) -> String {
    BASE64_STANDARD.encode(format!("{{\"json\":{keys}}}"))
}

fn decode_cursor(cursor: &str, keys: &[&Column]) -> Option<Vec<serde_json::Value>> {
    #[derive(serde::Deserialize)]
    struct Envelope {
        json: std::collections::HashMap<String, Value>,
    }
    let Envelope { json } = serde_json::from_slice(&BASE64_STANDARD.decode(cursor).ok()?).ok()?;
    let value =
        |key: &&Column| parameter(key, json.get(key.field)?).ok().filter(|value| key.nullable || !value.is_null());
    keys.iter().map(value).collect()
}
