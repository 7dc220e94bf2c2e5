//! The list of all actors, by which the API reads their health.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use super::health::{ActorHealth, ActorReport, ActorState};

/// Every actor of the process, by chain, in the order in which they were first built.
#[derive(Clone, Default)]
pub struct ActorRegistry(Arc<Mutex<ByChain>>);

type ByChain = BTreeMap<Option<String>, Vec<Arc<ActorHealth>>>;

impl ActorRegistry {
    pub(super) fn register(&self, chain: Option<&str>, name: &'static str) -> Arc<ActorHealth> {
        if let Some(known) = self.find(chain, name) {
            return known;
        }
        let health = Arc::new(ActorHealth::new(chain, name));
        self.0.lock().entry(chain.map(Into::into)).or_default().push(health.clone());
        health
    }

    fn find(&self, chain: Option<&str>, name: &str) -> Option<Arc<ActorHealth>> {
        self.0.lock().get(&chain.map(Into::into))?.iter().find(|health| health.report.lock().name == name).cloned()
    }

    /// Sets the state of all of a chain's children, for when the chain is not running them.
    pub(super) fn set_children(&self, chain: &str, state: ActorState) {
        self.0.lock().get(&Some(chain.into())).into_iter().flatten().skip(1).for_each(|child| child.set_state(state));
    }

    pub(super) fn remove(&self, chain: &str) {
        self.0.lock().remove(&Some(chain.into()));
    }

    pub fn is_standby(&self, chain: &str) -> bool {
        self.find(Some(chain), "ChainActor").is_some_and(|actor| actor.report.lock().state == ActorState::Standby)
    }

    /// The faults of a chain that this process leads or is trying to lead.
    pub fn faults(&self, chain: &str) -> Vec<String> {
        self.find(Some(chain), "ChainActor").map(|actor| actor.faults.lock().clone()).unwrap_or_default()
    }

    /// The first of the chain's actors whose database work keeps failing, with the error.
    pub(super) fn database_fault(&self, chain: &str) -> Option<(&'static str, String)> {
        let fault = |health: &Arc<ActorHealth>| health.database_fault().map(|said| (health.report.lock().name, said));
        self.0.lock().get(&Some(chain.into()))?.iter().find_map(fault)
    }

    pub fn reports(&self) -> Vec<ActorReport> {
        self.0.lock().values().flatten().map(|health| health.report()).collect()
    }

    /// Makes an actor fail. Returns false if there is no such actor.
    #[cfg(debug_assertions)]
    pub fn drill(&self, chain: Option<&str>, name: &str, drill: super::drill::Drill) -> bool {
        self.find(chain, name)
            .and_then(|health| health.drills.lock().clone())
            .map(|actor| actor.do_send(drill))
            .is_some()
    }
}
