//! Runs a query.

use std::time::Instant;

use async_graphql::{Request, Response, ServerError, Value, Variables, parser::types::OperationType};

use super::{
    error::Failure,
    parse::{Document, Operation, Selected},
    plan::{self, LimitUsage, Planned, Planning, Size},
    render::Renderer,
    sql::{Fields, Slots, Statement, bounded},
};
use crate::{
    api::{
        Api, ApiError, limits,
        load::{COMMITS, MemoryPermit, QUICK, Weight},
        probes,
        schema::TABLES,
    },
    store::DbError,
};

/// A query nested deeper than this gets a lower limit on size, because Postgres copies values at each level.
const FULL_SIZE_DEPTH: usize = 4;

pub enum GraphqlResponse {
    /// Nothing but introspection was asked for.
    Schema(Response),
    Data(Data),
}

pub struct Data {
    /// The caller's `start`, followed by `data` as JSON text.
    pub json: String,
    /// The errors of single fields.
    pub errors: Vec<ServerError>,
    pub permit: MemoryPermit,
    /// The [`COMMITS`] fingerprint at which the data was read. `None` if the response must not be cached.
    pub commits: Option<String>,
}

/// Runs a fixed query on behalf of a REST route, and returns its `data`.
pub(in crate::api) async fn ask(
    api: &Api,
    query: &str,
    variables: serde_json::Value,
) -> Result<serde_json::Value, ApiError> {
    let request = Request::new(query).variables(Variables::from_json(variables));
    let answer = async { execute(api, &request, &*api.state.graphql.document(&request).await?, "").await };
    match answer.await {
        Ok(GraphqlResponse::Data(data)) => serde_json::from_str(&data.json).map_err(|_| ApiError::Internal),
        Ok(GraphqlResponse::Schema(_)) => Err(ApiError::Internal),
        Err(Failure::Server(error)) => Err(error),
        Err(failure) => Err(ApiError::Refused(failure.into_errors().into_iter().map(|error| error.message).collect())),
    }
}

pub async fn execute(
    api: &Api,
    request: &Request,
    document: &Document,
    start: &str,
) -> Result<GraphqlResponse, Failure> {
    if document.operation.ty != OperationType::Query {
        return Err(Failure::bad_request("a subscription needs a WebSocket, at this same address"));
    }
    let operation = Operation::new(document, &request.variables)?;
    let root = operation.root()?;
    let mut introspected = Value::Null;
    if root.iter().any(is_introspection) {
        let response = api.state.graphql.introspect(request, document).await;
        if root.iter().all(is_introspection) {
            return Ok(GraphqlResponse::Schema(response));
        }
        introspected = response.data;
    }
    let mut planned = plan(api, &operation, &root, &introspected).await?;
    // A top-level page is not nullable, so if it fails the whole of `data` is null.
    let failed = planned.extract_if(.., |(_, field)| matches!(field, Planned::Failed(..))).next();
    let has_failed = failed.is_some();
    let planned = failed.map_or(planned, |failed| vec![failed]);

    let (size, mut slots) = (Size::of(&planned), Slots::default());
    let is_light = size.bytes <= limits::LIGHT_ANSWER_BYTES as u64;
    let mut statement = Statement::new(1, !is_light);
    let fields = statement.select_all(planned, "", &mut slots);
    if slots.is_empty() {
        let mut renderer = Renderer::new(start, limits::ANSWER_BYTES);
        renderer.row(&fields, "[]")?;
        let json = if has_failed { format!("{start}null") } else { renderer.json };
        let permit = api.state.budget.reserve(json.len())?;
        return Ok(GraphqlResponse::Data(Data { json, errors: renderer.errors, permit, commits: None }));
    }
    let sql = format!("select {}, ({COMMITS})", bounded(&slots.sql(), "$1::bigint"));
    let query = Query { api, sql, statement, fields, size, start };
    let mut data = query.run(if is_light { Weight::Light } else { Weight::Unknown }).await?;
    // Don't cache a response with `_meta`, which was read by a separate statement.
    data.commits.take_if(|_| root.iter().any(|field| field.name == "_meta"));
    Ok(GraphqlResponse::Data(data))
}

