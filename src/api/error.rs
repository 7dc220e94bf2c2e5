//! A request that failed, as plain text with a status.

use std::time::Duration;

use actix_web::{
    HttpResponse, HttpResponseBuilder, ResponseError,
    http::{StatusCode, header::RETRY_AFTER},
};
use tokio_postgres::error::SqlState;

use crate::store::{DbError, Role};

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    NotReady(String),
    /// Other requests are using the capacity that this one needs.
    #[error("{0}")]
    Busy(String),
    #[error("over the limit on {limit}")]
    OverClientLimit { limit: String, wait: Duration },
    /// The cause is only logged, because it may name the database's host.
    #[error("the database is unavailable")]
    Unavailable,
    #[error("the request could not be answered")]
    Internal,
}

impl ApiError {
    pub fn busy(with: &str) -> Self {
        Self::Busy(format!("the server is busy with too many {with}: try again in a moment"))
    }

    /// Starts the response with its status, and with `Retry-After` if a retry can help.
    pub fn response(&self) -> HttpResponseBuilder {
        let mut response = HttpResponse::build(self.status_code());
        match self {
            Self::Busy(_) | Self::Unavailable => response.insert_header((RETRY_AFTER, 2)),
            Self::OverClientLimit { wait, .. } => response.insert_header((RETRY_AFTER, wait.as_secs() + 1)),
            _ => &mut response,
        };
        response
    }
}

impl From<DbError> for ApiError {
    fn from(error: DbError) -> Self {
        match error {
            DbError::Refused { code: SqlState::QUERY_CANCELED, .. } => Self::Refused(format!(
                "over the limit on a statement's time, which is {} s",
                Role::Api.statement_timeout().as_secs()
            )),
            DbError::Refused { message, .. } => Self::Refused(message),
            DbError::Unavailable(cause) => {
                tracing::debug!(cause, "a request found the database unavailable");
                Self::Unavailable
            }
            DbError::Unreadable(cause) => {
                tracing::error!(cause, "a request failed");
                Self::Internal
            }
        }
    }
}

impl ResponseError for ApiError {
    fn status_code(&self) -> StatusCode {
        match self {
            Self::Refused(_) => StatusCode::BAD_REQUEST,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::OverClientLimit { .. } => StatusCode::TOO_MANY_REQUESTS,
            Self::NotReady(_) | Self::Busy(_) | Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    fn error_response(&self) -> HttpResponse {
        super::text(self.response(), self.to_string())
    }
}
