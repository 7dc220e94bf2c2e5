//! What all of the server's workers share, and the reload of the settings.

use std::sync::{Arc, atomic::AtomicBool};

use parking_lot::RwLock;
use tokio::sync::{Mutex, Semaphore, watch};

use super::{graphql::Engine, limits, rest::OwnerAnswers};
use crate::{
    actors::{ReloadReport, Roster, Supervision},
    config::{Settings, Sources},
    domain::ids::ChainId,
    rpc,
    store::{
        Database, Role,
        chain::{self, Wish},
        feed::Feed,
    },
};

pub struct State {
    pub feed: Feed,
    /// Ends streams and sockets, which would otherwise hold a shutdown up.
    pub closing: watch::Sender<bool>,
    pub roster: Roster,
    pub(super) database: Database,
    /// `None` in a process that only serves.
    pub(super) supervision: Option<Supervision>,
    pub(super) graphql: Engine,
    pub(super) owner_answers: OwnerAnswers,
    pub(super) started_at: std::time::SystemTime,
    /// `/ready` stays 200 once it has been.
    pub(super) was_ready: AtomicBool,
    pub(super) sockets: Arc<Semaphore>,
    pub(super) subscriptions: Arc<Semaphore>,
    pub(super) sql_streams: Arc<Semaphore>,
    settings: RwLock<Arc<Settings>>,
    /// Locked, so that reloads take turns.
    sources: Mutex<Sources>,
}

impl State {
    pub fn new(
        settings: Arc<Settings>,
        sources: Sources,
        database: Database,
        roster: Roster,
        supervision: Option<Supervision>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            feed: Feed::default(),
            closing: watch::Sender::new(false),
            roster,
            database,
            supervision,
            graphql: Engine::new()?,
            owner_answers: OwnerAnswers::default(),
            started_at: std::time::SystemTime::now(),
            was_ready: false.into(),
            sockets: Semaphore::new(limits::SOCKETS).into(),
            subscriptions: Semaphore::new(limits::SUBSCRIPTIONS).into(),
            sql_streams: Semaphore::new(limits::SQL_STREAMS).into(),
            settings: settings.into(),
            sources: sources.into(),
        })
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.read().clone()
    }

    /// Empty in a process that serves whatever chains the database has.
    pub fn chain_ids(&self) -> Vec<ChainId> {
        self.settings().active_chains().map(|chain| chain.id).collect()
    }

    /// Nothing changes unless the new settings pass every check that a start makes of them.
    pub async fn reload(&self) -> anyhow::Result<ReloadReport> {
        let sources = self.sources.lock().await;
        let (old, new) = (self.settings(), Arc::new(Settings::load(&sources)?));
        anyhow::ensure!(
            (&old.host, old.port, &old.database) == (&new.host, new.port, &new.database),
            "HOST, PORT and the database settings change only with a restart of the process"
        );
        let mut report = ReloadReport::default();
        if let Some(supervision) = &self.supervision {
            new.require_a_chain()?;
            rpc::check_chain_ids(new.active_chains().filter(|chain| !old.chains.contains(chain))).await?;
            report = supervision.reload(new.clone()).await?;
        }
        *self.settings.write() = new;
        for dropped in old.active_chains().filter(|chain| report.stopped.contains(&chain.name)) {
            if let Err(error) = chain::wish(&self.database.pool(Role::Indexer, 1), dropped.id, Wish::Retire).await {
                tracing::warn!(chain = dropped.name, %error, "other processes will go on listing the dropped chain");
            }
        }
        tracing::info!(started = ?report.started, stopped = ?report.stopped, restarted = ?report.restarted, "the settings were reloaded");
        Ok(report)
    }
}
