//! The explorer and the GraphQL console. Their files are built in, and load nothing from any other host.

use actix_web::{
    HttpResponse,
    http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY},
    web,
};

use super::{ApiError, read};

/// The pages show untrusted text, such as token names. If any of it ever became markup, this policy would keep it from
/// running.
const POLICY: &str =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'";

macro_rules! assets {
    ($($name:literal)*) => { &[$(($name, include_str!($name))),*] };
}

const ASSETS: &[(&str, &str)] = assets!(
    "style.css" "api.js" "dom.js" "format.js" "words.js" "live.js" "explorer.js" "health.js" "list.js"
    "order.js" "filters.js" "charts.js" "parts.js" "timeline.js" "flash-loan.js" "operator.js" "preflight.js" "console.js"
);

pub fn routes(app: &mut web::ServiceConfig) {
    let views = ["", "/operator", "/preflight", "/order/{chain}/{id}", "/flash-loan/{chain}/{uid}"];
    for view in views {
        app.route(&format!("/dashboard{view}"), read().to(async || page(include_str!("explorer.html"))));
    }
    app.route("/assets/{name}", read().to(asset));
}

pub fn console() -> HttpResponse {
    page(include_str!("console.html"))
}

fn page(html: &'static str) -> HttpResponse {
    HttpResponse::Ok()
        .content_type("text/html; charset=UTF-8")
        .insert_header((CONTENT_SECURITY_POLICY, POLICY))
        .body(html)
}

async fn asset(name: web::Path<String>) -> Result<HttpResponse, ApiError> {
    let found = ASSETS.iter().find(|(known, _)| known == name.as_ref());
    let (name, text) = found.ok_or_else(|| ApiError::NotFound("404 Not Found".into()))?;
    let kind = if name.ends_with(".css") { "text/css; charset=utf-8" } else { "text/javascript; charset=utf-8" };
    Ok(HttpResponse::Ok().content_type(kind).insert_header((CACHE_CONTROL, "no-cache")).body(*text))
}
