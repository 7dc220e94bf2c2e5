//! A process's connections: how many each role may have, and how each is set up for its job.

mod budget;
mod server;

use std::{
    collections::BTreeMap,
    future::poll_fn,
    pin::pin,
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::Context;
pub use budget::TooFewConnections;
use deadpool_postgres::{Connect, Hook, HookError, Manager, ManagerConfig, Pool, QueueMode};
use futures_util::{StreamExt, future::BoxFuture, stream};
use parking_lot::Mutex;
pub(in crate::store) use server::{Server, value};
use tokio::{
    runtime::{Builder, Runtime},
    sync::mpsc,
    task::JoinHandle,
};
use tokio_postgres::{AsyncMessage, Client, Config};

use crate::{
    config::{ConnInfo, Secret},
    store::{Db, DbError},
};

/// A pooled connection is closed once nobody has asked for it for this long.
const IDLE_LIFE: Duration = Duration::from_secs(30);

/// Overrides the session defaults that a database's or a role's owner may have changed, where they affect what our
/// statements mean, how values are written, or whether statements finish.
///
/// `default_transaction_read_only` is left alone, because that is how an operator or a host tells clients to stop
/// writing. The two timeouts at the end exist only on newer servers.
const STANDARD_SETTINGS: &str = "
    set default_transaction_isolation = 'read committed'; set lock_timeout = 0;
    set idle_in_transaction_session_timeout = 0; set jit = off; set client_min_messages = warning;
    set standard_conforming_strings = on; set array_nulls = on; set transform_null_equals = off;
    set quote_all_identifiers = off; set datestyle = 'ISO, MDY'; set intervalstyle = postgres; set timezone = 'UTC';
    set extra_float_digits = 1; set bytea_output = hex; set lc_numeric = 'C'; set lc_time = 'C';
    select set_config(name, '0', false) from unnest(array['idle_session_timeout', 'transaction_timeout']) as name
    where current_setting(name, true) is not null";

/// The runtime that drives the pooled connections. They are shared, so they must outlive the thread that opened each.
pub(in crate::store) static POOL_RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("postgres").enable_all().build().expect("a thread can be started")
});

/// What a connection is used for. Each role has its own pool, so that none can starve another of connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Writer,
    Indexer,
    /// Has no share of the connection budget, so use it only at startup and in commands that run no actors.
    Maintenance,
    Api,
    Sql,
    Feed,
}

impl Role {
    pub const fn statement_timeout(self) -> Duration {
        Duration::from_secs(match self {
            Self::Maintenance => 3_600,
            Self::Writer => 60,
            Self::Indexer => 20,
            Self::Api | Self::Sql | Self::Feed => 10,
        })
    }

    pub(in crate::store) fn may_write(self) -> bool {
        matches!(self, Self::Writer | Self::Indexer | Self::Maintenance)
    }

    fn settings(self) -> &'static str {
        match self {
            // These statements look rows up by key and run very often, so one generic plan is best. A plan for one
            // chain's values could rest on statistics from before that chain had any rows.
            Self::Writer | Self::Indexer | Self::Maintenance => {
                "set plan_cache_mode = force_generic_plan; set random_page_cost = 1.1;
                 set idle_in_transaction_session_timeout = '8s'"
            }
            Self::Api | Self::Feed => "set default_transaction_read_only = on; set random_page_cost = 1.1",
            Self::Sql => "set default_transaction_read_only = on",
        }
    }
}

/// The database, and the pools that all of a process shares. Cheap to clone.
#[derive(Clone)]
pub struct Database {
    pub(in crate::store) server: Arc<Server>,
    pools: Arc<Mutex<BTreeMap<Role, Pool>>>,
    pub max_connections: usize,
    pub schema: String,
}

impl Database {
    pub fn new(url: &Secret, schema: &str, max_connections: usize) -> anyhow::Result<Self> {
        let server = server_at(url)?;
        let database = Self { server: server.into(), pools: Arc::default(), max_connections, schema: schema.into() };
        database.make_room_for(0)?;

        let pools = Arc::downgrade(&database.pools);
        POOL_RUNTIME.spawn(async move {
            loop {
                tokio::time::sleep(IDLE_LIFE / 3).await;
                let Some(pools) = pools.upgrade() else { return };
                pools.lock().values().for_each(|pool| drop(pool.retain(|_, used| used.last_used() < IDLE_LIFE)));
            }
        });
        Ok(database)
    }

    /// Points new connections at another URL, for when the same server has restarted at another address.
    pub fn move_to(&self, url: &Secret) -> anyhow::Result<()> {
        self.server.move_to(server_at(url)?);
        Ok(())
    }

