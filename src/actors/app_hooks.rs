//! Looks up the pre-hooks that an order's app data names, for orders that the orderbook has not listed yet.
//!
//! Anyone can create orders with an empty wallet and new app data, so these lookups have a small budget of their own.

use std::time::{Duration, Instant};

use alloy::primitives::{Address, B256};
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::{domain::preflight::AppData, net, orderbook::Orderbook};

const LOOKUPS_A_MINUTE: u32 = 20;
/// A check for obstacles waits for the answer, so it must come within about a block.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long we leave a document alone after the orderbook lacked it or did not answer.
const RETRY_AFTER: Duration = Duration::from_secs(600);
const MOST_KEPT: u64 = 10_000;

pub struct AppHooks {
    /// A document never changes, since its hash names it.
    found: Cache<B256, Vec<Address>>,
    not_found: Cache<B256, AppData>,
    spent_until: Mutex<Instant>,
}

impl Default for AppHooks {
    fn default() -> Self {
        Self {
            found: Cache::new(MOST_KEPT),
            not_found: Cache::builder().max_capacity(MOST_KEPT).time_to_live(RETRY_AFTER).build(),
            spent_until: Instant::now().into(),
        }
    }
}

impl AppHooks {
    /// The contracts that the document has a solver call before the trade. `None` if that cannot be learnt now.
    pub async fn of(&self, orderbook: &Orderbook, hash: B256) -> Option<Vec<Address>> {
        if let Some(hooks) = self.found.get(&hash).or(hash.is_zero().then(Vec::new)) {
            return Some(hooks);
        }
        let document = match self.not_found.get(&hash) {
            Some(known) => known,
            None => self.look_up(orderbook, hash).await?,
        };
        match document {
            AppData::Uploaded { pre_hooks } => Some(pre_hooks),
            // Solvers learn of hooks from the orderbook, so they run none of a document that it lacks.
            AppData::Missing => Some(Vec::new()),
            AppData::Unanswered => None,
        }
    }

    async fn look_up(&self, orderbook: &Orderbook, hash: B256) -> Option<AppData> {
        net::spend(&self.spent_until, LOOKUPS_A_MINUTE).ok()?;
        // A timeout is not remembered. The request may only have waited behind other work.
        let document = timeout(PATIENCE, orderbook.app_data(hash)).await.ok()?;
        match &document {
            AppData::Uploaded { pre_hooks } => self.found.insert(hash, pre_hooks.clone()),
            AppData::Missing | AppData::Unanswered => self.not_found.insert(hash, document.clone()),
        }
        Some(document)
    }
}
