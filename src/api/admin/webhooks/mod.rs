//! The routes by which an operator manages webhooks.

mod requests;

use std::time::Duration;

use actix_web::{
    HttpRequest, Result,
    error::ErrorConflict,
    web::{self, Data, Json, Path, Payload},
};
use requests::{AddWebhook, EditWebhook, NumberOrText, ReplayEvents, RotateSecret, SkipEvent, read};
use serde::Serialize;
use utoipa::{OpenApi, ToSchema};

use super::authorise;
use crate::{
    api::{Api, ApiError},
    clock,
    store::{
        Db, Role,
        webhooks::{
            WebhookId, queue,
            settings::{self, EditError, SkippedEvent},
            status::{self, WebhookStatus},
        },
    },
    webhook::{self, Message, WebhookClient},
};

const DEFAULT_OVERLAP_SECONDS: u32 = 86_400;

#[derive(OpenApi)]
#[openapi(paths(list, add, show, edit, delete, test, replay, skip, rotate_secret))]
pub struct Document;

pub fn routes(app: &mut web::ServiceConfig) {
    app.service(web::resource("/admin/webhooks").get(list).post(add))
        .service(web::resource("/admin/webhooks/{id}").get(show).patch(edit).delete(delete))
        .route("/admin/webhooks/{id}/test", web::post().to(test))
        .route("/admin/webhooks/{id}/replay", web::post().to(replay))
        .route("/admin/webhooks/{id}/skip", web::post().to(skip))
        .route("/admin/webhooks/{id}/rotate-secret", web::post().to(rotate_secret));
}

impl From<EditError> for ApiError {
    fn from(error: EditError) -> Self {
        match error {
            EditError::Unknown => Self::NotFound(error.to_string()),
            EditError::Database(error) => error.into(),
            _ => Self::Refused(error.to_string()),
        }
    }
}

/// Checks the admin token, and returns a database handle that may write.
fn database(api: &Api, request: &HttpRequest) -> Result<Db> {
    authorise(api, request)?;
    api.state.supervision.as_ref().ok_or_else(|| ErrorConflict("this process only serves: ask one that indexes"))?;
    Ok(api.state.database.pool(Role::Indexer, 1))
}

/// Replaces any NUL, which Postgres would refuse. No real id contains one, so the result is simply not found.
fn webhook_id(path: &str) -> WebhookId {
    WebhookId(path.replace('\0', " "))
}

async fn status_of(db: &Db, id: &WebhookId) -> Result<Json<WebhookStatus>> {
    let mut found = status::list(db, Some(id)).await.map_err(ApiError::from)?;
    Ok(Json(found.pop().ok_or(ApiError::from(EditError::Unknown))?))
}

/// The secret is not shown again.
#[derive(Serialize, ToSchema)]
struct WebhookSecret {
    id: String,
    secret: String,
}

/// Add a webhook
///
/// It gets the events from now on.
#[utoipa::path(
    post, path = "/admin/webhooks", operation_id = "addWebhook", request_body = AddWebhook,
    responses((status = 200, description = "Its id and its secret.", body = WebhookSecret))
)]
async fn add(api: Data<Api>, request: HttpRequest, body: Payload) -> Result<Json<WebhookSecret>> {
    let db = database(&api, &request)?;
    let new = read::<AddWebhook>(body).await?.check(&api).await?;
    settings::create(&db, &new).await.map_err(ApiError::from)?;
    tracing::info!(id = %new.id, "an operator has added a webhook");
    Ok(Json(WebhookSecret { id: new.id.0, secret: new.secret }))
}

/// List the webhooks
#[utoipa::path(
    get, path = "/admin/webhooks", operation_id = "listWebhooks",
    responses((status = 200, description = "All of them.", body = Vec<WebhookStatus>))
)]
async fn list(api: Data<Api>, request: HttpRequest) -> Result<Json<Vec<WebhookStatus>>> {
    Ok(Json(status::list(&database(&api, &request)?, None).await.map_err(ApiError::from)?))
}

/// Show a webhook
#[utoipa::path(
    get, path = "/admin/webhooks/{id}", operation_id = "showWebhook", params(("id" = String, Path)),
    responses((status = 200, description = "Its status.", body = WebhookStatus))
)]
async fn show(api: Data<Api>, request: HttpRequest, id: Path<String>) -> Result<Json<WebhookStatus>> {
    status_of(&database(&api, &request)?, &webhook_id(&id)).await
}

/// Change a webhook
#[utoipa::path(
    patch, path = "/admin/webhooks/{id}", operation_id = "editWebhook", params(("id" = String, Path)),
    request_body = EditWebhook, responses((status = 200, description = "Its new status.", body = WebhookStatus))
)]
async fn edit(api: Data<Api>, request: HttpRequest, id: Path<String>, body: Payload) -> Result<Json<WebhookStatus>> {
    let (db, id) = (database(&api, &request)?, webhook_id(&id));
    let edit = read::<EditWebhook>(body).await?.check(&api).await?;
    settings::edit(&db, &id, &edit).await.map_err(ApiError::from)?;
    status_of(&db, &id).await
}

