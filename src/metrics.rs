//! The process's counters and histograms. Gauges that mirror stored state are made at each scrape.

use std::{sync::LazyLock, time::Duration};

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};

pub type Labels = Vec<(&'static str, String)>;

pub fn labels(pairs: &[(&'static str, &str)]) -> Labels {
    pairs.iter().map(|(name, value)| (*name, (*value).to_owned())).collect()
}

#[derive(Default)]
pub struct Counts(Family<Labels, Counter>);

impl Counts {
    pub fn add(&self, pairs: &[(&'static str, &str)], count: usize) {
        self.0.get_or_create(&labels(pairs)).inc_by(count as u64);
    }
}

pub struct Timings(Family<Labels, Histogram, fn() -> Histogram>);

impl Default for Timings {
    fn default() -> Self {
        Self(Family::new_with_constructor(|| {
            Histogram::new([0.001, 0.005, 0.02, 0.05, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0])
        }))
    }
}

impl Timings {
    pub fn observe(&self, pairs: &[(&'static str, &str)], took: Duration) {
        self.0.get_or_create(&labels(pairs)).observe(took.as_secs_f64());
    }
}

#[derive(Default)]
pub struct Levels(Family<Labels, Gauge>);

impl Levels {
    pub fn set(&self, pairs: &[(&'static str, &str)], level: i64) {
        self.0.get_or_create(&labels(pairs)).set(level);
    }
}

macro_rules! metrics {
    ($($name:ident: $kind:ident = $help:literal,)*) => {
        #[derive(Default)]
        pub struct Metrics {
            $(pub $name: $kind,)*
        }

        impl Metrics {
            pub fn register(&self, registry: &mut Registry) {
                $(registry.register(concat!("cow_indexer_", stringify!($name)), $help, self.$name.0.clone());)*
            }
        }
    };
}

metrics! {
    rpc_requests: Counts = "JSON-RPC calls, batch members included, by chain, method and outcome",
    rpc_request_seconds: Timings = "How long an RPC endpoint took to answer",
    rpc_endpoint_healthy: Levels = "Whether an endpoint's last request went well; endpoints are numbered from 1",
    orderbook_requests: Counts = "Orderbook requests by chain, route and outcome",
    orderbook_request_seconds: Timings = "How long the orderbook took to answer",
    postings: Counts = "Attempts of the backup poster, by chain and outcome",
    postings_waiting: Levels = "Orders that are due to be posted, and wait for a budget or the orderbook's rate limit",
    cache_lookups: Counts = "UIDs looked up in cow_cache, by class: trusted, soft or miss",
    settlements: Counts = "Settlements of the flash-loan router",
    settlement_trades: Counts = "Trades in the flash-loan router's settlements",
    settlement_traders: Counts = "Traders in those settlements, by kind: eoa, non_adapter or adapter",
    adapter_probe_seconds: Timings = "How long it took to tell a group of traders apart",
    unreadable_answers: Counts = "Answers, or entries of one, that could not be read, by chain and server: rpc or orderbook",
    mended_facts: Counts = "Facts that a second look found and the first had missed",
    webhook_deliveries: Counts = "Attempts to deliver an event, by outcome: delivered or failed",
    webhook_request_seconds: Timings = "How long a webhook's receiver took",
    webhook_backlog: Levels = "Events that active webhooks are still to get, in the process that delivers them",
    database_seconds: Timings = "How long a statement took, by pool",
    database_errors: Counts = "Statements that failed, by pool",
    http_request_seconds: Timings = "How long an HTTP request took, by route and status class",
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::default);
