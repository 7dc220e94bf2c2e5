//! One client's rate limit at a server, inside the limit that it shares with other clients.
//!
//! Each client has its own queues, and lets only one request of each kind into the shared queue. So clients take turns,
//! however long the backlog of any one of them is.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use super::{Lane, Limiter, heartbeat, limiter::Permit};

pub struct Share {
    own: Limiter,
    shared: Arc<Limiter>,
    live: Mutex<()>,
    history: Mutex<()>,
    /// Lets only one bulk request at a time into the `history` queue, so that backlog requests go first.
    bulk: Mutex<()>,
    idle: Mutex<()>,
    history_in_flight: Semaphore,
}

/// Held while a request is in flight.
pub struct SharePermit<'a> {
    own: Permit<'a>,
    shared: Permit<'a>,
    _history_place: Option<SemaphorePermit<'a>>,
}

impl SharePermit<'_> {
    /// Records that the server rate-limited this client. The other clients continue.
    pub fn refused(self, retry_after: Option<Duration>) {
        self.own.refused(retry_after);
    }

    /// Records that the server's firewall has blocked our address, so all clients pause.
    pub fn blocked(self, retry_after: Option<Duration>) {
        self.shared.blocked(retry_after);
    }
}

impl Share {
    /// `allowance` is the client's own limit, in requests a minute.
    pub fn new(shared: Arc<Limiter>, allowance: Option<u32>, max_in_flight: usize) -> Self {
        let own = Limiter::new(max_in_flight);
        own.set_ceiling(allowance);
        let (live, history, bulk, idle) = Default::default();
        Self { own, shared, live, history, bulk, idle, history_in_flight: Semaphore::new(max_in_flight) }
    }

    /// The most requests a second that this client may send, once there is a limit.
    pub fn rate(&self) -> Option<f64> {
        self.own.rate().into_iter().chain(self.shared.rate()).reduce(f64::min)
    }

    /// How long this client may send nothing, because of a refusal.
    pub fn pause_left(&self) -> Duration {
        self.own.pause_left().max(self.shared.pause_left())
    }

    /// Whether anything more urgent than idle work is queueing.
    pub fn is_busy(&self) -> bool {
        self.own.is_busy() || self.shared.is_busy()
    }

    pub async fn acquire(&self, lane: Lane) -> SharePermit<'_> {
        heartbeat::waiting(async {
            let _first_of_bulk = if lane == Lane::Bulk { Some(self.bulk.lock().await) } else { None };
            let (queue, lane) = match lane {
                Lane::Live => (&self.live, lane),
                Lane::Idle => (&self.idle, lane),
                // The shared limiter treats both lanes of history alike, so that one client cannot starve another.
                Lane::Backlog | Lane::Bulk => (&self.history, Lane::Backlog),
            };
            let _first = queue.lock().await;
            let place = if lane == Lane::Backlog { self.history_in_flight.acquire().await.ok() } else { None };
            let own = self.own.acquire(lane, 1).await;
            SharePermit { own, shared: self.shared.acquire(lane, 1).await, _history_place: place }
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures_util::future::{join, join_all};
    use tokio::time::{Instant, sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_long_queue_of_one_client_does_not_hold_up_another() {
        for (flood, other) in [(Lane::Backlog, Lane::Backlog), (Lane::Backlog, Lane::Bulk), (Lane::Live, Lane::Live)] {
            let limiter = Arc::new(Limiter::new(8));
            limiter.set_ceiling(Some(300));
            let (shares, sent) = ([(); 2].map(|()| Share::new(limiter.clone(), None, 6)), RefCell::new(Vec::new()));
            let send = async |client: usize, lane| {
                let _held = shares[client].acquire(lane).await;
                sent.borrow_mut().push(client);
            };
            join(join_all((0..200).map(|_| send(0, flood))), join_all((0..10).map(|_| send(1, other)))).await;
            assert_eq!(sent.borrow()[..25].iter().sum::<usize>(), 10, "{flood:?} against {other:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn each_client_has_its_own_allowance() {
        let limiter = Arc::new(Limiter::new(32));
        let (shares, started) = ([(); 12].map(|()| Share::new(limiter.clone(), Some(300), 6)), Instant::now());
        let requests = shares.iter().flat_map(|share| (0..50).map(async |_| drop(share.acquire(Lane::Backlog).await)));
        join_all(requests).await;
        assert!((9..=10).contains(&started.elapsed().as_secs()), "{:?}", started.elapsed());
    }

    #[tokio::test(start_paused = true)]
    async fn a_rate_limit_pauses_one_client_and_a_firewall_all() {
        let limiter = Arc::new(Limiter::new(8));
        let [refused, other] = [(); 2].map(|()| Share::new(limiter.clone(), None, 6));
        let may_send = async |share: &Share| timeout(Duration::from_secs(5), share.acquire(Lane::Live)).await.is_ok();

        refused.acquire(Lane::Live).await.refused(Some(Duration::from_secs(60)));
        assert_eq!([may_send(&refused).await, may_send(&other).await], [false, true]);

        refused.acquire(Lane::Live).await.blocked(None);
        assert!(!may_send(&other).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_whose_requests_hang_leaves_room() {
        let limiter = Arc::new(Limiter::new(8));
        let [stuck, other] = [(); 2].map(|()| Share::new(limiter.clone(), None, 6));
        let hang = async |_| {
            let _held = stuck.acquire(Lane::Backlog).await;
            sleep(Duration::from_secs(25)).await;
        };
        let served = timeout(Duration::from_secs(1), other.acquire(Lane::Backlog));
        assert!(join(join_all((0..20).map(hang)), served).await.1.is_ok());
    }
}
