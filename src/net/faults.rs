//! The current faults of a server, with messages for the operator.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::Notify, time::Instant};

/// A failure that ends within this time is routine, and is not reported.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// Faults by subject. A subject is one thing that can work or fail, such as an RPC method. Messages hold no secrets.
#[derive(Clone, Default)]
pub struct Faults {
    by_subject: Arc<Mutex<BTreeMap<String, Fault>>>,
    newly_raised: Arc<Notify>,
}

struct Fault {
    message: String,
    counts_from: Instant,
    expires_at: Option<Instant>,
    raised: bool,
}

impl Faults {
    /// Records a failure, which becomes a fault if it is not cleared within [`PATIENCE`].
    pub fn failed(&self, subject: &str, message: String) {
        self.record(subject, message, false);
    }

    /// Records a fault that is reported at once.
    pub fn raise(&self, subject: &str, message: String) {
        self.record(subject, message, true);
    }

    fn record(&self, subject: &str, message: String, raised: bool) {
        let (mut faults, now) = (self.current(), Instant::now());
        let earlier = faults.get(subject).map(|fault| fault.counts_from);
        if raised && earlier.is_none_or(|counts_from| counts_from > now) {
            self.newly_raised.notify_one();
        }
        let own = if raised { now } else { now + PATIENCE };
        let counts_from = earlier.map_or(own, |earlier| earlier.min(own));
        faults.insert(subject.into(), Fault { message, counts_from, expires_at: None, raised });
    }

    /// Ends the fault at this time unless it is recorded again, for a subject that may never be tried again.
    pub fn expire_at(&self, subject: &str, time: Instant) {
        if let Some(fault) = self.current().get_mut(subject) {
            fault.expires_at = Some(time);
        }
    }

    /// Waits until a fault is raised. Only one task may wait.
    pub async fn newly_raised(&self) {
        self.newly_raised.notified().await;
    }

    fn current(&self) -> MutexGuard<'_, BTreeMap<String, Fault>> {
        let (mut faults, now) = (self.by_subject.lock(), Instant::now());
        faults.retain(|_, fault| fault.expires_at.is_none_or(|time| time > now));
        faults
    }

    pub fn clear(&self, subject: &str) {
        self.current().remove(subject);
    }

    #[cfg(test)]
    pub fn active(&self) -> Vec<String> {
        self.active_by_subject().into_values().collect()
    }

    /// The faults that are being reported. Each of them keeps the chain from being ready.
    pub fn active_by_subject(&self) -> BTreeMap<String, String> {
        let (faults, now) = (self.current(), Instant::now());
        let active = faults.iter().filter(|(_, fault)| fault.counts_from <= now);
        active.map(|(subject, fault)| (subject.clone(), fault.message.clone())).collect()
    }

    /// Forgets failures, but keeps raised faults. After a pause nothing has been tried, so we don't know that the
    /// failures persist.
    pub fn forget_failures(&self) {
        self.current().retain(|_, fault| fault.raised);
    }
}
