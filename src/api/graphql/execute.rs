//! Runs a query.

use async_graphql::{Request, Response, ServerError, Value, parser::types::OperationType};

use super::{
    error::Failure,
    parse::{Document, Operation, Selected},
    render::{Renderer, too_large},
    sql::{Fields, Planner, Shape, Slots, Statement, bounded, type_name},
};
use crate::{
    api::{Api, limits, probes},
    store::{DbError, Sql, tables::TABLES},
};

pub enum Answer {
    /// Nothing but introspection was asked for.
    Schema(Response),
    /// `data` as JSON text, and the errors of single fields.
    Data(String, Vec<ServerError>),
}

pub async fn execute(api: &Api, request: &Request, document: &Document) -> Result<Answer, Failure> {
    if document.operation.ty != OperationType::Query {
        return Err(Failure::bad_request("a subscription needs a WebSocket, at this same address"));
    }
    let mut planner =
        Planner { operation: Operation::new(document, &request.variables)?, statement: Statement::default() };
    let root = planner.operation.root()?;
    let is_introspection = |field: &Selected<'_>| matches!(field.name, "__schema" | "__type");
    let mut introspected = Value::Null;
    if root.iter().any(is_introspection) {
        let response = api.state.graphql.introspect(request, document).await;
        if root.iter().all(is_introspection) {
            return Ok(Answer::Schema(response));
        }
        introspected = response.data;
    }

    let (mut slots, mut fields, mut reads_tables) = (Slots::default(), Fields::new(), false);
    for field in &root {
        let shape = if let Some(table) = TABLES.iter().find(|table| table.plural == field.name) {
            let planned = planner.plan().page(field, table, None, 1)?;
            planner.statement.select(planned, "", &mut slots)
        } else if let Some(table) = TABLES.iter().find(|table| table.name == field.name) {
            let planned = planner.plan().row_by_key(field, table)?;
            planner.statement.select(planned, "", &mut slots)
        } else if field.name == "_meta" {
            let status = serde_json::to_string(&probes::status_of(api).await?)?;
            let value = |name| Shape::Constant(if name == "status" { status.clone() } else { type_name("Meta") });
            Shape::Inline(
                planner.operation.inside(field)?.iter().map(|inner| (inner.key.into(), value(inner.name))).collect(),
            )
        } else if let (true, Value::Object(answers)) = (is_introspection(field), &introspected) {
            Shape::Constant(serde_json::to_string(&answers.get(field.key))?)
        } else {
            Shape::Constant(type_name("Query"))
        };
        reads_tables |= matches!(shape, Shape::Row(..) | Shape::Page(..));
        if matches!(shape, Shape::Failed(..)) {
            // A top-level page cannot be null, so its failure takes all of `data` with it.
            let alone = vec![(field.key.to_owned(), shape)];
            let mut renderer = Renderer::default();
            renderer.row(&alone, "[]")?;
            return Ok(Answer::Data("null".into(), renderer.errors));
        }
        fields.push((field.key.into(), shape));
    }

    let mut renderer = Renderer::default();
    if reads_tables {
        let sql = format!("select {}", bounded(&slots.sql(), limits::ANSWER_BYTES));
        let (rows, _) = api.db.query(&sql, &planner.statement.params()).await?;
        let row: Option<&str> = rows.first().map(|row| row.try_get(0)).transpose().map_err(DbError::from)?.flatten();
        renderer.row(&fields, row.ok_or_else(too_large)?)?;
    } else {
        renderer.row(&fields, "[]")?;
    }
    Ok(Answer::Data(renderer.json, renderer.errors))
}
