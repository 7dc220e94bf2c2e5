//! Reads a `where` object.

use async_graphql::Value;
use serde_json::Value as Json;

use super::usage::LimitUsage;
use crate::{
    api::{
        graphql::{
            error::Failure,
            parse::{Family, Operator, operators, parameter},
        },
        schema::{Column, Kind, Table},
    },
    domain::lookup::Term,
};

#[derive(Clone)]
pub enum Condition<'t> {
    IsNull(&'t Column),
    IsNotNull(&'t Column),
    Compare(&'t Column, &'static Operator, Json),
    /// The rows of this table that `lookup` finds.
    NamedBy(&'t Table, Vec<Term>),
    /// `AND`. The list is never empty.
    All(Vec<Self>),
    /// `OR`. The list is never empty.
    Any(Vec<Self>),
}

/// Reads a filter as a list of conditions, all of which a row must meet.
pub fn conditions<'t>(table: &'t Table, filter: &Value, usage: &mut LimitUsage) -> Result<Vec<Condition<'t>>, Failure> {
    let entries = match filter {
        Value::Null => return Ok(Vec::new()),
        Value::Object(entries) => entries,
        _ => return Err(Failure::invalid(format!("a {}Filter must be an object", table.name))),
    };
    let mut all = Vec::new();
    for (key, value) in entries {
        usage.count_condition()?;
        let group = match key.as_str() {
            "AND" => Condition::All,
            "OR" => Condition::Any,
            _ => {
                all.extend(comparison(table, key, value, usage)?);
                continue;
            }
        };
        let mut members = Vec::new();
        for member in as_list(value) {
            let inner = conditions(table, member, usage)?;
            members.extend((!inner.is_empty()).then_some(Condition::All(inner)));
        }
        all.extend((!members.is_empty()).then(|| group(members)));
    }
    Ok(all)
}

fn comparison<'t>(
    table: &'t Table,
    key: &str,
    value: &Value,
    usage: &mut LimitUsage,
) -> Result<Option<Condition<'t>>, Failure> {
    let (field, suffix) = key.split_at(key.find('_').unwrap_or(key.len()));
    let found = table
        .column(field)
        .and_then(|column| Some((column, operators(column.kind).find(|operator| operator.suffix == suffix)?)));
    let (column, operator) =
        found.ok_or_else(|| Failure::invalid(format!("{}Filter has no key \"{key:.80}\"", table.name)))?;
    let operand = match (operator.family, value) {
        (Family::Equality, Value::Null) if suffix.is_empty() => return Ok(Some(Condition::IsNull(column))),
        (Family::Equality, Value::Null) => return Ok(Some(Condition::IsNotNull(column))),
        (Family::Equality | Family::Order, _) => parameter(column, value)?,
        (_, Value::Null) => return Ok(None),
        (Family::List, _) => as_list(value).iter().map(|item| parameter(column, item)).collect::<Result<_, _>>()?,
        (Family::Pattern(before, after) | Family::AnyCasePattern(before, after), _) => {
            let text = parameter(&Column { kind: Kind::Text, ..column.clone() }, value)?;
            format!("{before}{}{after}", text.as_str().unwrap_or_default()).into()
        }
    };
    Ok(Some(Condition::Compare(column, operator, usage.count_value(operand)?)))
}

/// A single value stands for a list of one.
fn as_list(value: &Value) -> &[Value] {
    if let Value::List(items) = value { items } else { std::slice::from_ref(value) }
}
