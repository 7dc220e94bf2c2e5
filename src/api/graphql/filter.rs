//! Turns a `where` object into SQL. Every value is bound as a parameter.

use alloy::primitives::U512;
use async_graphql::Value;
use serde_json::Value as Json;

use super::{error::Failure, plan::Statement};
use crate::store::tables::{Column, Kind, Table};

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Equality,
    List,
    Order,
    /// `LIKE`, with what goes before and after the value.
    Pattern(&'static str, &'static str),
    AnyCasePattern(&'static str, &'static str),
}

pub struct Operator {
    pub suffix: &'static str,
    pub doc: &'static str,
    family: Family,
    sql: &'static str,
}

impl Operator {
    pub fn takes_list(&self) -> bool {
        self.family == Family::List
    }
}

const fn operator(suffix: &'static str, family: Family, sql: &'static str, doc: &'static str) -> Operator {
    Operator { suffix, doc, family, sql }
}

static OPERATORS: [Operator; 20] = {
    use Family::*;
    [
        operator("", Equality, "=", "equals this, or given null is null"),
        operator("_not", Equality, "<>", "is not null and differs from this"),
        operator("_in", List, "= any", "is one of these"),
        operator("_not_in", List, "<> all", "is none of these"),
        operator("_gt", Order, ">", "is above this"),
        operator("_lt", Order, "<", "is below this"),
        operator("_gte", Order, ">=", "is at least this"),
        operator("_lte", Order, "<=", "is at most this"),
        operator("_contains", Pattern("%", "%"), "like", "contains this pattern, in which `%` and `_` are wildcards"),
        operator("_not_contains", Pattern("%", "%"), "not like", "does not contain this pattern"),
        operator("_starts_with", Pattern("", "%"), "like", "starts with this pattern"),
        operator("_ends_with", Pattern("%", ""), "like", "ends with this pattern"),
        operator("_not_starts_with", Pattern("", "%"), "not like", "does not start with this pattern"),
        operator("_not_ends_with", Pattern("%", ""), "not like", "does not end with this pattern"),
        operator("_contains_nocase", AnyCasePattern("%", "%"), "ilike", "contains this pattern, in any case"),
        operator(
            "_not_contains_nocase",
            AnyCasePattern("%", "%"),
            "not ilike",
            "does not contain this pattern, in any case",
        ),
        operator("_starts_with_nocase", AnyCasePattern("", "%"), "ilike", "starts with this pattern, in any case"),
        operator("_ends_with_nocase", AnyCasePattern("%", ""), "ilike", "ends with this pattern, in any case"),
        operator(
            "_not_starts_with_nocase",
            AnyCasePattern("", "%"),
            "not ilike",
            "does not start with this pattern, in any case",
        ),
        operator(
            "_not_ends_with_nocase",
            AnyCasePattern("%", ""),
            "not ilike",
            "does not end with this pattern, in any case",
        ),
    ]
};

pub fn operators(kind: Kind) -> impl Iterator<Item = &'static Operator> {
    OPERATORS.iter().filter(move |operator| match operator.family {
        Family::Equality | Family::List => !matches!(kind, Kind::Json),
        Family::Order => matches!(kind, Kind::Int | Kind::BigInt),
        Family::Pattern(..) => matches!(kind, Kind::Text | Kind::Hex),
        Family::AnyCasePattern(..) => matches!(kind, Kind::Text),
    })
}

/// Decimal or `0x` hex, with or without a minus sign, as decimal.
pub fn big_integer(text: &str) -> Option<String> {
    let (sign, digits) = text.trim().strip_prefix('-').map_or(("", text.trim()), |digits| ("-", digits));
    let (digits, radix) = digits.strip_prefix("0x").or(digits.strip_prefix("0X")).map_or((digits, 10), |hex| (hex, 16));
    let plain = !digits.is_empty() && digits.chars().all(|c| c.is_digit(radix));
    Some(format!("{sign}{}", U512::from_str_radix(digits, radix.into()).ok().filter(|_| plain)?))
}

/// JSON has one kind of number, so `1.0` is an integer too.
pub fn integer(value: &Value) -> Option<i64> {
    let Value::Number(number) = value else { return None };
    number.as_i64().or_else(|| {
        number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 9e15).map(|float| float as i64)
    })
}

