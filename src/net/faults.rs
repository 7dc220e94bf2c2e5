//! What is wrong with a server right now, in words for the operator.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// A failure that is over within this time is the weather, and not worth anyone's attention.
const PATIENCE: Duration = Duration::from_secs(5);

/// A subject is one thing that can work or fail, such as a method on an endpoint. Messages hold no secrets.
#[derive(Clone, Default)]
pub struct Faults(Arc<Mutex<BTreeMap<String, Fault>>>);

struct Fault {
    message: String,
    counts_from: Instant,
}

impl Faults {
    /// It counts once the subject has gone on failing for a while.
    pub fn failed(&self, subject: &str, message: String) {
        self.record(subject, message, Instant::now() + PATIENCE);
    }

    /// It counts at once.
    pub fn raise(&self, subject: &str, message: String) {
        self.record(subject, message, Instant::now());
    }

    fn record(&self, subject: &str, message: String, counts_from: Instant) {
        let mut faults = self.0.lock();
        let counts_from = faults.get(subject).map_or(counts_from, |fault| fault.counts_from.min(counts_from));
        faults.insert(subject.into(), Fault { message, counts_from });
    }

    pub fn clear(&self, subject: &str) {
        self.0.lock().remove(subject);
    }

    /// Each of these keeps the chain from being ready.
    pub fn standing(&self) -> Vec<String> {
        let (faults, now) = (self.0.lock(), Instant::now());
        faults.values().filter(|fault| fault.counts_from <= now).map(|fault| fault.message.clone()).collect()
    }
}
