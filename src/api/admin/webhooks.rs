//! The routes by which an operator manages webhooks.

use actix_web::{
    HttpRequest, HttpResponse, Result,
    error::{ErrorBadRequest, ErrorConflict},
    web,
};
use alloy::primitives::Address;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use super::authorise;
use crate::{
    api::{Api, ApiError, schema::EVENT_KIND},
    domain::{ids::ChainId, ledger::ChangeKind},
    store::{
        Db, Role,
        webhooks::{self, EditError, MOST_OWNERS, NewWebhook, WebhookId},
    },
    webhook,
};

/// Room for the most owners.
const BODY_BYTES: usize = 64 << 20;

pub fn routes(app: &mut web::ServiceConfig) {
    app.service(web::resource("/admin/webhooks").get(list).post(create))
        .service(web::resource("/admin/webhooks/{id}").get(show).patch(edit).delete(delete));
}

impl From<EditError> for ApiError {
    fn from(error: EditError) -> Self {
        match error {
            EditError::Unknown => Self::NotFound(error.to_string()),
            EditError::Unfiltered | EditError::OverLimit(..) => Self::Refused(error.to_string()),
            EditError::Database(error) => error.into(),
        }
    }
}

fn database(api: &Api, request: &HttpRequest) -> Result<Db> {
    authorise(api, request)?;
    api.state.supervision.as_ref().ok_or_else(|| ErrorConflict("this process only serves: ask one that indexes"))?;
    Ok(api.state.database.pool(Role::Indexer, 1))
}

async fn read<T: DeserializeOwned>(body: web::Payload) -> Result<T> {
    let too_large =
        |_| ErrorBadRequest(format!("over the limit on the body's size, which is {} MiB", BODY_BYTES >> 20));
    let body = body.to_bytes_limited(BODY_BYTES).await.map_err(too_large)??;
    serde_json::from_slice(&body).map_err(|error| ErrorBadRequest(format!("the body cannot be read: {error:.300}")))
}

fn owners(texts: &[String]) -> Result<Vec<Address>> {
    if texts.len() > MOST_OWNERS {
        return Err(ApiError::from(EditError::OverLimit("a webhook's owners", MOST_OWNERS as u64)).into());
    }
    let address = |text: &String| {
        text.trim()
            .parse()
            .map_err(|_| ErrorBadRequest(format!("the owner \"{text:.100}\" is not 0x and 40 hex digits")))
    };
    let mut owners = texts.iter().map(address).collect::<Result<Vec<Address>>>()?;
    // Rows in the order of their index are written several times as fast.
    owners.sort_unstable();
    Ok(owners)
}

fn kind(text: &String) -> Result<ChangeKind> {
    let known = serde_json::from_value(json!(text)).ok().filter(|kind: &ChangeKind| !kind.is_withdrawal());
    known.ok_or_else(|| {
        let kinds = Vec::from_iter((EVENT_KIND.labels)().into_iter().map(|(label, _)| label)).join(", ");
        ErrorBadRequest(format!("the kind \"{text:.100}\" is none of {kinds}"))
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Creation {
    url: String,
    owners: Option<Vec<String>>,
    chain_ids: Option<Vec<ChainId>>,
    kinds: Option<Vec<String>>,
}

async fn create(api: web::Data<Api>, request: HttpRequest, body: web::Payload) -> Result<HttpResponse> {
    let (db, settings) = (database(&api, &request)?, api.state.settings());
    let given: Creation = read(body).await?;
    let (allows_private, bad_url) =
        (api.state.first_settings.webhooks_allow_private, |why| ErrorBadRequest(format!("the url is refused: {why}")));
    let url = webhook::check_url(given.url.trim(), allows_private).map_err(bad_url)?;
    if let Some(id) = given.chain_ids.iter().flatten().find(|id| settings.chains.iter().all(|chain| chain.id != **id)) {
        return Err(ErrorBadRequest(format!("the chainIds hold {id}, which is no known chain")));
    }
    for (name, length) in
        [("chainIds", given.chain_ids.as_ref().map(Vec::len)), ("kinds", given.kinds.as_ref().map(Vec::len))]
    {
        if length == Some(0) {
            return Err(ErrorBadRequest(format!(
                "the {name} are empty, so nothing would be sent: leave them out to get all"
            )));
        }
    }
    let kinds = given.kinds.map(|kinds| kinds.iter().map(kind).collect()).transpose()?;
    let owners = given.owners.as_deref().map(owners).transpose()?;
    if !allows_private {
        webhook::check_host(&url).await.map_err(bad_url)?;
    }
    let (id, secret) = webhook::credentials().map_err(|_| ApiError::Internal)?;
    let new = NewWebhook { id, url: url.into(), secret, chain_ids: given.chain_ids, kinds, owners };
    webhooks::create(&db, &new).await.map_err(ApiError::from)?;
    tracing::info!(id = %new.id, "an operator has added a webhook");
    Ok(HttpResponse::Ok().json(json!({ "id": new.id, "secret": new.secret })))
}

async fn list(api: web::Data<Api>, request: HttpRequest) -> Result<HttpResponse> {
    Ok(HttpResponse::Ok().json(webhooks::list(&database(&api, &request)?, None).await.map_err(ApiError::from)?))
}

/// No id that we make holds a NUL, which Postgres would refuse.
fn id_in(path: &str) -> WebhookId {
    WebhookId(path.replace('\0', " "))
}

async fn show(api: web::Data<Api>, request: HttpRequest, id: web::Path<String>) -> Result<HttpResponse> {
    let mut found = webhooks::list(&database(&api, &request)?, Some(&id_in(&id))).await.map_err(ApiError::from)?;
    Ok(HttpResponse::Ok().json(found.pop().ok_or(ApiError::from(EditError::Unknown))?))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Edit {
    #[serde(alias = "add")]
    add_owners: Vec<String>,
    #[serde(alias = "remove")]
    remove_owners: Vec<String>,
    active: Option<bool>,
}

async fn edit(
    api: web::Data<Api>,
    request: HttpRequest,
    id: web::Path<String>,
    body: web::Payload,
) -> Result<HttpResponse> {
    let db = database(&api, &request)?;
    let Edit { add_owners, remove_owners, active } = read(body).await?;
    webhooks::edit(&db, &id_in(&id), &owners(&add_owners)?, &owners(&remove_owners)?, active)
        .await
        .map_err(ApiError::from)?;
    show(api, request, id).await
}

async fn delete(api: web::Data<Api>, request: HttpRequest, id: web::Path<String>) -> Result<HttpResponse> {
    let id = id_in(&id);
    webhooks::delete(&database(&api, &request)?, &id).await.map_err(ApiError::from)?;
    tracing::info!(%id, "an operator has deleted a webhook");
    Ok(HttpResponse::Ok().json(json!({ "id": id, "result": "deleted" })))
}
