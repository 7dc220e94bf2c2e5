//! GraphQL over HTTP.
//!
//! Answers that async-graphql makes go out through its actix-web crate. Ours are JSON text already, and would have to
//! be parsed for it. Its `GraphQLRequest` is not used: it reads a body of any size, takes neither a form nor
//! `application/graphql`, and refuses in plain text where clients expect `errors`.

use actix_web::{
    HttpMessage, HttpRequest, HttpResponse, Responder,
    http::{Method, header},
    web,
};
use async_graphql::{Request, Variables};
use async_graphql_actix_web::GraphQLResponse;
use serde::Deserialize;
use serde_json::json;

use super::{
    error::Failure,
    execute::{Answer, Data, execute},
    socket,
};
use crate::api::{Api, ApiError, limits, load::ResponseBody, pages};

const JSON: &str = "application/json";

/// The console, or a subscription socket.
pub async fn get(api: web::Data<Api>, request: HttpRequest, payload: web::Payload) -> actix_web::Result<HttpResponse> {
    if request.headers().contains_key(header::UPGRADE) && request.headers().contains_key(header::SEC_WEBSOCKET_KEY) {
        return socket::open(api, &request, payload);
    }
    Ok(pages::console())
}

pub async fn post(api: web::Data<Api>, http: HttpRequest, payload: web::Payload) -> HttpResponse {
    answer(&api, &http, payload).await.unwrap_or_else(refuse)
}

/// With `errors`, which is where a GraphQL client looks.
pub fn refuse(failure: impl Into<Failure>) -> HttpResponse {
    let failure = failure.into();
    let mut response = match &failure {
        Failure::Server(error @ (ApiError::Unavailable | ApiError::Busy(_) | ApiError::OverClientLimit { .. })) => {
            error.response()
        }
        _ => HttpResponse::Ok(),
    };
    response.json(json!({ "errors": failure.into_errors() }))
}

pub fn is_query(request: &HttpRequest) -> bool {
    request.method() == Method::POST && matches!(request.path().trim_end_matches('/'), "" | "/graphql")
}

async fn answer(api: &Api, http: &HttpRequest, payload: web::Payload) -> Result<HttpResponse, Failure> {
    let body = payload.to_bytes_limited(limits::BODY_BYTES).await.map_err(|_| Failure::body_too_large())?;
    let (body, is_json) = (body.map_err(|error| Failure::bad_request(error.to_string()))?, http.content_type() == JSON);
    let send = |held: ResponseBody| HttpResponse::Ok().content_type(JSON).body(held.into_body());
    if is_json && let Some(answer) = api.state.recent.answer(api, &body).await? {
        return Ok(send(ResponseBody::new(&api.state.budget, answer)?));
    }
    let request = parse(http.content_type(), &body)?;
    Ok(match execute(api, &request, &*api.state.graphql.document(&request).await?, "{\"data\":").await? {
        Answer::Schema(response) => {
            let mut response = GraphQLResponse::from(response).respond_to(http);
            response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(JSON));
            response
        }
        Answer::Data(Data { mut json, errors, permit, commits }) => {
            json += &if errors.is_empty() { "}".into() } else { format!(",\"errors\":{}}}", json!(errors)) };
            if let Some(commits) = commits.filter(|_| is_json) {
                api.state.recent.keep(&body, &commits, json.as_bytes());
            }
            send(ResponseBody { bytes: json.into(), _permit: permit })
        }
    })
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
