//! Posts an event to a receiver, signed as the Standard Webhooks specification says.

mod address;
mod message;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use actix_web::http::header::HttpDate;
pub use address::{check_host, check_url};
use base64::{Engine, prelude::BASE64_STANDARD};
pub use message::Message;
use reqwest::{
    Response, StatusCode,
    header::{CONTENT_TYPE, DATE, HeaderMap, RETRY_AFTER},
};
use ring::hmac;

use crate::{
    clock,
    config::SecretUrl,
    domain::ids::WallTime,
    net,
    store::webhooks::{WebhookId, queue::Target},
};

const TIMEOUT: Duration = Duration::from_secs(15);
const SECRET_PREFIX: &str = "whsec_";
/// We stop reading a refusal's body after this much, so that a receiver cannot fill our memory.
const RESPONSE_BYTES: usize = 4_096;

/// A failed delivery. Neither `error` nor `response` holds the secret parts of the receiver's URL.
#[derive(Debug, Default)]
pub struct DeliveryFailure {
    pub error: String,
    pub status: Option<StatusCode>,
    /// The start of the response's body. It is for the operator alone, and is never logged.
    pub response: Option<String>,
    pub retry_after: Option<Duration>,
}

impl From<String> for DeliveryFailure {
    fn from(error: String) -> Self {
        Self { error, ..Self::default() }
    }
}

pub fn new_id() -> Result<WebhookId, getrandom::Error> {
    Ok(WebhookId(format!("wh_{:016x}", getrandom::u64()?)))
}

pub fn new_secret() -> Result<String, getrandom::Error> {
    let mut key = [0; 32];
    getrandom::fill(&mut key)?;
    Ok(format!("{SECRET_PREFIX}{}", BASE64_STANDARD.encode(key)))
}

pub struct WebhookClient {
    client: reqwest::Client,
    allows_private: bool,
}

impl WebhookClient {
    pub fn new(allows_private: bool) -> reqwest::Result<Self> {
        // Use no proxy. It would resolve the name itself, and so bypass our check of the address.
        let builder = net::client_builder().no_proxy().no_gzip().timeout(TIMEOUT);
        let builder = if allows_private { builder } else { builder.dns_resolver(Arc::new(address::PublicOnly)) };
        Ok(Self { client: builder.build()?, allows_private })
    }

    /// Posts the message. Returns the HTTP status if the receiver accepted it.
    pub async fn post(&self, target: &Target, message: Message) -> Result<StatusCode, DeliveryFailure> {
        let (url, now) = (SecretUrl::new(check_url(&target.url, self.allows_private)?), clock::now());
        let request = (self.client.post(url.expose().clone()))
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-signature", signatures(target, &message, now)?)
            .header("webhook-timestamp", now.to_string())
            .header("webhook-id", message.id);
        let response =
            request.body(message.body).send().await.map_err(|error| net::failure(error, &url).to_string())?;
        let status = response.status();
        let error = match status {
            _ if status.is_success() => return Ok(status),
            _ if status.is_redirection() => format!("it answered {status}, which is not followed"),
            StatusCode::GONE => format!("it answered {status}, which turns a webhook off"),
            _ => format!("it answered {status}"),
        };
        let retry_after = retry_after(response.headers());
        let body = url.scrub(start_of_body(response).await.trim());
        Err(DeliveryFailure { error, status: Some(status), response: (!body.is_empty()).then_some(body), retry_after })
    }
}

/// After a rotation there are two signatures for a while, so that a receiver can change to the new secret at any time.
fn signatures(target: &Target, message: &Message, now: WallTime) -> Result<String, String> {
    let content = format!("{}.{now}.{}", message.id, message.body);
    let sign = |secret: &String| {
        let key =
            BASE64_STANDARD.decode(secret.trim_start_matches(SECRET_PREFIX)).map_err(|_| "its secret is damaged")?;
        let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), content.as_bytes());
        Ok(format!("v1,{}", BASE64_STANDARD.encode(signature)))
    };
    let old_secret = target.old_secret.as_ref().filter(|_| Some(now) < target.old_secret_until);
    Ok([&target.secret].into_iter().chain(old_secret).map(sign).collect::<Result<Vec<_>, String>>()?.join(" "))
}

/// `Retry-After` is a number of seconds or a date. A date is compared with the receiver's own clock, if it gives that.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    let date = |name| text(name)?.parse::<HttpDate>().ok().map(SystemTime::from);
    match text(RETRY_AFTER)?.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or_else(clock::system_time)).ok(),
    }
}

async fn start_of_body(mut response: Response) -> String {
    let mut body = Vec::new();
    while body.len() < RESPONSE_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    String::from_utf8_lossy(&body).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_as_seconds_or_as_a_date_by_the_receivers_clock() {
        let read = |value: &str| {
            let headers = [(DATE, "Sun, 06 Nov 1994 08:49:37 GMT"), (RETRY_AFTER, value)];
            let headers = headers.into_iter().map(|(name, value)| (name, value.parse().unwrap())).collect();
            retry_after(&headers).map(|wait| wait.as_secs())
        };
        assert_eq!(["8", "Sun, 06 Nov 1994 08:50:07 GMT"].map(read), [Some(8), Some(30)]);
        assert_eq!(["-1", "soon", "Sun, 06 Nov 1994 08:00:00 GMT"].map(read), [None; 3]);
    }
}
