//! Replays the timeline as a receiver would. The events that stand must give the rows, and come in a possible order.

use std::collections::BTreeMap;

use serde_json::json;

use super::{Case, Faults, life::Life};
use crate::domain::{
    chain::blocks::Block,
    ids::OrderUid,
    ledger::simulation::{
        rows::{
            EventKind::{self, *},
            EventRow, OrderStatus, PartRow, State, StatusReason,
        },
        world::time_of,
    },
};

/// Events are owed for what happened after `first_head`. What came before is history.
pub fn judge(case: &Case<'_>, events: &[EventRow], first_head: Block, faults: &mut Faults) {
    let standing = without_retracted(events, faults);
    for event in &standing {
        let generator = event.generator_id.as_ref().filter(|id| case.rows.generators.contains_key(id));
        let has_row = match event.order_uid {
            Some(uid) if event.kind == FlashLoanTraded => case.rows.flash_loans.contains_key(&uid),
            Some(uid) => case.rows.parts.contains_key(&uid),
            None => generator.is_some(),
        };
        check!(faults, has_row, "event stands without a row", "{event:?}");
        let owner = event.order_uid.map(|uid| uid.owner()).or(generator.map(|id| case.life(id).program.owner));
        check!(faults, owner.is_none_or(|owner| owner == event.owner), "event's owner", "{event:?}");
    }
    for life in &case.lives {
        let own = Vec::from_iter(standing.iter().copied().filter(|event| event.generator_id.as_ref() == Some(life.id)));
        judge_generator(case, life, &own, first_head, faults);
        judge_obstacles(case, life, &own, faults);
    }
    let of_order = |uid| Vec::from_iter(standing.iter().copied().filter(|event| event.order_uid == Some(uid)));
    for (uid, part) in &case.rows.parts {
        judge_trades(case, *uid, &of_order(*uid), first_head, faults);
        judge_part(case, *uid, part, &of_order(*uid), first_head, faults);
    }
    for (uid, (loan, _)) in &case.rows.flash_loans {
        let owed = usize::from(loan.block_number > first_head.number);
        check!(faults, of_order(*uid).len() == owed, "events of a flash loan", "not {owed}: {loan:?}");
    }
}

fn without_retracted<'a>(events: &'a [EventRow], faults: &mut Faults) -> Vec<&'a EventRow> {
    let mut standing = BTreeMap::<u64, &EventRow>::new();
    for event in events {
        let Some(sequence) = event.retracts else {
            standing.insert(event.sequence, event);
            continue;
        };
        let names_it = |gone: &EventRow| event.data["kind"] == json!(gone.kind) && event.owner == gone.owner;
        check!(faults, standing.remove(&sequence).is_some_and(names_it), "retraction of nothing", "{event:?}");
    }
    standing.into_values().collect()
}

fn kinds(events: &[&EventRow]) -> Vec<EventKind> {
    events.iter().map(|event| event.kind).collect()
}

fn judge_generator(case: &Case<'_>, life: &Life<'_>, events: &[&EventRow], first_head: Block, faults: &mut Faults) {
    let (row, told) = (&case.rows.generators[life.id], kinds(events));
    let description =
        format_args!("{told:?} for {:?} {:?}, first head at {}: {life}", row.state, row.end, first_head.timestamp);
    if life.moments[0].block.number > first_head.number {
        check!(faults, told.first() == Some(&Created), "created is missing, or not the first event", "{description}");
    }
    let milestones = Vec::from_iter(told.iter().filter(|kind| matches!(kind, Created | Completed | Cancelled)));
    let alternate = milestones.array_windows().all(|[one, next]| (**one == Created) != (**next == Created));
    check!(faults, alternate, "created or ended twice in a row", "{description}");
    if life.program.is_invalid() {
        return;
    }

    let last = events.iter().rposition(|event| matches!(event.kind, Created | Completed | Cancelled));
    match (row.end, last.filter(|last| told[*last] != Created)) {
        (None, None) => {}
        (None, Some(_)) => faults.add("an end stands for an active generator", description.to_string()),
        (Some(end), None) => {
            let may_be_history = last.is_none() && end.after <= first_head.timestamp.0;
            check!(faults, may_be_history, "the end was never announced", "{description}");
        }
        (Some(_), Some(last)) => {
            let state = &events[last].data["state"];
            check!(
                faults,
                *state == json!(row.state),
                "the announced state is not the row's",
                "{state}: {description}"
            );
            let is_right_kind = (told[last] == Cancelled) == (row.state == State::Cancelled);
            check!(faults, is_right_kind, "the kind of the last event does not fit the state", "{description}");
            // An order can pass to a twin after its trade was told.
            let is_own = |uid| case.rows.parts.get(&uid).is_some_and(|part| part.generator_id == *life.id);
            let mut late_trades = events[last..].iter().filter(|event| event.kind == PartTraded);
            check!(
                faults,
                !late_trades.any(|event| event.order_uid.is_some_and(is_own)),
                "a trade is announced after the end",
                "{description}"
            );
        }
    }
}

