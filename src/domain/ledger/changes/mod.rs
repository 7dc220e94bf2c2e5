//! The third step of a commit: each public row is compared with what is stored. Nothing else gives out a cursor, writes
//! an event or announces a deletion.

mod cursors;
mod deletions;
mod events;
mod find_events;

use super::{Store, rows::Rows};

pub async fn publish<S: Store>(store: &S, rows: &mut Rows<'_>, is_continuing: bool) -> Result<(), S::Error> {
    // Some clients keep a row only if its cursor is strictly above the last one that they saw. So each commit takes a
    // new one, even when several fall into one block.
    let cursor = (rows.chain.head().number.max(rows.chain.stamp.plus(1)), rows.chain.revision + 1);
    let has_changed_rows = cursors::stamp_changed_rows(store, rows, cursor).await?;

    let mut entries = deletions::notices(rows);
    entries.extend(events::reconcile(store, find_events::of(rows, is_continuing), rows.chain.head()).await?);
    for entry in &mut entries {
        rows.chain.sequence += 1;
        (entry.sequence, entry.recorded_at) = (rows.chain.sequence, rows.chain.head().timestamp);
        (entry.updated_at_block, entry.revision) = cursor;
    }
    if has_changed_rows || !entries.is_empty() {
        (rows.chain.stamp, rows.chain.revision) = cursor;
    }
    if !entries.is_empty() {
        store.append_to_log(&entries).await?;
    }
    Ok(())
}
