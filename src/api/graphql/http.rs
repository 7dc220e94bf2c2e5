//! GraphQL over HTTP.
//!
//! Answers that async-graphql makes go out through its actix-web crate. Ours are JSON text already, and would have to
//! be parsed for it. Its `GraphQLRequest` is not used: it reads a body of any size, takes neither a form nor
//! `application/graphql`, and refuses in plain text where clients expect `errors`.

use actix_web::{
    HttpMessage, HttpRequest, HttpResponse, Responder,
    http::{StatusCode, header},
    web,
};
use async_graphql::{Request, Variables, http::GraphiQLSource};
use async_graphql_actix_web::GraphQLResponse;
use serde::Deserialize;
use serde_json::json;

use super::{
    error::Failure,
    execute::{Answer, execute},
    socket,
};
use crate::{
    api::{Api, limits},
    store::DbError,
};

/// GraphiQL, or a subscription socket.
pub async fn get(api: web::Data<Api>, request: HttpRequest, payload: web::Payload) -> actix_web::Result<HttpResponse> {
    if request.headers().contains_key(header::UPGRADE) && request.headers().contains_key(header::SEC_WEBSOCKET_KEY) {
        return socket::open(api, &request, payload);
    }
    let page =
        GraphiQLSource::build().endpoint("/graphql").subscription_endpoint("/graphql").title("cow-indexer").finish();
    Ok(HttpResponse::Ok().content_type("text/html; charset=UTF-8").body(page))
}

pub async fn post(api: web::Data<Api>, http: HttpRequest, payload: web::Payload) -> HttpResponse {
    let answer = async {
        let body = payload.to_bytes_limited(limits::BODY_BYTES).await.map_err(|_| Failure::body_too_large())?;
        let request = parse(http.content_type(), &body.map_err(|error| Failure::bad_request(error.to_string()))?)?;
        execute(&api, &request, &*api.state.graphql.document(&request).await?).await
    };
    match answer.await {
        Ok(Answer::Schema(response)) => {
            let mut response = GraphQLResponse::from(response).respond_to(&http);
            response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"));
            response
        }
        Ok(Answer::Data(data, errors)) => {
            let errors = if errors.is_empty() { String::new() } else { format!(",\"errors\":{}", json!(errors)) };
            HttpResponse::Ok().content_type("application/json").body(["{\"data\":", &data, &errors, "}"].concat())
        }
        Err(failure) => {
            let down = matches!(failure, Failure::Database(DbError::Unavailable(_)));
            HttpResponse::build(if down { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK })
                .json(json!({ "errors": failure.into_errors() }))
        }
    }
}

fn parse(content_type: &str, body: &[u8]) -> Result<Request, Failure> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body<V> {
        query: String,
        variables: Option<V>,
        operation_name: Option<String>,
    }
    let unreadable = |error: serde_json::Error| match error.to_string() {
        message if message.starts_with("recursion limit") => Failure::over_limit("nesting", limits::NESTING),
        message => Failure::bad_request(format!("the body is not a GraphQL request in JSON: {message}")),
    };
    let body: Body<Variables> = match content_type.to_ascii_lowercase().as_str() {
        "application/json" | "application/graphql+json" | "" if body.trim_ascii_start().starts_with(b"[") => {
            return Err(Failure::bad_request("batches are not supported: send one request at a time"));
        }
        "application/json" | "application/graphql+json" | "" => serde_json::from_slice(body).map_err(unreadable)?,
        "application/graphql" => {
            Body { query: String::from_utf8_lossy(body).into(), variables: None, operation_name: None }
        }
        "application/x-www-form-urlencoded" => {
            let form: Body<String> = serde_urlencoded::from_bytes(body).map_err(|error| {
                Failure::bad_request(format!(
                    "the form cannot be read ({error}); for JSON, set Content-Type: application/json"
                ))
            })?;
            let variables = form.variables.filter(|text| !text.is_empty()).map(|text| serde_json::from_str(&text));
            Body {
                query: form.query,
                variables: variables.transpose().map_err(unreadable)?,
                operation_name: form.operation_name,
            }
        }
        _ => return Err(Failure::bad_request("the content type is not supported: use application/json")),
    };
    let mut request = Request::new(body.query).variables(body.variables.unwrap_or_default());
    request.operation_name = body.operation_name;
    Ok(request)
}