fn judge_trades(case: &Case<'_>, uid: OrderUid, events: &[&EventRow], first_head: Block, faults: &mut Faults) {
    let trades = case.world.settled(uid).trades.iter().filter(|trade| trade.block_number > first_head.number);
    let owed = Vec::from_iter(
        trades.map(|trade| (trade.block_number.0, time_of(trade), json!(trade.sell_amount), json!(trade.buy_amount))),
    );
    let mut told = Vec::from_iter(events.iter().filter(|event| event.kind == PartTraded).map(|event| {
        (event.block_number, event.timestamp, event.data["sellAmount"].clone(), event.data["buyAmount"].clone())
    }));
    told.sort_by_key(|(block, ..)| *block);
    if told.len() == owed.len() {
        check!(faults, told == owed, "part_traded differs from its trade", "{told:?}, not {owed:?}");
    } else {
        faults.add("part_traded is missing or repeated", format!("{told:?}, not {owed:?}"));
    }
}

fn judge_part(case: &Case<'_>, uid: OrderUid, part: &PartRow, events: &[&EventRow], first: Block, faults: &mut Faults) {
    let (life, told) = (case.life(&part.generator_id), kinds(events));
    let description =
        format_args!("{told:?} for {} {part:?}, first head at {}: {life}", uid.valid_to(), first.timestamp);
    let posted = case.world.orderbook.orders.get(&uid);
    let times_posted = told.iter().filter(|kind| **kind == PartPosted).count();
    let is_known = posted.is_some() || case.world.settled(uid).sold() > 0;
    check!(faults, times_posted <= usize::from(is_known), "part_posted is untrue or repeated", "{description}");
    // For a generator from history, a posting is news only if the index has seen the orderbook without that order.
    let is_news = |at| {
        let mut alike = case.lives.iter().filter(|other| other.program.app_data == life.program.app_data);
        alike.all(|life| life.created_at() > first.timestamp.0)
            || case.diary.found_unposted.contains(&uid) && !life.had_lost_twin && at > first.timestamp.0
    };
    if part.status == Some(OrderStatus::Open) && posted.is_some_and(|posted| is_news(posted.at)) {
        check!(faults, times_posted > 0, "part_posted is missing", "{description}");
    }

    let ends = Vec::from_iter(events.iter().filter(|event| matches!(event.kind, PartExpired | PartCancelled)));
    match ends[..] {
        [] => {
            let is_owed = match part.reason {
                None | Some(StatusReason::Filled) => false,
                Some(StatusReason::Invalidated) => {
                    case.world.settled(uid).invalidated_in.is_some_and(|block| block.number > first.number)
                }
                Some(StatusReason::ParentRemoved | StatusReason::CancelledOnOrderbook) => {
                    life.moments[0].block.number > first.number
                        || life.was_first_cut_seen_after(first) && !life.has_false_witness
                }
                Some(_) => uid.valid_to() >= first.timestamp && uid.valid_to().0 >= life.created_at(),
            };
            check!(faults, !is_owed, "a part's end was never announced", "{description}");
        }
        [end] => {
            let kind = if part.status == Some(OrderStatus::Expired) { PartExpired } else { PartCancelled };
            let is_true = end.kind == kind && end.data["statusReason"] == json!(part.reason);
            check!(faults, is_true, "a part's announced end is not the row's", "{}: {description}", end.data);
            check!(
                faults,
                !is_true || end.data["cause"] == json!(part.cause),
                "announced cause",
                "{}: {description}",
                end.data
            );
            check!(faults, told.last() == Some(&end.kind), "a part has events after its end", "{description}");
        }
        _ => faults.add("a part's end is announced twice", description.to_string()),
    }
}

fn judge_obstacles(case: &Case<'_>, life: &Life<'_>, events: &[&EventRow], faults: &mut Faults) {
    let name = |kind: &serde_json::Value, since: &serde_json::Value| format!("{kind} since {since}");
    let mut told = BTreeMap::<String, Vec<EventKind>>::new();
    for event in events.iter().filter(|event| matches!(event.kind, ObstacleOpened | ObstacleClosed)) {
        told.entry(name(&event.data["kind"], &event.data["sinceBlock"])).or_default().push(event.kind);
    }
    for (name, kinds) in &told {
        check!(faults, kinds[0] == ObstacleOpened, "obstacle_closed without obstacle_opened", "{name}: {life}");
    }
    for ((_, kind, since), row) in case.rows.obstacles.iter().filter(|((id, ..), _)| id == life.id) {
        let name = name(&json!(kind), &json!(since.to_string()));
        let kinds = told.remove(&name).unwrap_or_default();
        let owed = if row.until.is_some() { &[ObstacleOpened, ObstacleClosed][..] } else { &[ObstacleOpened] };
        check!(faults, kinds == owed, "an obstacle's events", "{kinds:?} for {name}, {:?}: {life}", row.row);
    }
    check!(faults, told.is_empty(), "obstacle events stand without a row", "{told:?}: {life}");
}

impl Life<'_> {
    /// Whether its first removal or restart was watched as it happened, after this block.
    fn was_first_cut_seen_after(&self, block: Block) -> bool {
        let period = &self.periods[0];
        period.cut_at > Some(block.timestamp.0) && self.was_watched_past(period.moments.end - 1)
    }
}
