//! The ledger turns facts into rows. [`commit`] takes three steps, and `docs/architecture.md` follows a fill through them.
//!
//! 1. `facts` stores what is new or removes what is lost, and marks what that affects as due.
//! 2. `derive` computes a bounded number of schedules, parts and generators from their facts.
//! 3. `changes` compares the public rows before and after, and gives out cursors and events.

mod chain;
mod changes;
mod derive;
mod facts;
mod loaded;
mod log;
mod policy;
mod records;
mod reindex;
mod rows;
#[cfg(test)]
mod simulation;
mod store;

pub use chain::{BlockChanges, ChainRecord, Removal, RemovalCause};
pub use log::{ChangeKind, EventKey, LogEntry, LoggedRow, PastEvent};
pub use policy::{PARTS_PER_COMMIT, Policy};
pub use records::*;
pub use rows::Outcome;
use rows::{Evidence, Rows, UnmatchedOrder};
pub use store::*;

use super::{
    chain::{
        blocks::{Block, BlockRange},
        events::Trade,
    },
    facts::Facts,
    ids::{EventId, OrderUid, WallTime},
};

#[derive(Debug)]
pub enum Change {
    /// Brings the stored chain in line with its configuration.
    Start,
    Facts(Box<Facts>),
    /// Removes every fact above this block, after a reorg.
    Unwind(Block),
    /// Removes the events of these blocks. The `spared` generators are stored rightly, and keep what was observed of them.
    Repair {
        blocks: Vec<BlockRange>,
        spared: Vec<EventId>,
    },
    /// Removes everything that can be read again, for a reindex.
    Reset,
    /// Continues work that was too much for one commit.
    Continue,
}

impl From<Facts> for Change {
    fn from(facts: Facts) -> Self {
        Self::Facts(Box::new(facts))
    }
}

/// Applies one change. The caller must hold the chain's lock, and run this inside a transaction.
pub async fn commit<S: Store>(
    store: &S,
    chain: &ChainRecord,
    change: &Change,
    policy: Policy<'_>,
    now: WallTime,
) -> Result<Outcome, S::Error> {
    let mut rows = Rows::new(chain.clone(), policy, now);
    let took_the_change = chain.removal.is_none();
    match change {
        _ if !took_the_change => {}
        Change::Start => {
            rows.chain.configure(policy.sources, policy.rules);
            store.forget_future_times(now).await?;
        }
        Change::Facts(new) => facts::record(store, new, &mut rows).await?,
        Change::Unwind(ancestor) => {
            rows.chain.unwind(*ancestor);
            rows.blocks.keep(*ancestor, true);
        }
        Change::Repair { blocks, spared } => rows.chain.repair(blocks, spared),
        Change::Reset => rows.chain.reindex(),
        Change::Continue => {}
    }

    let is_continuing = matches!(change, Change::Continue);
    let is_wiping = rows.chain.removal.as_ref().is_some_and(|removal| removal.cause == RemovalCause::Reindex);
    if is_wiping {
        if !reindex::wipe_generators(store, &mut rows).await? {
            facts::remove(store, &mut rows).await?;
        }
        changes::retract_orphans(store, &mut rows).await?;
    } else {
        facts::remove(store, &mut rows).await?;
        if is_continuing && rows.chain.removal.is_none() {
            facts::replan(store, &mut rows).await?;
            reindex::finish(store, &mut rows).await?;
        }
        derive::derive(store, &mut rows, is_continuing).await?;
        changes::publish(store, &mut rows, is_continuing).await?;
    }
    rows.save(store, chain).await?;
    let is_unfinished = rows.has_more_to_do || rows.chain.has_due_work() || store.has_due_generators().await?;
    Ok(rows.into_outcome(took_the_change, is_unfinished))
}

/// Finds traded orders that are not stored as parts, although a generator yields them under some start time. Returns
/// each with that generator, and writes nothing.
pub async fn unlisted_orders<S: Store>(
    store: &S,
    chain: ChainRecord,
    trades: &[Trade],
    policy: Policy<'_>,
    now: WallTime,
) -> Result<Vec<(OrderUid, EventId)>, S::Error> {
    let mut rows = Rows::new(chain, policy, now);
    rows.parts.load(store, trades.iter().map(|trade| trade.order_uid)).await?;
    let unmatched =
        Vec::from_iter(trades.iter().filter(|trade| rows.parts.get(&trade.order_uid).is_none()).map(|trade| {
            let evidence = Evidence::Traded { block_number: trade.block_number, is_new: false };
            UnmatchedOrder { uid: trade.order_uid, evidence }
        }));
    let adopted = derive::adopt(store, &mut rows, &unmatched).await?;
    Ok(adopted.into_iter().map(|part| (part.uid(), part.generator_id)).collect())
}
