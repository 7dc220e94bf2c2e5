//! Gives the commit's cursor to every row in which a client can see a change.

use std::collections::BTreeSet;

use crate::domain::{
    generator::{Generator, summary::Figures},
    ids::BlockNumber,
    ledger::{OrderEvents, Record, Store, loaded::Loaded, rows::Rows},
    part::Part,
};

/// A row's `updatedAtBlock` and revision.
pub type Cursor = (BlockNumber, u64);

/// Stamps the changed rows, and returns whether there were any.
pub async fn stamp_changed_rows<S: Store>(store: &S, rows: &mut Rows<'_>, cursor: Cursor) -> Result<bool, S::Error> {
    // A trade's row shows its part's generator and tokens, so it needs a new cursor when those change.
    let shown_by_trades = |part: &Part| (part.generator_id.clone(), part.sell_token, part.buy_token);
    let edits = rows.parts.edits().filter_map(|(before, after)| before.zip(after));
    let moved = edits.filter(|(before, after)| shown_by_trades(before) != shown_by_trades(after));
    rows.restamped.extend(moved.map(|(_, after)| after.uid()));
    let restamped = Vec::from_iter(rows.restamped.iter().copied());
    rows.load_order_events(store, &restamped).await?;
    restamped.iter().for_each(|uid| rows.order_events.mark_due(uid));

    let (mut uids, mut ids) = (Vec::new(), BTreeSet::new());
    for (before, after) in rows.parts.edits() {
        if before.map(Part::shown) != after.map(Part::shown)
            || after.is_some_and(|it| rows.restamped.contains(&it.uid()))
        {
            uids.extend(after.map(Part::uid));
            // A generator's cursor also rises with any of its parts.
            ids.extend(before.into_iter().chain(after).map(|part| part.generator_id.clone()));
        }
    }
    let ids =
        changed_keys(&rows.generators, |before, after| ids.contains(after.id()) || looks_different(before, after));
    let obstacles = changed_keys(&rows.obstacles, |before, after| before != after);
    let schedules = changed_keys(&rows.schedules, |before, after| before != after);
    let tokens = changed_keys(&rows.tokens, |before, after| before.metadata != after.metadata);

    let changed = [
        stamp(&mut rows.parts, &uids, |row| (row.updated_at_block, row.revision) = cursor),
        stamp(&mut rows.generators, &ids, |row| (row.public.updated_at_block, row.public.revision) = cursor),
        stamp(&mut rows.obstacles, &obstacles, |row| (row.updated_at_block, row.revision) = cursor),
        stamp(&mut rows.schedules, &schedules, |row| (row.updated_at_block, row.revision) = cursor),
        stamp(&mut rows.tokens, &tokens, |row| (row.updated_at_block, row.revision) = cursor),
        stamp_trades(rows, cursor),
    ];
    Ok(changed.contains(&true))
}

/// The new records, and the edited ones that differ in the given way.
fn changed_keys<R: Record>(records: &Loaded<R>, differ: impl Fn(&R, &R) -> bool) -> Vec<R::Key> {
    let existing = records.edits().filter_map(|(before, after)| Some((before, after?)));
    let changed = existing.filter(|(before, after)| before.is_none_or(|before| differ(before, after)));
    changed.map(|(_, after)| after.key()).collect()
}

fn stamp<R: Record>(records: &mut Loaded<R>, keys: &[R::Key], set_cursor: impl Fn(&mut R)) -> bool {
    keys.iter().for_each(|key| records.edit(key).into_iter().for_each(&set_cursor));
    !keys.is_empty()
}

fn looks_different(before: &Generator, after: &Generator) -> bool {
    (before.order_type, &before.public, before.totals()) != (after.order_type, &after.public, after.totals())
        || after.new_decoding.is_some()
        || before.polling.history_backfilled != after.polling.history_backfilled
        || before.state != after.state && Figures::of(&before.state) != Figures::of(&after.state)
}

fn stamp_trades(rows: &mut Rows<'_>, cursor: Cursor) -> bool {
    let mut has_stamped = false;
    for uid in rows.order_events.edited_keys() {
        rows.order_events.update_from_stored(&uid, |mut events, stored| {
            let unchanged = OrderEvents::public_trades(stored.filter(|_| !rows.restamped.contains(&uid)));
            for trade in events.trades.iter_mut().filter(|trade| events.matched && !unchanged.contains(trade)) {
                (trade.updated_at_block, trade.revision) = cursor;
                has_stamped = true;
            }
            events
        });
    }
    has_stamped
}
