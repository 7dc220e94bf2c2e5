//! The client for CoW's orderbook. A request that fails is always an error, never an empty result.

mod answer;
mod app_data;
mod health;
mod hooks;
mod post;
mod wire;

use std::{fmt::Display, sync::Arc, time::Duration};

use alloy::primitives::Address;
use answer::{ParsedAnswer, UnreadableAnswer};
use health::{Health, OddOrder};
use parking_lot::Mutex;
pub use post::PostPermit;
use reqwest::{RequestBuilder, StatusCode};
use tokio::time::Instant;
use wire::Unreadable;

pub use crate::domain::orderbook::listing::UIDS_PER_REQUEST;
use crate::{
    clock,
    config::ChainConfig,
    domain::{ids::OrderUid, orderbook::listing::Listing},
    metrics::METRICS,
    net::{self, Lane, Limiter, Reply, Share, SharePermit, faults::Faults, heartbeat},
};

pub const ORDERS_PER_PAGE: usize = 1_000;
/// The most requests in flight over all chains.
pub const IN_FLIGHT: usize = 32;
/// A lower limit for each chain, so that one whose requests hang leaves room for the others.
const IN_FLIGHT_PER_CHAIN: usize = 6;
const ATTEMPTS: u32 = 3;
const ODD_ENTRY_LOG_INTERVAL: Duration = Duration::from_secs(60);
const CURE_FOR_UNREADABLE: &str = "Check ORDERBOOK_API_URL, or upgrade cow-indexer if the orderbook's API has changed";

#[derive(Debug, thiserror::Error)]
pub enum OrderbookError {
    #[error("the orderbook could not be asked: {0}")]
    Failed(String),
    #[error("the orderbook's answer cannot be read: {0}")]
    Unreadable(String),
}

#[derive(Debug, Default)]
pub struct Found {
    pub listings: Vec<Listing>,
    /// Orders that may exist, but that the orderbook could not return or we could not read.
    pub unrenderable: Vec<OrderUid>,
    /// The number of entries in the response, including those that could not be read.
    pub entries: usize,
}

#[derive(Clone, Copy, strum::Display, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum ApiRoute {
    ByUids,
    Account,
    Post,
}

pub struct Orderbook {
    config: Arc<ChainConfig>,
    client: reqwest::Client,
    /// This chain's allowance, within the limits that all chains share.
    share: Share,
    pub faults: Faults,
    health: Mutex<Health>,
    odd_entry_logged_at: Mutex<Option<Instant>>,
}

impl Orderbook {
    pub fn new(config: Arc<ChainConfig>, limiter: Arc<Limiter>) -> anyhow::Result<Self> {
        let faults = Faults::default();
        Ok(Self {
            client: net::client([&config.orderbook_url])?,
            share: Share::new(limiter, config.orderbook_allowance, IN_FLIGHT_PER_CHAIN),
            config,
            health: Health::new(faults.clone()).into(),
            faults,
            odd_entry_logged_at: None.into(),
        })
    }

    /// How many requests a turn may make and still be over in about a second.
    pub fn requests_per_turn(&self) -> usize {
        self.share.rate().map_or(usize::MAX, |rate| (rate as usize).max(1))
    }

    pub fn is_busy(&self) -> bool {
        self.share.is_busy()
    }

