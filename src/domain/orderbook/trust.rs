//! When a cached answer of the orderbook can no longer be undone by a reorg.

use std::time::Duration;

use super::{
    listing::{Details, Intent, Listing, OrderStatus, Progress},
    quote::QuoteAnswer,
};
use crate::domain::ids::{OrderUid, Timestamp, WallTime};

const CACHE_VERSION: u32 = 1;
/// The clocks of the machines that share a cache may differ by this much.
pub const CLOCK_TOLERANCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Trust {
    /// The status is not final, so the orderbook must be asked.
    Miss,
    /// The status is final, but a reorg could still undo it. The row is used, and fetched again.
    Soft,
    /// The row is never fetched again.
    Trusted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cached {
    pub uid: OrderUid,
    pub progress: Progress,
    pub intent: Option<Intent>,
    pub details: Option<Details>,
    pub quote: QuoteAnswer,
    pub fetched_at: WallTime,
    pub terminal_since: Option<WallTime>,
    pub version: u32,
}

impl Cached {
    /// A row from before versions existed. It is rewritten when it is next fetched.
    pub fn unversioned(uid: OrderUid, progress: Progress, fetched_at: WallTime) -> Self {
        let lacks_fee = progress.status == OrderStatus::Fulfilled && progress.executed_fee.is_none();
        let terminal_since = progress.status.is_terminal().then_some(fetched_at);
        Self {
            uid,
            progress,
            intent: None,
            details: None,
            quote: QuoteAnswer::Unknown,
            fetched_at,
            terminal_since,
            version: if lacks_fee { 0 } else { 1 },
        }
    }

    /// The row after a response that was requested at `asked_at` and arrived at `now`. A slow response shows the order
    /// as it was, so it does not replace one that was requested later.
    pub fn fetched(listing: &Listing, before: Option<&Self>, asked_at: WallTime, now: WallTime) -> Self {
        let status = listing.progress.status;
        let quote = listing.quote.or(before.map(|before| before.quote).unwrap_or_default());
        if let Some(before) = before.filter(|before| before.fetched_at <= now)
            && !listing.progress.supersedes(asked_at, &before.progress, before.fetched_at)
        {
            let details = before.details.or(Some(listing.details));
            return Self { intent: Some(listing.intent), details, quote, ..*before };
        }
        let unchanged = before.filter(|before| before.progress.status == status);
        Self {
            uid: listing.uid,
            progress: listing.progress,
            intent: Some(listing.intent),
            details: Some(listing.details),
            quote,
            fetched_at: asked_at,
            terminal_since: status.is_terminal().then(|| unchanged.and_then(|row| row.terminal_since).unwrap_or(now)),
            version: CACHE_VERSION,
        }
    }

    /// A row that is dated in the future was written under a wrong clock, so its age is unknown. It counts as older
    /// than any other answer, and is fetched again.
    pub fn without_future_dates(self, now: WallTime, chain_time: Timestamp) -> Self {
        let latest = now.plus(CLOCK_TOLERANCE);
        if self.fetched_at > latest {
            return Self { fetched_at: WallTime(0), terminal_since: None, version: 0, ..self };
        }
        let latest = now.at_least(chain_time).plus(CLOCK_TOLERANCE);
        Self { terminal_since: self.terminal_since.filter(|since| *since <= latest), ..self }
    }

    /// Adjusts a row that was just fetched. Seeing the same status twice earns trust only if the reorg window has also
    /// passed on the chain, since our clock may have been set ahead between two runs. Otherwise the next fetch decides.
    pub fn confirmed_by_chain(self, reorg_window: Duration, chain_time: Timestamp) -> Self {
        let terminal_since = self.terminal_since.map(|since| {
            let has_passed = self.fetched_at.at_most(chain_time).since(since) > reorg_window;
            if has_passed { since } else { since.max(self.fetched_at.minus(reorg_window)) }
        });
        Self { terminal_since, ..self }
    }

    /// How far the row can be trusted. `now` must not be ahead of the true time: see [`WallTime::at_most`].
    pub fn trust(&self, reorg_window: Duration, now: WallTime) -> Trust {
        if !self.progress.status.is_terminal() {
            return Trust::Miss;
        }
        // An order that had not traded by its end never will. But a fill can lose its block or gain its fee, so for a fill it
        // is the time of the response that counts.
        let has_traded = self.progress.executed_sell_amount.is_some_and(|sold| !sold.is_zero());
        let as_of = if has_traded { self.fetched_at.min(now) } else { now };
        let long_over = as_of.since(self.uid.valid_to().roughly_by_the_wall()) > reorg_window;
        let seen_twice = self.terminal_since.is_some_and(|since| self.fetched_at.since(since) > reorg_window);
        if self.version >= CACHE_VERSION && (long_over || seen_twice) { Trust::Trusted } else { Trust::Soft }
    }
}

#[cfg(test)]
mod tests {
    use alloy::primitives::{Address, B256};

    use super::*;
    use crate::domain::{ids::Amount, order::OrderKind};

    const WINDOW: Duration = Duration::from_secs(300);
    const VALID_TO: u32 = 10_000;

    fn fetch(status: OrderStatus, before: Option<&Cached>, at: u64) -> Cached {
        slow_fetch(status, before, at, at)
    }

    fn slow_fetch(status: OrderStatus, before: Option<&Cached>, asked_at: u64, answered_at: u64) -> Cached {
        let zero = Amount::default();
        let listing = Listing {
            tokens: None,
            details: Details::default(),
            quote: QuoteAnswer::Absent,
            uid: OrderUid::new(B256::ZERO, Address::ZERO, VALID_TO),
            progress: Progress { status, executed_sell_amount: None, executed_buy_amount: None, executed_fee: None },
            intent: Intent { kind: OrderKind::Sell, receiver: None, sell_amount: zero, buy_amount: zero },
            fee_amount: zero,
            created_at: Default::default(),
            created_at_is_estimate: false,
            signer: None,
        };
        Cached::fetched(&listing, before, WallTime(asked_at), WallTime(answered_at))
    }

    #[test]
    fn a_slow_answer_yields_to_one_that_was_asked_for_later() {
        let filled = fetch(OrderStatus::Fulfilled, None, 1_000);
        for asked_at in [990, 1_000] {
            assert_eq!(slow_fetch(OrderStatus::Open, Some(&filled), asked_at, 1_010), filled);
        }
        assert_eq!(slow_fetch(OrderStatus::Open, Some(&filled), 1_001, 1_010).progress.status, OrderStatus::Open);
    }

    #[test]
    fn a_clock_that_was_set_ahead_between_two_fetches_earns_no_trust() {
        let first = fetch(OrderStatus::Fulfilled, None, 1_000);
        let trust_at = |chain_time| {
            let second = fetch(OrderStatus::Fulfilled, Some(&first), 9_000);
            second.confirmed_by_chain(WINDOW, Timestamp(chain_time)).trust(WINDOW, WallTime(9_000))
        };
        assert_eq!([trust_at(1_010), trust_at(1_301)], [Trust::Soft, Trust::Trusted]);
    }

    #[test]
    fn a_row_from_the_future_is_soft_and_yields_to_any_answer() {
        let now = WallTime(20_000);
        let row = fetch(OrderStatus::Expired, None, 50_000).without_future_dates(now, Timestamp(now.0));
        assert_eq!(row.trust(WINDOW, now), Trust::Soft);
        let next = fetch(OrderStatus::Expired, Some(&row), now.0);
        assert_eq!((next.fetched_at, next.terminal_since), (now, Some(now)));
    }

    #[test]
    fn an_open_order_is_a_miss_however_old() {
        assert_eq!(fetch(OrderStatus::Open, None, 1).trust(WINDOW, WallTime(99_999)), Trust::Miss);
    }

    #[test]
    fn a_row_is_trusted_once_valid_to_is_more_than_a_window_ago() {
        let row = fetch(OrderStatus::Expired, None, 10_001);
        assert_eq!(row.trust(WINDOW, WallTime(10_300)), Trust::Soft);
        assert_eq!(row.trust(WINDOW, WallTime(10_301)), Trust::Trusted);
        assert_eq!(Cached { version: 0, ..row }.trust(WINDOW, WallTime(99_999)), Trust::Soft);
    }

    #[test]
    fn a_fill_earns_no_trust_by_lying_in_the_cache() {
        let trust = |fetched_at| {
            let mut row = fetch(OrderStatus::Fulfilled, None, fetched_at);
            row.progress.executed_sell_amount = Some(Amount(alloy::primitives::U256::ONE));
            row.trust(WINDOW, WallTime(99_999))
        };
        assert_eq!([trust(9_990), trust(10_301)], [Trust::Soft, Trust::Trusted]);
    }

    #[test]
    fn only_a_second_fetch_with_the_same_status_earns_trust() {
        let first = fetch(OrderStatus::Fulfilled, None, 1_000);
        assert_eq!(first.trust(WINDOW, WallTime(5_000)), Trust::Soft);

        let early = fetch(OrderStatus::Fulfilled, Some(&first), 1_300);
        assert_eq!((early.terminal_since, early.trust(WINDOW, WallTime(1_300))), (Some(WallTime(1_000)), Trust::Soft));
        assert_eq!(fetch(OrderStatus::Fulfilled, Some(&early), 1_301).trust(WINDOW, WallTime(1_301)), Trust::Trusted);

        let other = fetch(OrderStatus::Cancelled, Some(&early), 1_301);
        assert_eq!((other.terminal_since, other.trust(WINDOW, WallTime(1_301))), (Some(WallTime(1_301)), Trust::Soft));
    }
}
