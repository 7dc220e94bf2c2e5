//! Decides which of the orderbook's failures keep a chain from being ready, and for how long.
//!
//! A handler may never repeat the request that failed. So every fault here expires unless it occurs again.

use std::{collections::BTreeMap, time::Duration};

use alloy::primitives::Address;
use tokio::time::Instant;

use super::ApiRoute;
use crate::{
    domain::ids::OrderUid,
    net::faults::{Faults, PATIENCE},
};

/// How long a failed request's fault lasts. A request that is still needed is repeated within seconds.
const REQUEST_FAULT_LIFETIME: Duration = Duration::from_secs(30);
/// How long an unreadable order's fault lasts. An order that awaits a response is asked about at least once a minute.
const ORDER_FAULT_LIFETIME: Duration = Duration::from_secs(150);
/// An `error` entry holds up readiness only briefly, since it can last for ever and no operator can fix it.
const REPORTED_ERROR_HOLD: Duration = Duration::from_secs(15);
const MOST_CASES: usize = 10_000;
const SHUT_OUT: &str = "shut out";

pub struct Health {
    faults: Faults,
    orders: Cases<OrderUid>,
    owners: Cases<Address>,
    page_read_at: Option<Instant>,
}

impl Health {
    pub fn new(faults: Faults) -> Self {
        Self { faults, orders: Cases(BTreeMap::new()), owners: Cases(BTreeMap::new()), page_read_at: None }
    }

    /// Records that we were rate-limited, and will wait for `pause`.
    pub fn rate_limited(&self, message: String, pause: Duration) {
        self.faults.failed(SHUT_OUT, message);
        self.faults.expire_at(SHUT_OUT, Instant::now() + pause + REQUEST_FAULT_LIFETIME);
    }

    pub fn blocked(&self, message: String, pause: Duration) {
        self.faults.raise(SHUT_OUT, message);
        self.faults.expire_at(SHUT_OUT, Instant::now() + pause + REQUEST_FAULT_LIFETIME);
    }

    pub fn let_in(&self) {
        self.faults.clear(SHUT_OUT);
    }

    pub fn route_failed(&self, route: ApiRoute, message: String) {
        self.faults.failed(route.into(), message);
        self.faults.expire_at(route.into(), Instant::now() + REQUEST_FAULT_LIFETIME);
    }

    pub fn route_worked(&self, route: ApiRoute) {
        self.faults.clear(route.into());
    }

    /// Records a page that was read. It clears the faults of the orders that it `listed`, which may never be asked
    /// about by UID again.
    pub fn page_read(&mut self, owner: Address, listed: impl IntoIterator<Item = OrderUid>) {
        listed.into_iter().for_each(|uid| drop(self.orders.0.remove(&uid)));
        self.orders.publish(&self.faults, "orders");
        self.page_read_at = Some(Instant::now());
        self.owners.0.remove(&owner);
        self.owners.publish(&self.faults, "owners");
    }

    /// Records an owner's failed page. The route's own fault ends with any owner's success, which would hide an owner
    /// whose page always fails.
    pub fn page_failed(&mut self, owner: Address, message: String, is_unreadable: bool) {
        let page_read_at = self.page_read_at;
        self.owners.meet(owner, message, REQUEST_FAULT_LIFETIME, |first| {
            let fails_alone = first.elapsed() >= PATIENCE && page_read_at > Some(first);
            (is_unreadable || fails_alone).then(|| Instant::now() + REQUEST_FAULT_LIFETIME)
        });
        self.owners.publish(&self.faults, "owners");
    }

    /// Records a `by_uids` response. Of the orders that were `asked` about, those in `odd` could not be read.
    pub fn orders_answered(&mut self, asked: &[OrderUid], odd: Vec<OddOrder>) {
        for uid in asked.iter().filter(|uid| odd.iter().all(|order| order.uid != **uid)) {
            self.orders.0.remove(uid);
        }
        for OddOrder { uid, message, is_reported } in odd {
            self.orders.meet(uid, message, 4 * ORDER_FAULT_LIFETIME, |first| {
                Some(if is_reported { first + REPORTED_ERROR_HOLD } else { Instant::now() + ORDER_FAULT_LIFETIME })
            });
        }
        self.orders.publish(&self.faults, "orders");
    }
}

