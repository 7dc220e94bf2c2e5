//! Judges each generator's state, when it ended, and who holds its orders.

use super::{Case, Faults, ending::Ending, life::Life};
use crate::domain::ledger::simulation::{
    rows::{End, GeneratorRow, GeneratorStatus, ObstacleKind, State},
    world::Shape,
};

pub fn judge(case: &Case<'_>, faults: &mut Faults) {
    for life in &case.lives {
        let row = &case.rows.generators[life.id];
        if let Some(End { at, is_estimate, after, by }) = row.end {
            let is_consistent = after <= at && at <= by && is_estimate == (after < by);
            check!(faults, is_consistent, "endedAt and its bounds disagree", "{:?} of {life}", row.end);
        }
        if life.has_false_witness {
            continue;
        }
        let endings = life.possible_endings();
        if life.program.is_invalid() {
            check!(faults, row.state == State::Invalid, "state of an invalid generator", "{:?}: {life}", row.state);
        } else if endings.is_empty() {
            judge_active(life, row, faults);
        } else {
            judge_ended(life, row, &endings, faults);
        }
        judge_holder(case, life, row, faults);
    }
}

fn judge_active(life: &Life<'_>, row: &GeneratorRow, faults: &mut Faults) {
    let description = format_args!("{:?} {:?} {:?}: {life}", row.status, row.state, row.end);
    if row.end.is_some() || row.status != GeneratorStatus::Active {
        return faults.add("ended though it can trade", description.to_string());
    }
    let obstacles = life.world.head().obstacles.iter().filter(|(program, _)| *program == life.place);
    let kinds = Vec::from_iter(obstacles.map(|(_, kind)| *kind));
    let starts_at = match life.program.shape {
        Shape::Twap { start, .. } | Shape::GoodAfterTime { start, .. } => start.max(life.last_period().start),
        Shape::StopLoss { .. } | Shape::Perpetual => 0,
    };
    let started = if kinds.is_empty() { State::Trading } else { State::Waiting };
    let allowed = match () {
        () if kinds.iter().any(|kind| *kind != ObstacleKind::Condition) => vec![State::Blocked],
        () if starts_at <= life.world.now => vec![started],
        () if life.has_one_start() => vec![State::Scheduled],
        // A generator that was restarted for the future counts as started if it keeps parts from its earlier start.
        () => vec![State::Scheduled, started],
    };
    check!(faults, allowed.contains(&row.state), "state of an active generator", "not {allowed:?}: {description}");
    let was_checked = life.moments.last().is_some_and(|last| last.was_checked_for_obstacles);
    check!(faults, row.state_is_estimate != was_checked, "stateIsEstimate of an active generator", "{description}");
}

fn judge_ended(life: &Life<'_>, row: &GeneratorRow, endings: &[Ending], faults: &mut Faults) {
    let description = format!("{:?} {:?} {:?}, but truly {endings:?}: {life}", row.status, row.state, row.end);
    let Some(end) = row.end else { return faults.add("active though it has ended", description) };
    let complaints: Option<Vec<_>> = endings.iter().map(|ending| complaint(life, ending, row, end)).collect();
    if let Some(kind) = complaints.and_then(|kinds| kinds.last().copied()) {
        faults.add(kind, description.clone());
    }

    // The status is the reference's, which calls a generator completed once all of its orders are over.
    let is_authorised = life.last_period().cut_at.is_none();
    let is_right = match row.status {
        GeneratorStatus::Active => {
            let has_a_window_left = life.program.order_from(life.last_period().start, life.world.now).is_some();
            is_authorised && (has_a_window_left || matches!(life.program.shape, Shape::GoodAfterTime { .. }))
        }
        GeneratorStatus::Cancelled => !is_authorised,
        GeneratorStatus::Completed => true,
    };
    check!(faults, is_right, "status of an ended generator", "{description}");
}

/// `None` if this ending bears out what the row says.
fn complaint(life: &Life<'_>, ending: &Ending, row: &GeneratorRow, end: End) -> Option<&'static str> {
    let state = row.state;
    let is_true_state = ending.states.contains(&state);
    let may_lack_fills = state == State::Expired && life.seems_restarted();
    let is_fair_guess = ending.guesses.contains(&state) || may_lack_fills && life.shares_input;
    Some(match () {
        () if !is_true_state && !is_fair_guess => "state of an ended generator",
        () if !row.state_is_estimate && !is_true_state => "state is a guess, and not marked as one",
        () if row.state_is_estimate && !end.is_estimate && !may_lack_fills => {
            "state is marked as a guess though its end is known"
        }
        () if !end.is_estimate && end.at != ending.at => "endedAt is wrong, and not marked as an estimate",
        () if !end.is_estimate => return None,
        () if !(end.after..=end.by).contains(&ending.at) => "the true end is outside the bounds",
        () if ending.was_observed => "endedAt is an estimate though it was observed",
        () if end.after < ending.known_after || end.by > ending.known_by => "the bounds are wider than what is known",
        () => return None,
    })
}

fn judge_holder(case: &Case<'_>, life: &Life<'_>, row: &GeneratorRow, faults: &mut Faults) {
    let holder_of = |uid| case.rows.parts.get(&uid).map(|part| &part.generator_id);
    if let Some(named) = &row.orders_held_by {
        let mut its_parts = case.rows.parts.iter().filter(|(_, part)| part.generator_id == *named);
        let holds_one = named != life.id && its_parts.any(|(uid, _)| life.possible_order(*uid).is_some());
        check!(faults, holds_one, "ordersHeldBy names the wrong generator", "{} for {life}", case.life(named));
    } else if life.last_period().cut_at.is_none() {
        let mut orders = life.program.orders(life.last_period().start);
        orders.retain(|order| order.closes >= life.world.now || life.is_known_to_have_lasted(order) == Some(true));
        let mut holders = orders.iter().filter_map(|order| holder_of(order.uid()));
        let has_lost_one = holders.any(|holder| case.life(holder).place != life.place);
        check!(faults, !has_lost_one, "ordersHeldBy is missing", "{life}");
    }
}
