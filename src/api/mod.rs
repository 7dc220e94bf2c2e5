//! The HTTP server. It reads Postgres through pools of its own, so no actor's trouble reaches it.

mod admin;
mod clients;
mod csv;
mod error;
mod graphql;
mod limits;
mod load;
mod metrics;
mod middleware;
mod pages;
mod probes;
mod progress;
mod rest;
pub mod schema;
mod sql;
mod state;

use std::{net::TcpListener, sync::Arc};

use actix_web::{
    App, HttpResponse, HttpServer, Route,
    dev::Server,
    guard,
    middleware::{Compress, NormalizePath, from_fn},
    web,
};
use error::ApiError;
pub use probes::why_not_ready;
pub use progress::Progress;
pub use state::State;
use tokio::sync::{OnceCell, Semaphore};

use crate::store::{Db, Role};

const MOST_WORKERS: usize = 4;
/// The most connections that one worker takes from the pools that all workers share.
const QUERY_CONNECTIONS: usize = 16;
const SQL_CONNECTIONS: usize = 2;
const FEED_CONNECTIONS: usize = 2;
/// The time that requests get to finish at a shutdown. It is longer than any one statement may run.
const SHUTDOWN_SECONDS: u64 = 20;

/// One worker thread's state.
struct Api {
    state: Arc<State>,
    db: Db,
    sql_db: Db,
    sql_turns: Semaphore,
    sql_catalog: OnceCell<sql::Catalog>,
    feed_db: Db,
    commits: load::Commits,
}

impl Api {
    fn new(state: Arc<State>) -> Self {
        let pool = |role, size| state.database.pool(role, size).failing_fast(state.feed.hung.subscribe());
        Self {
            db: pool(Role::Api, QUERY_CONNECTIONS),
            sql_db: pool(Role::Sql, SQL_CONNECTIONS),
            sql_turns: Semaphore::new(SQL_CONNECTIONS),
            sql_catalog: OnceCell::new(),
            feed_db: pool(Role::Feed, FEED_CONNECTIONS),
            commits: load::Commits::default(),
            state,
        }
    }
}

pub fn serve(listener: TcpListener, state: Arc<State>) -> std::io::Result<Server> {
    // Have the kernel close a connection whose peer accepts no data for this long. Connections inherit the option.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&listener).set_tcp_user_timeout(Some(6 * limits::SLOW_READER))?;
    let app = move || {
        App::new()
            .app_data(web::Data::new(Api::new(state.clone())))
            .configure(routes)
            .default_service(web::to(async || text(HttpResponse::NotFound(), "404 Not Found")))
            .wrap(Compress::default())
            .wrap(from_fn(clients::limit))
            .wrap(from_fn(middleware::cors_and_metrics))
            .wrap(NormalizePath::trim())
    };
    let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_WORKERS);
    let server =
        HttpServer::new(app).workers(workers).disable_signals().shutdown_timeout(SHUTDOWN_SECONDS).tcp_nodelay(true);
    // Without half-closed connections, a stream ends as soon as its client hangs up.
    Ok(server.h1_allow_half_closed(false).keep_alive(limits::KEEP_ALIVE).listen(listener)?.run())
}

fn routes(app: &mut web::ServiceConfig) {
    for path in ["/", "/graphql"] {
        app.route(path, read().to(graphql::get)).route(path, web::post().to(graphql::post));
    }
    app.route("/health", read().to(async || text(HttpResponse::Ok(), "")))
        .route("/healthz", read().to(async || web::Json(serde_json::json!({ "status": "ok" }))))
        .route("/ready", read().to(probes::ready))
        .route("/readyz", read().to(probes::readyz))
        .route("/status", read().to(probes::status))
        .route("/metrics", read().to(metrics::scrape))
        .configure(sql::routes)
        .configure(pages::routes)
        .configure(rest::routes)
        .configure(admin::routes);
}

fn read() -> Route {
    web::route().guard(guard::Any(guard::Get()).or(guard::Head()))
}

fn text(mut response: actix_web::HttpResponseBuilder, body: impl Into<String>) -> HttpResponse {
    response.content_type("text/plain; charset=UTF-8").body(body.into())
}
