//! Runs statements and transactions on a pool, with a time limit on every wait.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use deadpool_postgres::{HookError, Object, Pool, PoolError};
use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::timeout,
};
use tokio_postgres::{Row, error::SqlState};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Database, Param, Role, param::Bound, postgres::connect::POOL_RUNTIME};
use crate::{metrics::METRICS, net::heartbeat};

/// Bounds each connection's cache of prepared statements, since API clients can produce any number of different ones.
const MOST_PREPARED_STATEMENTS: usize = 256;
/// Both ends of a connection keep a buffer as large as its largest row. A connection that has carried a larger row than
/// this is closed, to free that memory.
const LARGEST_BUFFER_BYTES: usize = 2 << 20;

#[derive(Clone, Debug, thiserror::Error)]
pub enum DbError {
    /// A transient failure, so the statement is worth trying again later.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// Postgres rejected the statement.
    #[error("{message}")]
    Refused { code: SqlState, message: String },
    #[error("the database holds something unexpected: {0}")]
    Unreadable(String),
}

impl From<tokio_postgres::Error> for DbError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(cause) = error.as_db_error() else {
            return Self::Unavailable(format!("{:#}", anyhow::Error::new(error)));
        };
        let (code, message) = (cause.code().clone(), cause.message().to_owned());
        // Connection trouble, a conflict such as with a standby's replay, a lack of resources, or a shutdown.
        let is_transient = ["08", "40", "53", "57P"].iter().any(|class| code.code().starts_with(class));
        if is_transient { Self::Unavailable(message) } else { Self::Refused { code, message } }
    }
}

impl From<serde_json::Error> for DbError {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(error.to_string())
    }
}

pub type Params<'a> = &'a [&'a dyn Param];

/// Something that runs statements: a pool, or a transaction.
pub trait Sql: Sync {
    fn query(&self, sql: &str, params: Params<'_>) -> impl Future<Output = Result<(Vec<Row>, u64), DbError>> + Send;

    /// Gives the number of rows affected.
    fn execute(&self, sql: &str, params: Params<'_>) -> impl Future<Output = Result<u64, DbError>> + Send {
        async move { Ok(self.query(sql, params).await?.1) }
    }

    /// Each row of a `select` or of a `returning`, read by column name.
    fn rows<T: DeserializeOwned>(
        &self,
        sql: &str,
        params: Params<'_>,
    ) -> impl Future<Output = Result<Vec<T>, DbError>> + Send {
        async move { self.json(&format!("with q as ({sql}) select row_to_json(q)::text from q"), params).await }
    }

    fn row<T: DeserializeOwned>(
        &self,
        sql: &str,
        params: Params<'_>,
    ) -> impl Future<Output = Result<T, DbError>> + Send {
        async move { self.rows(sql, params).await?.pop().ok_or_else(|| DbError::Unreadable("a row is missing".into())) }
    }

    /// The values of a statement with one column.
    fn column<T: DeserializeOwned>(
        &self,
        sql: &str,
        params: Params<'_>,
    ) -> impl Future<Output = Result<Vec<T>, DbError>> + Send {
        async move { self.json(&format!("with q(v) as ({sql}) select to_json(v)::text from q"), params).await }
    }

    /// Parses each row of a statement whose one column is JSON text.
    fn json<T: DeserializeOwned>(
        &self,
        sql: &str,
        params: Params<'_>,
    ) -> impl Future<Output = Result<Vec<T>, DbError>> + Send {
        async move {
            let (rows, _) = self.query(sql, params).await?;
            rows.iter()
                .map(|row| Ok(serde_json::from_str(row.try_get::<_, Option<&str>>(0)?.unwrap_or("null"))?))
                .collect()
        }
    }
}

#[derive(Clone)]
pub struct Db {
    database: Database,
    role: Role,
    /// Limits how many of the role's connections this handle uses at once.
    turns: Arc<Semaphore>,
    /// For a role that has no shared pool.
    own_pool: Option<Pool>,
    /// True while the server is known to hang, so that statements fail at once instead of waiting for their timeout.
    hung: Option<watch::Receiver<bool>>,
}

impl Db {
    pub(super) fn new(database: Database, role: Role, size: usize, own_pool: Option<Pool>) -> Self {
        Self { database, role, turns: Semaphore::new(size).into(), own_pool, hung: None }
    }

    pub fn failing_fast(self, hung: watch::Receiver<bool>) -> Self {
        Self { hung: Some(hung), ..self }
    }

    pub async fn begin(&self, statement: &str) -> Result<Tx, DbError> {
        let tx = self.connection().await?;
        tx.script(statement).await?;
        Ok(tx)
    }

    /// Takes a connection from the pool without beginning a transaction.
    pub async fn connection(&self) -> Result<Tx, DbError> {
        self.limited(async {
            self.database.server.refuse_transaction_pooler().await?;
            let turn = self.turns.clone().acquire_owned().await.expect("it is never closed");
            let pool = self.own_pool.clone().unwrap_or_else(|| self.database.shared_pool(self.role));
            let client = pool.get().await.map_err(|error| match error {
                PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)) => {
                    DbError::on_connecting(error)
                }
                PoolError::PostCreateHook(HookError::Message(cause)) => DbError::Unavailable(cause.into()),
                PoolError::Timeout(_) => DbError::no_answer(),
                other => DbError::Unavailable(other.to_string()),
            })?;
            Ok(Tx { client: Some(client), db: self.clone(), has_large_buffer: false.into(), _turn: turn })
        })
        .await
    }

    async fn limited<T>(&self, work: impl Future<Output = Result<T, DbError>>) -> Result<T, DbError> {
        let known_to_hang = async {
            let mut hung = self.hung.clone()?;
            hung.wait_for(|hung| *hung).await.ok().map(drop)
        };
        // Allow a little longer than `statement_timeout`, so that ours fires only if Postgres itself hangs.
        let limit = self.role.statement_timeout() + Duration::from_secs(2);
        let result = tokio::select! {
            biased;
            result = heartbeat::waiting(timeout(limit, work)) => result.ok(),
            Some(()) = known_to_hang => None,
        };
        match result.unwrap_or_else(|| Err(DbError::no_answer())) {
            Err(DbError::Refused { code: SqlState::READ_ONLY_SQL_TRANSACTION, .. }) if self.role.may_write() => {
                Err(self.database.server.found_read_only())
            }
            other => other,
        }
    }
}

