//! What tokens say about themselves.

use super::kind::{FactKind, Removed};
use crate::domain::{
    facts::Facts,
    ledger::{Removal, RemovalCause, RestingOn, Store, rows::Rows},
    token::TokenRead,
};

/// After this many reads without a response, we give up on a token's metadata.
const MOST_FAILED_READS: u32 = 5;

pub struct TokenReads;

impl FactKind for TokenReads {
    async fn record<S: Store>(store: &S, facts: &Facts, rows: &mut Rows<'_>) -> Result<(), S::Error> {
        rows.tokens.load(store, facts.token_reads.iter().map(|read| read.address)).await?;
        for TokenRead { address, metadata } in &facts.token_reads {
            let Some(token) = rows.tokens.edit(address) else { continue };
            match metadata {
                Some(metadata) => (token.metadata, token.failed_reads) = (metadata.clone(), None),
                None => token.failed_reads = token.failed_reads.map(|n| n + 1).filter(|n| *n < MOST_FAILED_READS),
            }
        }
        Ok(())
    }

    /// A token is deleted with the first block that names it. A repair keeps it, since later blocks may name it too.
    async fn remove<S: Store>(store: &S, removal: &Removal, rows: &mut Rows<'_>) -> Result<Removed, S::Error> {
        let Some(lost) = removal.blocks.hull().filter(|_| removal.cause != RemovalCause::Repair) else {
            return Ok(Removed::All);
        };
        let limit = rows.policy.parts_per_commit;
        let addresses = rows.tokens.select(store, &RestingOn(lost.first), limit).await?;
        addresses.iter().for_each(|address| rows.tokens.delete(address));
        Ok(Removed::up_to(addresses.len(), limit))
    }
}