pub struct OddOrder {
    pub uid: OrderUid,
    pub message: String,
    /// Whether the orderbook sent an `error` entry for the order.
    pub is_reported: bool,
}

/// Failures of one kind, which share a fault.
struct Cases<K>(BTreeMap<K, Case>);

struct Case {
    message: String,
    first_met: Instant,
    counts_until: Option<Instant>,
    remembered_until: Instant,
}

impl<K: Ord> Cases<K> {
    /// Records a failure. `counts_until` takes the time when it first occurred, and says until when it counts as a
    /// fault.
    fn meet(&mut self, key: K, message: String, memory: Duration, counts_until: impl Fn(Instant) -> Option<Instant>) {
        let now = Instant::now();
        let known = self.0.remove(&key).filter(|case| case.remembered_until > now);
        let first_met = known.map_or(now, |case| case.first_met);
        if self.0.len() < MOST_CASES {
            let counts_until = counts_until(first_met);
            self.0.insert(key, Case { message, first_met, counts_until, remembered_until: now + memory });
        }
    }

    fn publish(&mut self, faults: &Faults, subject: &str) {
        let now = Instant::now();
        self.0.retain(|_, case| case.remembered_until > now);
        let counting = || self.0.values().filter(|case| case.counts_until > Some(now));
        let (Some(first), Some(until)) = (counting().next(), counting().filter_map(|case| case.counts_until).max())
        else {
            return faults.clear(subject);
        };
        let others = match counting().count() - 1 {
            0 => String::new(),
            count => format!(" ({count} more {subject} fail too)"),
        };
        faults.raise(subject, format!("{}{others}", first.message));
        faults.expire_at(subject, until);
    }
}

#[cfg(test)]
mod tests {
    use alloy::primitives::B256;
    use tokio::time::advance;

    use super::*;

    fn health() -> (Health, Faults) {
        let faults = Faults::default();
        (Health::new(faults.clone()), faults)
    }

    #[tokio::test(start_paused = true)]
    async fn an_unreadable_order_counts_while_it_lasts_and_an_error_entry_only_at_first() {
        let uid = OrderUid::new(B256::ZERO, Address::ZERO, 1);
        for is_reported in [false, true] {
            let (mut health, faults) = health();
            for minute in 0..60 {
                health.orders_answered(&[uid], vec![OddOrder { uid, message: "odd".into(), is_reported }]);
                health.orders_answered(&[], Vec::new());
                assert_eq!(faults.active().is_empty(), is_reported && minute > 0);
                advance(Duration::from_secs(60)).await;
            }
            health.orders_answered(&[uid], Vec::new());
            assert!(faults.active().is_empty());
        }
    }

    #[test]
    fn an_order_that_a_page_lists_is_unreadable_no_longer() {
        let ((mut health, faults), uid) = (health(), OrderUid::new(B256::ZERO, Address::ZERO, 1));
        health.orders_answered(&[uid], vec![OddOrder { uid, message: "odd".into(), is_reported: false }]);
        assert_eq!(faults.active(), ["odd"]);
        health.page_read(Address::ZERO, [uid]);
        assert!(faults.active().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_fault_that_is_never_met_again_lapses() {
        let (health, faults) = health();
        health.route_failed(ApiRoute::Account, "down".into());
        advance(PATIENCE).await;
        assert_eq!(faults.active(), ["down"]);
        advance(REQUEST_FAULT_LIFETIME).await;
        assert!(faults.active().is_empty());
        health.route_failed(ApiRoute::Account, "down again".into());
        assert!(faults.active().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn other_owners_do_not_hide_one_whose_page_always_fails() {
        let (mut health, faults) = health();
        for _ in 0..3 {
            health.page_failed(Address::ZERO, "HTTP 500".into(), false);
            advance(PATIENCE).await;
            health.page_read(Address::repeat_byte(1), []);
        }
        assert_eq!(faults.active(), ["HTTP 500"]);
        health.page_read(Address::ZERO, []);
        assert!(faults.active().is_empty());
    }
}
