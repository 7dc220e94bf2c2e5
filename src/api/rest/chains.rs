//! Each chain's health, for `status` and the explorer.

use actix_web::web;
use serde::Serialize;
use utoipa::ToSchema;

use super::RestError;
use crate::{
    api::{Api, Progress, why_not_ready},
    clock,
    domain::{chain::blocks::Block, ids::ChainId},
    rpc,
    store::read::status,
};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Health {
    Live,
    /// History is being indexed.
    CatchingUp,
    /// No new block has come for a while.
    Stalled,
    /// Something keeps failing.
    Failing,
    Paused,
    /// No block has ever come.
    Unreached,
}

/// One chain, whether or not it has ever been reached.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ChainHealth {
    id: u32,
    name: String,
    health: Health,
    /// What `/readyz` says of it.
    reasons: Vec<String>,
    /// The newest block, its time, and its age in seconds.
    block: Option<u64>,
    timestamp: Option<u64>,
    age_seconds: Option<u64>,
    /// The RPC calls that this process made for it, as a mean over five minutes. Null if it has made none.
    rpc_calls_per_minute: Option<u64>,
    /// Null once history is indexed.
    progress: Option<Progress>,
    /// The same as a sentence.
    progress_text: Option<String>,
}

/// Show each chain's health, and what is left of its backfill
#[utoipa::path(get, path = "/chains", tag = "Indexer", responses((status = 200, description = "By chain id.", body = Vec<ChainHealth>)))]
pub(super) async fn chains(api: web::Data<Api>) -> Result<web::Json<Vec<ChainHealth>>, RestError> {
    let (settings, stored) = (api.state.settings(), status::chains(&api.db, &api.state.chain_ids()).await?);
    let reasons = why_not_ready(&api.state, &api.db, &stored).await?;
    let configured = settings.active_chains().map(|chain| (chain.id, &chain.name));
    let names = std::collections::BTreeMap::<ChainId, _>::from_iter(
        configured.chain(stored.iter().map(|it| (it.chain_id, &it.name))),
    );

    let mut chains = Vec::new();
    for (id, name) in names {
        let chain = stored.iter().find(|chain| chain.chain_id == id);
        let own = Vec::from_iter(reasons.iter().filter(|reason| reason.chain.as_ref() == Some(name)));
        let head: Option<Block> = chain.and_then(|chain| chain.view.head);
        let progress = match chain.filter(|_| !own.is_empty()) {
            Some(chain) => Progress::of(&api.state, &api.db, chain).await?,
            None => None,
        };
        let config = settings.chains.iter().find(|config| config.id == id);
        let health = match chain {
            Some(chain) if chain.paused => Health::Paused,
            _ if head.is_none() => Health::Unreached,
            _ if own.iter().any(|reason| reason.needs_operator) => Health::Failing,
            Some(chain) if chain.is_silent(clock::system_time(), config.map(|it| it.head_interval())) => {
                Health::Stalled
            }
            _ if head
                .is_some_and(|head| clock::age_of(head) > config.map_or(settings.max_lag, |it| it.allowed_lag())) =>
            {
                Health::Stalled
            }
            _ if own.is_empty() => Health::Live,
            _ => Health::CatchingUp,
        };
        chains.push(ChainHealth {
            id: id.0,
            name: name.clone(),
            health,
            reasons: own.iter().map(|reason| reason.text.clone()).collect(),
            block: head.map(|head| head.number.0),
            timestamp: head.map(|head| head.timestamp.0),
            age_seconds: head.map(|head| clock::age_of(head).as_secs()),
            rpc_calls_per_minute: rpc::calls_per_minute(id),
            progress_text: progress.as_ref().map(Progress::to_string),
            progress,
        });
    }
    Ok(web::Json(chains))
}