fn is_introspection(field: &Selected<'_>) -> bool {
    matches!(field.name, "__schema" | "__type")
}

async fn plan<'a>(
    api: &Api,
    operation: &Operation<'a>,
    root: &[Selected<'a>],
    introspected: &Value,
) -> Result<plan::Fields<Planned>, Failure> {
    let (mut planning, mut fields) = (Planning { operation, usage: &mut LimitUsage::default() }, Vec::new());
    for field in root {
        let planned = if let Some(table) = TABLES.iter().find(|table| table.plural == field.name) {
            planning.page(field, table, None, 1)?
        } else if let Some(table) = TABLES.iter().find(|table| table.name == field.name) {
            planning.row_by_key(field, table)?
        } else if field.name == "lookup" {
            planning.lookup(field)?
        } else if field.name == "_meta" {
            let status = serde_json::to_string(&probes::status_of(api).await?)?;
            let value =
                |name| if name == "status" { Planned::Constant(status.clone()) } else { Planned::type_name("Meta") };
            Planned::Group(operation.inside(field)?.iter().map(|inner| (inner.key.into(), value(inner.name))).collect())
        } else if let (true, Value::Object(answers)) = (is_introspection(field), introspected) {
            Planned::Constant(serde_json::to_string(&answers.get(field.key))?)
        } else {
            Planned::type_name("Query")
        };
        fields.push((field.key.into(), planned));
    }
    planning.usage.check_rows().map(|()| fields)
}

struct Query<'a> {
    api: &'a Api,
    sql: String,
    statement: Statement,
    fields: Fields,
    size: Size,
    start: &'a str,
}

impl Query<'_> {
    /// Runs the query with a small limit on size first, and as a heavy one only if it exceeds that. Most queries that
    /// could be large are not.
    async fn run(&self, weight: Weight) -> Result<Data, Failure> {
        let (recent, identity) = (&self.api.state.recent, (&self.sql, self.statement.values()));
        if !recent.is_heavy(identity) {
            match self.attempt(weight, limits::LIGHT_ANSWER_BYTES).await {
                Err(Failure::TooLarge) => recent.set_heavy(identity, true),
                outcome => return outcome.map(|(data, _)| data),
            }
        }
        let most_bytes = limits::ANSWER_BYTES / self.size.depth.div_ceil(FULL_SIZE_DEPTH).max(1);
        let (data, was_quick) = self.attempt(Weight::Heavy, most_bytes).await?;
        recent.set_heavy(identity, !was_quick || data.json.len() > limits::LIGHT_ANSWER_BYTES);
        Ok(data)
    }

    /// Runs the statement once. Also returns whether it was quick.
    async fn attempt(&self, weight: Weight, most_bytes: usize) -> Result<(Data, bool), Failure> {
        let state = &self.api.state;
        let mut slot = state.query_slots.take(weight).await?;
        let mut permit = state.budget.reserve(if weight == Weight::Heavy { most_bytes } else { 0 })?;
        let (connection, params) = (self.api.db.connection().await?, self.statement.params(&[&most_bytes]));
        let started = Instant::now();
        let (rows, _) = slot.run(connection.query_once(&self.sql, &params)).await.ok_or(Failure::TooLarge)??;
        let was_quick = started.elapsed() < QUICK;

        let row = rows.first().ok_or(ApiError::Internal)?;
        let mut renderer = Renderer::new(self.start, most_bytes);
        renderer.row(&self.fields, row.try_get::<_, Option<_>>(0).map_err(DbError::from)?.ok_or(Failure::TooLarge)?)?;
        permit.resize(renderer.json.len())?;
        let commits = row.try_get(1).map_err(DbError::from)?;
        Ok((Data { json: renderer.json, errors: renderer.errors, permit, commits }, was_quick))
    }
}
