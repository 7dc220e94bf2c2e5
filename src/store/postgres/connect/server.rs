//! Connects to the server that a URL names, and detects failovers and transaction poolers.

use std::{
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_postgres::{Client, Config, Connection, SimpleQueryMessage, Socket, error::SqlState, tls::MakeTlsConnect};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{
    config::ConnInfo,
    store::{
        DbError,
        postgres::tls::{self, Tls},
    },
};

/// The time allowed for connecting to each host, unless the URL has a `connect_timeout`.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// Where Debian's and Red Hat's builds put the socket. Others use `/tmp`.
const SOCKET_FOLDER: &str = "/var/run/postgresql";

const READ_ONLY: &str = "it accepts only reads, as a standby does, or a primary during a failover, or one \
                         with default_transaction_read_only";
const POOLER: &str = "it is behind a pooler in transaction mode, such as PgBouncer, where locks and LISTEN fail \
                      silently: use the direct URL, or the pooler's session mode";

type Link = Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

pub struct Server {
    config: Mutex<Config>,
    pub tls: Tls,
    pub connect_timeout: Duration,
    keeps_sessions: OnceCell<()>,
    was_read_only: AtomicBool,
    /// Connections from before this may lead to a server that is no longer the primary.
    failed_over_at: Mutex<Option<Instant>>,
}

impl Server {
    pub fn new(mut info: ConnInfo) -> anyhow::Result<Self> {
        if info.get("host").is_none() {
            let socket = if Path::new(SOCKET_FOLDER).is_dir() { SOCKET_FOLDER } else { "/tmp" };
            let host = info.get("hostaddr").unwrap_or(socket).to_owned();
            info.set("host", &host);
        }
        let tls = Tls::new(&mut info)?;
        let mut config = driver_config(&info)?;
        let for_each_host = config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        config.connect_timeout(for_each_host);
        Ok(Self {
            connect_timeout: for_each_host.saturating_mul(config.get_hosts().len() as u32),
            config: config.into(),
            tls,
            keeps_sessions: OnceCell::new(),
            was_read_only: false.into(),
            failed_over_at: None.into(),
        })
    }

    /// Makes new connections go to the address of `other`.
    pub fn move_to(&self, other: Self) {
        *self.config.lock() = other.config.into_inner();
    }

    pub async fn connect(&self) -> Result<(Client, Link), tokio_postgres::Error> {
        let config = self.config.lock().clone();
        let attempt = async |mode| config.clone().ssl_mode(mode).connect(self.tls.connector.clone()).await;
        // Trying another TLS mode cannot help with other refusals, such as a wrong password.
        let is_final = |error: &tokio_postgres::Error| {
            tls::is_version_1_refusal(error)
                || error.code().is_some_and(|code| *code != SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
        };
        match (attempt(self.tls.first_try).await, self.tls.second_try) {
            (Err(first), Some(mode)) if !is_final(&first) => {
                attempt(mode).await.map_err(|second| if is_final(&second) { second } else { first })
            }
            (outcome, _) => outcome,
        }
    }

    /// Fails behind a pooler in transaction mode. Call it before setting up a session, or the pooler would pass our
    /// settings on to its other clients.
    pub async fn refuse_transaction_pooler(&self) -> Result<(), DbError> {
        let check = || async {
            let check = tokio::time::timeout(2 * self.connect_timeout, self.gives_each_client_its_own_session());
            let keeps = check.await.map_err(|_| DbError::no_answer())?.map_err(DbError::on_connecting)?;
            if keeps { Ok(()) } else { Err(DbError::Unavailable(POOLER.into())) }
        };
        self.keeps_sessions.get_or_try_init(check).await.copied()
    }

    /// Tests for a transaction pooler with two clients. Between transactions, such a pooler either gives both the same
    /// session or moves one of them to another session.
    async fn gives_each_client_its_own_session(&self) -> Result<bool, tokio_postgres::Error> {
        let mut clients = Vec::new();
        for _ in 0..2 {
            let (client, link) = self.connect().await?;
            tokio::spawn(link);
            // Some proxies share a session only until its client changes a setting, which our clients always do.
            client.batch_execute("set application_name = 'cow-indexer'").await?;
            clients.push(client);
        }
        let mut seen = [None, None];
        for turn in [0, 0, 1, 1, 0, 1] {
            let session = value(&clients[turn], "select pg_backend_pid() || ' ' || pg_postmaster_start_time()").await?;
            if *seen[turn].get_or_insert_with(|| session.clone()) != session {
                return Ok(false);
            }
        }
        Ok(seen[0] != seen[1])
    }

    /// Fails if a new connection is read-only. One that was opened during a failover can stay read-only for good.
    pub async fn require_writable(&self, client: &Client) -> Result<(), DbError> {
        if value(client, "show transaction_read_only").await? == "on" {
            return Err(self.found_read_only());
        }
        if self.was_read_only.swap(false, Ordering::Relaxed) {
            *self.failed_over_at.lock() = Some(Instant::now());
        }
        Ok(())
    }

    /// Records that the server is read-only. All pooled connections are replaced now, and again when it accepts writes.
    pub fn found_read_only(&self) -> DbError {
        if !self.was_read_only.swap(true, Ordering::Relaxed) {
            *self.failed_over_at.lock() = Some(Instant::now());
        }
        DbError::Unavailable(READ_ONLY.into())
    }

    pub fn failed_over_since(&self, time: Instant) -> bool {
        self.failed_over_at.lock().is_some_and(|at| at >= time)
    }
}

/// The first value that `query` returns. It uses the simple protocol, which every pooler supports.
pub async fn value(client: &Client, query: &str) -> Result<String, tokio_postgres::Error> {
    let first = client.simple_query(query).await?.into_iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
        _ => None,
    });
    Ok(first.unwrap_or_default())
}

/// Translates libpq's parameters for the driver. An unsupported one is an error, unless it would have no effect.
fn driver_config(info: &ConnInfo) -> anyhow::Result<Config> {
    let name = info.get("fallback_application_name").unwrap_or("cow-indexer");
    let defaults = [("application_name", name), ("keepalives_idle", "10")];
    let mut pairs = String::new();
    for (name, value) in defaults.into_iter().chain(info.iter()) {
        let (name, value) = match (name, value) {
            ("fallback_application_name" | "client_encoding" | "sslcompression", _)
            | ("krbsrvname" | "gsslib" | "gssdelegation", _)
            | ("gssencmode", "disable" | "prefer")
            | ("sslcertmode", "allow") => continue,
            ("keepalives_count", _) => ("keepalives_retries", value),
            ("target_session_attrs", "primary") => (name, "read-write"),
            ("target_session_attrs", "standby") => (name, "read-only"),
            ("target_session_attrs", "prefer-standby") => (name, "any"),
            // Don't quote the name in the error, because it may be the tail of a password.
            _ if !name.chars().all(|c| c.is_ascii_alphabetic() || c == '_') => bail!("a parameter's name is no word"),
            other => other,
        };
        let pair = format!("{name}='{}' ", value.replace('\\', "\\\\").replace('\'', "\\'"));
        pair.parse::<Config>()
            .ok()
            .with_context(|| format!("its parameter `{name}`, or that value, is not supported"))?;
        pairs += &pair;
    }
    Ok(pairs.parse()?)
}