/// `value` as a parameter to compare `column` with.
pub fn parameter(column: &Column, value: &Value) -> Result<Json, Failure> {
    let label = |label: &str| match column.kind {
        Kind::Enum(enumeration) => {
            (enumeration.labels)().iter().any(|(known, _)| *known == label).then(|| label.into())
        }
        _ => None,
    };
    let parameter = match (column.kind, value) {
        (_, Value::Null) => Some(Json::Null),
        (_, Value::String(text)) if text.contains('\0') => {
            return Err(Failure::invalid("a value holds a NUL character"));
        }
        (Kind::Text, Value::String(text)) => Some(text.as_str().into()),
        (Kind::Hex, Value::String(text)) => Some(match text.to_lowercase().strip_prefix("0x") {
            Some(digits) if digits.len() % 2 == 1 => format!("0x0{digits}").into(),
            _ => text.to_lowercase().into(),
        }),
        (Kind::BigInt, Value::String(text)) => big_integer(text).map(Json::from),
        (Kind::Int | Kind::BigInt, number) => integer(number).map(Json::from),
        (Kind::Boolean, Value::Boolean(flag)) => Some((*flag).into()),
        (_, Value::Enum(name)) => label(name),
        (_, Value::String(text)) => label(text),
        _ => None,
    };
    parameter.ok_or_else(|| {
        Failure::invalid(format!("{:.80} is not a valid value for \"{}\"", value.to_string(), column.field))
    })
}

/// An `Int` may be out of its column's range, and must then match nothing.
pub fn cast(column: &Column) -> &'static str {
    if matches!(column.kind, Kind::Int) { "::bigint" } else { "" }
}

impl Statement {
    /// The conditions of `filter` on the rows of `alias`.
    pub fn filter(&mut self, table: &Table, alias: &str, filter: &Value) -> Result<Vec<String>, Failure> {
        let entries = match filter {
            Value::Null => return Ok(Vec::new()),
            Value::Object(entries) => entries,
            _ => return Err(Failure::invalid(format!("a {}Filter must be an object", table.name))),
        };
        let mut conditions = Vec::new();
        for (key, value) in entries {
            self.count_condition()?;
            if key != "AND" && key != "OR" {
                conditions.extend(self.condition(table, alias, key, value)?);
                continue;
            }
            let mut members = Vec::new();
            for member in as_list(value) {
                let inner = self.filter(table, alias, member)?;
                members.extend((!inner.is_empty()).then(|| inner.join(" and ")));
            }
            conditions.extend(
                (!members.is_empty())
                    .then(|| format!("({})", members.join(if key == "OR" { " or " } else { " and " }))),
            );
        }
        Ok(conditions)
    }

    fn condition(&mut self, table: &Table, alias: &str, key: &str, value: &Value) -> Result<Option<String>, Failure> {
        let (field, suffix) = key.split_at(key.find('_').unwrap_or(key.len()));
        let found = table
            .column(field)
            .and_then(|column| Some((column, operators(column.kind).find(|operator| operator.suffix == suffix)?)));
        let (column, operator) =
            found.ok_or_else(|| Failure::invalid(format!("{}Filter has no key \"{key:.80}\"", table.name)))?;
        let (name, sql, cast) = (format!("{alias}.{}", column.sql), operator.sql, cast(column));
        Ok(Some(match (operator.family, value) {
            (Family::Equality, Value::Null) => format!("{name} is {}null", if suffix.is_empty() { "" } else { "not " }),
            (Family::Equality | Family::Order, _) => {
                format!("{name} {sql} {}{cast}", self.bind(parameter(column, value)?)?)
            }
            (_, Value::Null) => return Ok(None),
            (Family::List, _) => {
                let items = as_list(value).iter().map(|item| parameter(column, item)).collect::<Result<_, _>>()?;
                format!(
                    "{name} {sql}({}{cast}{})",
                    self.bind(Json::Array(items))?,
                    if cast.is_empty() { "" } else { "[]" }
                )
            }
            (Family::Pattern(before, after) | Family::AnyCasePattern(before, after), _) => {
                let text = parameter(&Column { kind: Kind::Text, ..column.clone() }, value)?;
                format!(
                    "{name} {sql} {}",
                    self.bind(format!("{before}{}{after}", text.as_str().unwrap_or_default()).into())?
                )
            }
        }))
    }
}

/// A single value stands for a list of one.
fn as_list(value: &Value) -> &[Value] {
    if let Value::List(items) = value { items } else { std::slice::from_ref(value) }
}
