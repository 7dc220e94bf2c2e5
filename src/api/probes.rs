//! `/ready`, `/readyz` and `/status`.

mod readiness;

use std::{sync::atomic::Ordering, time::Duration};

use actix_web::{HttpResponse, web};
pub(super) use readiness::Reason;
pub use readiness::why_not_ready;
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::{Api, ApiError, text};
use crate::{
    VERSION,
    store::{
        DbError,
        read::status::{self, ChainStatus},
        schema,
    },
};

/// Stays under the one second that a load balancer's probe usually waits.
const DATABASE_PATIENCE: Duration = Duration::from_millis(700);

/// `/status`. The versions go in each chain's entry, because clients take every top-level key for a chain's name.
pub async fn status(api: web::Data<Api>) -> Result<HttpResponse, ApiError> {
    let mut chains = status_of(&api).await?;
    for chain in chains.values_mut() {
        chain["version"] = VERSION.into();
        chain["storedFormat"] = schema::version().into();
    }
    Ok(HttpResponse::Ok().json(chains))
}

pub(super) async fn status_of(api: &Api) -> Result<Map<String, Value>, DbError> {
    let entry = |chain: ChainStatus| {
        let head = chain.view.head?;
        Some((
            chain.name,
            json!({ "id": chain.chain_id, "block": { "number": head.number, "timestamp": head.timestamp } }),
        ))
    };
    Ok(status::chains(&api.db, &api.state.chain_ids()).await?.into_iter().filter_map(entry).collect())
}

pub async fn ready(api: web::Data<Api>) -> Result<HttpResponse, ApiError> {
    require_ready(&api).await?;
    // If the database is down, keep the last result, so that an outage does not take every process out of service.
    if let Ok(Ok(reasons)) = timeout(DATABASE_PATIENCE, readiness::reindexes(&api.state, &api.db)).await {
        *api.state.reindexes.lock() = reasons;
    }
    refuse_if_any(&api.state.reindexes.lock())?;
    Ok(text(HttpResponse::Ok(), ""))
}

/// Fails until every chain has been indexed once. After that it always passes, without a query.
pub(super) async fn require_ready(api: &Api) -> Result<(), ApiError> {
    if api.state.was_ready.load(Ordering::Relaxed) {
        return Ok(());
    }
    refuse_if_any(&readiness::why_not_indexed(&api.state, &api.db).await?)
}

pub async fn readyz(api: web::Data<Api>) -> Result<HttpResponse, ApiError> {
    let chains = status::chains(&api.db, &api.state.chain_ids()).await?;
    refuse_if_any(&why_not_ready(&api.state, &api.db, &chains).await?)?;
    Ok(text(HttpResponse::Ok(), ""))
}

fn refuse_if_any(reasons: &[Reason]) -> Result<(), ApiError> {
    let lines: Vec<_> = reasons.iter().map(Reason::to_string).collect();
    if lines.is_empty() { Ok(()) } else { Err(ApiError::NotReady(lines.join("\n"))) }
}
