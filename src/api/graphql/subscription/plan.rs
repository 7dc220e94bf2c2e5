//! What a subscription asks for.

use async_graphql::{Request, Value};

use crate::{
    api::{
        graphql::{
            error::Failure,
            parse::{Document, Operation, integer, parameter},
            plan::{Budget, Condition, Fields, Planned, Planning, conditions},
        },
        schema::{TABLES, Table},
    },
    domain::ids::{BlockNumber, ChainId},
};

pub const CHANGES_AT_ONCE: u64 = 50;

pub enum ChangePart {
    Item(Fields<Planned>),
    Deleted,
    Stamp,
    TypeName,
}

pub struct Plan {
    pub key: String,
    pub table: &'static Table,
    pub parts: Fields<ChangePart>,
    pub conditions: Vec<Condition<'static>>,
    pub since: Option<BlockNumber>,
    pub only_chain: Option<ChainId>,
}

impl Plan {
    pub fn of(request: &Request, document: &Document) -> Result<Self, Failure> {
        let (operation, mut budget) = (Operation::new(document, &request.variables)?, Budget::default());
        let (root, not_one) = (operation.root()?, || Failure::invalid("a subscription selects exactly one field"));
        let [field] = &root[..] else { return Err(not_one()) };
        let table = TABLES.iter().find(|table| table.plural == field.name).ok_or_else(not_one)?;

        let (mut planning, mut parts) = (Planning { operation: &operation, budget: &mut budget }, Fields::new());
        for part in operation.inside(field)? {
            let planned = match part.name {
                "item" => ChangePart::Item(planning.fields(&part, table, CHANGES_AT_ONCE)?),
                "deleted" => ChangePart::Deleted,
                "updatedAtBlock" => ChangePart::Stamp,
                _ => ChangePart::TypeName,
            };
            parts.push((part.key.into(), planned));
        }
        budget.check_rows()?;

        let mut filter = operation.argument(field, "where")?.unwrap_or_default();
        let (mut from_filter, mut only_chain) = (None, None);
        if let Value::Object(keys) = &mut filter {
            // A filter on the stamp says where to start. A withdrawn row still has its old stamp, so it must not be applied.
            from_filter = keys.shift_remove("updatedAtBlock_gte").filter(|since| *since != Value::Null);
            only_chain = keys.get("chainId").and_then(integer).and_then(|id| id.try_into().ok()).map(ChainId);
        }
        let block = |(since, column)| {
            let digits = parameter(column, &since)?.to_string();
            digits.trim_matches('"').parse().map_err(|_| Failure::invalid("\"since\" must be a block number"))
        };
        let since = operation.argument(field, "since")?.or(from_filter).zip(table.column("updatedAtBlock"));
        let (since, conditions) = (since.map(block).transpose()?, conditions(table, &filter, &mut budget)?);
        Ok(Self { key: field.key.into(), table, parts, conditions, since, only_chain })
    }
}
