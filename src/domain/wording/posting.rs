//! A sentence for the backup poster's attempts at one order.

use serde::Deserialize;

use crate::domain::{
    format::{count, outside_text},
    posting::reaction::Outcome,
};

/// An attempt, under the names that the API gives its fields.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PostingFacts {
    pub part_number: Option<u64>,
    pub outcome: Outcome,
    pub http_status: Option<u16>,
    pub error_type: Option<String>,
}

/// `attempts` is the number of attempts in a row that ended in this way.
pub fn posting_text(facts: &PostingFacts, attempts: u64) -> String {
    let part = facts.part_number.map_or("the order".into(), |number| format!("part {}", count(number)));
    let times = if attempts > 1 { format!(" {} times", count(attempts)) } else { String::new() };
    let error = facts.error_type.as_deref().map(outside_text).or(facts.http_status.map(|it| format!("HTTP {it}")));
    let error = error.map(|error| format!(" ({error})")).unwrap_or_default();
    let tried = format!("The backup poster tried{times} to post {part}");
    match facts.outcome {
        Outcome::DryRun => format!("The backup poster would have posted {part}, but this was a dry run."),
        Outcome::Posted => format!("The backup poster posted {part}, which the orderbook lacked."),
        Outcome::Duplicate => format!("{tried}, and the orderbook already had it."),
        Outcome::Unanswered => format!("{tried}, and has no answer on record."),
        Outcome::Failed => format!("{tried}, and met a passing fault{error}."),
        Outcome::Refused => format!("{tried}, and the orderbook refused it{error}."),
    }
}
