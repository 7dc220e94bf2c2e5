//! Asks CoW's orderbook. "It could not be asked" is always an error here, never an empty answer.

mod wire;

use std::{sync::Arc, time::Duration};

use alloy::primitives::Address;
use reqwest::{RequestBuilder, StatusCode};
use serde_json::value::RawValue;
use tokio::time::Instant;

use crate::{
    config::ChainConfig,
    domain::{ids::OrderUid, listing::Listing},
    metrics::METRICS,
    net::{self, Lane, Limiter, faults::Faults, pulse},
};

pub use crate::domain::listing::UIDS_PER_REQUEST;
pub const ORDERS_PER_PAGE: usize = 1_000;
pub const IN_FLIGHT: usize = 6;
const ATTEMPTS: u32 = 3;

#[derive(Debug, thiserror::Error)]
#[error("the orderbook could not be asked: {0}")]
pub struct OrderbookError(String);

#[derive(Debug, Default)]
pub struct Found {
    pub listings: Vec<Listing>,
    /// Orders that exist, but that it could not show or we could not read.
    pub unrenderable: Vec<OrderUid>,
    /// All the entries of the answer, whatever became of them.
    pub entries: usize,
}

impl Found {
    fn add(&mut self, entry: &RawValue) -> Result<(), String> {
        self.entries += 1;
        match wire::listing(entry) {
            Some(listing) => self.listings.push(listing),
            // Without its UID we could not tell which order is not absent.
            None => self.unrenderable.push(wire::uid(entry).ok_or("an entry has no UID")?),
        }
        Ok(())
    }
}

pub struct Orderbook {
    config: Arc<ChainConfig>,
    client: reqwest::Client,
    /// Shared by all chains, as the orderbook's budget is.
    limiter: Arc<Limiter>,
    pub faults: Faults,
}

impl Orderbook {
    pub fn new(config: Arc<ChainConfig>, limiter: Arc<Limiter>) -> anyhow::Result<Self> {
        Ok(Self { client: net::client([&config.orderbook_url])?, config, limiter, faults: Faults::default() })
    }

    /// How many requests a turn may make and still be over in about a second.
    pub fn requests_per_turn(&self) -> usize {
        self.limiter.rate().map_or(usize::MAX, |rate| (rate as usize).max(1))
    }

    pub fn is_busy(&self) -> bool {
        self.limiter.is_busy()
    }

    /// At most `UIDS_PER_REQUEST`. A UID that is not in the answer is not in the orderbook.
    pub async fn by_uids(&self, lane: Lane, uids: &[OrderUid]) -> Result<Found, OrderbookError> {
        let url = self.config.orderbook_url.join("api/v1/orders/by_uids");
        let request = || self.client.post(url.expose().clone()).json(uids).timeout(Duration::from_secs(8));
        let read = |body: &[u8]| {
            let entries: Vec<wire::Entry<'_>> = serde_json::from_slice(body).map_err(|error| error.to_string())?;
            let mut found = Found::default();
            for entry in entries {
                found.add(entry.order.or(entry.error).ok_or("an entry is neither an order nor an error")?)?;
            }
            Ok(found)
        };
        self.send(lane, "by_uids", request, read).await
    }

    /// A page of the owner's orders, newest first. One with fewer than `limit` entries is the last.
    pub async fn account(
        &self,
        lane: Lane,
        owner: Address,
        offset: u64,
        limit: usize,
    ) -> Result<Found, OrderbookError> {
        let url = self.config.orderbook_url.join(&format!("api/v1/account/{owner:#x}/orders"));
        let query = [("offset", offset), ("limit", limit as u64)];
        let request = || self.client.get(url.expose().clone()).query(&query).timeout(Duration::from_secs(25));
        let read = |body: &[u8]| {
            let orders: Vec<&RawValue> = serde_json::from_slice(body).map_err(|error| error.to_string())?;
            let mut found = Found::default();
            orders.into_iter().try_for_each(|order| found.add(order))?;
            Ok(found)
        };
        self.send(lane, "account", request, read).await
    }

    async fn send(
        &self,
        lane: Lane,
        route: &'static str,
        request: impl Fn() -> RequestBuilder,
        read: impl Fn(&[u8]) -> Result<Found, String>,
    ) -> Result<Found, OrderbookError> {
        let ChainConfig { name, orderbook_url, orderbook_key, .. } = &*self.config;
        let count =
            |outcome| METRICS.orderbook_requests.add(&[("chain", name), ("route", route), ("outcome", outcome)], 1);
        let mut failures = 0;
        loop {
            let permit = self.limiter.acquire(lane, 1).await;
            let request =
                orderbook_key.iter().fold(request(), |request, key| request.header("X-API-Key", key.expose()));
            let started = Instant::now();
            let reply = pulse::waiting(net::send(request, orderbook_url)).await;
            METRICS.orderbook_request_seconds.observe(&[("chain", name), ("route", route)], started.elapsed());
            let answer = match reply {
                Ok(reply) if reply.status == StatusCode::TOO_MANY_REQUESTS => {
                    count("rate_limited");
                    permit.refused(reply.retry_after);
                    continue;
                }
                Ok(reply) if reply.status.is_success() => {
                    read(&reply.body).map_err(|cause| format!("a malformed answer: {cause}"))
                }
                Ok(reply) => Err(format!("HTTP {}", reply.status)),
                Err(error) => Err(error.to_string()),
            };
            drop(permit);
            count(if answer.is_ok() { "ok" } else { "failed" });
            failures += 1;
            match answer {
                Ok(found) => return Ok(found),
                Err(cause) if failures == ATTEMPTS => return Err(OrderbookError(orderbook_url.scrub(&cause))),
                Err(_) => pulse::waiting(tokio::time::sleep(Duration::from_millis(100 << failures))).await,
            }
        }
    }
}
