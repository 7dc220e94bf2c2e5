//! `summary` and `lookup` for clients that do not speak GraphQL. Each is a fixed query.

use actix_web::{HttpRequest, web};
use serde_json::{Value, json};

use super::{RestError, parameters::Parameters};
use crate::{
    api::{Api, ApiError, graphql::ask, limits},
    domain::{
        ids::{ChainId, EventId},
        lookup::terms,
    },
};

const SUMMARY: &str = "summary {
    sellToken { address symbol name decimals } buyToken { address symbol name decimals }
    totalParts filledParts expiredParts cancelledParts remainingParts currentPart nextPartAt startsAt endsAt
    sellAmount minBuyAmount executedSellAmount executedBuyAmount filledFraction limitPrice averagePrice surplus
    fees { token amount } appCode
}";

/// The `fields` of one generator.
pub(super) async fn generator(
    api: &Api,
    id: &EventId,
    chain: Option<ChainId>,
    fields: &str,
) -> Result<Value, ApiError> {
    let query = format!(
        "query ($where: conditionalOrderGeneratorFilter) {{
             found: conditionalOrderGenerators(where: $where, limit: 1) {{ items {{ {fields} }} }}
         }}"
    );
    let filter = json!({ "eventId": id, "chainId_in": chain.map(|chain| [chain]) });
    let found = ask(api, &query, json!({ "where": filter })).await?.pointer_mut("/found/items/0").map(Value::take);
    found.ok_or_else(|| ApiError::NotFound("there is no generator with this id".into()))
}

/// Sum a generator up
///
/// Gives its `state`, and the fields of GraphQL's `summary`: tokens, parts, times, amounts, prices, surplus and fees.
#[utoipa::path(
    get, path = "/generator/{eventId}/summary", tag = "Generators",
    params(("eventId" = String, Path, description = "The generator's id."), ("chainId" = Option<u32>, Query, minimum = 1, description = "Its chain.")),
    responses(
        (status = 200, description = "The summary.", body = Object),
        (status = 400, description = "A parameter is not valid."),
        (status = 404, description = "There is no such generator."),
    )
)]
pub(super) async fn summary(
    api: web::Data<Api>,
    request: HttpRequest,
    id: web::Path<String>,
) -> Result<web::Json<Value>, RestError> {
    let (id, chain) = Parameters::generator(&request, &id)?;
    let mut found = generator(&api, &id, chain, &format!("state {SUMMARY}")).await?;
    let mut summary = Some(found["summary"].take()).filter(Value::is_object);
    summary.iter_mut().for_each(|summary| summary["state"] = found["state"].take());
    Ok(web::Json(summary.ok_or_else(|| ApiError::Busy("its summary is being worked out after an upgrade".into()))?))
}

/// Find the orders that some text names
///
/// Searches all chains, and gives `generators` and `flashLoanOrders`, each with `totalCount` and `items`, newest first.
#[utoipa::path(
    get, path = "/lookup", tag = "Orders",
    params(
        ("text" = String, Query, description = "An address, a transaction hash, an order UID, a params hash or an event id, in any case or in a URL."),
        ("limit" = Option<u32>, Query, minimum = 1, maximum = 1000, description = "At most this many of each list. 50 unless given."),
        ("offset" = Option<u32>, Query, description = "Skips this many of each list."),
    ),
    responses(
        (status = 200, description = "Both lists.", body = Object),
        (status = 400, description = "The text has no known form."),
    )
)]
pub(super) async fn lookup(api: web::Data<Api>, request: HttpRequest) -> Result<web::Json<Value>, RestError> {
    let mut parameters = Parameters::of(&request);
    let text = parameters.text("text").unwrap_or_default();
    let (limit, offset) =
        (parameters.integer("limit", 1, limits::PAGE as u32), parameters.integer("offset", 0, u32::MAX));
    let known = terms(&text).map_or_else(|error| parameters.fault("text", "invalid_string", error.to_string()), Some);
    parameters.finish(known)?;
    let query = format!(
        "query ($text: String!, $limit: Int, $offset: Int) {{ lookup(text: $text) {{
             generators(limit: $limit, offset: $offset) {{ totalCount items {{
                 chainId eventId orderType status state owner resolvedOwner hash txHash creationDate endedAt {SUMMARY}
             }} }}
             flashLoanOrders(limit: $limit, offset: $offset) {{ totalCount items {{
                 chainId orderUid type owner adapter sellToken buyToken executedSellAmount executedBuyAmount txHash blockTimestamp
             }} }}
         }} }}"
    );
    Ok(web::Json(ask(&api, &query, json!({ "text": text, "limit": limit, "offset": offset })).await?["lookup"].take()))
}
