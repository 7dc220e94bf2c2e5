//! `summary` and `lookup` for clients that do not speak GraphQL. Each is a fixed query, with sentences added.

mod shapes;
mod text;

use actix_web::{HttpRequest, web};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use shapes::{FLASH_LOAN_FIELDS, FRAGMENTS, FoundFlashLoan, FoundGenerator, GeneratorSummary, Lookup};

use super::{RestError, parameters::Parameters};
use crate::{
    api::{Api, ApiError, graphql::ask, limits, load::Weight},
    domain::{
        ids::{ChainId, EventId},
        lookup::terms,
    },
    store::DbError,
};

fn read<T: DeserializeOwned>(answer: &Value) -> Result<T, ApiError> {
    Ok(T::deserialize(answer).map_err(DbError::from)?)
}

/// The `fields` of one generator, which may use the `fragments`.
pub(super) async fn select(
    api: &Api,
    id: &EventId,
    chain: Option<ChainId>,
    fields: &str,
    fragments: &str,
) -> Result<Value, ApiError> {
    let query = format!(
        "query ($where: programmaticOrderFilter) {{
             found: programmaticOrders(where: $where, limit: 1) {{ items {{ {fields} }} }}
         }} {fragments}"
    );
    let filter = json!({ "eventId": id, "chainId_in": chain.map(|chain| [chain]) });
    let found = ask(api, &query, json!({ "where": filter })).await?.pointer_mut("/found/items/0").map(Value::take);
    found.ok_or_else(|| ApiError::NotFound("there is no generator with this id".into()))
}

/// Fails if there is no such generator, or if it is not on the chain that was named.
pub(super) async fn chain_of(api: &Api, id: &EventId, chain: Option<ChainId>) -> Result<ChainId, ApiError> {
    read(&select(api, id, chain, "chainId", "").await?["chainId"])
}

async fn add_text(api: &Api, generators: &mut [FoundGenerator], loans: &mut [FoundFlashLoan]) -> Result<(), ApiError> {
    let context =
        api.state.query_slots.run(Weight::Light, || text::Context::load(&api.db, generators, loans)).await??;
    generators.iter_mut().for_each(|generator| generator.text = context.generator_text(generator));
    loans.iter_mut().for_each(|loan| loan.text = context.flash_loan_text(loan));
    Ok(())
}

/// Sum a generator up
///
/// Gives its `state`, its sentences, and the fields of GraphQL's `summary`: tokens, parts, times, amounts, prices and fees.
#[utoipa::path(
    get, path = "/generator/{eventId}/summary", tag = "Generators",
    params(("eventId" = String, Path, description = "The generator's id."), ("chainId" = Option<u32>, Query, minimum = 1, description = "Its chain.")),
    responses(
        (status = 200, description = "The summary.", body = GeneratorSummary),
        (status = 400, description = "A parameter is not valid."),
        (status = 404, description = "There is no such generator."),
    )
)]
pub(super) async fn summary(
    api: web::Data<Api>,
    request: HttpRequest,
    id: web::Path<String>,
) -> Result<web::Json<GeneratorSummary>, RestError> {
    let (id, chain) = Parameters::generator(&request, &id)?;
    let mut found = [read(&select(&api, &id, chain, "...Generator", FRAGMENTS).await?)?];
    add_text(&api, &mut found, &mut []).await?;
    let [FoundGenerator { summary, state, state_is_estimate, text, .. }] = found;
    let summary = summary.ok_or_else(|| ApiError::Busy("its summary is being worked out after an upgrade".into()))?;
    Ok(web::Json(GeneratorSummary { summary, state, state_is_estimate, text }))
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
        (status = 200, description = "Both lists.", body = Lookup),
        (status = 400, description = "The text has no known form."),
    )
)]
pub(super) async fn lookup(api: web::Data<Api>, request: HttpRequest) -> Result<web::Json<Lookup>, RestError> {
    let mut parameters = Parameters::of(&request);
    let text = parameters.text("text").unwrap_or_default();
    let (limit, offset) =
        (parameters.integer("limit", 1, limits::PAGE as u32), parameters.integer("offset", 0, u32::MAX));
    let known = terms(&text).map_or_else(|error| parameters.fault("text", "invalid_string", error.to_string()), Some);
    parameters.finish(known)?;
    let query = format!(
        "query ($text: String!, $limit: Int, $offset: Int) {{ lookup(text: $text) {{
             generators(limit: $limit, offset: $offset) {{ totalCount items {{ ...Generator }} }}
             flashLoanOrders(limit: $limit, offset: $offset) {{ totalCount items {{ {FLASH_LOAN_FIELDS} }} }}
         }} }} {FRAGMENTS}"
    );
    let answer = ask(&api, &query, json!({ "text": text, "limit": limit, "offset": offset })).await?;
    let mut found: Lookup = read(&answer["lookup"])?;
    add_text(&api, &mut found.generators.items, &mut found.flash_loan_orders.items).await?;
    Ok(web::Json(found))
}
