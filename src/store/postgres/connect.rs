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

/// A database's or a role's owner can give every session other defaults. These are the ones that would change what our
/// statements mean, how their values are written, or whether they finish. `default_transaction_read_only` is left
/// alone, because that is how an operator or a host tells clients to stop writing. Older servers lack the last two.
const STANDARD_SETTINGS: &str = "
    set default_transaction_isolation = 'read committed'; set lock_timeout = 0;
    set idle_in_transaction_session_timeout = 0; set jit = off; set client_min_messages = warning;
    set standard_conforming_strings = on; set array_nulls = on; set transform_null_equals = off;
    set quote_all_identifiers = off; set datestyle = 'ISO, MDY'; set intervalstyle = postgres; set timezone = 'UTC';
    set extra_float_digits = 1; set bytea_output = hex; set lc_numeric = 'C'; set lc_time = 'C';
    select set_config(name, '0', false) from unnest(array['idle_session_timeout', 'transaction_timeout']) as name
    where current_setting(name, true) is not null";

/// Carries the pooled connections. They are shared, so they must outlive the thread that first asked for each.
pub(in crate::store) static CARRIER: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("postgres").enable_all().build().expect("a thread can be started")
});

/// Each role has a pool of its own, so none can starve another of connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Writer,
    Indexer,
    /// Has no share of the budget, so it is only for the start and for commands that run no actors.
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
            // These statements go by key, and are run again and again. A plan for one chain's values could rest on
            // statistics from before that chain had any rows.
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
        CARRIER.spawn(async move {
            loop {
                tokio::time::sleep(IDLE_LIFE / 3).await;
                let Some(pools) = pools.upgrade() else { return };
                pools.lock().values().for_each(|pool| drop(pool.retain(|_, used| used.last_used() < IDLE_LIFE)));
            }
        });
        Ok(database)
    }

    /// For when the same server has come back at another address.
    pub fn move_to(&self, url: &Secret) -> anyhow::Result<()> {
        self.server.move_to(server_at(url)?);
        Ok(())
    }

    /// Sets a connection aside for the lock of each of this many chains, and shares the rest out among the roles.
    pub fn make_room_for(&self, chains: usize) -> Result<(), TooFewConnections> {
        let mut pools = self.pools.lock();
        for (role, share) in budget::shares(self.max_connections, chains)? {
            // `Pool::resize` does not hold a pool that is not yet full to a smaller size.
            if pools.get(&role).is_none_or(|pool| pool.status().max_size != share) {
                pools.insert(role, self.new_pool(role, share)).map(|old| old.retain(|_, _| false));
            }
        }
        Ok(())
    }

    /// Its user takes at most `size` of the role's connections at once. They are made on demand.
    pub fn pool(&self, role: Role, size: usize) -> Db {
        let own_pool = (role == Role::Maintenance).then(|| self.new_pool(role, size));
        Db::new(self.clone(), role, size, own_pool)
    }

    pub(in crate::store) fn shared_pool(&self, role: Role) -> Pool {
        self.pools.lock()[&role].clone()
    }

    /// How many connections the role has between all its users.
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
        Pool::builder(Manager::from_connect(Config::new(), OnCarrier(self.server.clone()), ManagerConfig::default()))
            .max_size(size)
            // The busiest connections go on being used, so that the others fall idle.
            .queue_mode(QueueMode::Lifo)
            .runtime(deadpool_postgres::Runtime::Tokio1)
            .create_timeout(Some(self.server.connect_timeout))
            .post_create(set_up)
            .pre_recycle(still_good)
            .build()
            .expect("building fails only without a runtime")
    }

    /// A connection outside any pool, for a lock or for `LISTEN`. It ends with the caller's thread.
    /// Notifications go to the receiver.
    pub(in crate::store) async fn dedicated(&self, role: Role) -> Result<(Client, mpsc::Receiver<String>), DbError> {
        self.server.refuse_transaction_pooler().await?;
        let (client, mut connection) = self.server.connect().await.map_err(DbError::on_connecting)?;
        let (notify, notifications) = mpsc::channel(1_024);
        tokio::spawn(async move {
            let mut messages = stream::poll_fn(|cx| connection.poll_message(cx));
            while let Some(Ok(message)) = messages.next().await {
                if let AsyncMessage::Notification(notification) = message {
                    // A full queue already holds reason enough to wake up.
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

struct OnCarrier(Arc<Server>);

impl Connect for OnCarrier {
    /// The socket belongs to the carrier, but the caller's thread hashes the password, which would hold up the rest.
    fn connect(&self, _: &Config) -> BoxFuture<'_, Result<(Client, JoinHandle<()>), tokio_postgres::Error>> {
        Box::pin(async {
            let mut connecting = pin!(self.0.connect());
            let on_carrier = poll_fn(|cx| {
                let _entered = CARRIER.enter();
                connecting.as_mut().poll(cx)
            });
            let (client, connection) = on_carrier.await?;
            Ok((client, CARRIER.spawn(async { drop(connection.await) })))
        })
    }
}
