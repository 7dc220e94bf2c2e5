//! What the RPC and orderbook clients share.

mod allowance;
pub mod faults;
pub mod heartbeat;
mod limiter;
mod share;

use std::{sync::Arc, time::Duration};

pub use allowance::spend;
pub use limiter::{Lane, Limiter};
use reqwest::{Client, ClientBuilder, RequestBuilder, StatusCode, header::RETRY_AFTER};
use rustls::crypto::CryptoProvider;
pub use share::{Share, SharePermit};

use crate::config::SecretUrl;

pub const MAX_ANSWER_BYTES: usize = 64 << 20;

#[allow(deprecated, reason = "the successor needs cmake and a C++ compiler to build")]
pub fn tls_provider() -> Arc<CryptoProvider> {
    let provider = rustls::crypto::ring::default_provider();
    // The HTTP and WebSocket clients take the process's default. This fails only when it is set already.
    let _ = provider.clone().install_default();
    Arc::new(provider)
}

pub fn client_builder() -> ClientBuilder {
    tls_provider();
    Client::builder()
        .user_agent(concat!("cow-indexer/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(5))
        // A redirect would carry the API key to another host.
        .redirect(reqwest::redirect::Policy::none())
}

/// Loading the system's certificates is slow, so it is skipped for plain HTTP.
pub fn client<'a>(urls: impl IntoIterator<Item = &'a SecretUrl>) -> anyhow::Result<Client> {
    let builder = client_builder();
    let needs_tls = urls.into_iter().any(|url| url.expose().scheme() == "https");
    Ok(if needs_tls { builder } else { builder.tls_certs_only([]) }.build()?)
}

pub struct Reply {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    pub body: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    #[error("no answer in time")]
    Timeout,
    #[error("the answer is larger than {} MiB", .limit >> 20)]
    TooLarge { limit: usize },
    #[error("{0}")]
    Failed(String),
}

/// Converts a request's error, and removes the secrets of `url` from its message.
pub fn failure(error: reqwest::Error, url: &SecretUrl) -> TransportError {
    if error.is_timeout() && !error.is_connect() {
        return TransportError::Timeout;
    }
    TransportError::Failed(url.scrub(&format!("{:#}", anyhow::Error::new(error.without_url()))))
}

pub async fn send(request: RequestBuilder, url: &SecretUrl) -> Result<Reply, TransportError> {
    send_limited(request, url, MAX_ANSWER_BYTES).await
}

/// Gives up on an answer of more than `limit` bytes.
pub async fn send_limited(request: RequestBuilder, url: &SecretUrl, limit: usize) -> Result<Reply, TransportError> {
    let failed = |error| failure(error, url);
    let mut response = request.send().await.map_err(failed)?;
    let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
    let expected = response.content_length().unwrap_or(0);
    if expected > limit as u64 {
        return Err(TransportError::TooLarge { limit });
    }
    let mut body = Vec::with_capacity(expected as usize);
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        if body.len() + chunk.len() > limit {
            return Err(TransportError::TooLarge { limit });
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Reply { status: response.status(), retry_after: retry_after.map(Duration::from_secs), body })
}
