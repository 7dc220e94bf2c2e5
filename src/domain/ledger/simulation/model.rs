//! Works out each row from the world's truth, the slow way. Where no indexer could know, it allows every honest answer.

use std::collections::BTreeMap;

use super::{
    actors::Indexer,
    world::{Order, Program, SELL_AMOUNT, Shape, World},
};
use crate::domain::{
    generator::GeneratorStatus::{self, Active, Cancelled, Completed},
    ids::{EventId, OrderUid},
    part::StatusReason::{self, *},
};

/// One creation, from its block to the head or to the next creation of the same program.
struct Life<'a> {
    id: &'a EventId,
    program: &'a Program,
    /// Each block's time and, if it was authorised there, its start.
    moments: Vec<(u64, Option<u64>)>,
    replaced_at: Option<u64>,
    /// From this time on, no change of it went unseen.
    watched_from: u64,
    /// Something happened that left no trace by which to place it.
    is_obscure: bool,
}

impl Life<'_> {
    fn created_at(&self) -> u64 {
        self.moments[0].0
    }

    fn start_at(&self, time: u64) -> Option<u64> {
        let moment = self.moments.iter().rfind(|(at, _)| *at <= time)?;
        moment.1.filter(|_| self.replaced_at.is_none_or(|end| time < end))
    }

    fn orders_under(&self, start: u64) -> Vec<Order> {
        self.program.windows(start).into_iter().map(|window| self.program.order(window)).collect()
    }

    fn last_orders(&self) -> Vec<Order> {
        self.orders_under(self.moments.iter().rev().find_map(|(_, start)| *start).unwrap())
    }

    /// Those under its last start, and those under an earlier one that opened while it held.
    fn orders(&self) -> Vec<Order> {
        let mut orders = self.last_orders();
        for (place, &(_, start)) in self.moments.iter().enumerate() {
            if let Some((start, &(changed_at, _))) =
                start.zip(self.moments.get(place + 1)).filter(|(start, next)| next.1 != Some(*start))
            {
                orders.extend(self.orders_under(start).into_iter().filter(|order| order.opens <= changed_at));
            }
        }
        orders
    }

    fn could_trade(&self, order: &Order, time: u64) -> bool {
        let closes = |start| self.program.windows(start).iter().any(|window| window.1 == order.closes);
        self.start_at(time).is_some_and(|start| self.program.shape == Shape::Polled || closes(start))
    }
}

fn lives<'a>(world: &'a World, indexer: &Indexer) -> Vec<Life<'a>> {
    let mut lives = Vec::new();
    for (number, mined) in world.blocks.iter().enumerate() {
        for (id, place) in &mined.created {
            let (program, later) = (&world.programs[*place], &world.blocks[number..]);
            let end = later[1..].iter().position(|mined| mined.created.iter().any(|(_, other)| other == place));
            let start = |storage| program.cabinet(storage).map(|word| if program.uses_cabinet() { word } else { 0 });
            let own = &later[..end.map_or(later.len(), |end| end + 1)];
            let moments: Vec<_> = own.iter().map(|mined| (mined.block.timestamp.0, start(&mined.storage))).collect();
            let watched_from = world.blocks[indexer.watched_from[id].0 as usize].block.timestamp.0;

            let unseen = || moments.iter().filter(|(time, _)| *time < watched_from).filter_map(|(_, start)| *start);
            let moved_unseen = program.uses_cabinet() && unseen().any(|start| start != moments[0].0);
            let mut posted = world.book.values().filter(|posted| posted.program == *place);
            let posted_on_lost_branch =
                posted.any(|posted| world.blocks.iter().all(|mined| mined.block != posted.block));
            let replaced_at = end.map(|end| later[end + 1].block.timestamp.0);
            lives.push(Life {
                id,
                program,
                replaced_at,
                watched_from,
                is_obscure: moved_unseen || posted_on_lost_branch,
                moments,
            });
        }
    }
    lives
}

