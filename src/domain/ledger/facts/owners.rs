//! Whose orders have been read from the orderbook, and whose must be read again.

use std::collections::BTreeMap;

use alloy::primitives::Address;

use super::kind::{FactKind, Removed};
use crate::domain::{
    chain::blocks::Block,
    facts::Facts,
    ids::BlockNumber,
    ledger::{Removal, RemovalCause, RestingOn, Store, loaded::Loaded, rows::Rows},
    orderbook::owner_history::{OwnerRead, OwnerRecord, Staleness},
};

pub struct OwnerHistories;

impl FactKind for OwnerHistories {
    async fn record<S: Store>(store: &S, facts: &Facts, rows: &mut Rows<'_>) -> Result<(), S::Error> {
        let mut owners = Loaded::<OwnerRecord>::default();
        owners.load(store, facts.owner_reads.iter().map(|read| read.owner)).await?;
        for read in &facts.owner_reads {
            let record = owners.edit_or(&read.owner, OwnerRecord::default);
            // The end of one of the owner's generators may have been waiting for this pass.
            rows.clock_has_moved |= record.note_read(read, rows.now);
        }
        rows.report.has_new_work |= owners.save(store).await? > 0;

        rows.generators.load(store, facts.backfilled.iter().cloned()).await?;
        for id in &facts.backfilled {
            rows.generators.edit(id).into_iter().for_each(|generator| generator.state.history_read = true);
        }
        Ok(())
    }

    async fn remove<S: Store>(store: &S, removal: &Removal, rows: &mut Rows<'_>) -> Result<Removed, S::Error> {
        let first_lost = removal.blocks.hull().filter(|_| removal.cause != RemovalCause::Repair);
        let Some(first_lost) = first_lost.map(|lost| lost.first) else { return Ok(Removed::All) };
        let (mut owners, limit) = (Loaded::<OwnerRecord>::default(), rows.policy.parts_per_commit);
        for owner in owners.select(store, &RestingOn(first_lost), limit).await? {
            match removal.cause {
                RemovalCause::Reindex => owners.delete(&owner),
                _ => owners.update(&owner, |record| rewound(record, rows.chain.head())),
            }
        }
        Ok(Removed::up_to(owners.save(store).await?, limit))
    }
}

fn rewound(mut record: OwnerRecord, ancestor: Block) -> OwnerRecord {
    for pass in [&mut record.read.running, &mut record.read.finished].into_iter().flatten() {
        if pass.began_block > ancestor.number {
            (pass.began_block, pass.began_at) = (ancestor.number, ancestor.timestamp);
        }
    }
    record.stale_block = record.stale_block.map(|block| block.min(ancestor.number));
    record
}

/// Marks each owner's newer orders to be read again, by a pass that begins at the given block or later.
pub async fn mark_stale<S: Store>(
    store: &S,
    blocks: BTreeMap<Address, BlockNumber>,
    why: Staleness,
    rows: &mut Rows<'_>,
) -> Result<(), S::Error> {
    let mut owners = Loaded::<OwnerRecord>::default();
    owners.load(store, blocks.keys().copied()).await?;
    for (owner, block) in blocks {
        let unread = || OwnerRecord { read: OwnerRead { owner, ..OwnerRead::default() }, ..OwnerRecord::default() };
        let record = owners.edit_or(&owner, unread);
        (record.stale, record.stale_block) = (record.stale.max(Some(why)), record.stale_block.max(Some(block)));
    }
    rows.report.has_new_work |= owners.save(store).await? > 0;
    Ok(())
}
