//! The REST routes, and the OpenAPI document that is generated from them.

mod by_owner;
mod chains;
mod chart;
mod examples;
mod labels;
mod parameters;
mod parts_csv;
mod preflight;
mod statement;
mod summaries;
mod timeline;
mod wallet;

use actix_web::{HttpResponse, ResponseError, http::StatusCode, web};
pub use by_owner::Answers as OwnerAnswers;
use parameters::Issue;
pub use preflight::Preflights;
use serde_json::json;
use utoipa::OpenApi;
use utoipa_swagger_ui::{Config, SwaggerUi};

use super::{ApiError, read};
use crate::store::DbError;

#[derive(OpenApi)]
#[openapi(
    info(title = "cow-indexer", description = "CoW Protocol's programmatic orders, by owner and by generator."),
    servers((url = "/api")),
    paths(
        by_owner::by_owner, wallet::lookup, wallet::summary, parts_csv::parts_csv, chart::chart, timeline::timeline,
        preflight::preflight,
        summaries::execution_summary, statement::statement, chains::chains, summaries::sync_progress, summaries::actors
    )
)]
struct Document;

pub fn routes(app: &mut web::ServiceConfig) {
    let mut document = Document::openapi();
    document.info.license = None;
    let mut document = super::admin::openapi::add_to(document);
    examples::add_to(&mut document);
    app.route("/api/orders/by-owner/{owner}", read().to(by_owner::by_owner))
        .route("/api/generator/{eventId}/execution-summary", read().to(summaries::execution_summary))
        .route("/api/generator/{eventId}/summary", read().to(wallet::summary))
        .route("/api/generator/{eventId}/parts.csv", read().to(parts_csv::parts_csv))
        .route("/api/generator/{eventId}/chart", read().to(chart::chart))
        .route("/api/generator/{eventId}/timeline", read().to(timeline::timeline))
        .route("/api/lookup", read().to(wallet::lookup))
        .route("/api/preflight", web::post().to(preflight::preflight))
        .route("/api/statement", read().to(statement::statement))
        .route("/api/chains", read().to(chains::chains))
        .route("/api/sync-progress", read().to(summaries::sync_progress))
        .route("/api/actors", read().to(summaries::actors))
        .route("/openapi.json", read().to(move || std::future::ready(web::Json(document.clone()))))
        .route("/docs", read().to(async || web::Html::new(include_str!("docs.html"))))
        .service(SwaggerUi::new("/docs/assets/{file:.+}").config(Config::new(["/openapi.json"]).validator_url("none")));
}

#[derive(Debug, thiserror::Error)]
enum RestError {
    #[error("a parameter is not valid")]
    Parameters(Vec<Issue>),
    #[error(transparent)]
    ApiError(#[from] ApiError),
}

impl From<DbError> for RestError {
    fn from(error: DbError) -> Self {
        Self::ApiError(error.into())
    }
}

impl ResponseError for RestError {
    fn status_code(&self) -> StatusCode {
        match self {
            Self::Parameters(_) => StatusCode::BAD_REQUEST,
            // The REST routes write their own SQL, so a statement that Postgres refuses is our fault and not the
            // client's.
            Self::ApiError(ApiError::Refused(_)) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::ApiError(error) => error.status_code(),
        }
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = if let Self::ApiError(error) = self { error.response() } else { HttpResponse::BadRequest() };
        response.status(self.status_code()).json(match self {
            // Clients know these errors by the name of the reference's validation library.
            Self::Parameters(issues) => json!({ "success": false, "error": { "name": "ZodError", "issues": issues } }),
            Self::ApiError(error) => {
                json!({ "error": self.status_code().canonical_reason(), "message": error.to_string() })
            }
        })
    }
}