pub fn judge(world: &World, indexer: &Indexer) {
    let (rows, lives) = (&indexer.store.rows, lives(world, indexer));
    assert_eq!(Vec::from_iter(rows.generators.keys()), Vec::from_iter(lives.iter().map(|life| life.id)));
    // Twins share orders, so what is obscure of one is of the other.
    let is_obscure = |life: &Life<'_>| {
        lives
            .iter()
            .any(|other| other.is_obscure && other.program.params.staticInput == life.program.params.staticInput)
    };

    let mut yielders = BTreeMap::<OrderUid, (Order, Vec<&Life<'_>>)>::new();
    for life in &lives {
        let posted = world.book.values().filter(|posted| world.programs[posted.program].hash == life.program.hash);
        for order in life.orders().into_iter().chain(posted.map(|posted| posted.order)) {
            yielders.entry(order.terms.order_uid).or_insert((order, Vec::new())).1.push(life);
        }
        let mut shed = world
            .blocks
            .iter()
            .flat_map(|mined| &mined.events.mappings)
            .filter(|shed| shed.address == life.program.owner);
        let public = rows.generators[life.id].public;
        assert_eq!(public.resolved_owner, Some(shed.next().map_or(life.program.owner, |shed| shed.owner)));
        if !is_obscure(life) {
            assert!(statuses(world, life).contains(&public.order_status), "{} is {:?}", life.id, public.order_status);
            for order in life.last_orders() {
                assert!(rows.parts.contains_key(&order.terms.order_uid), "{} lacks {order:?}", life.id);
            }
        }
    }

    for trade in world.blocks.iter().flat_map(|mined| &mined.events.trades) {
        let events = rows.order_events.get(&trade.order_uid).filter(|events| events.matched);
        assert!(events.is_some_and(|events| events.trades.contains(trade)), "{trade:?} is lost");
    }
    for (uid, part) in &rows.parts {
        let (sold, bought, _) = world.settled(*uid);
        let shown = [part.state.executed_sell_amount, part.state.executed_buy_amount]
            .map(|amount| amount.unwrap_or_default().0.to::<u64>());
        assert_eq!(shown, [sold, bought], "the amounts of {part:?}");
        let holder = lives.iter().find(|life| *life.id == part.generator_id).unwrap();
        if is_obscure(holder) || holder.program.shape == Shape::Polled && !world.book.contains_key(uid) {
            assert_eq!(part.state.status_reason == Some(Filled), sold == SELL_AMOUNT, "{part:?}");
            continue;
        }
        let (order, yielders) = yielders.get(uid).unwrap_or_else(|| panic!("{part:?} never existed"));
        assert!(yielders.iter().any(|life| life.id == holder.id), "{part:?} is not its generator's");
        let allowed = reasons(world, order, yielders);
        assert!(allowed.contains(&part.state.status_reason), "{part:?} should be {allowed:?}");
    }
}

/// `None` while it is a candidate or open.
fn reasons(world: &World, order: &Order, yielders: &[&Life<'_>]) -> Vec<Option<StatusReason>> {
    let (sold, _, invalidated) = world.settled(order.terms.order_uid);
    let (is_listed, is_over) = (world.book.contains_key(&order.terms.order_uid), order.closes < world.now);
    let could_trade = |time| yielders.iter().any(|life| life.could_trade(order, time));
    let lapsed = Some(if sold > 0 {
        PartiallyFilled
    } else if is_listed {
        PostedNotFilled
    } else {
        NeverPosted
    });
    if sold == SELL_AMOUNT || invalidated {
        return vec![Some(if invalidated { Invalidated } else { Filled })];
    } else if !is_over {
        return vec![(!could_trade(world.now)).then_some(ParentRemoved)];
    } else if is_listed || yielders.iter().all(|life| order.closes < life.created_at()) {
        return vec![lapsed];
    }
    // Only a root's change has an event to tell its time. Any other lies between two reads.
    let next_block =
        world.blocks.iter().map(|mined| mined.block.timestamp.0).find(|time| *time > order.closes).unwrap();
    let is_unsure = |life: &&Life<'_>| {
        let changes_unseen =
            life.replaced_at.is_some() || life.moments.iter().any(|moment| moment.1 != life.moments[0].1);
        let only_root_changes =
            life.program.root.is_some() && !life.program.uses_cabinet() && life.replaced_at.is_none();
        !only_root_changes
            && (order.closes < life.watched_from && changes_unseen
                || life.could_trade(order, order.closes) && !life.could_trade(order, next_block))
    };
    match (yielders.iter().any(is_unsure), could_trade(order.closes)) {
        (true, _) => vec![lapsed, Some(ParentRemoved)],
        (false, true) => vec![lapsed],
        (false, false) => vec![Some(ParentRemoved)],
    }
}

fn statuses(world: &World, life: &Life<'_>) -> Vec<GeneratorStatus> {
    let (orders, is_authorised) = (life.last_orders(), life.start_at(world.now).is_some());
    let Some(last) = orders.last() else { return vec![if is_authorised { Active } else { Cancelled }] };
    let is_settled = |order: &Order| {
        let (sold, _, invalidated) = world.settled(order.terms.order_uid);
        sold == SELL_AMOUNT
            || invalidated
            || world.book.contains_key(&order.terms.order_uid) && order.closes < world.now
    };
    let outlived_its_orders = life.moments.iter().any(|(time, start)| *time > last.closes && start.is_some())
        || life.start_at(last.closes + 1).is_some();
    // An order that another creation yields too may be counted there.
    let may_be_done = orders.iter().filter(|order| order.closes >= life.created_at()).all(is_settled);
    match is_authorised {
        true if last.closes < world.now || life.orders().iter().all(is_settled) => vec![Completed],
        true if may_be_done => vec![Active, Completed],
        true => vec![Active],
        false if outlived_its_orders || may_be_done => vec![Cancelled, Completed],
        false => vec![Cancelled],
    }
}