    /// Fetches at most `UIDS_PER_REQUEST` orders. A UID that is neither listed nor unrenderable is not in the
    /// orderbook.
    pub async fn by_uids(&self, lane: Lane, uids: &[OrderUid]) -> Result<Found, OrderbookError> {
        let url = self.config.orderbook_url.join("api/v1/orders/by_uids");
        let request = || self.client.post(url.expose().clone()).json(uids).timeout(Duration::from_secs(8));
        let read = |body: &[u8]| answer::by_uids(body, uids, clock::system_time());
        let ParsedAnswer { found, skipped } = self.send(lane, ApiRoute::ByUids, request, read).await?;
        let odd = skipped.into_iter().filter_map(|(uid, why)| {
            let (uid, is_reported) = (uid?, matches!(why, Unreadable::Reported(_)));
            let cure = if is_reported { "It is asked about again" } else { CURE_FOR_UNREADABLE };
            let message = format!("order {uid} cannot be read in the orderbook's by_uids: {}. {cure}", self.scrub(why));
            Some(OddOrder { uid, message, is_reported })
        });
        // Idle work only completes orders that we have already, so one that cannot be read must not hold readiness.
        if lane != Lane::Idle {
            self.health.lock().orders_answered(uids, odd.collect());
        }
        Ok(found)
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
        let read = |body: &[u8]| answer::account(body, owner, clock::system_time());
        let answer = self.send(lane, ApiRoute::Account, request, read).await;
        match &answer {
            Ok(page) => self.health.lock().page_read(owner, page.found.listings.iter().map(|listing| listing.uid)),
            Err(error) if error.holds_readiness(lane) => {
                let message = format!("for owner {owner:#x}, {}", error.with_cure(ApiRoute::Account));
                self.health.lock().page_failed(owner, message, matches!(error, OrderbookError::Unreadable(_)));
            }
            Err(_) => {}
        }
        Ok(answer?.found)
    }

    async fn send(
        &self,
        lane: Lane,
        route: ApiRoute,
        request: impl Fn() -> RequestBuilder,
        read: impl Fn(&[u8]) -> Result<ParsedAnswer, UnreadableAnswer>,
    ) -> Result<ParsedAnswer, OrderbookError> {
        let mut failures = 0;
        loop {
            let answer = self.exchange(lane, route, &request).await.and_then(|body| {
                read(&body).map_err(|why| {
                    self.count_unreadable(1);
                    OrderbookError::Unreadable(self.scrub(why))
                })
            });
            self.count(route, if answer.is_ok() { "ok" } else { "failed" });
            let error = match answer {
                Ok(answer) => {
                    self.health.lock().route_worked(route);
                    self.note_skipped(route, &answer);
                    return Ok(answer);
                }
                Err(error) => error,
            };
            if error.holds_readiness(lane) {
                self.health.lock().route_failed(route, error.with_cure(route));
            }
            failures += 1;
            if failures == ATTEMPTS {
                return Err(error);
            }
            heartbeat::waiting(tokio::time::sleep(Duration::from_millis(100 << failures))).await;
        }
    }

