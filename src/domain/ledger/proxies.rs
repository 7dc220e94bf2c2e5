//! Records sheds, flash loans and the transactions of events. Of two records with one key the earlier stands, in
//! whatever order they are found.

use std::collections::BTreeSet;

use alloy::primitives::{Address, B256};

use super::{Draft, Key, Wanted};
use crate::domain::{
    facts::{Enrichment, Facts, FlashLoan, Mapping},
    ids::{BlockNumber, OrderUid, Timestamp, WallTime},
    orderbook::listing::Intent,
};

/// Answers that lack a flash-loan order before we give up on it.
const ENRICHMENT_ATTEMPTS: u32 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transaction {
    pub hash: B256,
    pub block_number: BlockNumber,
    pub block_timestamp: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FlashLoanRecord {
    pub loan: FlashLoan,
    pub intent: Option<Intent>,
    pub enriched_at: Option<Timestamp>,
    pub enrichment_attempts: u32,
    pub job: Option<FlashLoanJob>,
}

/// The orderbook is still to be asked about a flash-loan order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FlashLoanJob {
    pub order_uid: OrderUid,
    pub from_history: bool,
    pub due_at: WallTime,
}

impl Draft<'_> {
    pub(super) fn record_transactions(&mut self, facts: &Facts) -> Result<(), Wanted> {
        let creations = facts.creations.iter().map(|event| (event.tx_hash, event.block_number, event.block_timestamp));
        let mappings = facts.mappings.iter().map(|event| (event.tx_hash, event.block_number, event.block_timestamp));
        let loans = facts.flash_loans.iter().map(|event| (event.tx_hash, event.block_number, event.block_timestamp));
        let all = creations.chain(mappings).chain(loans);
        self.need(all.clone().map(|(hash, ..)| Key::Transaction(hash)))?;
        for (hash, block_number, block_timestamp) in all {
            if self.transactions.get(&hash).is_none_or(|known| block_number < known.block_number) {
                self.transactions.set(hash, Some(Transaction { hash, block_number, block_timestamp }));
            }
        }
        Ok(())
    }

    pub(super) fn record_mappings(&mut self, mappings: &[Mapping]) -> Result<(), Wanted> {
        self.need(mappings.iter().map(|mapping| Key::Mapping(mapping.address)))?;
        let mut mapped = BTreeSet::new();
        for mapping in mappings {
            if self.mappings.get(&mapping.address).is_none_or(|known| mapping.block_number < known.block_number) {
                self.mappings.set(mapping.address, Some(mapping.clone()));
                mapped.insert(mapping.address);
            }
        }
        self.effects.new_events += mapped.len() as u64;
        self.resolve_owners(&mapped)
    }

    pub(super) fn resolve_owners(&mut self, addresses: &BTreeSet<Address>) -> Result<(), Wanted> {
        self.need(addresses.iter().copied().map(Key::GeneratorsOf))?;
        for id in self.generators.keys_where(|generator| addresses.contains(&generator.state.owner)) {
            let Some(generator) = self.generators.edit(&id) else { continue };
            let mapping = self.mappings.get(&generator.state.owner);
            let resolved = mapping.map_or(generator.state.owner, |mapping| mapping.owner);
            if generator.public.resolved_owner.replace(resolved) != Some(resolved)
                && generator.state.tally.order_count > 0
            {
                generator.state.restamps_parts = true;
                generator.state.revisit_between(Timestamp(0), Timestamp::NEVER);
            }
            generator.public.owner_address_type = mapping.map(|mapping| mapping.address_type);
        }
        Ok(())
    }

    pub(super) fn record_flash_loans(&mut self, loans: &[FlashLoan], answers: &[Enrichment]) -> Result<(), Wanted> {
        let uids = loans.iter().map(|loan| loan.order_uid).chain(answers.iter().map(|answer| answer.order_uid));
        self.need(uids.map(Key::FlashLoan))?;
        loans.iter().for_each(|loan| self.add_flash_loan(loan));
        let head_time = self.head().timestamp;
        for &Enrichment { order_uid, intent, lacking, trusted, due_at } in answers {
            let Some(record) = self.flash_loans.edit(&order_uid) else { continue };
            record.enrichment_attempts += u32::from(lacking && record.enriched_at.is_none());
            record.intent = intent.or(record.intent);
            record.enriched_at = record.enriched_at.or(intent.map(|_| head_time));
            let forgotten = lacking && record.enriched_at.is_some() && record.loan.valid_to < head_time;
            let finished = trusted || forgotten || record.enrichment_attempts >= ENRICHMENT_ATTEMPTS;
            record.job =
                record.job.filter(|_| !finished).map(|_| FlashLoanJob { order_uid, from_history: false, due_at });
        }
        Ok(())
    }

    fn add_flash_loan(&mut self, loan: &FlashLoan) {
        let order_uid = loan.order_uid;
        if let Some(known) = self.flash_loans.edit(&order_uid) {
            if loan.block_number < known.loan.block_number {
                known.loan = loan.clone();
            }
            return;
        }
        let from_history = loan.block_number <= self.history_end().number;
        let job = Some(FlashLoanJob { order_uid, from_history, due_at: WallTime(0) });
        let record =
            FlashLoanRecord { loan: loan.clone(), intent: None, enriched_at: None, enrichment_attempts: 0, job };
        self.flash_loans.set(order_uid, Some(record));
        self.effects.new_events += 1;
    }
}
