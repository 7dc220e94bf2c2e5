//! What a subscription asks for.

use async_graphql::{Request, Value};

use crate::{
    api::{
        graphql::{
            dispatch::ROUTING_FIELDS,
            error::Failure,
            parse::{Document, Operation, parameter},
            plan::{Condition, Fields, LimitUsage, Planned, Planning, conditions},
        },
        schema::{TABLES, Table},
    },
    domain::ids::{BlockNumber, ChainId},
};

pub const CHANGES_AT_ONCE: u64 = 50;

pub enum ChangePart {
    Item(Fields<Planned>),
    Deleted,
    Matches,
    Stamp,
    TypeName,
}

pub struct Plan {
    pub key: String,
    pub table: &'static Table,
    pub parts: Fields<ChangePart>,
    /// A row that fails these is never sent.
    pub conditions: Vec<Condition<'static>>,
    /// The conditions that a row can stop meeting. Empty unless the subscriber selects `matches`.
    pub watched: Vec<Condition<'static>>,
    pub since: Option<BlockNumber>,
    pub only_chain: Option<ChainId>,
}

impl Plan {
    pub fn of(request: &Request, document: &Document) -> Result<Self, Failure> {
        let (operation, mut usage) = (Operation::new(document, &request.variables)?, LimitUsage::default());
        let (root, not_one) = (operation.root()?, || Failure::invalid("a subscription selects exactly one field"));
        let [field] = &root[..] else { return Err(not_one()) };
        let table = TABLES.iter().find(|table| table.plural == field.name).ok_or_else(not_one)?;

        let (mut planning, mut parts) = (Planning { operation: &operation, usage: &mut usage }, Fields::new());
        for part in operation.inside(field)? {
            let planned = match part.name {
                "item" => ChangePart::Item(planning.fields(&part, table, CHANGES_AT_ONCE)?),
                "deleted" => ChangePart::Deleted,
                "matches" => ChangePart::Matches,
                "updatedAtBlock" => ChangePart::Stamp,
                _ => ChangePart::TypeName,
            };
            parts.push((part.key.into(), planned));
        }
        usage.check_rows()?;

        let mut filter = operation.argument(field, "where")?.unwrap_or_default();
        let mut from_filter = None;
        if let Value::Object(keys) = &mut filter {
            // Treat a filter on the stamp as `since`. As a condition it would hide deletions, because a deleted row
            // keeps its old stamp.
            from_filter = keys.shift_remove("updatedAtBlock_gte").filter(|since| *since != Value::Null);
        }
        let block = |(since, column)| {
            let digits = parameter(column, &since)?.to_string();
            digits.trim_matches('"').parse().map_err(|_| Failure::invalid("\"since\" must be a block number"))
        };
        let since = operation.argument(field, "since")?.or(from_filter).zip(table.column("updatedAtBlock"));
        let since = since.map(block).transpose()?;

        let all = flattened(conditions(table, &filter, &mut usage)?);
        let only_chain = all.iter().find_map(named_chain);
        let selects_matches = parts.iter().any(|(_, part)| matches!(part, ChangePart::Matches));
        let (conditions, watched) = all.into_iter().partition(|condition| !selects_matches || is_fixed(condition));
        Ok(Self { key: field.key.into(), table, parts, conditions, watched, since, only_chain })
    }
}

/// Takes the conditions out of each `AND`.
fn flattened(conditions: Vec<Condition<'_>>) -> Vec<Condition<'_>> {
    let members =
        |condition| if let Condition::All(members) = condition { flattened(members) } else { vec![condition] };
    conditions.into_iter().flat_map(members).collect()
}

fn named_chain(condition: &Condition<'_>) -> Option<ChainId> {
    let Condition::Compare(column, operator, value) = condition else { return None };
    let id = match (column.field, operator.suffix, value.as_array().map(Vec::as_slice)) {
        ("chainId", "", _) => value,
        ("chainId", "_in", Some([only])) => only,
        _ => return None,
    };
    serde_json::from_value(id.clone()).ok()
}

/// Whether the condition is only about a row's identity, owner or tokens. We assume that a row never stops meeting
/// those.
fn is_fixed(condition: &Condition<'_>) -> bool {
    match condition {
        Condition::Compare(column, ..) => column.field == "chainId" || ROUTING_FIELDS.contains(&column.field),
        Condition::All(members) | Condition::Any(members) => members.iter().all(is_fixed),
        _ => false,
    }
}
