//! What all of the server's workers share, and the reload of the settings.

use std::sync::{Arc, atomic::AtomicBool};

use parking_lot::RwLock;
use tokio::sync::{Mutex, Semaphore, watch};

use super::{
    clients::Clients,
    graphql::{Dispatcher, Engine, Fetches, Recent},
    limits,
    load::{Budget, QuerySlots},
    progress::Forecasts,
    rest::{OwnerAnswers, Preflights},
};
use crate::{
    actors::{ActorRegistry, ReloadReport, Supervision},
    config::{Settings, Sources},
    domain::ids::ChainId,
    rpc,
    store::{
        Database, Role,
        chain::{self, Command},
        feed::Feed,
    },
};

pub struct State {
    pub(super) feed: Feed,
    /// Set at a shutdown to end streams and sockets, which would otherwise delay it.
    pub closing: watch::Sender<bool>,
    pub actors: ActorRegistry,
    pub(super) database: Database,
    /// `None` in a process that only serves.
    pub(super) supervision: Option<Supervision>,
    pub(super) graphql: Engine,
    pub(super) recent: Recent,
    pub(super) dispatcher: Dispatcher,
    pub(super) fetches: Fetches,
    pub(super) budget: Budget,
    pub(super) query_slots: QuerySlots,
    pub(super) clients: Clients,
    pub(super) forecasts: Forecasts,
    pub(super) owner_answers: OwnerAnswers,
    pub(super) preflights: Preflights,
    pub(super) started_at: std::time::SystemTime,
    /// Whether `/ready` has passed once. After that, only a reindex makes it fail.
    pub(super) was_ready: AtomicBool,
    /// The reindexes that `/ready` last found in the database.
    pub(super) reindexes: parking_lot::Mutex<Vec<super::probes::Reason>>,
    pub(super) sockets: Arc<Semaphore>,
    pub(super) subscriptions: Arc<Semaphore>,
    pub(super) sql_streams: Arc<Semaphore>,
    /// One permit for each connection that `/sql` has, over all workers.
    pub(super) sql_turns: Semaphore,
    /// The settings at the start. Some of them stay in force after a reload.
    pub(super) first_settings: Arc<Settings>,
    settings: RwLock<Arc<Settings>>,
    /// Locked, so that reloads take turns.
    sources: Mutex<Sources>,
}

impl State {
    pub fn new(
        settings: Arc<Settings>,
        sources: Sources,
        database: Database,
        actors: ActorRegistry,
        supervision: Option<Supervision>,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            feed: Feed::default(),
            closing: watch::Sender::new(false),
            actors,
            sql_turns: Semaphore::new(database.share(Role::Sql)),
            query_slots: QuerySlots::new(database.share(Role::Api)),
            recent: Recent::default(),
            dispatcher: Dispatcher::default(),
            fetches: Fetches::default(),
            budget: Budget::default(),
            clients: Clients::default(),
            forecasts: Forecasts::default(),
            database,
            supervision,
            graphql: Engine::new()?,
            owner_answers: OwnerAnswers::default(),
            preflights: Preflights::default(),
            started_at: std::time::SystemTime::now(),
            was_ready: false.into(),
            reindexes: Default::default(),
            sockets: Semaphore::new(limits::SOCKETS).into(),
            subscriptions: Semaphore::new(limits::SUBSCRIPTIONS).into(),
            sql_streams: Semaphore::new(limits::SQL_STREAMS).into(),
            first_settings: settings.clone(),
            settings: settings.into(),
            sources: sources.into(),
        })
    }

    /// Tells subscribers of commits. It never returns.
    pub async fn follow_commits(&self) {
        let db = self.database.pool(Role::Feed, 1).failing_fast(self.feed.hung.subscribe());
        let dispatch = self.dispatcher.run(&db, self.feed.stamped_rows.subscribe());
        tokio::join!(self.feed.clone().listen(self.database.clone()), dispatch);
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.read().clone()
    }

    /// The active chains. Empty in a process that serves whatever chains the database has.
    pub fn chain_ids(&self) -> Vec<ChainId> {
        self.settings().active_chains().map(|chain| chain.id).collect()
    }

    /// Reloads the settings. Nothing changes unless the new ones pass every check that is made at a start.
    pub async fn reload(&self) -> anyhow::Result<ReloadReport> {
        let sources = self.sources.lock().await;
        let (old, new) = (self.settings(), Arc::new(Settings::load(&sources)?));
        if let Some(name) = new.moved_from(&old) {
            anyhow::bail!("{name} changes only with a restart of the process");
        }
        let mut report = ReloadReport::default();
        if let Some(supervision) = &self.supervision {
            new.require_a_chain()?;
            rpc::check_chain_ids(new.active_chains().filter(|chain| !old.chains.contains(chain))).await?;
            self.database.make_room_for(new.active_chains().count())?;
            report = supervision.reload(new.clone()).await?;
        }
        report.ignored = new.ignored_by_reload(&self.first_settings, &old);
        report.ignored.iter().for_each(|change| tracing::warn!("the reload ignored {change}"));
        *self.settings.write() = new;
        for dropped in old.active_chains().filter(|chain| report.stopped.contains(&chain.name)) {
            if let Err(error) = chain::command(&self.database.pool(Role::Indexer, 1), dropped.id, Command::Retire).await
            {
                tracing::warn!(chain = dropped.name, %error, "other processes will go on listing the dropped chain");
            }
        }
        tracing::info!(started = ?report.started, stopped = ?report.stopped, restarted = ?report.restarted, "the settings were reloaded");
        Ok(report)
    }
}
