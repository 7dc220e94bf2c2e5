//! Tells every process of each commit, through `LISTEN` and `NOTIFY`.

use std::time::{Duration, Instant};

use tokio::{sync::watch, time::timeout};

use super::{Database, DbError, Role, Sql, db::Tx, postgres::connect::value};

pub(super) const CHANNEL: &str = "cow_indexer";
const PING_INTERVAL: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Changed {
    Nothing,
    /// Some public column changed, perhaps only a scheduling one such as `nextCheckBlock`.
    Rows,
    /// A generator or an order changed and got a new `updatedAtBlock`.
    StampedRows,
}

pub(super) async fn announce(tx: &Tx, changed: Changed) -> Result<(), DbError> {
    if changed != Changed::Nothing {
        let stamped = changed == Changed::StampedRows;
        tx.execute("select pg_notify($1, $2 || current_schema())", &[&CHANNEL, &if stamped { "!" } else { "." }])
            .await?;
    }
    Ok(())
}

/// Wakes readers after a commit. They then ask the database what is new, so a lost notification loses no change.
#[derive(Clone, Default)]
pub struct Feed {
    pub rows: watch::Sender<()>,
    pub stamped_rows: watch::Sender<()>,
    pub hung: watch::Sender<bool>,
}

impl Feed {
    /// Listens for commits, and reconnects when needed. It never returns.
    pub async fn listen(self, database: Database) {
        loop {
            let timed_out = self.listen_once(&database).await.is_err();
            self.hung.send_replace(timed_out);
            tokio::time::sleep(PING_INTERVAL / 2).await;
        }
    }

    /// Ends when the connection does or the primary changes, and fails when the server stops answering.
    async fn listen_once(&self, database: &Database) -> Result<(), tokio::time::error::Elapsed> {
        let (server, connected_at) = (&database.server, Instant::now());
        let Ok((client, mut notifications)) = timeout(server.connect_timeout, database.dedicated(Role::Feed)).await?
        else {
            return Ok(());
        };
        // A hot standby refuses `LISTEN`. There we wake the readers at every ping instead.
        let listening = timeout(PING_TIMEOUT, client.batch_execute(&format!("listen {CHANNEL}"))).await?.is_ok();
        self.hung.send_replace(false);
        self.wake(true);
        let mut was_standby = None;
        let mut pings = tokio::time::interval(PING_INTERVAL);
        pings.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                payload = notifications.recv() => match payload.as_deref().and_then(|payload| payload.split_at_checked(1)) {
                    Some((kind, schema)) if schema == database.schema => self.wake(kind == "!"),
                    _ if payload.is_none() => return Ok(()),
                    _ => {}
                },
                _ = pings.tick() => {
                    let Ok(is_standby) = timeout(PING_TIMEOUT, value(&client, "select pg_is_in_recovery()")).await? else {
                        return Ok(());
                    };
                    let promoted = was_standby.replace(is_standby == "t") == Some(true) && is_standby != "t";
                    if promoted || server.failed_over_since(connected_at) {
                        return Ok(());
                    }
                    if !listening {
                        self.wake(true);
                    }
                }
            }
        }
    }

    fn wake(&self, stamped: bool) {
        self.rows.send_replace(());
        if stamped {
            self.stamped_rows.send_replace(());
        }
    }
}
