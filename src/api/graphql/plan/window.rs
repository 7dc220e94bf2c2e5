//! Which rows of a plural field are wanted: their order, their number, and where they start.

use async_graphql::Value;
use base64::{Engine, prelude::BASE64_STANDARD};

use crate::api::{
    graphql::{
        error::Failure,
        parse::{Operation, Selected, integer, parameter},
    },
    limits,
    schema::{Column, Kind, Table},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    First,
    Offset,
    After,
    /// The rows are read in reverse order, and turned around when they are rendered.
    Before,
}

pub struct Window {
    pub keys: Vec<&'static Column>,
    pub descending: bool,
    pub limit: u64,
    pub offset: u64,
    pub start: Start,
    /// The cursor's value for each of `keys`. Empty without a cursor.
    pub cursor: Vec<serde_json::Value>,
}

impl Window {
    /// Reads a field's paging arguments. Without `orderBy`, rows descend by `newest_first_by` if that is given, and
    /// otherwise ascend by primary key.
    pub fn read(
        operation: &Operation<'_>,
        field: &Selected<'_>,
        table: &'static Table,
        newest_first_by: Option<&str>,
    ) -> Result<Self, Failure> {
        let text = |name| match operation.argument(field, name)? {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(_) => Err(Failure::invalid(format!("\"{name}\" must be a string"))),
        };
        let number = |name| {
            let Some(value) = operation.argument(field, name)? else { return Ok(None) };
            let number = integer(&value).ok_or_else(|| Failure::invalid(format!("\"{name}\" must be an integer")))?;
            u64::try_from(number).map(Some).map_err(|_| Failure::Field(format!("\"{name}\" must not be negative")))
        };
        let refuse = |message: &str| Err(Failure::Field(message.into()));

        let mut keys: Vec<_> = table.key_columns().collect();
        let order_by = text("orderBy")?;
        let newest_first = newest_first_by.is_some() && order_by.is_none();
        if let Some(name) = order_by.as_deref().or(newest_first_by) {
            let Some(first) = table.column(name).filter(|column| !matches!(column.kind, Kind::Json)) else {
                return refuse(&format!("{} cannot be ordered by \"{name:.80}\"", table.plural));
            };
            keys.retain(|key| key.field != first.field);
            keys.insert(0, first);
        }
        let descending = match text("orderDirection")?.map(|word| word.to_lowercase()).as_deref() {
            None => newest_first,
            Some("asc") => false,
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
        Ok(Self { keys, descending, limit, offset, start, cursor })
    }
}

/// Cursors have the reference's format, so that a client can switch servers in the middle of paging.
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
