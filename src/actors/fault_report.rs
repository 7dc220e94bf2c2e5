//! The leader reports what keeps its chain from being ready, both in the log and in the database for other processes.

use std::{collections::BTreeMap, convert::Infallible, fmt::Display, time::Duration};

use tokio::time::{Instant, sleep};

use super::{context::ChainContext, health::ActorHealth, registry::ActorRegistry};
use crate::{
    domain::ids::Epoch,
    store::{DbError, faults},
};

const INTERVAL: Duration = Duration::from_millis(200);
/// A message that quotes a server may differ each time. A change of wording alone is stored at most this often.
const REWORDING_INTERVAL: Duration = Duration::from_secs(5);
const LONGEST_MESSAGE: usize = 1_000;

pub struct FaultReport<'a> {
    context: &'a ChainContext,
    registry: &'a ActorRegistry,
    health: &'a ActorHealth,
    /// The current faults' messages, by subject.
    active: BTreeMap<String, String>,
    is_stored: bool,
    is_reindexed: bool,
}

impl<'a> FaultReport<'a> {
    pub fn new(context: &'a ChainContext, registry: &'a ActorRegistry, health: &'a ActorHealth) -> Self {
        Self { context, registry, health, active: BTreeMap::new(), is_stored: false, is_reindexed: false }
    }

    /// Clears the faults left by an earlier leader, or by this one before a pause.
    pub async fn start_afresh(&mut self, epoch: Epoch) -> Result<(), DbError> {
        self.context.rpc().faults.forget_failures();
        self.context.orderbook.faults.forget_failures();
        self.set(BTreeMap::new());
        self.is_reindexed = faults::note_reindex(&self.context.db, self.context.config.id).await?;
        self.is_stored = faults::replace(&self.context.db, self.context.config.id, epoch, &[]).await?;
        Ok(())
    }

    /// Records that the chain's first write failed. It is not logged here, because the chain's restarter logs it.
    pub fn cannot_start(&mut self, error: &impl Display) {
        let message = format!("indexing cannot start, because a write to the database fails: {error}");
        self.set([("start".into(), one_line(&message))].into());
    }

    pub async fn keep_current(&mut self) -> Infallible {
        let mut changed_at = Instant::now();
        loop {
            let (found, view) = (self.gather(), self.context.view());
            let reworded = changed_at.elapsed() >= REWORDING_INTERVAL && found != self.active;
            if reworded || !found.keys().eq(self.active.keys()) {
                changed_at = Instant::now();
                self.log_changes(&found);
                self.set(found);
            }
            self.store(view.epoch).await;
            if self.is_reindexed && view.indexed_head().is_some() {
                let ended = faults::end_reindex(&self.context.db, self.context.config.id, view.epoch).await;
                self.is_reindexed = !ended.unwrap_or(false);
            }
            // Wake at once for a new fault. The response that raised it may be the last one that readiness was waiting
            // for.
            tokio::select! {
                () = sleep(INTERVAL) => {}
                () = self.context.rpc().faults.newly_raised() => {}
                () = self.context.orderbook.faults.newly_raised() => {}
            }
        }
    }

    /// Stores the faults if they have changed. If that fails, the next call tries again.
    pub async fn store(&mut self, epoch: Epoch) {
        if !self.is_stored {
            let messages: Vec<_> = self.active.values().cloned().collect();
            match faults::replace(&self.context.db, self.context.config.id, epoch, &messages).await {
                Ok(stored) => self.is_stored = stored,
                Err(error) => tracing::debug!(chain = self.context.config.name, %error, "faults could not be stored"),
            }
        }
    }

    fn gather(&self) -> BTreeMap<String, String> {
        let mut found = BTreeMap::new();
        for (server, faults) in [("rpc", &self.context.rpc().faults), ("orderbook", &self.context.orderbook.faults)] {
            let active = faults.active_by_subject().into_iter();
            found.extend(active.map(|(subject, message)| (format!("{server} {subject}"), one_line(&message))));
        }
        if let Some((actor, said)) = self.registry.database_fault(&self.context.config.name) {
            let message = format!("the database keeps failing {actor}: {said}. Postgres's own log has the statement");
            found.insert("database".into(), one_line(&message));
        }
        if let Some(said) = &self.context.view().background_failure {
            found.insert("background".into(), one_line(&format!("some orders cannot be brought up to date: {said}")));
        }
        found
    }

    fn log_changes(&self, found: &BTreeMap<String, String>) {
        let chain = &self.context.config.name;
        for (_, message) in found.iter().filter(|(subject, _)| !self.active.contains_key(*subject)) {
            tracing::warn!(chain, "not ready: {message}");
        }
        for (_, message) in self.active.iter().filter(|(subject, _)| !found.contains_key(*subject)) {
            tracing::info!(chain, was = message, "a fault is over");
        }
    }

    fn set(&mut self, active: BTreeMap<String, String>) {
        *self.health.faults.lock() = active.values().cloned().collect();
        (self.active, self.is_stored) = (active, false);
    }
}

/// Shortens a message and removes control characters, since probes print one line for each reason and Postgres refuses
/// NUL.
fn one_line(message: &str) -> String {
    message.chars().take(LONGEST_MESSAGE).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
