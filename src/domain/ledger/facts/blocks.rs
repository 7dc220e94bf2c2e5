//! New heads, and which blocks have been read.

use super::{
    kind::{FactKind, Removed},
    mark_stale, observations,
};
use crate::domain::{
    chain::blocks::Source,
    facts::{Covered, Facts, Head, Recheck},
    ledger::{Removal, Store, rows::Rows},
    orderbook::owner_history::Staleness,
};

pub struct Heads;

impl FactKind for Heads {
    async fn record<S: Store>(store: &S, facts: &Facts, rows: &mut Rows<'_>) -> Result<(), S::Error> {
        for &Head { block, after_gap } in &facts.heads {
            if rows.chain.head.replace(block).is_none() && rows.chain.is_rebuilding {
                // This is the first head after a reindex. The old index may have followed a false chain to a greater height,
                // so drop the obstacles that it saw above this head.
                observations::rewind(store, block, rows).await?;
            }
            rows.chain.first_head =
                Some(rows.chain.first_head.filter(|first| first.number <= block.number).unwrap_or(block));
            // A client may subscribe from the head's number, which must not be refused as lying in the future.
            rows.chain.stamp = rows.chain.stamp.max(block.number.minus(1));
            rows.blocks.keep(block, false);
            (rows.blocks.has_new_head, rows.clock_has_moved) = (true, true);
            if after_gap || rows.chain.history_end.is_none() {
                rows.chain.history_end = Some(block);
                // Orders of polled generators may have come and gone unseen in the blocks that were skipped.
                let owners = store.owners_of_active_polled().await?.into_iter().map(|owner| (owner, block.number));
                mark_stale(store, owners.collect(), Staleness::Gap, rows).await?;
            }
        }
        facts.blocks.iter().for_each(|block| rows.blocks.keep(*block, true));
        Ok(())
    }

    /// Block hashes are small, and the store deletes them by range without loading them.
    async fn remove<S: Store>(_: &S, removal: &Removal, rows: &mut Rows<'_>) -> Result<Removed, S::Error> {
        rows.blocks.lost = removal.blocks.clone();
        Ok(Removed::All)
    }
}

pub struct Coverage;

impl FactKind for Coverage {
    async fn record<S: Store>(store: &S, facts: &Facts, rows: &mut Rows<'_>) -> Result<(), S::Error> {
        for Covered { source, range, owners } in &facts.covered {
            if let Some(asked) = owners {
                // A generator may have been found while the logs were fetched. If its owner was not asked for, the
                // range stays uncovered.
                let new = rows.generators.iter().filter(|generator| generator.new_creation.is_some());
                let new = new.filter(|new| new.state.block_number <= range.last).map(|new| new.state.owner);
                let alive = store.owners_alive(*range).await?;
                if alive.into_iter().chain(new).any(|owner| asked.binary_search(&owner).is_err()) {
                    continue;
                }
                // This scan left out the owners of ended generators. If one of those comes back, its trades are fetched only
                // up to the end of history, so history must include these blocks.
                if range.last > rows.chain.history_end().number {
                    rows.chain.history_end = rows.chain.head;
                }
            }
            rows.chain.coverage.cover(*source, *range);
            rows.clock_has_moved |= *source == Source::Trades;
        }
        for recheck in &facts.rechecks {
            match *recheck {
                Recheck::Unverified(range) => rows.chain.unverified.insert(range),
                Recheck::Doubtful(range) => rows.chain.doubtful.insert(range),
                Recheck::Rechecked(range) => rows.chain.doubtful.remove(range),
                Recheck::Verified(range) => {
                    rows.chain.unverified.remove(range);
                    rows.blocks.stale = Some((range.last, rows.chain.head().timestamp.minus(rows.policy.reorg_window)));
                }
            }
        }
        Ok(())
    }

    /// Coverage is part of the chain's record, which changes when the removal begins.
    async fn remove<S: Store>(_: &S, _: &Removal, _: &mut Rows<'_>) -> Result<Removed, S::Error> {
        Ok(Removed::All)
    }
}
