//! Asks the orderbook whether it has an app data document.

use std::time::Duration;

use alloy::primitives::B256;
use reqwest::StatusCode;
use serde::Deserialize;

use super::{Orderbook, hooks, is_from_firewall};
use crate::{
    domain::preflight::AppData,
    metrics::METRICS,
    net::{self, Lane, Reply},
};

/// The orderbook takes documents of up to 8 KiB unless it is set otherwise.
const MOST_BYTES: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(4);

impl Orderbook {
    /// Strangers can cause this request. So it is tried once, behind all other work, and its failure does not bear on
    /// readiness.
    pub async fn app_data(&self, hash: B256) -> AppData {
        let config = &self.config;
        let url = config.orderbook_url.join(&format!("api/v1/app_data/{hash}"));
        let request = self.client.get(url.expose().clone()).timeout(PATIENCE);
        let request =
            config.orderbook_key.iter().fold(request, |request, key| request.header("X-API-Key", key.expose()));
        let permit = self.share.acquire(Lane::Idle).await;
        let (answer, outcome) = match net::send_limited(request, &config.orderbook_url, MOST_BYTES).await {
            Ok(reply) if reply.status == StatusCode::TOO_MANY_REQUESTS => {
                permit.refused(reply.retry_after);
                (None, "rate_limited")
            }
            Ok(reply) if is_from_firewall(&reply) => {
                permit.blocked(reply.retry_after);
                (None, "blocked")
            }
            reply => reply.ok().and_then(|reply| read(&reply)).map_or((None, "failed"), |found| (Some(found), "ok")),
        };
        METRICS.orderbook_requests.add(&[("chain", &config.name), ("route", "app_data"), ("outcome", outcome)], 1);
        answer.unwrap_or(AppData::Unanswered)
    }
}

fn read(reply: &Reply) -> Option<AppData> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Document {
        full_app_data: String,
    }
    match reply.status {
        StatusCode::OK => {
            let document: Document = serde_json::from_slice(&reply.body).ok()?;
            Some(AppData::Uploaded { pre_hooks: hooks::pre_hooks(&document.full_app_data) })
        }
        // A gateway answers 404 for a wrong URL too, which says nothing of the document.
        StatusCode::NOT_FOUND => String::from_utf8_lossy(&reply.body).contains("app data").then_some(AppData::Missing),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use alloy::primitives::Address;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_orderbooks_own_words_say_that_a_document_is_missing() {
        let answer = |status, body: &str| read(&Reply { status, retry_after: None, body: body.into() });
        assert_eq!(answer(StatusCode::NOT_FOUND, "full app data not found"), Some(AppData::Missing));
        assert_eq!(answer(StatusCode::NOT_FOUND, "<h1>404 Not Found</h1>"), None);
        assert_eq!(answer(StatusCode::OK, "<h1>Welcome</h1>"), None);

        let pre_hooks = [1, 2].map(Address::repeat_byte).to_vec();
        let document =
            json!({ "metadata": { "hooks": { "pre": [{ "target": pre_hooks[0] }, { "target": pre_hooks[1] }] } } });
        let body = json!({ "fullAppData": document.to_string() }).to_string();
        assert_eq!(answer(StatusCode::OK, &body), Some(AppData::Uploaded { pre_hooks }));
    }
}
