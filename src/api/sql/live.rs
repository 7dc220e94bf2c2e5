//! `/sql/live`: a statement's rows, at once and after each change.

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
use tokio::{
    sync::{OwnedSemaphorePermit, watch},
    time::{Instant, sleep, timeout_at},
};

use super::{Format, Query, Statement, run_in_turn};
use crate::api::{
    Api, ApiError, limits,
    load::{ResponseBody, paced},
    probes,
};

/// A live query runs at most this often, however fast commits come.
const SPACING: Duration = Duration::from_millis(100);
/// Writing is the only way to learn that a client has gone. Clients ignore comments.
const HEARTBEAT: Duration = Duration::from_secs(15);

pub async fn live(api: web::Data<Api>, query: web::Query<Query>) -> Result<HttpResponse, ApiError> {
    let statement = query.statement(&api).await?;
    probes::require_ready(&api).await?;
    let full = |_| ApiError::Busy(format!("over the limit on live streams, which is {}", limits::SQL_STREAMS));
    let place = api.state.sql_streams.clone().try_acquire_owned().map_err(full)?;
    let commits = api.state.feed.rows.subscribe();
    let first = run_in_turn(&api, &statement, Format::Event).await?;

    let mut closing = api.state.closing.subscribe();
    let live = Live { sent: fingerprint(&first), api, statement, commits, _place: place };
    let later = stream::unfold(live, async |mut live| Some((live.next().await?, live)));
    let events =
        stream::iter([first]).chain(later).take_until(async move { drop(closing.wait_for(|closing| *closing).await) });
    Ok(HttpResponse::Ok()
        .content_type("text/event-stream")
        .insert_header((CACHE_CONTROL, "no-cache"))
        // Compression would hold events back.
        .insert_header(ContentEncoding::Identity)
        .streaming(paced(events.map(Ok))))
}

struct Live {
    api: web::Data<Api>,
    statement: Statement,
    commits: watch::Receiver<()>,
    sent: u64,
    _place: OwnedSemaphorePermit,
}

impl Live {
    /// Waits for the next event. Returns `None`, which ends the stream, if the statement now fails.
    async fn next(&mut self) -> Option<ResponseBody> {
        let due = Instant::now() + HEARTBEAT;
        while Instant::now() < due && timeout_at(due, self.commits.changed()).await.is_ok() {
            match run_in_turn(&self.api, &self.statement, Format::Event).await {
                Ok(event) if std::mem::replace(&mut self.sent, fingerprint(&event)) != self.sent => return Some(event),
                Ok(_) => {}
                Err(ApiError::Unavailable | ApiError::Busy(_)) => self.commits.mark_changed(),
                Err(_) => return None,
            }
            sleep(SPACING).await;
        }
        ResponseBody::new(&self.api.state.budget, ":\n\n").ok()
    }
}

fn fingerprint(event: &ResponseBody) -> u64 {
    let mut hasher = DefaultHasher::new();
    event.bytes.hash(&mut hasher);
    hasher.finish()
}
