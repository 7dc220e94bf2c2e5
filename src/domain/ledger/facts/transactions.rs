//! The transactions of creations, mappings and flash loans.

use super::kind::{FactKind, Removed};
use crate::domain::{
    facts::Facts,
    ledger::{Removal, Store, Transaction, loaded::Loaded, rows::Rows},
};

pub struct Transactions;

impl FactKind for Transactions {
    async fn record<S: Store>(store: &S, facts: &Facts, rows: &mut Rows<'_>) -> Result<(), S::Error> {
        let creations = facts.creations.iter().map(|event| (event.tx_hash, event.block_number, event.block_timestamp));
        let mappings = facts.mappings.iter().map(|event| (event.tx_hash, event.block_number, event.block_timestamp));
        let loans = facts.flash_loans.iter().map(|event| (event.tx_hash, event.block_number, event.block_timestamp));
        let all = creations.chain(mappings).chain(loans);

        let mut transactions = Loaded::<Transaction>::default();
        transactions.load(store, all.clone().map(|(hash, ..)| hash)).await?;
        for (hash, block_number, block_timestamp) in all {
            // Keep the earliest, so that the result does not depend on the order in which blocks are read.
            if transactions.get(&hash).is_none_or(|known| block_number < known.block_number) {
                transactions.insert(Transaction { hash, block_number, block_timestamp });
            }
        }
        rows.report.has_visible_change |= transactions.save(store).await? > 0;
        Ok(())
    }

    async fn remove<S: Store>(store: &S, removal: &Removal, rows: &mut Rows<'_>) -> Result<Removed, S::Error> {
        let (mut transactions, limit) = (Loaded::<Transaction>::default(), rows.policy.parts_per_commit);
        let lost = transactions.delete_in(store, &removal.blocks, limit).await?;
        rows.report.has_visible_change |= transactions.save(store).await? > 0;
        Ok(Removed::up_to(lost.len(), limit))
    }
}