#[derive(Serialize, ToSchema)]
struct DeletedWebhook {
    id: String,
    /// Always `deleted`.
    result: &'static str,
}

/// Delete a webhook
///
/// Its backlog is dropped.
#[utoipa::path(
    delete, path = "/admin/webhooks/{id}", operation_id = "deleteWebhook", params(("id" = String, Path)),
    responses((status = 200, description = "It is gone.", body = DeletedWebhook))
)]
async fn delete(api: Data<Api>, request: HttpRequest, id: Path<String>) -> Result<Json<DeletedWebhook>> {
    let id = webhook_id(&id);
    settings::delete(&database(&api, &request)?, &id).await.map_err(ApiError::from)?;
    tracing::info!(%id, "an operator has deleted a webhook");
    Ok(Json(DeletedWebhook { id: id.0, result: "deleted" }))
}

#[derive(Serialize, ToSchema)]
struct TestResult {
    delivered: bool,
    /// The receiver's HTTP status, if it answered.
    status: Option<u16>,
    error: Option<String>,
    /// The start of a refusal's body.
    response: Option<String>,
}

/// Send a test event
///
/// It is sent once, at once, and has no effect on the webhook's queue.
#[utoipa::path(
    post, path = "/admin/webhooks/{id}/test", operation_id = "testWebhook", params(("id" = String, Path)),
    responses((status = 200, description = "What the receiver answered.", body = TestResult))
)]
async fn test(api: Data<Api>, request: HttpRequest, id: Path<String>) -> Result<Json<TestResult>> {
    let target = queue::target(&database(&api, &request)?, &webhook_id(&id)).await.map_err(ApiError::from)?;
    let target = target.ok_or(ApiError::from(EditError::Unknown))?;
    let client = WebhookClient::new(api.state.first_settings.webhooks_allow_private).map_err(|_| ApiError::Internal)?;
    Ok(Json(match client.post(&target, Message::test(&target.id, clock::now())).await {
        Ok(status) => TestResult { delivered: true, status: Some(status.as_u16()), error: None, response: None },
        Err(failure) => TestResult {
            delivered: false,
            status: failure.status.map(|status| status.as_u16()),
            error: Some(failure.error),
            response: failure.response,
        },
    }))
}

/// Send past events again
///
/// Each keeps its `webhook-id`. The start may lie before the webhook was added.
#[utoipa::path(
    post, path = "/admin/webhooks/{id}/replay", operation_id = "replayWebhook", params(("id" = String, Path)),
    request_body = ReplayEvents, responses((status = 200, description = "Its new status.", body = WebhookStatus))
)]
async fn replay(api: Data<Api>, request: HttpRequest, id: Path<String>, body: Payload) -> Result<Json<WebhookStatus>> {
    let (db, id) = (database(&api, &request)?, webhook_id(&id));
    let replay: ReplayEvents = read(body).await?;
    settings::replay(&db, &id, replay.chain_id, replay.start()?).await.map_err(ApiError::from)?;
    tracing::info!(%id, "an operator has started a replay of a webhook's events");
    status_of(&db, &id).await
}

/// Give up on an event that keeps failing
#[utoipa::path(
    post, path = "/admin/webhooks/{id}/skip", operation_id = "skipWebhookEvent", params(("id" = String, Path)),
    request_body = SkipEvent, responses((status = 200, description = "The event that was skipped.", body = SkippedEvent))
)]
async fn skip(api: Data<Api>, request: HttpRequest, id: Path<String>, body: Payload) -> Result<Json<SkippedEvent>> {
    let (db, id) = (database(&api, &request)?, webhook_id(&id));
    let SkipEvent { chain_id, sequence } = read(body).await?;
    let sequence = sequence.as_ref().map(NumberOrText::as_sequence).transpose()?;
    let skipped = settings::skip(&db, &id, chain_id, sequence).await.map_err(ApiError::from)?;
    tracing::info!(%id, chain = %skipped.chain_id, sequence = skipped.sequence, "an operator has skipped an event");
    Ok(Json(skipped))
}

/// Replace a webhook's secret
///
/// During the overlap each request has two signatures, one for each secret.
#[utoipa::path(
    post, path = "/admin/webhooks/{id}/rotate-secret", operation_id = "rotateWebhookSecret", params(("id" = String, Path)),
    request_body = RotateSecret, responses((status = 200, description = "The new secret.", body = WebhookSecret))
)]
async fn rotate_secret(
    api: Data<Api>,
    request: HttpRequest,
    id: Path<String>,
    body: Payload,
) -> Result<Json<WebhookSecret>> {
    let (db, id) = (database(&api, &request)?, webhook_id(&id));
    let overlap = read::<RotateSecret>(body).await?.overlap_seconds.unwrap_or(DEFAULT_OVERLAP_SECONDS);
    let secret = webhook::new_secret().map_err(|_| ApiError::Internal)?;
    let old_secret_until = clock::now().plus(Duration::from_secs(overlap.into()));
    settings::rotate_secret(&db, &id, &secret, old_secret_until).await.map_err(ApiError::from)?;
    tracing::info!(%id, "an operator has rotated a webhook's secret");
    Ok(Json(WebhookSecret { id: id.0, secret }))
}
