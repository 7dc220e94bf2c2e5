//! Looks up the pre-hooks that an order's app data names, for orders that the orderbook has not listed yet.
//!
//! Anyone can create orders with an empty wallet and new app data, so these lookups have a small budget of their own.

use std::time::Duration;

use alloy::primitives::{Address, B256};
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::{domain::preflight::AppData, orderbook::Orderbook};

/// The budget allows one lookup in this time, and saves up `BURST` of them.
const SPACING: Duration = Duration::from_secs(3);
const BURST: u32 = 20;
/// A check for obstacles waits for the answer, so it must come within about a block.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long we leave a document alone after the orderbook lacked it or did not answer.
const RETRY_AFTER: Duration = Duration::from_secs(600);
const MOST_KEPT: u64 = 10_000;

pub struct AppHooks {
    /// A document never changes, since its hash names it.
    found: Cache<B256, Vec<Address>>,
    not_found: Cache<B256, ()>,
    /// The time at which the whole budget is available again.
    refilled_at: Mutex<Instant>,
}

impl Default for AppHooks {
    fn default() -> Self {
        Self {
            found: Cache::new(MOST_KEPT),
            not_found: Cache::builder().max_capacity(MOST_KEPT).time_to_live(RETRY_AFTER).build(),
            refilled_at: Instant::now().into(),
        }
    }
}

impl AppHooks {
    /// The contracts that the document has a solver call before the trade. Empty if that cannot be learnt now.
    pub async fn of(&self, orderbook: &Orderbook, hash: B256) -> Vec<Address> {
        if let Some(hooks) = self.found.get(&hash) {
            return hooks;
        }
        if hash.is_zero() || self.not_found.contains_key(&hash) || !self.spend() {
            return Vec::new();
        }
        match timeout(PATIENCE, orderbook.app_data(hash)).await {
            Ok(AppData::Uploaded { pre_hooks }) => {
                self.found.insert(hash, pre_hooks.clone());
                pre_hooks
            }
            Ok(AppData::Missing | AppData::Unanswered) => {
                self.not_found.insert(hash, ());
                Vec::new()
            }
            // The request may only have waited behind other work, so the next check tries again.
            Err(_) => Vec::new(),
        }
    }

    fn spend(&self) -> bool {
        let (mut refilled_at, now) = (self.refilled_at.lock(), Instant::now());
        let is_allowed = *refilled_at < now + SPACING * BURST;
        if is_allowed {
            *refilled_at = now.max(*refilled_at) + SPACING;
        }
        is_allowed
    }
}
