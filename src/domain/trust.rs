//! When a cached answer of the orderbook can no longer be undone by a reorg.

use std::time::Duration;

use super::{
    ids::{OrderUid, Timestamp},
    listing::{Intent, Listing, Progress},
};

pub const CACHE_VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Trust {
    /// Not a final status, so not worth serving.
    Miss,
    /// Served, and fetched again.
    Soft,
    /// Never fetched again.
    Trusted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cached {
    pub uid: OrderUid,
    pub progress: Progress,
    pub intent: Option<Intent>,
    pub fetched_at: Timestamp,
    pub terminal_since: Option<Timestamp>,
    pub version: u32,
}

impl Cached {
    /// The row after a fetch at `now`.
    pub fn fetched(listing: &Listing, before: Option<&Self>, now: Timestamp) -> Self {
        let status = listing.progress.status;
        let unchanged = before.filter(|before| before.progress.status == status);
        Self {
            uid: listing.uid,
            progress: listing.progress,
            intent: Some(listing.intent),
            fetched_at: now,
            terminal_since: status.is_terminal().then(|| unchanged.and_then(|row| row.terminal_since).unwrap_or(now)),
            version: CACHE_VERSION,
        }
    }

    pub fn trust(&self, reorg_window: Duration, now: Timestamp) -> Trust {
        if !self.progress.status.is_terminal() {
            return Trust::Miss;
        }
        let long_over = now.since(self.uid.valid_to()) > reorg_window;
        let seen_twice = self.terminal_since.is_some_and(|since| self.fetched_at.since(since) > reorg_window);
        if self.version >= CACHE_VERSION && (long_over || seen_twice) { Trust::Trusted } else { Trust::Soft }
    }
}

#[cfg(test)]
mod tests {
    use alloy::primitives::{Address, B256};

    use super::*;
    use crate::domain::{ids::Amount, listing::OrderStatus, order::OrderKind};

    const WINDOW: Duration = Duration::from_secs(300);
    const VALID_TO: u32 = 10_000;

    fn fetch(status: OrderStatus, before: Option<&Cached>, at: u64) -> Cached {
        let zero = Amount::default();
        let listing = Listing {
            uid: OrderUid::new(B256::ZERO, Address::ZERO, VALID_TO),
            progress: Progress { status, executed_sell_amount: None, executed_buy_amount: None, executed_fee: None },
            intent: Intent { kind: OrderKind::Sell, receiver: None, sell_amount: zero, buy_amount: zero },
            fee_amount: zero,
            created_at: Timestamp(0),
            signer: None,
        };
        Cached::fetched(&listing, before, Timestamp(at))
    }

    #[test]
    fn an_open_order_is_a_miss_however_old() {
        assert_eq!(fetch(OrderStatus::Open, None, 1).trust(WINDOW, Timestamp(99_999)), Trust::Miss);
    }

    #[test]
    fn a_row_is_trusted_once_valid_to_is_more_than_a_window_ago() {
        let row = fetch(OrderStatus::Expired, None, 10_001);
        assert_eq!(row.trust(WINDOW, Timestamp(10_300)), Trust::Soft);
        assert_eq!(row.trust(WINDOW, Timestamp(10_301)), Trust::Trusted);
        assert_eq!(Cached { version: 0, ..row }.trust(WINDOW, Timestamp(99_999)), Trust::Soft);
    }

    #[test]
    fn only_a_second_fetch_with_the_same_status_earns_trust() {
        let first = fetch(OrderStatus::Fulfilled, None, 1_000);
        assert_eq!(first.trust(WINDOW, Timestamp(5_000)), Trust::Soft);

        let early = fetch(OrderStatus::Fulfilled, Some(&first), 1_300);
        assert_eq!(
            (early.terminal_since, early.trust(WINDOW, Timestamp(1_300))),
            (Some(Timestamp(1_000)), Trust::Soft)
        );
        assert_eq!(fetch(OrderStatus::Fulfilled, Some(&early), 1_301).trust(WINDOW, Timestamp(1_301)), Trust::Trusted);

        let other = fetch(OrderStatus::Cancelled, Some(&early), 1_301);
        assert_eq!(
            (other.terminal_since, other.trust(WINDOW, Timestamp(1_301))),
            (Some(Timestamp(1_301)), Trust::Soft)
        );
    }
}
