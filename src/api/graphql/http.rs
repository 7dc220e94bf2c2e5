//! GraphQL over HTTP.
//!
//! async-graphql-actix-web reads the requests and writes the answers to introspection. Answers with rows are JSON text
//! already, so they are sent as they are.

use actix_web::{
    FromRequest, HttpMessage, HttpRequest, HttpResponse, Responder,
    dev::Payload,
    http::{Method, header},
    web::{self, Bytes},
};
use async_graphql::{ParseRequestError, Request, http::parse_query_string};
use async_graphql_actix_web::{GraphQLRequest, GraphQLResponse};
use serde_json::json;

use super::{
    error::Failure,
    execute::{Data, GraphqlResponse, execute},
    socket,
};
use crate::api::{Api, ApiError, limits, load::ResponseBody, pages};

const JSON: &str = "application/json";

/// Opens a subscription socket, answers a query in the URL, or gives the console.
pub async fn get(api: web::Data<Api>, http: HttpRequest, payload: web::Payload) -> actix_web::Result<HttpResponse> {
    if http.headers().contains_key(header::UPGRADE) && http.headers().contains_key(header::SEC_WEBSOCKET_KEY) {
        return socket::open(api, &http, payload);
    }
    let mut response =
        if is_query(&http) { answer_get(&api, &http).await.unwrap_or_else(refuse) } else { pages::console() };
    // One URL gives the console to a browser and JSON to a program, so a cache must keep the two apart.
    response.headers_mut().append(header::VARY, header::HeaderValue::from_static("Accept"));
    Ok(response)
}

pub async fn post(api: web::Data<Api>, http: HttpRequest, payload: web::Payload) -> HttpResponse {
    answer_post(&api, &http, payload).await.unwrap_or_else(refuse)
}

/// Reports a failure in `errors`, which is where a GraphQL client looks.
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

/// Whether the request is a GraphQL query. A browser that follows a link with `?query=` wants the console.
pub fn is_query(http: &HttpRequest) -> bool {
    let accepts_html = || {
        let mut accepted = http.headers().get_all(header::ACCEPT).filter_map(|value| value.to_str().ok());
        accepted.any(|types| types.contains("text/html"))
    };
    matches!(http.path().trim_end_matches('/'), "" | "/graphql")
        && match *http.method() {
            Method::POST => true,
            Method::GET => parameter(http.query_string(), "query").is_some() && !accepts_html(),
            _ => false,
        }
}

async fn answer_get(api: &Api, http: &HttpRequest) -> Result<HttpResponse, Failure> {
    let request = GraphQLRequest::extract(http).await.map_err(|error| unreadable("the URL", error))?;
    answer(api, http, &with_operation_name(request.into_inner(), http.query_string()), None).await
}

async fn answer_post(api: &Api, http: &HttpRequest, payload: web::Payload) -> Result<HttpResponse, Failure> {
    // Read the body here, because async-graphql's extractor has no limit on size.
    let body = payload.to_bytes_limited(limits::BODY_BYTES).await.map_err(|_| Failure::body_too_large())?;
    let body = body.map_err(|error| Failure::bad_request(error.to_string()))?;
    let cache_key = (http.content_type() == JSON).then_some(&body);
    if let Some(key) = cache_key
        && let Some(cached) = api.state.recent.answer(api, key).await?
    {
        return Ok(json_response(ResponseBody::new(&api.state.budget, cached)?));
    }
    answer(api, http, &read_body(http, body.clone()).await?, cache_key).await
}

async fn answer(
    api: &Api,
    http: &HttpRequest,
    request: &Request,
    cache_key: Option<&Bytes>,
) -> Result<HttpResponse, Failure> {
    let document = api.state.graphql.document(request).await?;
    Ok(match execute(api, request, &document, "{\"data\":").await? {
        GraphqlResponse::Schema(response) => {
            let mut response = GraphQLResponse::from(response).respond_to(http);
            response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(JSON));
            response
        }
        GraphqlResponse::Data(Data { mut json, errors, permit, commits }) => {
            json += &if errors.is_empty() { "}".into() } else { format!(",\"errors\":{}}}", json!(errors)) };
            if let Some((key, commits)) = cache_key.zip(commits) {
                api.state.recent.keep(key, &commits, json.as_bytes());
            }
            json_response(ResponseBody { bytes: json.into(), _permit: permit })
        }
    })
}

fn json_response(body: ResponseBody) -> HttpResponse {
    HttpResponse::Ok().content_type(JSON).body(body.into_body())
}

async fn read_body(http: &HttpRequest, body: Bytes) -> Result<Request, Failure> {
    match http.content_type().to_ascii_lowercase().as_str() {
        JSON | "application/graphql+json" | "" => {
            let request = GraphQLRequest::from_request(http, &mut Payload::from(body)).await;
            request.map(GraphQLRequest::into_inner).map_err(|error| unreadable("the JSON body", error))
        }
        "application/graphql" => Ok(Request::new(String::from_utf8_lossy(&body))),
        "application/x-www-form-urlencoded" => {
            let form = String::from_utf8_lossy(&body);
            if parameter(&form, "query").is_none() {
                return Err(Failure::bad_request(
                    "the form has no `query`; for JSON, set Content-Type: application/json",
                ));
            }
            let request = parse_query_string(&form).map_err(|error| unreadable("the form", error))?;
            Ok(with_operation_name(request, &form))
        }
        _ => Err(Failure::bad_request("the content type is not supported: use application/json")),
    }
}

/// In a URL or a form, async-graphql looks for `operation_name`. Clients send `operationName`.
fn with_operation_name(mut request: Request, parameters: &str) -> Request {
    request.operation_name = parameter(parameters, "operationName");
    request
}

fn parameter(parameters: &str, wanted: &str) -> Option<String> {
    url::form_urlencoded::parse(parameters.as_bytes()).find(|(name, _)| name == wanted).map(|(_, value)| value.into())
}

/// The extractor's errors can be told apart only by their text.
fn unreadable(source: &str, error: impl ToString) -> Failure {
    let cause = error.to_string();
    if cause.contains("recursion limit") {
        Failure::over_limit("nesting", limits::NESTING)
    } else if cause == ParseRequestError::UnsupportedBatch.to_string() {
        Failure::bad_request("batches are not supported: send one request at a time")
    } else {
        Failure::bad_request(format!(
            "{source} is not a GraphQL request, in which `query` is a string and `variables` a JSON object: {cause:.300}"
        ))
    }
}
