//! Opens the API to pages of any origin, and times each request.

use std::time::Instant;

use actix_web::{
    Error, HttpResponse,
    body::{EitherBody, MessageBody},
    dev::{ServiceRequest, ServiceResponse},
    http::{Method, header::*},
    middleware::Next,
};

use super::graphql;
use crate::metrics::METRICS;

/// CORS is done by hand, because a library would refuse some of what the reference allows, such as an `OPTIONS` with no
/// origin.
pub async fn cors_and_metrics<B: MessageBody>(
    request: ServiceRequest,
    next: Next<B>,
) -> Result<ServiceResponse<EitherBody<B>>, Error> {
    if request.method() == Method::OPTIONS {
        let mut response = HttpResponse::NoContent();
        response
            .insert_header((ACCESS_CONTROL_ALLOW_ORIGIN, "*"))
            .insert_header((ACCESS_CONTROL_ALLOW_METHODS, "GET,HEAD,PUT,POST,DELETE,PATCH"))
            .insert_header((ACCESS_CONTROL_MAX_AGE, "86400"));
        if let Some(asked) = request.headers().get(ACCESS_CONTROL_REQUEST_HEADERS) {
            response
                .insert_header((ACCESS_CONTROL_ALLOW_HEADERS, asked))
                .insert_header((VARY, "Access-Control-Request-Headers"));
        }
        return Ok(request.into_response(response).map_into_right_body());
    }

    let origin = request.headers().get(ORIGIN).filter(|_| graphql::is_query(request.request())).cloned();
    let started = Instant::now();
    let mut response = next.call(request).await?;
    let headers = response.headers_mut();
    if origin.is_some() {
        headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        headers.append(VARY, HeaderValue::from_static("Origin"));
    }
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.unwrap_or(HeaderValue::from_static("*")));
    headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("Retry-After, May-Lack-Fills"));
    // Errors quote the request, so a browser must not take them for HTML.
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));

    // Label by the route's pattern, so that clients cannot create new labels.
    let route = response.request().match_pattern();
    let class = format!("{}XX", response.status().as_u16() / 100);
    METRICS
        .http_request_seconds
        .observe(&[("route", route.as_deref().unwrap_or("other")), ("status", &class)], started.elapsed());
    Ok(response.map_into_left_body())
}