    /// Sends a request, and returns the body of a successful response. It waits and retries for as long as we are
    /// rate-limited.
    async fn exchange(
        &self,
        lane: Lane,
        route: ApiRoute,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<Vec<u8>, OrderbookError> {
        loop {
            let reply = self.send_once(self.share.acquire(lane).await, route, request()).await?;
            // Any 2xx other than 200 means that the body is partial or still to come.
            if reply.status == StatusCode::OK {
                return Ok(reply.body);
            } else if !is_shut_out(&reply) {
                return Err(OrderbookError::Failed(self.describe(&reply)));
            }
        }
    }

    /// Sends one request, and slows later ones down if the reply tells us to.
    async fn send_once(
        &self,
        permit: SharePermit<'_>,
        route: ApiRoute,
        request: RequestBuilder,
    ) -> Result<Reply, OrderbookError> {
        let ChainConfig { name, orderbook_url, orderbook_key, .. } = &*self.config;
        let request = orderbook_key.iter().fold(request, |request, key| request.header("X-API-Key", key.expose()));
        let started = Instant::now();
        let reply = heartbeat::waiting(net::send(request, orderbook_url)).await;
        METRICS.orderbook_request_seconds.observe(&[("chain", name), ("route", route.into())], started.elapsed());
        let reply = reply.map_err(|error| OrderbookError::Failed(self.scrub(error)))?;
        if reply.status == StatusCode::TOO_MANY_REQUESTS {
            self.count(route, "rate_limited");
            permit.refused(reply.retry_after);
            let message = format!(
                "the orderbook's rate limit keeps refusing {route}: {}. Lower ORDERBOOK_RATE_LIMIT, set \
                 ORDERBOOK_API_KEY, or stop other clients at this IP address",
                self.describe(&reply)
            );
            self.health.lock().rate_limited(message, self.share.pause_left());
        } else if is_from_firewall(&reply) {
            self.count(route, "blocked");
            permit.blocked(reply.retry_after);
            let message = format!(
                "the orderbook's firewall has blocked {route}: {}. All chains wait, and try again later. If it \
                 lasts, check ORDERBOOK_API_KEY, or lower ORDERBOOK_RATE_LIMIT",
                self.describe(&reply)
            );
            self.health.lock().blocked(message, self.share.pause_left());
        } else {
            self.health.lock().let_in();
        }
        Ok(reply)
    }

    fn describe(&self, reply: &Reply) -> String {
        format!("HTTP {} ({})", reply.status, self.scrub(answer::excerpt(&reply.body)))
    }

    fn note_skipped(&self, route: ApiRoute, answer: &ParsedAnswer) {
        let Some((uid, why)) = answer.skipped.first() else { return };
        self.count_unreadable(answer.skipped.len());
        let mut logged_at = self.odd_entry_logged_at.lock();
        if logged_at.is_none_or(|at| at.elapsed() >= ODD_ENTRY_LOG_INTERVAL) {
            *logged_at = Some(Instant::now());
            let (chain, uid, count) = (&self.config.name, uid.map(|uid| uid.to_string()), answer.skipped.len());
            tracing::warn!(chain, %route, uid, count, "an entry from the orderbook cannot be read: {}", self.scrub(why));
        }
    }

    fn count(&self, route: ApiRoute, outcome: &str) {
        let labels = [("chain", &*self.config.name), ("route", route.into()), ("outcome", outcome)];
        METRICS.orderbook_requests.add(&labels, 1);
    }

    fn count_unreadable(&self, count: usize) {
        METRICS.unreadable_answers.add(&[("chain", &self.config.name), ("server", "orderbook")], count);
    }

    /// Removes our secrets from a message, since a server may quote our request back at us.
    fn scrub(&self, said: impl Display) -> String {
        let keys = self.config.orderbook_key.iter();
        self.config.orderbook_url.scrub(&keys.fold(said.to_string(), |said, key| said.replace(key.expose(), "…")))
    }
}

impl OrderbookError {
    /// Whether the error keeps the chain from being ready. A failure of idle work does not, since nothing waits for it
    /// and the orderbook may fail one owner's page for good.
    fn holds_readiness(&self, lane: Lane) -> bool {
        lane != Lane::Idle || matches!(self, Self::Unreadable(_))
    }

    fn with_cure(&self, route: ApiRoute) -> String {
        match self {
            Self::Failed(cause) => format!(
                "the orderbook's {route} keeps failing: {cause}. Check ORDERBOOK_API_URL and ORDERBOOK_API_KEY, or \
                 wait for the orderbook to recover"
            ),
            Self::Unreadable(cause) => {
                format!("the orderbook's answer to {route} cannot be read: {cause}. {CURE_FOR_UNREADABLE}")
            }
        }
    }
}

/// Whether the reply tells us to stay away, and so says nothing about the request.
fn is_shut_out(reply: &Reply) -> bool {
    reply.status == StatusCode::TOO_MANY_REQUESTS || is_from_firewall(reply)
}

/// Whether a 403 comes from the firewall. The orderbook's own refusals are JSON with an `errorType`, and concern one
/// request.
fn is_from_firewall(reply: &Reply) -> bool {
    #[derive(serde::Deserialize)]
    struct OwnRefusal {
        #[serde(rename = "errorType")]
        _kind: String,
    }
    reply.status == StatusCode::FORBIDDEN && serde_json::from_slice::<OwnRefusal>(&reply.body).is_err()
}
