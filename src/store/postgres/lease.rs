//! Leadership of a chain, or of the delivery of webhooks: an advisory lock, held on a connection of its own.

use std::time::Duration;

use tokio::sync::{Mutex, mpsc};
use tokio_postgres::{Client, Row};

use crate::{
    config::ChainConfig,
    domain::ids::{ChainId, Epoch},
    net::heartbeat,
    store::{
        Database, DbError, Role, feed,
        schema::{self, SchemaError},
    },
};

/// How often the leader must use its connection. After six missed heartbeats Postgres closes it, which frees the lock.
pub const HEARTBEAT: Duration = Duration::from_secs(1);

/// The lock on webhook delivery uses a chain id that no real chain has.
const WEBHOOKS: ChainId = ChainId(0);
const PATIENCE: Duration = Duration::from_secs(10);
const VALIDITY: &str =
    "current_setting('transaction_read_only')::boolean as read_only, (select version from cow_indexer_schema)";

/// A connection that holds a lock or is trying to get it. Dropping it closes the connection, which frees the lock.
pub struct Lease {
    client: Client,
    database: Database,
    chain: ChainId,
    notifications: Mutex<mpsc::Receiver<String>>,
}

/// The commands that an operator has stored for the chain.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OperatorRequests {
    pub paused: bool,
    pub restart: bool,
    pub reindex: bool,
}

impl Lease {
    /// Opens the connection for a chain's lock. The lock is not taken yet.
    pub async fn connect(database: &Database, chain: ChainId) -> Result<Self, DbError> {
        let connect = async {
            let (client, notifications) = database.dedicated(Role::Maintenance).await?;
            database.server.require_writable(&client).await?;
            client.batch_execute("set idle_session_timeout = '6s'").await?;
            Ok(Self { client, database: database.clone(), chain, notifications: notifications.into() })
        };
        limited(database.server.connect_timeout, connect).await
    }

    /// Opens the connection for the lock on webhook delivery. The lock is not taken yet.
    pub async fn for_webhooks(database: &Database) -> Result<Self, DbError> {
        Self::connect(database, WEBHOOKS).await
    }

    /// Tries to take the lock. For the process that already holds it, this serves as the heartbeat.
    pub async fn try_lock(&self) -> Result<bool, DbError> {
        let try_lock = format!("select pg_try_advisory_lock(hashtext($1), $2), {VALIDITY}");
        let lock = limited(PATIENCE, async {
            Ok(self.client.query_one(&try_lock, &[&self.database.schema, &self.id()]).await?)
        })
        .await?;
        self.require_valid(&lock)?;
        Ok(lock.try_get(0)?)
    }

    pub async fn listen(&self) -> Result<(), DbError> {
        limited(PATIENCE, async { Ok(self.client.batch_execute(&format!("listen {}", feed::CHANNEL)).await?) }).await
    }

    /// Waits for a commit, after [`Self::listen`].
    pub async fn commit_is_announced(&self) {
        self.notifications.lock().await.recv_many(&mut Vec::new(), usize::MAX).await;
    }

    pub async fn try_lead(&self, config: &ChainConfig) -> Result<bool, DbError> {
        limited(PATIENCE, async {
            let leads = self.try_lock().await?;
            if leads {
                let register = "insert into chain_state (chain_id, name) values ($1, $2)
                                on conflict (chain_id) do update set name = $2, retired = false,
                                    command = nullif(chain_state.command, 'restart')";
                self.client.execute(register, &[&self.id(), &config.name]).await?;
            }
            Ok(leads)
        })
        .await
    }

    /// Starts a new epoch, so that writes of the old one are refused. It waits for a write in progress, which locks the
    /// same row.
    pub async fn raise_epoch(&self) -> Result<Epoch, DbError> {
        let raise = "update chain_state set epoch = epoch + 1 where chain_id = $1 returning epoch";
        let row =
            limited(Role::Writer.statement_timeout(), async { Ok(self.client.query_one(raise, &[&self.id()]).await?) })
                .await?;
        Ok(Epoch(row.try_get::<_, i64>(0)?.unsigned_abs()))
    }

    /// Reads the operator's commands. This serves as the heartbeat, so an error means that the lock may be lost.
    pub async fn requests(&self) -> Result<OperatorRequests, DbError> {
        let query = format!("select paused, command, {VALIDITY} from chain_state where chain_id = {}", self.chain);
        let rows = limited(PATIENCE, async { Ok(self.client.query_typed(&query, &[]).await?) }).await?;
        let Some(row) = rows.first() else {
            return Ok(OperatorRequests { restart: true, ..OperatorRequests::default() });
        };
        self.require_valid(row)?;
        let command: Option<&str> = row.try_get(1)?;
        Ok(OperatorRequests {
            paused: row.try_get(0)?,
            restart: command == Some("restart"),
            reindex: command == Some("reindex"),
        })
    }

    /// Sends heartbeats while `work` runs, and abandons `work` if the lock is lost.
    pub async fn hold_during<T>(&self, work: impl Future<Output = T>) -> Result<T, DbError> {
        let lost = async {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                if let Err(error) = self.requests().await {
                    return error;
                }
            }
        };
        tokio::select! {
            output = work => Ok(output),
            error = lost => Err(error),
        }
    }

    /// Fails if the lock should be given up. On a server that is no longer the primary it excludes nobody, and on a
    /// schema that a newer version has migrated it would exclude that version.
    fn require_valid(&self, row: &Row) -> Result<(), DbError> {
        if row.try_get("read_only")? {
            return Err(self.database.server.found_read_only());
        }
        match row.try_get::<_, i32>("version")?.unsigned_abs() {
            version if version == schema::version() => Ok(()),
            other => Err(DbError::Unreadable(SchemaError::Newer(self.database.schema.clone(), other).to_string())),
        }
    }

    fn id(&self) -> i32 {
        self.chain.0.cast_signed()
    }
}

async fn limited<T>(limit: Duration, work: impl Future<Output = Result<T, DbError>>) -> Result<T, DbError> {
    heartbeat::waiting(tokio::time::timeout(limit, work)).await.map_err(|_| DbError::no_answer())?
}
