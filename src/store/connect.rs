//! Opens connections, each set up for the job it is to do.

use std::time::Duration;

use anyhow::Context;
use deadpool_postgres::{Hook, HookError, Manager, Pool, Runtime};
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Db, DbError, tls};
use crate::config::Secret;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

/// Each role has pools of its own, so none can starve another of connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Writer,
    Indexer,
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

    fn settings(self) -> &'static str {
        match self {
            // Tables grow a thousandfold within a minute of a cold start, while their statistics still
            // say that they are tiny. All of these statements are meant to go by index.
            Self::Writer | Self::Indexer | Self::Maintenance => {
                "set enable_seqscan = off; set enable_hashjoin = off; set enable_mergejoin = off;
                 set idle_in_transaction_session_timeout = '8s'"
            }
            Self::Api | Self::Feed => "set default_transaction_read_only = on; set random_page_cost = 1.1",
            Self::Sql => "set default_transaction_read_only = on; set standard_conforming_strings = on",
        }
    }
}

/// Where the database is. Cheap to clone, and holds no connection.
#[derive(Clone)]
pub struct Database {
    config: Config,
    tls: MakeRustlsConnect,
    pub schema: String,
}

impl Database {
    pub fn new(url: &Secret, schema: &str) -> anyhow::Result<Self> {
        let (url, tls) = tls::split_off(url.expose())?;
        let mut config: Config = url.parse().context("DATABASE_URL cannot be read")?;
        config.connect_timeout(CONNECT_TIMEOUT).keepalives_idle(Duration::from_secs(10));
        if config.get_application_name().is_none() {
            config.application_name("cow-indexer");
        }
        Ok(Self { config, tls, schema: schema.into() })
    }

    fn session(&self, role: Role) -> String {
        let (schema, timeout) = (&self.schema, role.statement_timeout().as_millis());
        format!("set search_path = \"{schema}\"; set jit = off; set statement_timeout = {timeout}; {}", role.settings())
    }

    /// Connections are made on demand, and live on the thread that first asks for each.
    pub fn pool(&self, role: Role, size: usize) -> Db {
        let session = self.session(role);
        let set_up = Hook::async_fn(move |client, _| {
            let session = session.clone();
            Box::pin(async move { client.batch_execute(&session).await.map_err(HookError::Backend) })
        });
        let pool = Pool::builder(Manager::new(self.config.clone(), self.tls.clone()))
            .max_size(size)
            .runtime(Runtime::Tokio1)
            .create_timeout(Some(CONNECT_TIMEOUT))
            .post_create(set_up)
            .build()
            .expect("building fails only without a runtime");
        Db { pool, role, tls: self.tls.clone(), hung: None }
    }

    /// A connection outside any pool, for a lock or for `LISTEN`. Notifications go to the receiver.
    pub(super) async fn dedicated(&self, role: Role) -> Result<(Client, mpsc::Receiver<String>), DbError> {
        let (client, mut connection) = self.config.connect(self.tls.clone()).await?;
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
