//! Lets a long wait for a server tell its actor's supervisor that it is not a hang.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// How often a wait gives a sign of life.
pub const INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Pulse(Arc<Mutex<Instant>>);

tokio::task_local! {
    static CURRENT: Pulse;
}

impl Default for Pulse {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }
}

impl Pulse {
    pub fn beat(&self) {
        *self.0.lock() = Instant::now();
    }

    pub fn silent_for(&self) -> Duration {
        self.0.lock().elapsed()
    }

    /// Makes this the pulse of every wait inside `work`.
    pub fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), work)
    }
}

/// Awaits something that has its own time limit, or whose end is up to a supervised actor.
pub async fn waiting<F: Future>(wait: F) -> F::Output {
    tokio::pin!(wait);
    loop {
        let _ = CURRENT.try_with(Pulse::beat);
        if let Ok(output) = tokio::time::timeout(INTERVAL, &mut wait).await {
            return output;
        }
    }
}
