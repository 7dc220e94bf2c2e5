//! The routes by which an operator controls the process. Without `ADMIN_TOKEN` they answer 404.

pub mod openapi;
mod webhooks;

use actix_web::{
    HttpRequest, HttpResponse, Result,
    error::{ErrorBadRequest, ErrorConflict, ErrorNotFound, ErrorServiceUnavailable, InternalError},
    http::header::WWW_AUTHENTICATE,
    web,
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Api, ApiError, clients::bearer_token, text};
use crate::{
    actors::ReloadReport,
    config::find_chain,
    store::{
        Role,
        chain::{self, Command},
    },
};

pub fn routes(app: &mut web::ServiceConfig) {
    app.route("/admin/chains/{name}/{action}", web::post().to(command_chain))
        .route("/admin/reload", web::post().to(reload));
    app.configure(webhooks::routes);
    #[cfg(debug_assertions)]
    app.route("/admin/drill", web::post().to(drill));
}

fn authorise(api: &Api, request: &HttpRequest) -> Result<()> {
    let token = api
        .state
        .settings()
        .admin_token
        .clone()
        .ok_or_else(|| ErrorNotFound("the admin routes are off: set ADMIN_TOKEN"))?;
    if bearer_token(request).is_some_and(|given| token.is(given)) {
        return Ok(());
    }
    let mut refusal = HttpResponse::Unauthorized();
    refusal.insert_header((WWW_AUTHENTICATE, "Bearer"));
    Err(InternalError::from_response("", text(refusal, "send ADMIN_TOKEN as `Authorization: Bearer …`")).into())
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Action {
    Restart,
    Pause,
    Resume,
}

#[derive(Serialize, ToSchema)]
struct ChainCommandResult {
    chain: String,
    /// `restarted`, `paused` or `resumed`.
    result: &'static str,
}

/// Restart, pause or resume a chain
///
/// The command is stored, so it reaches whichever process leads the chain, and a pause outlasts a restart.
#[utoipa::path(
    post, path = "/admin/chains/{name}/{action}", operation_id = "commandChain",
    params(("name" = String, Path, description = "The chain's name or id."), ("action" = Action, Path)),
    responses((status = 200, description = "What was done.", body = ChainCommandResult))
)]
async fn command_chain(
    api: web::Data<Api>,
    request: HttpRequest,
    path: web::Path<(String, Action)>,
) -> Result<HttpResponse> {
    authorise(&api, &request)?;
    let (settings, (name, action)) = (api.state.settings(), path.into_inner());
    let supervision = api
        .state
        .supervision
        .as_ref()
        .ok_or_else(|| ErrorConflict("this process only serves: ask one that indexes"))?;
    let config = find_chain(&settings.chains, &name).map_err(ErrorNotFound)?;
    if config.rpc_urls.is_empty() {
        return Err(ErrorNotFound(format!("{} is not active: {} is not set", config.name, config.rpc_variable())));
    }
    let (command, done) = match action {
        Action::Restart => (Command::Restart, "restarted"),
        Action::Pause => (Command::Pause, "paused"),
        Action::Resume => (Command::Resume, "resumed"),
    };
    if command == Command::Restart && !api.state.actors.is_standby(&config.name) {
        supervision.restart(&config.name).await.map_err(ErrorServiceUnavailable)?;
    } else if !chain::command(&api.state.database.pool(Role::Indexer, 1), config.id, command)
        .await
        .map_err(ApiError::from)?
    {
        return Err(ErrorServiceUnavailable(format!("{} is still starting", config.name)));
    }
    supervision.nudge();
    tracing::info!(chain = config.name, "an operator has {done} the chain");
    Ok(HttpResponse::Ok().json(ChainCommandResult { chain: config.name.clone(), result: done }))
}

/// Reload the settings
#[utoipa::path(
    post, path = "/admin/reload", operation_id = "reloadSettings",
    responses((status = 200, description = "What became of each chain.", body = ReloadReport))
)]
async fn reload(api: web::Data<Api>, request: HttpRequest) -> Result<HttpResponse> {
    authorise(&api, &request)?;
    let report = api
        .state
        .reload()
        .await
        .map_err(|error| ErrorBadRequest(format!("the old settings stay in force: {error:#}")))?;
    Ok(HttpResponse::Ok().json(report))
}

#[cfg(debug_assertions)]
#[derive(Deserialize)]
struct Drill {
    chain: Option<String>,
    actor: String,
    kind: crate::actors::Drill,
}

#[cfg(debug_assertions)]
async fn drill(api: web::Data<Api>, request: HttpRequest, drill: web::Query<Drill>) -> Result<HttpResponse> {
    authorise(&api, &request)?;
    let sent = api.state.actors.drill(drill.chain.as_deref(), &drill.actor, drill.kind);
    if sent { Ok(HttpResponse::Ok().finish()) } else { Err(ErrorNotFound("there is no such actor")) }
}
