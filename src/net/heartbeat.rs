//! Lets an actor show its supervisor that it is waiting for a server and has not hung.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

/// How often a wait sends a heartbeat.
pub const INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Heartbeat(Arc<Beats>);

struct Beats {
    last: Mutex<Instant>,
    /// The heartbeats of the work that runs [`isolated`] inside this one. Each is dropped when its work ends.
    parts: Mutex<Vec<Weak<Beats>>>,
    whole: Option<Heartbeat>,
}

tokio::task_local! {
    static CURRENT: Heartbeat;
}

impl Default for Heartbeat {
    fn default() -> Self {
        Self::within(None)
    }
}

impl Heartbeat {
    fn within(whole: Option<Self>) -> Self {
        let heartbeat = Self(Arc::new(Beats { last: Instant::now().into(), parts: Default::default(), whole }));
        if let Some(whole) = &heartbeat.0.whole {
            let mut parts = whole.0.parts.lock();
            parts.retain(|part| part.strong_count() > 0);
            parts.push(Arc::downgrade(&heartbeat.0));
        }
        heartbeat
    }

    pub fn beat(&self) {
        *self.0.last.lock() = Instant::now();
        self.0.whole.iter().for_each(Self::beat);
    }

    pub fn silent_for(&self) -> Duration {
        self.0.last.lock().elapsed()
    }

    /// The longest silence among the pieces of work that run [`isolated`].
    pub fn part_silent_for(&self) -> Duration {
        let parts = Vec::from_iter(self.0.parts.lock().iter().filter_map(Weak::upgrade).map(Self));
        parts.iter().map(|part| part.silent_for().max(part.part_silent_for())).max().unwrap_or_default()
    }

    /// Makes this the heartbeat of every wait inside `work`.
    pub fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), work)
    }
}

/// Gives `work` a heartbeat of its own, so that the actor's other loops cannot hide a hang in it.
pub fn isolated<F: Future>(work: F) -> impl Future<Output = F::Output> {
    // An `async fn` holds a future that it is given several times over. Nested, that overflows a thread's stack.
    let work = Box::pin(work);
    async { Heartbeat::within(CURRENT.try_with(Heartbeat::clone).ok()).scope(work).await }
}

/// Awaits `wait` and sends heartbeats meanwhile. Use it only for something that has its own time limit, or that depends
/// on a supervised actor.
pub fn waiting<F: Future>(wait: F) -> impl Future<Output = F::Output> {
    // Boxed for the same reason as in `isolated`.
    let mut wait = Box::pin(wait);
    async move {
        loop {
            let _ = CURRENT.try_with(Heartbeat::beat);
            if let Ok(output) = tokio::time::timeout(INTERVAL, &mut wait).await {
                return output;
            }
        }
    }
}
