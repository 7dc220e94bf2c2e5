//! The third step of a commit: each public row is compared with what is stored. Nothing else gives out a cursor, writes
//! an event or announces a deletion.

mod cursors;
mod deletions;
mod events;
mod find_events;

use cursors::Cursor;
use events::EventChanges;

use super::{LogEntry, Store, rows::Rows};

pub async fn publish<S: Store>(store: &S, rows: &mut Rows<'_>, is_continuing: bool) -> Result<(), S::Error> {
    let cursor = next_cursor(rows);
    if cursors::stamp_changed_rows(store, rows, cursor).await? {
        (rows.chain.stamp, rows.chain.revision) = cursor;
    }
    let mut entries = deletions::notices(rows);
    entries.extend(events::reconcile(store, find_events::of(rows, is_continuing), rows.chain.head()).await?);
    append(store, rows, entries, cursor).await
}

/// Retracts the orphaned events, and publishes nothing else. The rows that a reindex deletes will be back.
pub async fn retract_orphans<S: Store>(store: &S, rows: &mut Rows<'_>) -> Result<(), S::Error> {
    let found = EventChanges { now_false: std::mem::take(&mut rows.orphaned_events), ..EventChanges::default() };
    let entries = events::reconcile(store, found, rows.chain.head()).await?;
    append(store, rows, entries, next_cursor(rows)).await
}

/// Some clients keep a row only if its cursor is strictly above the last one that they saw. So each commit takes a new
/// one, even when several fall into one block.
fn next_cursor(rows: &Rows<'_>) -> Cursor {
    (rows.chain.head().number.max(rows.chain.stamp.plus(1)), rows.chain.revision + 1)
}

async fn append<S: Store>(
    store: &S,
    rows: &mut Rows<'_>,
    mut entries: Vec<LogEntry>,
    cursor: Cursor,
) -> Result<(), S::Error> {
    for entry in &mut entries {
        rows.chain.sequence += 1;
        (entry.sequence, entry.recorded_at) = (rows.chain.sequence, rows.chain.head().timestamp);
        (entry.updated_at_block, entry.revision) = cursor;
    }
    if !entries.is_empty() {
        (rows.chain.stamp, rows.chain.revision) = cursor;
        store.append_to_log(&entries).await?;
    }
    Ok(())
}
