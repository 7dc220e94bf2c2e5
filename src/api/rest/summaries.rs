//! The REST routes that count things.

use std::collections::BTreeMap;

use actix_web::{HttpRequest, web};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{RestError, parameters::Parameters};
use crate::{
    actors::ActorReport,
    api::{Api, load::Weight},
    store::{
        Sql,
        read::status::{self, ChainStatus},
    },
};

/// A generator's discrete orders by status. Candidates are not counted.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all(serialize = "camelCase"))]
#[schema(rename_all = "camelCase")]
pub(super) struct ExecutionSummary {
    generator_id: String,
    chain_id: u32,
    total_parts: u64,
    filled_parts: u64,
    open_parts: u64,
    unfilled_parts: u64,
    expired_parts: u64,
    cancelled_parts: u64,
}

/// Count a generator's orders by status
///
/// It counts only parts that were posted or are over. For all of them, with amounts and prices, use `summary`.
#[utoipa::path(
    get, path = "/generator/{eventId}/execution-summary", tag = "Generators",
    params(("eventId" = String, Path, description = "The generator's id."), ("chainId" = u32, Query, minimum = 1, description = "Its chain.")),
    responses(
        (status = 200, description = "The counts, all 0 for an unknown generator.", body = ExecutionSummary),
        (status = 400, description = "A parameter is not valid."),
    )
)]
pub(super) async fn execution_summary(
    api: web::Data<Api>,
    request: HttpRequest,
    id: web::Path<String>,
) -> Result<web::Json<ExecutionSummary>, RestError> {
    let mut parameters = Parameters::of(&request);
    parameters.event_id(&id);
    let chain = parameters.required_chain();
    let chain = parameters.finish(chain)?;
    let query = "select $2::text as generator_id, $1::integer as chain_id, count(*) as total_parts,
                        count(*) filter (where status = 'fulfilled') as filled_parts,
                        count(*) filter (where status = 'open') as open_parts,
                        count(*) filter (where status = 'unfilled') as unfilled_parts,
                        count(*) filter (where status = 'expired') as expired_parts,
                        count(*) filter (where status = 'cancelled') as cancelled_parts
                 from discrete_order where chain_id = $1 and conditional_order_generator_id = $2";
    let count = async || api.db.row(query, &[&chain, &*id]).await;
    Ok(web::Json(api.state.query_slots.run(Weight::Light, count).await??))
}

/// How much of a chain's history is indexed.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct SyncProgress {
    total_blocks: u64,
    processed_blocks: u64,
    /// Rounded down to one decimal.
    historical_blocks_fetched_pct: f64,
    is_realtime: bool,
    is_complete: bool,
}

/// Show how far each chain's backfill has got
#[utoipa::path(
    get, path = "/sync-progress", tag = "Indexer",
    responses((status = 200, description = "The progress, by the chain's name.", body = BTreeMap<String, SyncProgress>))
)]
pub(super) async fn sync_progress(api: web::Data<Api>) -> Result<web::Json<BTreeMap<String, SyncProgress>>, RestError> {
    let progress = |chain: ChainStatus| {
        let ((done, total), indexed) = (chain.progress(), chain.is_indexed());
        let percent = (done * 1_000).checked_div(total).unwrap_or(1_000) as f64 / 10.0;
        let progress = SyncProgress {
            total_blocks: total,
            processed_blocks: done,
            historical_blocks_fetched_pct: percent,
            is_realtime: indexed,
            is_complete: indexed,
        };
        chain.view.head.map(|_| (chain.name, progress))
    };
    Ok(web::Json(status::chains(&api.db, &api.state.chain_ids()).await?.into_iter().filter_map(progress).collect()))
}

/// List this process's actors
#[utoipa::path(
    get, path = "/actors", tag = "Indexer",
    responses((status = 200, description = "Every actor. A process that only serves has none.", body = Vec<ActorReport>))
)]
pub(super) async fn actors(api: web::Data<Api>) -> web::Json<Vec<ActorReport>> {
    web::Json(api.state.actors.reports())
}
