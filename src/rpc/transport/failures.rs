//! Turns the failures of requests, and of the work that waits for them, into one fault for each method.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use crate::{
    net::faults::Faults,
    rpc::{Cause, RpcError},
};

#[derive(Clone)]
pub struct Failures {
    faults: Faults,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    last_id: u64,
    failing: BTreeMap<u64, (Kind, RpcError)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A request that is still being retried. Its failure is cleared by any successful call of the same method.
    Request,
    /// Work that has failed on every endpoint, and that keeps the rows from being updated.
    Work,
}

/// Holds the last failure of one request or one loop. Dropping it clears that, so no fault outlives its work.
pub struct Reporter {
    failures: Failures,
    id: u64,
    kind: Kind,
}

fn subject(error: &RpcError) -> &'static str {
    error.origin.as_ref().map_or("the chain", |origin| origin.method)
}

impl Failures {
    pub fn new(faults: Faults) -> Self {
        Self { faults, state: Arc::default() }
    }

    pub fn reporter(&self, kind: Kind) -> Reporter {
        let mut state = self.state.lock();
        state.last_id += 1;
        Reporter { failures: self.clone(), id: state.last_id, kind }
    }

    pub fn answered(&self, method: &'static str) {
        let mut state = self.state.lock();
        let before = state.failing.len();
        state.failing.retain(|_, (kind, error)| *kind == Kind::Work || subject(error) != method);
        if state.failing.len() < before {
            self.publish(&state, method);
        }
    }

    fn publish(&self, state: &State, about: &'static str) {
        let is_certain = |kind: Kind, error: &RpcError| {
            kind == Kind::Work && (error.cause.is_lasting() || error.cause == Cause::Unreadable)
        };
        let failing = state.failing.values().filter(|(_, error)| subject(error) == about);
        match failing.max_by_key(|(kind, error)| (is_certain(*kind, error), *kind)) {
            Some((kind, error)) if is_certain(*kind, error) => self.faults.raise(about, error.to_string()),
            Some((_, error)) => self.faults.failed(about, error.to_string()),
            None => self.faults.clear(about),
        }
    }
}

impl Reporter {
    pub fn failed(&self, error: &RpcError) {
        let mut state = self.failures.state.lock();
        let before = state.failing.insert(self.id, (self.kind, error.clone()));
        for about in before.iter().map(|(_, before)| subject(before)).chain([subject(error)]) {
            self.failures.publish(&state, about);
        }
    }

    pub fn is_failing(&self) -> bool {
        self.failures.state.lock().failing.contains_key(&self.id)
    }

    pub fn set(&self, error: Option<&RpcError>) {
        error.map_or_else(|| self.clear(), |error| self.failed(error));
    }

    pub fn clear(&self) {
        let mut state = self.failures.state.lock();
        if let Some((_, error)) = state.failing.remove(&self.id) {
            self.failures.publish(&state, subject(&error));
        }
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{net::faults::PATIENCE, rpc::transport::error::Origin};

    #[tokio::test(start_paused = true)]
    async fn an_answer_clears_a_request_but_not_work_that_still_fails() {
        let faults = Faults::default();
        let failures = Failures::new(faults.clone());
        let origin = Origin { method: "eth_getLogs", endpoint: 2, variable: "INK_RPC_URL".into() };
        let error = RpcError { origin: Some(origin), ..RpcError::new(Cause::RateLimited, "slow down") };
        let [request, work] = [Kind::Request, Kind::Work].map(|kind| failures.reporter(kind));
        request.failed(&error);
        work.failed(&error);
        assert!(faults.active_by_subject().is_empty());

        tokio::time::sleep(PATIENCE).await;
        failures.answered("eth_getLogs");
        assert_eq!(faults.active_by_subject()["eth_getLogs"], error.to_string());

        drop(work);
        assert!(faults.active_by_subject().is_empty());
    }
}
