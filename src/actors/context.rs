//! What the actors of one chain work with.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Mutex, MutexGuard, watch};

use super::{
    app_hooks::AppHooks,
    cache::{Ask, Cache, Chain, Question},
    clients::LeaderClients,
    registry::ActorRegistry,
    restarter::Slot,
    retry::RetryReason,
    streams::Reader,
    writer::{DbWriter, Write},
};
use crate::{
    config::ChainConfig,
    domain::{ids::Epoch, scheduling::visits::Visits},
    net::{Lane, Limiter},
    orderbook::Orderbook,
    rpc::Rpc,
    store::{
        Database, Db, Role,
        chain::ChainView,
        commit::{Change, WriteError},
        lease::Lease,
    },
};

/// What all chains share.
#[derive(Clone)]
pub struct Shared {
    pub database: Database,
    pub writer: Slot<DbWriter>,
    pub cache: Slot<Cache>,
    pub orderbook_limiter: Arc<Limiter>,
    pub registry: ActorRegistry,
    pub clients: LeaderClients,
    pub hang_timeout: Duration,
    /// Signals a new operator command, so that leaders in this process need not wait for their next heartbeat.
    pub new_commands: watch::Sender<()>,
}

pub struct ChainContext {
    pub config: Arc<ChainConfig>,
    pub reader: Reader,
    /// A client of its own, so that an archive node's failures do not count against the chain's endpoints.
    pub archive: Option<Rpc>,
    pub orderbook: Arc<Orderbook>,
    pub app_hooks: AppHooks,
    /// For reads. Changes to the indexed tables go through [`Self::write`].
    pub db: Db,
    /// The backup poster's own turns at the same pool. Each post waits for a write, which must not queue behind sweeps.
    pub posting_db: Db,
    pub lease: Lease,
    visits: Mutex<Visits>,
    shared: Shared,
    view: watch::Sender<Arc<ChainView>>,
}

impl ChainContext {
    pub fn new(config: Arc<ChainConfig>, shared: Shared, lease: Lease) -> anyhow::Result<Self> {
        let view = watch::Sender::<Arc<ChainView>>::default();
        let newest = view.subscribe();
        let reader = Reader::new(config.clone(), move || newest.borrow().head.unwrap_or_default())?;
        let orderbook = Arc::new(Orderbook::new(config.clone(), shared.orderbook_limiter.clone())?);
        shared.clients.lend(config.id, &reader.rpc, &orderbook);
        Ok(Self {
            reader,
            archive: config.for_archive().map(|config| Rpc::new(config.into())).transpose()?,
            orderbook,
            app_hooks: AppHooks::default(),
            db: shared.database.pool(Role::Indexer, 2),
            posting_db: shared.database.pool(Role::Indexer, 2),
            config,
            lease,
            visits: Mutex::default(),
            shared,
            view,
        })
    }

    pub fn rpc(&self) -> &Rpc {
        &self.reader.rpc
    }

    /// The list of active generators, which the handlers share.
    pub async fn visits(&self) -> MutexGuard<'_, Visits> {
        let mut visits = self.visits.lock().await;
        visits.checks.enter(self.view().epoch);
        visits
    }

    pub fn view(&self) -> Arc<ChainView> {
        self.view.borrow().clone()
    }

    /// Subscribes to the chain's view, which changes with each commit that may have created work.
    pub fn views(&self) -> watch::Receiver<Arc<ChainView>> {
        self.view.subscribe()
    }

    /// Commits a change, and returns the number of new events. `epoch` must come from the view at which the work began,
    /// so that work from before a reorg is refused.
    pub async fn write(&self, epoch: Epoch, lane: Lane, change: impl Into<Change>) -> Result<u64, RetryReason> {
        let write = Write { config: self.config.clone(), epoch, lane, change: change.into(), view: self.view.clone() };
        self.shared.writer.ask(write).await?.map_err(|error| match error {
            WriteError::Stale => RetryReason::Stale,
            WriteError::Database(error) => error.into(),
        })
    }

    pub async fn cache<Q: Question>(&self, question: Q) -> Result<Q::Answer, RetryReason> {
        let chain = Chain { config: self.config.clone(), time: self.view().head.unwrap_or_default().timestamp };
        Ok(self.shared.cache.ask(Ask(chain, question)).await??)
    }
}
