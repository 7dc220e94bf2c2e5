//! What is wrong with a server right now, in words for the operator.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// A failure that is over within this time is the weather, and not worth anyone's attention.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// A subject is one thing that can work or fail, such as a method on an endpoint. Messages hold no secrets.
#[derive(Clone, Default)]
pub struct Faults(Arc<Mutex<BTreeMap<String, Fault>>>);

struct Fault {
    message: String,
    counts_from: Instant,
    raised: bool,
}

impl Faults {
    /// It counts once the subject has gone on failing for a while.
    pub fn failed(&self, subject: &str, message: String) {
        self.record(subject, message, false);
    }

    /// It counts at once.
    pub fn raise(&self, subject: &str, message: String) {
        self.record(subject, message, true);
    }

    fn record(&self, subject: &str, message: String, raised: bool) {
        let mut faults = self.0.lock();
        let counts_from = Instant::now() + if raised { Duration::ZERO } else { PATIENCE };
        let counts_from = faults.get(subject).map_or(counts_from, |fault| fault.counts_from.min(counts_from));
        faults.insert(subject.into(), Fault { message, counts_from, raised });
    }

    pub fn clear(&self, subject: &str) {
        self.0.lock().remove(subject);
    }

    /// Each of these keeps the chain from being ready.
    pub fn standing(&self) -> Vec<String> {
        self.standing_by_subject().into_values().collect()
    }

    pub fn standing_by_subject(&self) -> BTreeMap<String, String> {
        let (faults, now) = (self.0.lock(), Instant::now());
        let standing = faults.iter().filter(|(_, fault)| fault.counts_from <= now);
        standing.map(|(subject, fault)| (subject.clone(), fault.message.clone())).collect()
    }

    /// After a pause, nothing has been tried for a while, so nothing is known to keep failing. What was raised stays.
    pub fn forget_failures(&self) {
        self.0.lock().retain(|_, fault| fault.raised);
    }
}
