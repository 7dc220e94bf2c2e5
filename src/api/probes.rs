//! `/ready`, `/readyz` and `/status`.

use std::sync::atomic::Ordering;

use actix_web::{HttpResponse, web};
use serde_json::{Map, Value, json};

use super::{Api, State, Trouble, text};
use crate::{
    domain::ids::Timestamp,
    store::{
        Db, DbError,
        status::{self, ChainStatus},
    },
};

pub async fn status(api: web::Data<Api>) -> Result<HttpResponse, Trouble> {
    Ok(HttpResponse::Ok().json(status_of(&api).await?))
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

pub async fn ready(api: web::Data<Api>) -> Result<HttpResponse, Trouble> {
    require_ready(&api).await?;
    Ok(text(HttpResponse::Ok(), ""))
}

pub(super) async fn require_ready(api: &Api) -> Result<(), Trouble> {
    if api.state.was_ready.load(Ordering::Relaxed) {
        return Ok(());
    }
    let chains = status::chains(&api.db, &api.state.chain_ids()).await?;
    refuse_if_any(unindexed(&api.state, &chains))
}

pub async fn readyz(api: web::Data<Api>) -> Result<HttpResponse, Trouble> {
    let chains = status::chains(&api.db, &api.state.chain_ids()).await?;
    refuse_if_any(why_not_ready(&api.state, &api.db, &chains).await?)?;
    Ok(text(HttpResponse::Ok(), ""))
}

fn refuse_if_any(reasons: Vec<String>) -> Result<(), Trouble> {
    if reasons.is_empty() { Ok(()) } else { Err(Trouble::Full(reasons.join("\n"))) }
}

/// A line for each chain whose events are not all indexed.
fn unindexed(state: &State, chains: &[ChainStatus]) -> Vec<String> {
    let (settings, was_ready) = (state.settings(), state.was_ready.load(Ordering::Relaxed));
    let unknown = settings.active_chains().filter(|config| chains.iter().all(|chain| chain.chain_id != config.id));
    let mut reasons: Vec<_> = unknown.map(|config| format!("{}: indexing has not begun", config.name)).collect();
    if chains.is_empty() && reasons.is_empty() {
        reasons.push("no chain has been indexed yet".into());
    }
    for chain in chains {
        // What this process is about to index may be long out of date, and look complete.
        let leads = state.supervision.is_some() && !chain.paused && !state.roster.is_standby(&chain.name);
        let heard = was_ready || !leads || chain.heard_since(state.started_at);
        let up_to = chain.view.head.map(|head| if was_ready { chain.view.history_end().number } else { head.number });
        match up_to.filter(|_| heard) {
            None => reasons.push(format!("{}: waiting for a first block from its RPC endpoint", chain.name)),
            Some(up_to) if !chain.view.coverage.is_complete(up_to, |_| true) => {
                let (done, total) = chain.progress();
                reasons.push(format!("{}: history is being indexed, {done} of {total} blocks", chain.name));
            }
            Some(_) => {}
        }
    }
    if reasons.is_empty() {
        state.was_ready.store(true, Ordering::Relaxed);
    }
    reasons
}

/// Each line starts with the name of its chain.
pub async fn why_not_ready(state: &State, db: &Db, chains: &[ChainStatus]) -> Result<Vec<String>, DbError> {
    let (settings, mut reasons) = (state.settings(), unindexed(state, chains));
    for chain in chains {
        let Some(head) = chain.view.head else { continue };
        let config = settings.chains.iter().find(|config| config.id == chain.chain_id);
        let (age, limit) =
            (Timestamp::now().since(head.timestamp), config.map_or(settings.max_lag, |config| config.max_lag));
        if age > limit {
            let (name, paused) = (&chain.name, if chain.paused { ", and it is paused" } else { "" });
            reasons.push(format!(
                "{name}: its newest block, {}, is {} s old and the limit is {} s{paused}",
                head.number,
                age.as_secs(),
                limit.as_secs()
            ));
        }
        if chain.view.coverage.is_complete(chain.view.history_end().number, |_| true) {
            reasons.extend(
                status::waiting(db, chain).await?.describe().map(|waiting| format!("{}: {waiting}", chain.name)),
            );
        }
    }
    Ok(reasons)
}
