//! Keeps a row for each token that a generator, an order or a flash loan names.

use alloy::primitives::Address;

use super::{ChangeKind, Draft, Key, LoggedRow, Wanted};
use crate::domain::{
    ids::BlockNumber,
    token::{self, Token, TokenRead},
};

/// Reads that the node leaves unanswered before a token counts as one that will not say.
const MOST_FAILED_READS: u32 = 5;

impl Draft<'_> {
    pub(super) fn name_tokens(&mut self, tokens: impl IntoIterator<Item = Address>, block: BlockNumber) {
        for address in tokens {
            self.named_tokens.entry(address).and_modify(|first| *first = block.min(*first)).or_insert(block);
        }
    }

    pub(super) fn record_token_reads(&mut self, reads: &[TokenRead]) -> Result<(), Wanted> {
        self.need(reads.iter().map(|read| Key::Token(read.address)))?;
        for TokenRead { address, metadata } in reads {
            let Some(token) = self.tokens.edit(address) else { continue };
            match metadata {
                Some(metadata) => (token.metadata, token.failed_reads) = (metadata.clone(), None),
                None => token.failed_reads = token.failed_reads.map(|n| n + 1).filter(|n| *n < MOST_FAILED_READS),
            }
        }
        Ok(())
    }

    /// This comes before any part is worked out, which a call for more records would have to repeat.
    pub(super) fn record_named_tokens(&mut self) -> Result<(), Wanted> {
        let decoded = self.effects.creations.iter().filter_map(|(id, creation)| {
            let params = self.effects.decodings.get(id)?.decoded_params.as_ref()?;
            Some((Vec::from_iter(token::named_in(params)), creation.block_number))
        });
        let loans = self.flash_loans.edited().map(|(_, record)| &record.loan);
        let loans = loans.map(|loan| (vec![loan.sell_token, loan.buy_token], loan.block_number));
        for (tokens, block) in Vec::from_iter(decoded.chain(loans)) {
            self.name_tokens(tokens, block);
        }
        self.add_named_tokens()
    }

    fn add_named_tokens(&mut self) -> Result<(), Wanted> {
        self.need(self.named_tokens.keys().copied().map(Key::Token))?;
        for (address, named_block) in std::mem::take(&mut self.named_tokens) {
            let new = || Token { address, named_block, failed_reads: Some(0), ..Token::default() };
            let token = self.tokens.edit_or(&address, new);
            token.named_block = token.named_block.min(named_block);
        }

        Ok(())
    }

    pub(super) fn conclude_tokens(&mut self) -> Result<(), Wanted> {
        self.add_named_tokens()?;
        for address in self.tokens.changed_keys() {
            let shown = |token: Option<&Token>| token.map(|token| token.metadata.clone());
            if shown(self.records.tokens.get(&address)) == shown(self.tokens.get(&address)) {
                continue;
            }
            let stamp = self.stamp();
            match self.tokens.edit(&address) {
                Some(token) => (token.updated_at_block, token.revision) = stamp,
                None => self.log(ChangeKind::TokenWithdrawn, None, None).row = Some(LoggedRow::Token(address)),
            }
        }
        Ok(())
    }
}
