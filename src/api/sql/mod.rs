//! SQL over HTTP: as `@ponder/client` speaks it, and as a plain statement.
//!
//! Anyone can send a statement, so it passes three stages before it runs. `vet` holds it to a small grammar. `resolve`
//! checks every name, and measures the statement as Postgres will expand it. `confine` adds checks on the sizes of the
//! values that it builds.

mod catalog;
mod coerce;
mod confine;
mod constants;
mod cost;
mod expression;
mod live;
mod resolve;
mod run;
mod scope;
mod syntax;
mod vet;

use actix_web::{HttpMessage, HttpRequest, HttpResponse, http::header::ACCEPT, web};
pub(super) use catalog::Catalog;
use run::{Format, Statement, Unvetted};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Api, ApiError, csv, limits, load::ResponseBody, read};
use crate::api::schema::{Column, Kind, Table, sql_tables};

pub fn routes(app: &mut web::ServiceConfig) {
    app.route("/sql/db", read().to(db)).route("/sql/live", read().to(live::live));
    for path in ["/sql", "/sql/tables"] {
        app.route(path, read().to(tables));
    }
    for path in ["/sql", "/sql/db"] {
        app.route(path, web::post().to(plain));
    }
}

#[derive(Deserialize)]
struct Query {
    sql: Option<String>,
    format: Option<Format>,
}

impl Query {
    async fn statement(&self, api: &Api) -> Result<Statement, ApiError> {
        require_enabled(api)?;
        let missing = || ApiError::Refused("the sql parameter is missing".into());
        let unvetted = Unvetted::from_envelope(self.sql.as_deref().ok_or_else(missing)?)?;
        Statement::new(unvetted, catalog(api).await?)
    }
}

async fn catalog(api: &Api) -> Result<&Catalog, ApiError> {
    Ok(api.sql_catalog.get_or_try_init(|| Catalog::load(&api.db)).await?)
}

fn require_enabled(api: &Api) -> Result<(), ApiError> {
    let off = || ApiError::NotFound("/sql is turned off here, by SQL_ENABLED".into());
    api.state.settings().access.sql_enabled.then_some(()).ok_or_else(off)
}

async fn run_in_turn(api: &Api, statement: &Statement, format: Format) -> Result<ResponseBody, ApiError> {
    let busy = || ApiError::Busy("over the limit on SQL statements at once: the others are still running".into());
    let turns = async { (api.sql_turns.acquire().await, api.state.sql_turns.acquire().await) };
    let _turns = timeout(limits::SQL_QUEUE_WAIT, turns).await.map_err(|_| busy())?;
    statement.run(&api.sql_db, format, api.state.budget.reserve(0)?).await
}

async fn answer(api: &Api, statement: &Statement, format: Format) -> Result<HttpResponse, ApiError> {
    let body = run_in_turn(api, statement, format).await?.into_body();
    Ok(HttpResponse::Ok()
        .content_type(if format == Format::Csv { csv::CONTENT_TYPE } else { "application/json" })
        .body(body))
}

async fn db(api: web::Data<Api>, query: web::Query<Query>) -> Result<HttpResponse, ApiError> {
    answer(&api, &query.statement(&api).await?, query.format.unwrap_or(Format::Json)).await
}

/// The body is the statement itself, or JSON with `sql` and `params`.
async fn plain(
    api: web::Data<Api>,
    request: HttpRequest,
    query: web::Query<Query>,
    body: web::Payload,
) -> Result<HttpResponse, ApiError> {
    require_enabled(&api)?;
    let too_large = |_| format!("over the limit on a request's body size, which is {} KiB", limits::BODY_BYTES >> 10);
    let body = body.to_bytes_limited(limits::BODY_BYTES).await.map_err(too_large);
    let body = body.and_then(|body| body.map_err(|error| error.to_string())).map_err(ApiError::Refused)?;
    let unvetted = match request.content_type() {
        "application/json" => serde_json::from_slice(&body).map_err(|error| {
            ApiError::Refused(format!(
                "JSON must be {{\"sql\":…,\"params\":[…]}}, or send the statement as text: {error}"
            ))
        })?,
        _ => Unvetted { sql: String::from_utf8_lossy(&body).trim_start_matches('\u{feff}').into(), params: None },
    };
    let wants_csv = request.headers().get(ACCEPT).is_some_and(|accept| accept.as_bytes().starts_with(b"text/csv"));
    let format = query.format.unwrap_or(if wants_csv { Format::Csv } else { Format::Json });
    answer(&api, &Statement::new(unvetted, catalog(&api).await?)?, format).await
}

async fn tables(api: web::Data<Api>) -> Result<web::Json<Value>, ApiError> {
    require_enabled(&api)?;
    let column = |column: &Column| {
        let (kind, labels) = match column.kind {
            Kind::Text | Kind::Hex | Kind::Uid => ("text", None),
            Kind::Int => ("integer", None),
            Kind::BigInt | Kind::Amount => ("numeric", None),
            Kind::Time => ("timestamptz", None),
            Kind::Boolean => ("boolean", None),
            Kind::Json => ("json", None),
            Kind::Enum(labels) => ("enum", Some(Vec::from_iter((labels.labels)().into_iter().map(|(label, _)| label)))),
        };
        json!({ "name": column.sql, "type": kind, "values": labels, "nullable": column.nullable, "description": column.doc })
    };
    let table = |table: &Table| json!({ "name": table.sql, "description": table.doc, "columns": Value::from_iter(table.columns.iter().map(column)) });
    Ok(web::Json(json!({ "tables": Value::from_iter(sql_tables().map(table)) })))
}
