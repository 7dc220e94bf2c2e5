//! A notice for each public row that this commit deletes, so that subscribers can drop it too.

use crate::domain::{
    chain::events::Trade,
    ledger::{
        OrderEvents, Record,
        loaded::Loaded,
        log::{ChangeKind, LogEntry, LoggedRow},
        rows::Rows,
    },
    part::Part,
};

pub fn notices(rows: &Rows<'_>) -> Vec<LogEntry> {
    use ChangeKind::*;
    let of_row = |kind, generator_id, uid, row| LogEntry { row: Some(row), ..LogEntry::new(kind, generator_id, uid) };
    let generators = deleted(&rows.generators).map(Record::key).chain(deleted(&rows.never_returned).map(Record::key));
    let mut notices = Vec::from_iter(generators.map(|id| LogEntry::new(GeneratorWithdrawn, Some(id), None)));

    for (before, after) in rows.parts.edits().filter_map(|(before, after)| Some((before?, after))) {
        let is_order = |part: &Part| part.state.status.is_some();
        let kind = match after {
            _ if is_order(before) && !after.is_some_and(is_order) => PartWithdrawn,
            None => CandidateWithdrawn,
            Some(_) => continue,
        };
        notices.push(LogEntry::new(kind, Some(before.generator_id.clone()), Some(before.uid())));
    }
    for (before, after) in rows.order_events.edits() {
        for &Trade { order_uid, block_number, log_index, tx_hash, .. } in OrderEvents::only_public_in(before, after) {
            let row = LoggedRow::Trade { block_number, log_index, tx_hash };
            notices.push(of_row(TradeWithdrawn, None, Some(order_uid), row));
        }
    }
    notices.extend(deleted(&rows.obstacles).map(|gone| {
        of_row(
            ObstacleWithdrawn,
            Some(gone.generator_id.clone()),
            None,
            LoggedRow::Obstacle(gone.kind, gone.since_block),
        )
    }));
    let schedules = deleted(&rows.schedules).map(|gone| LoggedRow::Schedule(gone.schedule.id, gone.auth_epoch));
    notices.extend(schedules.map(|row| of_row(ScheduleWithdrawn, None, None, row)));
    notices
        .extend(deleted(&rows.tokens).map(|gone| of_row(TokenWithdrawn, None, None, LoggedRow::Token(gone.address))));
    notices
}

pub fn deleted<R: Record>(records: &Loaded<R>) -> impl Iterator<Item = &R> {
    records.edits().filter_map(|(before, after)| before.filter(|_| after.is_none()))
}