impl DbError {
    pub(super) fn no_answer() -> Self {
        Self::Unavailable("it does not answer".into())
    }

    /// Treats every failure to connect as transient, since even a wrong password may be corrected on the server.
    pub(super) fn on_connecting(error: tokio_postgres::Error) -> Self {
        let crowded = error.code() == Some(&SqlState::TOO_MANY_CONNECTIONS);
        let advice = if crowded { " (DATABASE_MAX_CONNECTIONS bounds how many this process takes)" } else { "" };
        Self::Unavailable(Self::from(error).cause() + advice)
    }

    /// Whether one of the functions in `schema/size_limits.sql` stopped the statement.
    pub fn is_too_large(&self) -> bool {
        matches!(self, Self::Refused { code: SqlState::PROGRAM_LIMIT_EXCEEDED, message } if message.starts_with("over the limit"))
    }

    pub fn cause(self) -> String {
        match self {
            Self::Unavailable(cause) | Self::Unreadable(cause) | Self::Refused { message: cause, .. } => cause,
        }
    }
}

impl Sql for Db {
    async fn query(&self, sql: &str, params: Params<'_>) -> Result<(Vec<Row>, u64), DbError> {
        self.connection().await?.query_once(sql, params).await
    }
}

/// A transaction. Dropping it rolls it back.
pub struct Tx {
    client: Option<Object>,
    db: Db,
    has_large_buffer: AtomicBool,
    _turn: OwnedSemaphorePermit,
}

impl Tx {
    pub fn client(&self) -> Result<&Object, DbError> {
        self.client.as_ref().ok_or_else(|| DbError::Unavailable("the transaction is over".into()))
    }

    /// Runs `work` within the pool's time limit, and records it in the metrics.
    pub async fn timed<T>(&self, work: impl Future<Output = Result<T, DbError>>) -> Result<T, DbError> {
        let (started, labels) = (Instant::now(), [("pool", self.db.role.into())]);
        let result = self.db.limited(work).await;
        METRICS.database_seconds.observe(&labels, started.elapsed());
        if result.is_err() {
            METRICS.database_errors.add(&labels, 1);
        }
        result
    }

