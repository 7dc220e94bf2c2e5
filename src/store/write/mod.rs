//! One commit: load what the ledger asks for, let it decide, and save what it says, under the chain's row lock.

mod load;
mod load_obstacles;
mod log;
mod rows;
mod save;

use std::time::SystemTime;

use super::{
    Db, DbError, Sql,
    binary::{params, select_column},
    chain::{self, ChainView},
    feed::{self, Changed},
};
pub use crate::domain::ledger::Change;
use crate::{
    config::ChainConfig,
    domain::{
        ids::Epoch,
        ledger::{self, Records},
        part::Part,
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
    /// A [`Change::Continue`] is owed.
    pub is_unfinished: bool,
    /// The block handlers may have something new to do.
    pub has_new_work: bool,
    /// Events that were not stored before.
    pub new_events: u64,
    pub rows_written: usize,
}

/// Applies the changes in turn, all or none.
pub async fn write(
    db: &Db,
    config: &ChainConfig,
    epoch: Epoch,
    changes: &[Change],
    now: SystemTime,
) -> Result<Committed, WriteError> {
    let tx = db.begin("begin").await?;
    let Some(mut chain) = chain::lock(&tx, config.id).await?.filter(|chain| chain.epoch == epoch) else {
        tx.rollback().await?;
        return Err(WriteError::Stale);
    };
    let (mut committed, mut changed) = (Committed::default(), Changed::Nothing);
    for change in changes {
        let mut records = Records { chain, ..Records::default() };
        let effects = loop {
            match ledger::apply(&records, change, config.policy(), now.into()) {
                Ok(effects) => break effects,
                Err(wanted) => load::load(&tx, config.id, wanted, &mut records).await?,
            }
        };
        save::save(&tx, config.id, &records.chain, &effects, now).await?;
        if effects.chain.revision > records.chain.revision {
            changed = Changed::StampedRows;
        } else if effects.shows() {
            changed = changed.max(Changed::Rows);
        }
        committed.is_unfinished |= effects.has_more_to_do;
        committed.has_new_work |= effects.has_new_work();
        committed.new_events += effects.new_events;
        committed.rows_written += effects.rows_written();
        chain = effects.chain;
    }
    let unswept = "select from generator_state where chain_id = $1 and parts_to_sweep is not null order by parts_to_sweep limit 1";
    committed.is_unfinished |= tx.execute(unswept, params![config.id]).await? > 0;
    feed::announce(&tx, changed).await?;
    tx.commit().await?;
    Ok(Committed { view: chain.into(), ..committed })
}

/// The parts that a commit of `change` would add. Nothing is written.
pub async fn rehearse(db: &Db, config: &ChainConfig, change: &Change, now: SystemTime) -> Result<Vec<Part>, DbError> {
    let tx = db.begin("begin isolation level repeatable read, read only").await?;
    let mut records = Records { chain: chain::record(&tx, config.id).await?.unwrap_or_default(), ..Records::default() };
    let added = loop {
        match ledger::apply(&records, change, config.policy(), now.into()) {
            Ok(effects) => {
                break effects
                    .parts
                    .into_iter()
                    .filter(|edit| edit.before.is_none())
                    .filter_map(|edit| edit.after)
                    .collect();
            }
            Err(wanted) => load::load(&tx, config.id, wanted, &mut records).await?,
        }
    };
    tx.rollback().await?;
    Ok(added)
}

/// Refreshes the statistics of tables that have doubled or turned over since their last. Autovacuum is too slow for
/// that in a backfill, and a plan that was made for an empty table takes quadratic time on a full one.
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
