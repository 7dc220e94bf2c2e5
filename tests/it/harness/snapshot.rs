//! Compares the public tables of two indexes of one chain.

use std::collections::{BTreeMap, BTreeSet};

use super::{Database, Stage, eventually};

/// These say when and how a row was found, not what is true.
const INCIDENTAL: &str = "'{next_check_block, last_check_block, last_poll_result, next_check_timestamp,
    consecutive_try_next_block, promoted_at, enriched_at, enrichment_attempts, updated_at_block, revision}'::text[]";
/// An index that watched knows these better than one that did not, so [`contradiction`] compares them instead.
const OBSERVED: &str = "'{cause, ended_at, ended_after, ended_by, ended_at_is_estimate, state_is_estimate,
    status_is_estimate}'::text[]";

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
         select 'generator', to_jsonb(t) - {INCIDENTAL} - {OBSERVED} - 'static_input'
                || case when ended and order_status <> 'Active' then '{{\"order_status\": \"over\", \"state\": null}}' else '{{}}' end::jsonb
         from conditional_order_generator t join g using (event_id)
         union all
         select 'candidate', to_jsonb(t) from candidate_discrete_order t
         join g on event_id = conditional_order_generator_id where not polled
         union all
         select 'order', to_jsonb(t) - {INCIDENTAL} - {OBSERVED}
                - case when polled then '{{creation_date, creation_date_is_estimate, window_start}}' else '{{}}' end::text[]
                || case when ended and status_reason in ('never_posted', 'parent_removed') and executed_fee is null
                   then '{{\"status\": \"lapsed\", \"status_reason\": null}}' else '{{}}' end::jsonb
         from discrete_order t join g on event_id = conditional_order_generator_id
         where not polled or status = 'fulfilled'",
        removed.join(","),
        whole.concat()
    );
    Ok(db.try_rows(&query)?.into_iter().collect())
}

/// A claim of one index that the other's rules out: ends whose bounds do not overlap, two causes for one part, or two
/// states or statuses of which neither is marked as an estimate.
fn contradiction(ours: &Database, theirs: &Database) -> Result<Option<String>, String> {
    let pairs = |query: &str| -> Result<Vec<[String; 3]>, String> {
        let by_id = |db: &Database| -> Result<BTreeMap<String, String>, String> {
            let rows = db.try_rows(query)?;
            Ok(rows.iter().filter_map(|row| row.split_once(' ')).map(|(id, it)| (id.into(), it.into())).collect())
        };
        let (ours, mut theirs) = (by_id(ours)?, by_id(theirs)?);
        Ok(ours.into_iter().filter_map(|(id, one)| theirs.remove(&id).map(|other| [id, one, other])).collect())
    };
    let bounds = |text: &str| Vec::from_iter(text.split(' ').map(|time| time.parse::<u64>().unwrap()));
    let ends =
        pairs("select event_id, ended_after, ended_by from conditional_order_generator where ended_at is not null")?;
    let apart = ends.into_iter().find(|[_, one, other]| {
        let (one, other) = (bounds(one), bounds(other));
        one[0].max(other[0]) > one[1].min(other[1])
    });
    let causes = pairs("select order_uid, cause from discrete_order where cause <> 'unobserved'")?;
    let states = pairs("select event_id, state from conditional_order_generator where not state_is_estimate")?;
    let statuses = pairs("select order_uid, status from discrete_order where not status_is_estimate")?;
    let differing = [causes, states, statuses].concat().into_iter().find(|[_, one, other]| one != other);
    Ok(apart.or(differing).map(|[id, one, other]| format!("of {id}, the first says {one} and the second {other}")))
}

/// Waits until both hold the same rows, and gives their number.
#[track_caller]
pub fn same_rows(ours: &Database, theirs: &Database) -> usize {
    eventually(|| {
        // A generator that has completed is no longer watched, so only one of the two may know of its removal.
        let removed = "select event_id from generator_state, unnest(lapses) where cause <> 'root_replaced'";
        let removed = [ours.try_rows(removed)?, theirs.try_rows(removed)?].concat();
        if let Some(contradiction) = contradiction(ours, theirs)? {
            return Err(contradiction);
        }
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