    /// Runs one statement outside a transaction, and returns the connection to the pool.
    pub async fn query_once(mut self, sql: &str, params: Params<'_>) -> Result<(Vec<Row>, u64), DbError> {
        let result = self.query(sql, params).await;
        if !matches!(result, Err(DbError::Unavailable(_))) {
            self.give_back();
        }
        result
    }

    fn give_back(&mut self) {
        let client = self.client.take();
        drop(client.filter(|_| *self.has_large_buffer.get_mut()).map(Object::take));
    }

    fn note_size(&self, row: &Row) {
        self.has_large_buffer.fetch_or(row.raw_size_bytes() > LARGEST_BUFFER_BYTES, Ordering::Relaxed);
    }

    pub async fn script(&self, sql: &str) -> Result<(), DbError> {
        self.timed(async { Ok(self.client()?.batch_execute(sql).await?) }).await
    }

    pub async fn commit(self) -> Result<(), DbError> {
        self.end("commit").await
    }

    pub async fn rollback(self) -> Result<(), DbError> {
        self.end("rollback").await
    }

    async fn end(mut self, how: &str) -> Result<(), DbError> {
        self.script(how).await?;
        self.give_back();
        Ok(())
    }

    /// Streams the rows of a one-off statement, which is not cached. `each` can stop the reading by returning an error.
    pub async fn stream<E: From<DbError>>(
        &self,
        sql: &str,
        params: Params<'_>,
        mut each: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<(), E> {
        let work = async {
            let bound = params.iter().map(|param| Bound(*param)).collect::<Vec<_>>();
            let mut rows = std::pin::pin!(self.client()?.query_raw(sql, bound).await?);
            while let Some(row) = rows.try_next().await? {
                self.note_size(&row);
                if let Err(stop) = each(row.try_get(0)?) {
                    return Ok(Err(stop));
                }
            }
            Ok(Ok(()))
        };
        self.timed(work).await?
    }
}

impl Sql for Tx {
    async fn query(&self, sql: &str, params: Params<'_>) -> Result<(Vec<Row>, u64), DbError> {
        let client = self.client()?;
        if client.statement_cache.size() > MOST_PREPARED_STATEMENTS {
            client.statement_cache.clear();
        }
        let bound: Vec<_> = params.iter().map(|param| Bound(*param)).collect();
        self.timed(async {
            let statement = client.prepare_cached(sql).await?;
            let mut stream = std::pin::pin!(client.query_raw(&statement, bound).await?);
            let mut rows = Vec::new();
            while let Some(row) = stream.try_next().await? {
                self.note_size(&row);
                rows.push(row);
            }
            Ok((rows, stream.rows_affected().unwrap_or(0)))
        })
        .await
    }
}

impl Drop for Tx {
    fn drop(&mut self) {
        if let Some(client) = self.client.take() {
            let tls = self.db.database.server.tls.connector.clone();
            POOL_RUNTIME.spawn(Abandoned(Some(client)).clean_up(tls, *self.has_large_buffer.get_mut()));
        }
    }
}

/// A connection in an unknown state. Unless it is cleaned up, it is closed and never goes back to the pool.
struct Abandoned(Option<Object>);

impl Abandoned {
    /// Rolls back, or cancels the running statement, before the connection's place in the pool is freed. Postgres keeps
    /// running a statement after its client has gone, so API clients that hang up could otherwise run any number at
    /// once.
    async fn clean_up(mut self, tls: MakeRustlsConnect, has_large_buffer: bool) {
        let Some(client) = &self.0 else { return };
        if let Ok(Ok(())) = timeout(Duration::from_millis(100), client.batch_execute("rollback")).await {
            self.0.take_if(|_| !has_large_buffer);
            return;
        }
        let cancel = async {
            client.cancel_token().cancel_query(tls).await?;
            client.batch_execute("").await
        };
        let _ = timeout(Duration::from_secs(3), cancel).await;
    }
}

impl Drop for Abandoned {
    fn drop(&mut self) {
        drop(self.0.take().map(Object::take));
    }
}
