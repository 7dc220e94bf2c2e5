//! SQL over HTTP, as `@ponder/client` speaks it.

mod run;
mod vet;

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use actix_web::{
    HttpResponse,
    http::header::{CACHE_CONTROL, ContentEncoding},
    web,
};
use futures_util::{StreamExt, stream};
use run::Statement;
use serde::Deserialize;
use tokio::{
    sync::{OwnedSemaphorePermit, watch},
    time::{sleep, timeout},
};

use super::{Api, ApiError, limits, probes};

/// A live query runs at most this often, however fast commits come.
const LIVE_SPACING: Duration = Duration::from_millis(100);
/// Writing is the only way to learn that a client has gone. Clients ignore comments.
const HEARTBEAT: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
pub struct Query {
    sql: Option<String>,
}

impl Query {
    fn statement(&self) -> Result<Statement, ApiError> {
        Statement::read(self.sql.as_deref().ok_or_else(|| ApiError::Refused("the sql parameter is missing".into()))?)
    }
}

async fn run_in_turn(api: &Api, statement: &Statement) -> Result<String, ApiError> {
    let busy = || ApiError::Full("over the limit on SQL statements at once: the others are still running".into());
    let turns = async { (api.sql_turns.acquire().await, api.state.sql_turns.acquire().await) };
    let _turns = timeout(limits::SQL_QUEUE_WAIT, turns).await.map_err(|_| busy())?;
    statement.run(&api.sql_db).await
}

pub async fn db(api: web::Data<Api>, query: web::Query<Query>) -> Result<HttpResponse, ApiError> {
    Ok(HttpResponse::Ok().content_type("application/json").body(run_in_turn(&api, &query.statement()?).await?))
}

pub async fn live(api: web::Data<Api>, query: web::Query<Query>) -> Result<HttpResponse, ApiError> {
    let statement = query.statement()?;
    probes::require_ready(&api).await?;
    let full = |_| ApiError::Full(format!("over the limit on live streams, which is {}", limits::SQL_STREAMS));
    let place = api.state.sql_streams.clone().try_acquire_owned().map_err(full)?;
    let commits = api.state.feed.rows.subscribe();
    let first = run_in_turn(&api, &statement).await?;

    let mut closing = api.state.closing.subscribe();
    let live = Live { sent: fingerprint(&first), api, statement, commits, _place: place };
    let later = stream::unfold(live, async |mut live| Some((live.next().await?, live)));
    let events = stream::iter([event(&first)])
        .chain(later)
        .take_until(async move { drop(closing.wait_for(|closing| *closing).await) });
    Ok(HttpResponse::Ok()
        .content_type("text/event-stream")
        .insert_header((CACHE_CONTROL, "no-cache"))
        // Compression would hold events back.
        .insert_header(ContentEncoding::Identity)
        .streaming(events.map(|text| Ok::<_, ApiError>(web::Bytes::from(text)))))
}

struct Live {
    api: web::Data<Api>,
    statement: Statement,
    commits: watch::Receiver<()>,
    sent: u64,
    _place: OwnedSemaphorePermit,
}

impl Live {
    /// `None` ends the stream, when the statement no longer runs.
    async fn next(&mut self) -> Option<String> {
        let due = tokio::time::Instant::now() + HEARTBEAT;
        while tokio::time::timeout_at(due, self.commits.changed()).await.is_ok() && tokio::time::Instant::now() < due {
            match run_in_turn(&self.api, &self.statement).await {
                Ok(answer) if std::mem::replace(&mut self.sent, fingerprint(&answer)) != self.sent => {
                    return Some(event(&answer));
                }
                Ok(_) => {}
                Err(ApiError::Unavailable | ApiError::Full(_)) => self.commits.mark_changed(),
                Err(_) => return None,
            }
            sleep(LIVE_SPACING).await;
        }
        // A change that came just at the deadline has been marked as seen.
        self.commits.mark_changed();
        Some(":\n\n".into())
    }
}

fn event(answer: &str) -> String {
    format!("data: {answer}\n\n")
}

fn fingerprint(answer: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    answer.hash(&mut hasher);
    hasher.finish()
}
