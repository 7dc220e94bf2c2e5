//! One client's share of a limiter that several use.
//!
//! A client queues its requests by itself, and lets one of each kind into the limiter's queue. So clients take
//! turns, however long the backlog of any one.

use std::sync::Arc;

use tokio::sync::{Mutex, Semaphore, SemaphorePermit};

use super::{Lane, Limiter, heartbeat, limiter::Permit};

pub struct Share {
    pub limiter: Arc<Limiter>,
    live: Mutex<()>,
    history: Mutex<()>,
    /// One bulk request at a time queues among the client's backlog.
    bulk: Mutex<()>,
    history_in_flight: Semaphore,
}

impl Share {
    pub fn new(limiter: Arc<Limiter>, max_in_flight: usize) -> Self {
        let (live, history, bulk) = Default::default();
        Self { limiter, live, history, bulk, history_in_flight: Semaphore::new(max_in_flight) }
    }

    /// Both values are held while the request is in flight.
    pub async fn acquire(&self, lane: Lane) -> (Permit<'_>, Option<SemaphorePermit<'_>>) {
        heartbeat::waiting(async {
            match lane {
                Lane::Idle => (self.limiter.acquire(lane, 1).await, None),
                Lane::Live => {
                    let _first = self.live.lock().await;
                    (self.limiter.acquire(lane, 1).await, None)
                }
                Lane::Backlog | Lane::Bulk => {
                    let _first_of_bulk = if lane == Lane::Bulk { Some(self.bulk.lock().await) } else { None };
                    let _first = self.history.lock().await;
                    let place = self.history_in_flight.acquire().await.ok();
                    // Between clients, neither kind of history outranks the other.
                    (self.limiter.acquire(Lane::Backlog, 1).await, place)
                }
            }
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::RefCell, time::Duration};

    use futures_util::future::{join, join_all};
    use tokio::time::{sleep, timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_long_queue_of_one_client_does_not_hold_up_another() {
        for (flood, other) in [(Lane::Backlog, Lane::Backlog), (Lane::Backlog, Lane::Bulk), (Lane::Live, Lane::Live)] {
            let limiter = Arc::new(Limiter::new(8));
            limiter.set_ceiling(Some(300));
            let (shares, sent) = ([(); 2].map(|()| Share::new(limiter.clone(), 6)), RefCell::new(Vec::new()));
            let send = async |client: usize, lane| {
                let _held = shares[client].acquire(lane).await;
                sent.borrow_mut().push(client);
            };
            join(join_all((0..200).map(|_| send(0, flood))), join_all((0..10).map(|_| send(1, other)))).await;
            assert_eq!(sent.borrow()[..25].iter().sum::<usize>(), 10, "{flood:?} against {other:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_whose_requests_hang_leaves_room() {
        let limiter = Arc::new(Limiter::new(8));
        let [stuck, other] = [(); 2].map(|()| Share::new(limiter.clone(), 6));
        let hang = async |_| {
            let _held = stuck.acquire(Lane::Backlog).await;
            sleep(Duration::from_secs(25)).await;
        };
        let served = timeout(Duration::from_secs(1), other.acquire(Lane::Backlog));
        assert!(join(join_all((0..20).map(hang)), served).await.1.is_ok());
    }
}
