//! Notices that the database may have lost commits, and moves a chain's cursors past them.
//!
//! The evidence is a row in the unlogged table `chain_continuity`. Postgres empties such a table in crash recovery and
//! does not replicate it, so the row is missing after a failover or a restore from a physical backup. A dump does carry
//! the row. But the row names the transaction that wrote it, and a restore writes it in another.

use std::time::SystemTime;

use super::{Db, DbError, Sql, chain};
use crate::{
    config::ChainConfig,
    domain::{
        chain::blocks::Block,
        cursors::{Cursors, estimated_head},
        ids::Timestamp,
    },
};

/// An SQL condition that holds if the chain `$1` has lost no commit since its cursors were last moved forward.
pub(super) const NOTHING_IS_LOST: &str =
    "exists (select from chain_continuity where chain_id = $1 and xmin = written_by)";

/// Moves the cursors past any lost commits. It must run before a process first writes to a chain. `current_head` asks a
/// node, and is awaited only after a loss.
pub async fn resume(
    db: &Db,
    config: &ChainConfig,
    now: SystemTime,
    current_head: impl Future<Output = Option<Block>>,
) -> Result<(), DbError> {
    let has_lost = format!("select from chain_state where chain_id = $1 and stamp > 0 and not {NOTHING_IS_LOST}");
    let current_head = if db.execute(&has_lost, &[&config.id]).await? > 0 { current_head.await } else { None };

    let tx = db.begin("begin").await?;
    let lock = "select stamp, revision, sequence from chain_state where chain_id = $1 for update";
    let mut cursors: Cursors = tx.row(lock, &[&config.id]).await?;
    if tx.execute(&has_lost, &[&config.id]).await? > 0 {
        let stored = chain::view(&tx, config.id).await?.and_then(|view| view.head);
        let estimate =
            |head: Block| estimated_head(head, Timestamp::from(now).since(head.timestamp), config.block_time);
        cursors = cursors.after_loss(stored, current_head.or(stored.map(estimate)).unwrap_or_default());
        tracing::warn!(
            chain = config.name,
            updated_at_block = %cursors.stamp,
            "the database was restored, promoted or recovered from a crash, so its cursors skip ahead"
        );
    }
    let Cursors { stamp, revision, sequence } = cursors.at_takeover(now);
    let save = "update chain_state set stamp = $2, revision = $3, sequence = $4 where chain_id = $1";
    tx.execute(save, &[&config.id, &stamp, &revision, &sequence]).await?;
    let witness = "insert into chain_continuity values ($1, pg_current_xact_id()::xid)
                   on conflict (chain_id) do update set written_by = excluded.written_by";
    tx.execute(witness, &[&config.id]).await?;
    tx.commit().await
}
