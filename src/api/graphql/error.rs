//! The ways in which a GraphQL request can fail.

use async_graphql::{ErrorExtensionValues, Pos, ServerError};

use crate::{
    api::{ApiError, limits},
    store::DbError,
};

#[derive(Clone, Debug)]
pub enum Failure {
    /// The request cannot be run at all, so its answer has no `data`.
    Request(Vec<ServerError>),
    /// Only one field fails. The rest of the response is still valid.
    Field(String),
    TooLarge,
    Server(ApiError),
}

pub fn coded(code: &str, mut error: ServerError) -> ServerError {
    error.extensions.get_or_insert_with(ErrorExtensionValues::default).set("code", code);
    error
}

impl Failure {
    pub fn request(code: &str, message: impl Into<String>, at: Option<Pos>) -> Self {
        Self::Request(vec![coded(code, ServerError::new(message, at))])
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::request("BAD_REQUEST", message, None)
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::request("GRAPHQL_VALIDATION_FAILED", message, None)
    }

    pub fn over_limit(what: &str, limit: impl std::fmt::Display) -> Self {
        Self::bad_request(format!("over the limit on {what}, which is {limit}"))
    }

    pub fn body_too_large() -> Self {
        Self::over_limit("a request's body size", format!("{} KiB", limits::BODY_BYTES >> 10))
    }

    pub fn into_errors(self) -> Vec<ServerError> {
        let (code, message) = match self {
            Self::Request(errors) => return errors,
            Self::Field(message) => ("BAD_REQUEST", message),
            Self::TooLarge => {
                return Self::over_limit("an answer's size", format!("{} MiB", limits::ANSWER_BYTES >> 20))
                    .into_errors();
            }
            Self::Server(error @ (ApiError::Unavailable | ApiError::Busy(_))) => {
                ("SERVICE_UNAVAILABLE", error.to_string())
            }
            Self::Server(error @ ApiError::OverClientLimit { .. }) => ("TOO_MANY_REQUESTS", error.to_string()),
            Self::Server(error) => ("BAD_REQUEST", error.to_string()),
        };
        vec![coded(code, ServerError::new(message, None))]
    }
}

impl From<DbError> for Failure {
    fn from(error: DbError) -> Self {
        if error.is_too_large() { Self::TooLarge } else { Self::Server(error.into()) }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self::Server(error)
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        DbError::from(error).into()
    }
}
