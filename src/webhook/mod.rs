//! Posts an event to a receiver, signed as the Standard Webhooks specification says.

mod address;

use std::{
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

pub use address::{check_host, check_url};
use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::{StatusCode, header::CONTENT_TYPE};
use ring::hmac;
use serde_json::json;

use crate::{
    clock,
    config::SecretUrl,
    net,
    store::webhooks::{Delivery, Undelivered, WebhookId},
};

const PATIENCE: Duration = Duration::from_secs(15);
const SECRET_PREFIX: &str = "whsec_";

#[derive(Debug, thiserror::Error)]
pub enum DeliveryError {
    #[error("it answered 410 Gone, so it is turned off")]
    Gone,
    #[error("{0}")]
    Failed(String),
}

/// An id and a secret.
pub fn credentials() -> Result<(WebhookId, String), getrandom::Error> {
    let mut key = [0; 32];
    getrandom::fill(&mut key)?;
    Ok((WebhookId(format!("wh_{:016x}", getrandom::u64()?)), format!("{SECRET_PREFIX}{}", BASE64_STANDARD.encode(key))))
}

pub struct Courier {
    client: reqwest::Client,
    allows_private: bool,
}

impl Courier {
    /// A proxy would look the name up itself, past our check of its address.
    pub fn new(allows_private: bool) -> reqwest::Result<Self> {
        let builder = net::client_builder().no_proxy().no_gzip().timeout(PATIENCE);
        let builder = if allows_private { builder } else { builder.dns_resolver(Arc::new(address::PublicOnly)) };
        Ok(Self { client: builder.build()?, allows_private })
    }

    pub async fn deliver(&self, to: &Undelivered, delivery: &Delivery) -> Result<(), DeliveryError> {
        let url = SecretUrl::new(check_url(&to.url, self.allows_private).map_err(DeliveryError::Failed)?);
        let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(delivery.timestamp.0));
        let body = json!({ "type": delivery.kind, "timestamp": time.to_string(), "data": delivery.event }).to_string();
        let (id, sent_at) = (format!("{}_{}_{}", to.id, to.chain_id, delivery.sequence), clock::now());
        let key = BASE64_STANDARD.decode(to.secret.trim_start_matches(SECRET_PREFIX));
        let key =
            hmac::Key::new(hmac::HMAC_SHA256, &key.map_err(|_| DeliveryError::Failed("its secret is damaged".into()))?);
        let signature = BASE64_STANDARD.encode(hmac::sign(&key, format!("{id}.{sent_at}.{body}").as_bytes()));

        let request = (self.client.post(url.expose().clone()))
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", sent_at.to_string())
            .header("webhook-signature", format!("v1,{signature}"));
        // The answer's body is never read, so a receiver can fill neither our memory nor our log.
        let response = request.body(body).send().await;
        match response.map_err(|error| DeliveryError::Failed(net::failure(error, &url).to_string()))?.status() {
            status if status.is_success() => Ok(()),
            StatusCode::GONE => Err(DeliveryError::Gone),
            status if status.is_redirection() => {
                Err(DeliveryError::Failed(format!("it answered {status}, which is not followed")))
            }
            status => Err(DeliveryError::Failed(format!("it answered {status}"))),
        }
    }
}
