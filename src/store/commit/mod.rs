//! Runs the ledger's commits in Postgres, each in a transaction that holds the chain's row lock.

mod generators;
mod log;
mod parts;
mod queries;
pub(super) mod records;
mod rows;
mod tables;

pub use crate::domain::ledger::Change;
use std::time::SystemTime;

use super::{
    Db, DbError, Sql,
    binary::{params, select_column},
    chain::{self, ChainView},
    db::Tx,
    feed::{self, Changed},
};
use crate::{
    config::ChainConfig,
    domain::{
        chain::events::Trade,
        ids::{ChainId, Epoch, EventId, OrderUid},
        ledger::{self, ChainRecord, Outcome, RemovalCause},
    },
};

#[derive(Clone, Debug, thiserror::Error)]
pub enum WriteError {
    #[error("the work was begun before a reorg, a restart or a change of leader")]
    Stale,
    #[error(transparent)]
    Database(#[from] DbError),
}

#[derive(Clone, Debug, Default)]
pub struct Committed {
    pub view: ChainView,
    /// Whether work is left, so that a [`Change::Continue`] must follow.
    pub is_unfinished: bool,
    /// Whether the block handlers may have something new to do.
    pub has_new_work: bool,
    /// The number of chain events that were not stored before.
    pub new_events: u64,
    pub rows_written: usize,
}

/// One chain's tables, within one transaction.
struct Postgres<'a> {
    tx: &'a Tx,
    chain: ChainId,
    now: SystemTime,
}

/// Applies a change. A large removal of facts takes several transactions, and this returns after the last of them.
pub async fn write(
    db: &Db,
    config: &ChainConfig,
    epoch: Epoch,
    change: &Change,
    now: SystemTime,
) -> Result<Committed, WriteError> {
    let (mut committed, mut change) = (Committed::default(), change);
    loop {
        let (tx, chain) = begin(db, config, epoch).await?;
        let outcome = apply(&tx, config, &chain, change, now, &mut committed).await?;
        tx.commit().await?;
        if outcome.took_the_change {
            change = &Change::Continue;
            if outcome.chain.removal.is_none() {
                return Ok(committed);
            }
        }
    }
}

/// Applies the changes in turn, in one transaction however large they are.
pub async fn write_together(
    db: &Db,
    config: &ChainConfig,
    epoch: Epoch,
    changes: &[Change],
    now: SystemTime,
) -> Result<Committed, WriteError> {
    let (mut committed, (tx, mut chain)) = (Committed::default(), begin(db, config, epoch).await?);
    for change in changes {
        let mut is_taken = false;
        while !is_taken {
            let outcome = apply(&tx, config, &chain, change, now, &mut committed).await?;
            (is_taken, chain) = (outcome.took_the_change, outcome.chain);
        }
    }
    tx.commit().await?;
    Ok(committed)
}

async fn begin(db: &Db, config: &ChainConfig, epoch: Epoch) -> Result<(Tx, ChainRecord), WriteError> {
    let tx = db.begin("begin").await?;
    match chain::lock(&tx, config.id).await?.filter(|chain| chain.epoch == epoch) {
        Some(chain) => Ok((tx, chain)),
        None => {
            tx.rollback().await?;
            Err(WriteError::Stale)
        }
    }
}

async fn apply(
    tx: &Tx,
    config: &ChainConfig,
    chain: &ChainRecord,
    change: &Change,
    now: SystemTime,
    committed: &mut Committed,
) -> Result<Outcome, DbError> {
    let store = Postgres { tx, chain: config.id, now };
    // Box the future, which is too large for a thread's stack in an unoptimised build.
    let outcome = Box::pin(ledger::commit(&store, chain, change, config.policy(), now.into())).await?;
    // Clear the operator's command only when the wipe is over, so that a new leader would finish it.
    let was_wiping = matches!(change, Change::Reset) && outcome.took_the_change
        || chain.removal.as_ref().is_some_and(|removal| removal.cause == RemovalCause::Reindex);
    if was_wiping && outcome.chain.removal.is_none() {
        tx.execute("update chain_state set command = null where chain_id = $1", params![config.id]).await?;
    }
    let changed = match outcome.chain.revision > chain.revision {
        true => Changed::StampedRows,
        false if outcome.has_visible_change => Changed::Rows,
        false => Changed::Nothing,
    };
    feed::announce(tx, changed).await?;
    committed.view = outcome.chain.clone().into();
    committed.is_unfinished = outcome.is_unfinished;
    committed.has_new_work |= outcome.has_new_work;
    committed.new_events += outcome.new_events;
    committed.rows_written += outcome.rows_written;
    Ok(outcome)
}

/// Finds traded orders that are not stored as parts although a generator yields them, each with that generator. It
/// writes nothing.
pub async fn unlisted_orders(
    db: &Db,
    config: &ChainConfig,
    trades: &[Trade],
    now: SystemTime,
) -> Result<Vec<(OrderUid, EventId)>, DbError> {
    let tx = db.begin("begin isolation level repeatable read, read only").await?;
    let chain = chain::record(&tx, config.id).await?.unwrap_or_default();
    let store = Postgres { tx: &tx, chain: config.id, now };
    let adopted = Box::pin(ledger::unlisted_orders(&store, chain, trades, config.policy(), now.into())).await?;
    tx.rollback().await?;
    Ok(adopted)
}

/// Analyses the tables that have doubled in size or been largely rewritten. Autovacuum is too slow for that during a
/// backfill, and a plan made for an empty table takes quadratic time on a full one.
pub async fn analyze(db: &Db) -> Result<(), DbError> {
    let outdated = "select oid::regclass::text from pg_class
                    where relkind = 'r' and relnamespace in (select oid from pg_namespace where nspname in (current_schema(), 'cow_cache'))
                      and pg_has_role(relowner, 'usage')
                      and (pg_relation_size(oid) > 2 * 8192::bigint * greatest(relpages, 4)
                           or pg_stat_get_mod_since_analyze(oid) > 20000 + 4 * reltuples)";
    let tables: Vec<String> = select_column(db, outdated, &[]).await?;
    if tables.is_empty() {
        return Ok(());
    }
    let analyze =
        format!("begin; set local default_statistics_target = 10; analyze (skip_locked) {}", tables.join(", "));
    db.begin(&analyze).await?.commit().await
}
