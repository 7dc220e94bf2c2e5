//! Flash-loan orders, and what the orderbook adds to them.

use super::kind::{FactKind, Removed};
use crate::domain::{
    facts::Facts,
    ids::{Timestamp, WallTime},
    ledger::{FlashLoanJob, FlashLoanRecord, Removal, Store, rows::Rows},
    orderbook::answers::Enrichment,
};

/// How many responses may lack a flash-loan order before we give up on it.
const ENRICHMENT_ATTEMPTS: u32 = 10;

pub struct FlashLoans;

impl FactKind for FlashLoans {
    async fn record<S: Store>(store: &S, facts: &Facts, rows: &mut Rows<'_>) -> Result<(), S::Error> {
        let enriched = facts.enrichments.iter().map(|response| response.order_uid);
        rows.flash_loans.load(store, facts.flash_loans.iter().map(|loan| loan.order_uid).chain(enriched)).await?;
        for loan in &facts.flash_loans {
            let (order_uid, from_history) = (loan.order_uid, loan.block_number <= rows.chain.history_end().number);
            rows.report.new_events += u64::from(rows.flash_loans.get(&order_uid).is_none());
            let record = rows.flash_loans.edit_or(&order_uid, || {
                let job = Some(FlashLoanJob { order_uid, from_history, due_at: WallTime(0) });
                FlashLoanRecord { loan: loan.clone(), intent: None, enriched_at: None, enrichment_attempts: 0, job }
            });
            // Keep the earliest trade, so that the result does not depend on the order in which blocks are read.
            if loan.block_number < record.loan.block_number {
                record.loan = loan.clone();
            }
            rows.name_tokens([loan.sell_token, loan.buy_token], loan.block_number);
        }
        let head_time = rows.chain.head().timestamp;
        for response in &facts.enrichments {
            rows.flash_loans.update(&response.order_uid, |record| enrich(record, response, head_time));
        }
        Ok(())
    }

    async fn remove<S: Store>(store: &S, removal: &Removal, rows: &mut Rows<'_>) -> Result<Removed, S::Error> {
        let limit = rows.policy.parts_per_commit;
        Ok(Removed::up_to(rows.flash_loans.delete_in(store, &removal.blocks, limit).await?.len(), limit))
    }
}

fn enrich(mut record: FlashLoanRecord, response: &Enrichment, head_time: Timestamp) -> FlashLoanRecord {
    let Enrichment { order_uid, intent, lacking, trusted, due_at } = *response;
    record.enrichment_attempts += u32::from(lacking && record.enriched_at.is_none());
    record.intent = intent.or(record.intent);
    record.enriched_at = record.enriched_at.or(intent.map(|_| head_time));
    let is_forgotten = lacking && record.enriched_at.is_some() && record.loan.valid_to < head_time;
    let is_finished = trusted || is_forgotten || record.enrichment_attempts >= ENRICHMENT_ATTEMPTS;
    record.job = record.job.filter(|_| !is_finished).map(|_| FlashLoanJob { order_uid, from_history: false, due_at });
    record
}