    /// Reserves a connection for the lock of each of `chains` chains, and divides the rest among the roles.
    pub fn make_room_for(&self, chains: usize) -> Result<(), TooFewConnections> {
        let mut pools = self.pools.lock();
        for (role, share) in budget::shares(self.max_connections, chains)? {
            // Replace the pool, because `Pool::resize` does not enforce a smaller size on a pool that is not yet full.
            if pools.get(&role).is_none_or(|pool| pool.status().max_size != share) {
                pools.insert(role, self.new_pool(role, share)).map(|old| old.retain(|_, _| false));
            }
        }
        Ok(())
    }

    /// A handle that uses at most `size` of the role's connections at once. Connections are opened on demand.
    pub fn pool(&self, role: Role, size: usize) -> Db {
        let own_pool = (role == Role::Maintenance).then(|| self.new_pool(role, size));
        Db::new(self.clone(), role, size, own_pool)
    }

    pub(in crate::store) fn shared_pool(&self, role: Role) -> Pool {
        self.pools.lock()[&role].clone()
    }

    /// The size of the role's pool.
    pub fn share(&self, role: Role) -> usize {
        self.pools.lock().get(&role).map_or(0, |pool| pool.status().max_size)
    }

    fn session(&self, role: Role) -> String {
        let (schema, timeout) = (&self.schema, role.statement_timeout().as_millis());
        let own = role.settings();
        format!("set statement_timeout = {timeout}; set search_path = \"{schema}\"; {STANDARD_SETTINGS}; {own}")
    }

    fn new_pool(&self, role: Role, size: usize) -> Pool {
        let (session, server) = (self.session(role), self.server.clone());
        let set_up = Hook::async_fn(move |client, _| {
            let (session, server) = (session.clone(), server.clone());
            Box::pin(async move {
                client.batch_execute(&session).await.map_err(HookError::Backend)?;
                // Maintenance is left out, because `verify` may read a standby.
                if matches!(role, Role::Writer | Role::Indexer) {
                    server.require_writable(client).await.map_err(|error| HookError::message(error.cause()))?;
                }
                Ok(())
            })
        });
        let server = self.server.clone();
        let still_good = Hook::sync_fn(move |_, used| {
            if server.failed_over_since(used.created) { Err(HookError::message("a failover")) } else { Ok(()) }
        });
        Pool::builder(Manager::from_connect(
            Config::new(),
            OnPoolRuntime(self.server.clone()),
            ManagerConfig::default(),
        ))
        .max_size(size)
        // Reuse the most recent connection, so that the others become idle and are closed.
        .queue_mode(QueueMode::Lifo)
        .runtime(deadpool_postgres::Runtime::Tokio1)
        .create_timeout(Some(self.server.connect_timeout))
        .post_create(set_up)
        .pre_recycle(still_good)
        .build()
        .expect("building fails only without a runtime")
    }

    /// Opens a connection outside the pools, for a lock or for `LISTEN`, and returns it with a receiver for its
    /// notifications. It closes when the calling thread's runtime ends.
    pub(in crate::store) async fn dedicated(&self, role: Role) -> Result<(Client, mpsc::Receiver<String>), DbError> {
        self.server.refuse_transaction_pooler().await?;
        let (client, mut connection) = self.server.connect().await.map_err(DbError::on_connecting)?;
        let (notify, notifications) = mpsc::channel(1_024);
        tokio::spawn(async move {
            let mut messages = stream::poll_fn(|cx| connection.poll_message(cx));
            while let Some(Ok(message)) = messages.next().await {
                if let AsyncMessage::Notification(notification) = message {
                    // If the queue is full the receiver will wake up anyway, so dropping this is harmless.
                    let _ = notify.try_send(notification.payload().to_owned());
                }
            }
        });
        client.batch_execute(&self.session(role)).await?;
        Ok((client, notifications))
    }
}

fn server_at(url: &Secret) -> anyhow::Result<Server> {
    let info = ConnInfo::parse(url.expose()).map_err(|expected| anyhow::anyhow!("it must be {expected}"));
    info.and_then(Server::new).context("DATABASE_URL cannot be used")
}

struct OnPoolRuntime(Arc<Server>);

impl Connect for OnPoolRuntime {
    /// Registers the socket with [`POOL_RUNTIME`], but connects on the caller's thread. Hashing the password is slow, and
    /// would otherwise hold up every other connection.
    fn connect(&self, _: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), tokio_postgres::Error>> {
        Box::pin(async {
            let mut connecting = pin!(self.0.connect());
            let on_pool_runtime = poll_fn(|cx| {
                let _entered = POOL_RUNTIME.enter();
                connecting.as_mut().poll(cx)
            });
            let (client, connection) = on_pool_runtime.await?;
            Ok((client, POOL_RUNTIME.spawn(async { drop(connection.await) })))
        })
    }
}
