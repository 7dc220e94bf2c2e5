//! A request that failed, as plain text with a status.

use actix_web::{ResponseError, http::StatusCode};
use tokio_postgres::error::SqlState;

use crate::store::{DbError, Role};

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    Refused(String),
    /// Not now, but it may work later.
    #[error("{0}")]
    Full(String),
    /// The cause may name the database's host, so it goes to the log alone.
    #[error("the database is unavailable")]
    Unavailable,
    #[error("the request could not be answered")]
    Internal,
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
            Self::Full(_) | Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}
