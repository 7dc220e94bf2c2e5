//! A client that follows an index while it works. It judges what can only be judged as it happens.

use std::{collections::BTreeMap, fmt::Debug};

use super::{
    Faults,
    life::{Life, Period, lives},
};
use crate::domain::ledger::simulation::{
    adapter::Index,
    indexer::Diary,
    rows::{EventKind, EventRow, Rows, Stamped, State},
    world::World,
};

#[derive(Default)]
pub struct Client {
    pub events: Vec<EventRow>,
    pub faults: Faults,
    /// The rows as of the last poll, and the greatest `updatedAtBlock` that the client has seen.
    rows: Rows,
    cursor: u64,
}

impl Client {
    pub fn receive_events(&mut self, world: &World, diary: &Diary, index: &Index) {
        for event in index.events_after(self.events.last().map_or(0, |last| last.sequence)) {
            match event.kind {
                EventKind::Completed | EventKind::Cancelled => self.judge_announced_end(world, diary, index, &event),
                EventKind::PartExpired => self.judge_announced_expiry(world, &event),
                EventKind::ObstacleClosed => self.judge_announced_mend(world, diary, index, &event),
                _ => {}
            }
            self.events.push(event);
        }
    }

    /// A retraction comes too late for a user who has been told, so the outcome must be right when it is announced.
    fn judge_announced_end(&mut self, world: &World, diary: &Diary, index: &Index, event: &EventRow) {
        let Some(life) = event.generator_id.as_ref().and_then(|id| Life::of(world, diary, id)) else {
            return self.faults.add("end announced for no generator", format!("{event:?}"));
        };
        if life.program.is_invalid() {
            return;
        }
        let state: State = serde_json::from_value(event.data["state"].clone()).unwrap();
        let endings = Vec::from_iter(life.periods.iter().flat_map(|period| life.endings_of(period)));
        let is_estimate = event.data["endedAtIsEstimate"] == true;
        let is_possible = endings.iter().any(|ending| {
            let may_be_guessed = !ending.was_observed && ending.guesses.contains(&state)
                || state == State::Expired && life.seems_restarted() && life.shares_input;
            let is_guess = event.data["stateIsEstimate"] == true && may_be_guessed;
            is_guess || ending.states.contains(&state) && (is_estimate || event.timestamp == ending.at)
        });
        let description = format_args!(
            "{state:?} at {} (estimate: {is_estimate}), told at {}, but truly {endings:?}: {life}",
            event.timestamp, world.now
        );
        check!(self.faults, is_possible || is_misled(&life, diary, index), "wrong outcome announced", "{description}");
    }

    fn judge_announced_expiry(&mut self, world: &World, event: &EventRow) {
        let settled = world.settled(event.order_uid.unwrap());
        let says_it_traded = event.data["statusReason"] == "partially_filled";
        let is_true = settled.spent_at().is_none() && says_it_traded == (settled.sold() > 0);
        check!(self.faults, is_true, "wrong expiry announced", "at {}: {event:?}", world.now);
    }

    /// A user must not read "unblocked" of an order whose time has run out.
    fn judge_announced_mend(&mut self, world: &World, diary: &Diary, index: &Index, event: &EventRow) {
        let Some(life) = event.generator_id.as_ref().and_then(|id| Life::of(world, diary, id)) else { return };
        let has_time = |period: &Period| life.program.order_from(period.start, event.timestamp).is_some();
        let is_true = event.data["reason"] != "mended"
            || life.periods.iter().any(|period| has_time(period) || !life.was_start_read(period.start));
        check!(
            self.faults,
            is_true || is_misled(&life, diary, index),
            "mend announced after the last window",
            "at {}: {life}",
            event.timestamp
        );
    }

    /// Like CoW Swap, the client takes a row only if its `updatedAtBlock` is above the greatest that it has seen.
    pub fn poll(&mut self, index: &Index) {
        let rows = index.rows();
        let stamps = [
            self.missed("generator changed without a new stamp", |rows| &rows.generators, &rows),
            self.missed("part changed without a new stamp", |rows| &rows.parts, &rows),
            self.missed("trade changed without a new stamp", |rows| &rows.trades, &rows),
            self.missed("obstacle changed without a new stamp", |rows| &rows.obstacles, &rows),
        ];
        self.cursor = stamps.into_iter().fold(self.cursor, u64::max);
        self.rows = rows;
    }

    /// Records a change in one table that the client would miss. Gives the table's greatest stamp.
    fn missed<Key: Ord, Row: PartialEq + Debug>(
        &mut self,
        kind: &'static str,
        table: fn(&Rows) -> &BTreeMap<Key, Stamped<Row>>,
        rows: &Rows,
    ) -> u64 {
        for (key, row) in table(rows).iter().filter(|(_, row)| row.updated_at_block <= self.cursor) {
            let held = table(&self.rows).get(key);
            if held.is_none_or(|held| held.row != row.row) && !self.faults.0.contains_key(kind) {
                self.faults.add(kind, format!("at cursor {}, {held:?} became {row:?}", self.cursor));
            }
        }
        table(rows).values().map(|row| row.updated_at_block).max().unwrap_or(0)
    }
}

/// Whether the evidence on this generator misleads. That is slow to work out, so ask only after a check has failed.
fn is_misled(life: &Life<'_>, diary: &Diary, index: &Index) -> bool {
    lives(life.world, diary, &index.rows()).iter().any(|own| own.id == life.id && own.has_false_witness)
}
