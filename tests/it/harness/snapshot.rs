//! Compares the public tables of two indexes of one chain.

use std::collections::BTreeSet;

use super::{Database, Stage, eventually};

/// These say when and how a row was found, not what is true.
const INCIDENTAL: &str = "'{next_check_block, last_check_block, last_poll_result, next_check_timestamp,
    consecutive_try_next_block, promoted_at, enriched_at, enrichment_attempts, updated_at_block, revision, cause,
    ended_at}'::text[]";

/// Every row as JSON, less what depends on having watched the chain:
/// - A cold index learns that a generator was removed but not when. That decides between expired and
///   cancelled for its unfilled parts, and between completed and cancelled for itself.
/// - Polling sees orders that nobody posts, and dates them by the poll.
fn snapshot(db: &Database, removed: &[String]) -> Result<BTreeSet<String>, String> {
    let whole = ["transaction", "owner_mapping", "flash_loan_order", "trade", "funding_schedule"]
        .map(|table| format!("select '{table}', to_jsonb(t) - {INCIDENTAL} from {table} t union all "));
    let query = format!(
        "with g as (select event_id, polled, event_id = any('{{{}}}') as ended from generator_state)
         {}
         select 'generator', to_jsonb(t) - {INCIDENTAL} - 'static_input'
                || case when ended and order_status <> 'Active' then '{{\"order_status\": \"over\", \"state\": null}}' else '{{}}' end::jsonb
         from conditional_order_generator t join g using (event_id)
         union all
         select 'candidate', to_jsonb(t) from candidate_discrete_order t
         join g on event_id = conditional_order_generator_id where not polled
         union all
         select 'order', to_jsonb(t) - {INCIDENTAL} - case when polled then '{{creation_date, window_start}}' else '{{}}' end::text[]
                || case when ended and status_reason in ('never_posted', 'parent_removed') and executed_fee is null
                   then '{{\"status\": \"lapsed\", \"status_reason\": null}}' else '{{}}' end::jsonb
         from discrete_order t join g on event_id = conditional_order_generator_id
         where not polled or status = 'fulfilled'",
        removed.join(","),
        whole.concat()
    );
    Ok(db.try_rows(&query)?.into_iter().collect())
}

/// Waits until both hold the same rows, and gives their number.
#[track_caller]
pub fn same_rows(ours: &Database, theirs: &Database) -> usize {
    eventually(|| {
        // A generator that has completed is no longer watched, so only one of the two may know of its removal.
        let removed = "select event_id from generator_state, unnest(lapses) where cause <> 'root_replaced'";
        let removed = [ours.try_rows(removed)?, theirs.try_rows(removed)?].concat();
        let (ours, theirs) = (snapshot(ours, &removed)?, snapshot(theirs, &removed)?);
        let only = |one: &BTreeSet<String>, other| Vec::from_iter(one.difference(other).take(4).cloned()).join("\n");
        if ours == theirs {
            return Ok(ours.len());
        }
        Err(format!("only in the first:\n{}\nonly in the second:\n{}", only(&ours, &theirs), only(&theirs, &ours)))
    })
}

impl Stage {
    /// Indexes the chains afresh into an empty database, and waits until the stage's own holds the same.
    #[track_caller]
    pub fn matches_a_cold_index(&self) -> usize {
        let cold = Database::create();
        let _indexer = self.launch().env("DATABASE_URL", &cold.url).ready();
        same_rows(&self.db, &cold)
    }
}
