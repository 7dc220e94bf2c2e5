//! Stores facts and derives what follows from them, in one transaction under the chain's row lock.

mod checks;
mod claims;
mod coverage;
mod endings;
mod events;
mod generators;
mod orders;
mod owners;
mod plans;
mod retract;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::UNIX_EPOCH,
};

use serde::Deserialize;

use super::{
    Db, DbError, Sql,
    chain::{ChainView, view_columns},
    db::Tx,
    feed,
};
use crate::{
    config::ChainConfig,
    domain::{
        blocks::{Block, BlockRange, Source},
        facts::{Answer, Facts},
        ids::{BlockNumber, ChainId, Epoch, EventId, OrderUid, Timestamp},
        lifecycle::Clock,
    },
};

#[derive(Debug)]
pub enum Change {
    /// Brings the stored chain in line with its configuration.
    Start,
    Facts(Box<Facts>),
    /// Deletes everything above this block.
    Unwind(Block),
    /// Deletes the facts of these blocks, then stores the given ones.
    Replace(Vec<BlockRange>, Box<Facts>),
    /// Deletes everything.
    Reset,
    /// Goes on with derivation that was too much for one transaction.
    Tidy,
}

impl From<Facts> for Change {
    fn from(facts: Facts) -> Self {
        Self::Facts(Box::new(facts))
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum WriteError {
    #[error("the work was begun before a reorg, a restart or a change of leader")]
    Stale,
    #[error(transparent)]
    Database(#[from] DbError),
}

#[derive(Clone, Debug, Deserialize)]
pub struct Committed {
    #[serde(flatten)]
    pub view: ChainView,
    /// A [`Change::Tidy`] is owed.
    pub untidy: bool,
    /// There may be something new for the handlers to do.
    #[serde(skip)]
    pub stirred: bool,
    /// Events that were not stored before.
    #[serde(skip)]
    pub new_events: u64,
    #[serde(skip)]
    pub rows_derived: usize,
}

/// A transaction in progress, and what it has yet to derive.
struct Writing<'a> {
    tx: Tx,
    config: &'a ChainConfig,
    chain: ChainId,
    head: Option<Block>,
    history_end: Option<Block>,
    stamp: BlockNumber,
    revision: u64,
    /// Generators whose input must be read again.
    unplanned: BTreeSet<EventId>,
    touched: BTreeSet<EventId>,
    /// Generators whose `updatedAtBlock` rises even if their own columns stay.
    bumped: BTreeSet<EventId>,
    /// Orders to derive, each with the answers that it has yet to hear.
    orders: BTreeMap<OrderUid, Vec<Answer>>,
    changed: feed::Changed,
    new_head: bool,
    owners_stale: bool,
    new_events: u64,
    rows_derived: usize,
}

pub async fn write(db: &Db, config: &ChainConfig, epoch: Epoch, change: Change) -> Result<Committed, WriteError> {
    let mut writing = Writing::begin(db, config, epoch).await?;
    let tidying = matches!(change, Change::Tidy);
    let mut clock_moved = tidying;
    match change {
        Change::Start => writing.start().await?,
        Change::Facts(facts) => {
            clock_moved =
                !facts.heads.is_empty() || facts.covered.iter().any(|covered| covered.source == Source::Trades);
            writing.store(*facts).await?;
        }
        Change::Unwind(ancestor) => writing.unwind(ancestor).await?,
        Change::Replace(ranges, facts) => {
            for range in ranges {
                writing.retract(range).await?;
            }
            // Nobody has been polling for what is stored now, so it counts as history.
            writing.history_end = writing.head;
            writing.store(*facts).await?;
        }
        Change::Reset => writing.reset().await?,
        Change::Tidy => {}
    }
    Ok(writing.finish(clock_moved, tidying).await?)
}

/// Refreshes the statistics of tables that have doubled since their last. Autovacuum is too slow for that in a
/// backfill, and a plan that was made for an empty table takes quadratic time on a full one.
pub async fn analyze(db: &Db) -> Result<(), DbError> {
    let grown = "select oid::regclass::text from pg_class
                 where relkind = 'r' and relnamespace in (select oid from pg_namespace where nspname in (current_schema(), 'cow_cache'))
                   and pg_has_role(relowner, 'usage') and pg_relation_size(oid) > 2 * 8192::bigint * greatest(relpages, 4)";
    let tables: Vec<String> = db.column(grown, &[]).await?;
    if tables.is_empty() {
        return Ok(());
    }
    let analyze =
        format!("begin; set local default_statistics_target = 10; analyze (skip_locked) {}", tables.join(", "));
    db.begin(&analyze).await?.commit().await
}

impl<'a> Writing<'a> {
    async fn begin(db: &Db, config: &'a ChainConfig, epoch: Epoch) -> Result<Self, WriteError> {
        #[derive(Deserialize)]
        struct Locked {
            epoch: Epoch,
            head: Option<Block>,
            history_end: Option<Block>,
            stamp: BlockNumber,
            revision: u64,
        }
        let tx = db.begin("begin").await?;
        let lock = "select epoch, head, history_end, stamp, revision from chain_state where chain_id = $1 for update";
        let Some(locked) = tx.rows::<Locked>(lock, &[&config.id]).await?.pop().filter(|locked| locked.epoch == epoch)
        else {
            tx.rollback().await?;
            return Err(WriteError::Stale);
        };
        Ok(Self {
            tx,
            config,
            chain: config.id,
            head: locked.head,
            history_end: locked.history_end,
            stamp: locked.stamp,
            revision: locked.revision + 1,
            unplanned: BTreeSet::new(),
            touched: BTreeSet::new(),
            bumped: BTreeSet::new(),
            orders: BTreeMap::new(),
            changed: feed::Changed::Nothing,
            new_head: false,
            owners_stale: false,
            new_events: 0,
            rows_derived: 0,
        })
    }

    fn head(&self) -> Block {
        self.head.unwrap_or_default()
    }

    fn history_end(&self) -> Block {
        self.history_end.unwrap_or_default()
    }

    fn touch_orders(&mut self, uids: impl IntoIterator<Item = OrderUid>) {
        for uid in uids {
            self.orders.entry(uid).or_default();
        }
    }

    fn note(&mut self, changed: feed::Changed) {
        self.changed = self.changed.max(changed);
    }

    async fn store(&mut self, facts: Facts) -> Result<(), DbError> {
        self.store_blocks(&facts.heads, &facts.blocks).await?;
        self.store_creations(&facts.creations).await?;
        self.store_roots(&facts.roots).await?;
        self.store_mappings(&facts.mappings).await?;
        self.store_flash_loans(&facts.flash_loans).await?;
        self.store_authorisations(&facts.authorisations).await?;
        self.plan().await?;
        self.store_polls(&facts.polls).await?;
        self.attach_signed_orders(&facts.signed_orders).await?;
        self.store_trades(&facts.trades, &facts.invalidations).await?;
        self.store_trade_times(&facts.trade_times).await?;
        self.store_enrichments(&facts.enrichments).await?;
        self.store_owner_reads(&facts.owner_reads, &facts.backfilled).await?;
        // Last, because planning a generator uncovers the trades of its lifetime.
        self.store_coverage(&facts.covered, &facts.scrutiny).await?;
        for answer in facts.answers {
            self.orders.entry(answer.order_uid).or_default().push(answer);
        }
        Ok(())
    }

    async fn finish(mut self, clock_moved: bool, tidying: bool) -> Result<Committed, DbError> {
        let stirred_by_facts = !self.touched.is_empty() || !self.orders.is_empty() || self.new_events > 0;
        let mut more_to_wake = false;
        if clock_moved || stirred_by_facts {
            let head = self.head();
            let clock = Clock {
                head: head.number,
                head_time: head.timestamp,
                trades_from: self.trades_from().await?,
                history_time: self.history_end().timestamp,
                wall: Timestamp::now(),
            };
            more_to_wake = clock_moved && self.wake_orders(&clock).await?;
            self.derive(&clock, tidying).await?;
        }

        let conclude = format!(
            "update chain_state c set head = $2::text::json, history_end = $3::text::json, stamp = $4,
                 revision = case when $5 then $6 else revision end, heard_at_ms = coalesce($8, heard_at_ms),
                 indexed_at = case when not exists (
                     select from coverage where chain_id = $1 and not blocks @> int8range(first_block, greatest(first_block, $9))
                 ) then coalesce(indexed_at, $10) end
             where chain_id = $1
             returning {}, $7 or exists (select from generator_state where chain_id = $1 and swept_parts < total_parts) as untidy",
            view_columns()
        );
        let stamped = self.changed == feed::Changed::StampedRows;
        let heard_at_ms = self.new_head.then(|| UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64);
        let (history_end, now) = (self.history_end().number, Timestamp::now());
        let params: [&dyn super::Param; 10] = [
            &self.chain,
            &self.head,
            &self.history_end,
            &self.stamp,
            &stamped,
            &self.revision,
            &more_to_wake,
            &heard_at_ms,
            &history_end,
            &now,
        ];
        let committed: Committed = self.tx.row(&conclude, &params).await?;
        feed::announce(&self.tx, self.changed).await?;
        self.tx.commit().await?;
        let stirred = stirred_by_facts || self.owners_stale || self.rows_derived > 0;
        Ok(Committed { stirred, new_events: self.new_events, rows_derived: self.rows_derived, ..committed })
    }

    /// An ending depends on which orders were posted, and orders depend on the ending. Deriving an order
    /// changes no fact, so this comes to rest.
    async fn derive(&mut self, clock: &Clock, tidying: bool) -> Result<(), DbError> {
        let mut budget = claims::Budget::new(tidying);
        loop {
            self.sweep_parts(&mut budget).await?;
            self.derive_orders(clock).await?;
            if !self.derive_endings().await? {
                return self.derive_generators().await;
            }
        }
    }
}
