//! Lets a long wait for a server tell its actor's supervisor that it is not a hang.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

/// How often a wait gives a sign of life.
pub const INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Pulse(Arc<Beats>);

struct Beats {
    last: Mutex<Instant>,
    /// Work that has a pulse of its own, for as long as it lasts.
    parts: Mutex<Vec<Weak<Beats>>>,
    whole: Option<Pulse>,
}

tokio::task_local! {
    static CURRENT: Pulse;
}

impl Default for Pulse {
    fn default() -> Self {
        Self::within(None)
    }
}

impl Pulse {
    fn within(whole: Option<Self>) -> Self {
        let pulse = Self(Arc::new(Beats { last: Instant::now().into(), parts: Default::default(), whole }));
        if let Some(whole) = &pulse.0.whole {
            let mut parts = whole.0.parts.lock();
            parts.retain(|part| part.strong_count() > 0);
            parts.push(Arc::downgrade(&pulse.0));
        }
        pulse
    }

    pub fn beat(&self) {
        *self.0.last.lock() = Instant::now();
        self.0.whole.iter().for_each(Self::beat);
    }

    pub fn silent_for(&self) -> Duration {
        self.0.last.lock().elapsed()
    }

    /// The longest silence among the pieces of work that run [`apart`].
    pub fn part_silent_for(&self) -> Duration {
        let parts = Vec::from_iter(self.0.parts.lock().iter().filter_map(Weak::upgrade).map(Self));
        parts.iter().map(|part| part.silent_for().max(part.part_silent_for())).max().unwrap_or_default()
    }

    /// Makes this the pulse of every wait inside `work`.
    pub fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), work)
    }
}

/// Gives `work` a pulse of its own, so that the actor's other loops cannot hide a hang in it.
pub async fn apart<F: Future>(work: F) -> F::Output {
    Pulse::within(CURRENT.try_with(Pulse::clone).ok()).scope(work).await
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
