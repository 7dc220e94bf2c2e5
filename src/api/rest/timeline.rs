//! A generator's events as sentences, a page at a time.

use actix_web::{HttpRequest, web};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    RestError,
    labels::{ObstacleKind, TimelineKind},
    parameters::Parameters,
    wallet::chain_of,
};
use crate::{
    api::{Api, limits, load::Weight},
    domain::{
        ids::ChainId,
        ledger::ChangeKind,
        wording::{PartRun, PostingFacts, event_text, posting_text, run_text},
    },
    store::{
        DbError,
        read::{
            labels::TokenLabels,
            timeline::{self, Entry},
        },
    },
};

const DEFAULT_LIMIT: u32 = 40;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Timeline {
    /// The number of entries in the whole timeline. It is 0 if this page is empty.
    total_count: u64,
    /// Newest first.
    items: Vec<TimelineEntry>,
}

/// One event, a run of parts that expired or were cancelled in the same way, or a run of like attempts to post one order.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct TimelineEntry {
    /// Its place in the timeline, from 1 for the oldest. Give the last one of a page as `before` for the next page.
    position: u64,
    #[schema(value_type = TimelineKind)]
    kind: &'static str,
    #[schema(example = "Part 3 sold 200 WXDAI for 410.5 COW.")]
    text: String,
    /// Unix seconds, for a run those of its last part. Null for a trade whose block's time is not known yet.
    timestamp: Option<u64>,
    /// True if nobody saw it happen, so that it may have happened at another time.
    timestamp_is_estimate: bool,
    /// True if it no longer holds, as after a reorg.
    is_retracted: bool,
    /// The kind of obstacle, if it tells of one.
    #[schema(value_type = Option<ObstacleKind>)]
    obstacle_kind: Option<String>,
    /// The order that it tells of. Null for a run of parts.
    order_uid: Option<String>,
    tx_hash: Option<String>,
}

/// Tell a generator's story
///
/// Unlike GraphQL's `events`, it also covers the time before indexing began.
#[utoipa::path(
    get, path = "/generator/{eventId}/timeline", tag = "Generators",
    params(
        ("eventId" = String, Path, description = "The generator's id."),
        ("chainId" = Option<u32>, Query, minimum = 1, description = "Its chain."),
        ("before" = Option<u32>, Query, minimum = 1, description = "Gives only entries before this position."),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "At most this many entries. 40 unless given."),
    ),
    responses(
        (status = 200, description = "A page of the timeline.", body = Timeline),
        (status = 400, description = "A parameter is not valid."),
        (status = 404, description = "There is no such generator."),
    )
)]
pub(super) async fn timeline(
    api: web::Data<Api>,
    request: HttpRequest,
    id: web::Path<String>,
) -> Result<web::Json<Timeline>, RestError> {
    let mut parameters = Parameters::of(&request);
    let (id, chain) = (parameters.event_id(&id), parameters.chain());
    let before = parameters.integer("before", 1, u32::MAX).unwrap_or(u32::MAX);
    let limit = parameters.integer("limit", 1, limits::PAGE as u32).unwrap_or(DEFAULT_LIMIT);
    let id = parameters.finish(id)?;
    let chain = chain_of(&api, &id, chain).await?;
    let load = async || {
        let entries = timeline::entries(&api.db, &id, before.into(), limit).await?;
        let tokens = entries.iter().flat_map(|entry| [entry.sell_token, entry.buy_token]).flatten();
        let labels = TokenLabels::load(&api.db, Vec::from_iter(tokens.map(|token| (chain, token)))).await?;
        Ok::<_, DbError>((entries, labels))
    };
    let (entries, labels) = api.state.query_slots.run(Weight::Unknown, load).await??;
    Ok(web::Json(Timeline {
        total_count: entries.first().map_or(0, |entry| entry.total),
        items: entries.iter().map(|entry| tell(entry, chain, &labels)).collect(),
    }))
}

fn tell(entry: &Entry, chain: ChainId, labels: &TokenLabels) -> TimelineEntry {
    let (kind, parts, mut data) = (entry.kind, entry.parts, entry.data.clone());
    // An entry that is made from a row has no detail yet.
    if let Some(shortfall) = entry.shortfall.as_ref().filter(|it| data["cause"] == <&str>::from(it.kind)) {
        data["detail"] = shortfall.detail.as_str().into();
    }
    let data = &data;
    let text = match (kind, parts) {
        (None, _) => PostingFacts::deserialize(data).map(|facts| posting_text(&facts, parts)).unwrap_or_default(),
        (Some(kind), 1) => event_text(kind, data, &labels.pair(chain, entry.sell_token, entry.buy_token)),
        (Some(kind), _) => run_text(kind, data, PartRun { parts, numbers: entry.first_part.zip(entry.last_part) }),
    };
    let was_noticed_late = kind == Some(ChangeKind::ObstacleOpened) && data["sinceIsEstimate"] == true;
    TimelineEntry {
        position: entry.position,
        kind: kind.map_or("posting", Into::into),
        text,
        timestamp: entry.timestamp.map(|time| time.0),
        timestamp_is_estimate: data["endedAtIsEstimate"] == true || was_noticed_late,
        is_retracted: entry.is_retracted,
        obstacle_kind: data["kind"].as_str().map(String::from),
        order_uid: entry.order_uid.filter(|_| parts == 1 || kind.is_none()).map(|uid| uid.to_string()),
        tx_hash: entry.tx_hash.map(|hash| hash.to_string()),
    }
}
