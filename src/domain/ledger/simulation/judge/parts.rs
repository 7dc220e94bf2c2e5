//! Judges which orders an index lists, whose they are, and their status, amounts and fees.

use super::{
    Case, Faults,
    life::{Life, Moment},
};
use crate::domain::{
    ids::OrderUid,
    ledger::simulation::{
        rows::{ObstacleKind, OrderStatus, PartRow, StatusReason},
        world::{Order, Shape, fee_for, fee_token},
    },
};

pub fn judge(case: &Case<'_>, faults: &mut Faults) {
    for life in case.judged_lives() {
        for order in life.known_orders() {
            check!(faults, case.rows.parts.contains_key(&order.uid()), "part is missing", "{order:?} of {life}");
        }
    }
    for life in case.judged_lives() {
        for order in case.diary.posted_before_reindex.iter().filter_map(|uid| life.possible_order(*uid)) {
            check!(
                faults,
                case.rows.parts.contains_key(&order.uid()),
                "reindex lost a posted part",
                "{order:?} of {life}"
            );
        }
    }
    for (uid, part) in &case.rows.parts {
        judge_amounts(case, *uid, part, faults);
        let holder = case.life(&part.generator_id);
        if holder.has_false_witness {
            continue;
        }
        let Some(order) = holder.possible_order(*uid) else {
            faults.add("part is not its generator's", format!("{} {part:?} of {holder}", uid.valid_to()));
            continue;
        };
        let allowed = allowed_reasons(case, &order);
        let description = format_args!("{}..={} {part:?} of {holder}", order.opens, order.closes);
        check!(faults, allowed.contains(&part.reason), "part's statusReason", "not {allowed:?}: {description}");
        // A removal and a return between two reads leave no trace, and a twin may have kept the order alive.
        if holder.periods.len() == 1 && !holder.shares_input && part.status.is_some() {
            judge_certainty(holder, &order, part, faults);
        }
        let is_known = case.world.orderbook.lists(*uid) || case.world.settled(*uid).sold() > 0;
        let status = part.reason.map(status_for).or(is_known.then_some(OrderStatus::Open));
        check!(faults, part.status == status, "part's status", "not {status:?}: {description}");
        let number = holder.number_of(&order);
        check!(
            faults,
            number.is_none_or(|number| number == part.number),
            "part's number",
            "not {number:?}: {description}"
        );
    }
}

/// A status that is not marked as an estimate must be the true one, and one that was watched must not be marked.
fn judge_certainty(life: &Life<'_>, order: &Order, part: &PartRow, faults: &mut Faults) {
    let description = format_args!("{}..={} {part:?} of {life}", order.opens, order.closes);
    // Once its handler has given up, a generator has ended, and a removal cuts nothing short.
    let cut_at = life.periods[0]
        .cut_at
        .filter(|_| !life.was_told_it_gave_up() || part.reason == Some(StatusReason::ParentRemoved));
    let is_true = match part.status {
        Some(OrderStatus::Expired) => cut_at.is_none_or(|time| order.closes < time),
        _ if part.reason == Some(StatusReason::ParentRemoved) => cut_at.is_some_and(|time| time <= order.closes),
        _ => true,
    };
    check!(
        faults,
        is_true || part.status_is_estimate,
        "part's status is a guess, and not marked as one",
        "{description}"
    );
    let was_watched = cut_at.is_none() || life.was_watched_past(life.periods[0].moments.end - 1);
    check!(
        faults,
        !(was_watched && part.status_is_estimate),
        "part's status is known, and marked as a guess",
        "{description}"
    );
}

fn judge_amounts(case: &Case<'_>, uid: OrderUid, part: &PartRow, faults: &mut Faults) {
    let settled = case.world.settled(uid);
    let (sold, bought) = (settled.sold(), settled.bought());
    let shown = (part.sold.unwrap_or(0), part.bought.unwrap_or(0));
    check!(faults, shown == (sold, bought), "part's amounts", "not {sold} and {bought}: {} {part:?}", uid.valid_to());
    let is_filled = part.reason == Some(StatusReason::Filled);
    check!(faults, is_filled == settled.filled_at().is_some(), "part's fill", "{} {part:?}", uid.valid_to());

    // Only the orderbook knows a fee.
    let fee = case.world.orderbook.lists(uid).then(|| (fee_for(sold), fee_token(uid)));
    let is_right = if sold > 0 { part.fee.zip(part.fee_token) == fee } else { part.fee.unwrap_or(0) == 0 };
    check!(faults, is_right, "part's fee", "not {fee:?}: {} {part:?}", uid.valid_to());
}

fn status_for(reason: StatusReason) -> OrderStatus {
    use StatusReason::*;
    match reason {
        Filled => OrderStatus::Fulfilled,
        PartiallyFilled | NeverPosted | PostedNotFilled => OrderStatus::Expired,
        ParentRemoved | Invalidated | CancelledOnOrderbook => OrderStatus::Cancelled,
    }
}

/// `None` stands for a candidate or an open order.
fn allowed_reasons(case: &Case<'_>, order: &Order) -> Vec<Option<StatusReason>> {
    use StatusReason::*;
    let (world, settled) = (case.world, case.world.settled(order.uid()));
    if settled.filled_at().is_some() {
        return vec![Some(Filled)];
    } else if settled.invalidated_in.is_some() {
        return vec![Some(Invalidated)];
    }
    let yielders = Vec::from_iter(case.lives.iter().filter(|life| life.possible_order(order.uid()).is_some()));
    if order.closes >= world.now {
        let is_alive = yielders.iter().any(|life| life.could_trade(order, world.now));
        return vec![(!is_alive).then_some(ParentRemoved)];
    }
    let expired = match () {
        () if settled.sold() > 0 => PartiallyFilled,
        () if world.orderbook.lists(order.uid()) => PostedNotFilled,
        () => NeverPosted,
    };
    let in_time = Vec::from_iter(yielders.into_iter().filter(|life| life.created_at() <= order.closes));
    // If several generators yield the order, each counts only if an index can tell that it does.
    let is_alone = case.lives.iter().filter(|life| life.possible_order(order.uid()).is_some()).count() == 1;
    let knowledge = in_time
        .iter()
        .map(|life| life.is_known_to_have_lasted(order).filter(|_| is_alone || life.is_known_to_yield(order)));
    let knowledge = Vec::from_iter(knowledge);
    match () {
        () if knowledge.is_empty() || knowledge.contains(&Some(true)) => vec![Some(expired)],
        () if knowledge.contains(&None) => vec![Some(expired), Some(ParentRemoved)],
        () => vec![Some(ParentRemoved)],
    }
}

impl Life<'_> {
    /// The orders that an index must list, under this generator or under one that yields them too.
    pub(super) fn known_orders(&self) -> Vec<Order> {
        let mut orders = Vec::new();
        for (place, period) in self.periods.iter().enumerate() {
            let moments = self.moments_of(period);
            let open_at = |moment: &Moment| {
                self.program.order_from(period.start, moment.time).filter(|order| order.opens <= moment.time)
            };
            orders.extend(moments.iter().filter(|moment| moment.has_traded).filter_map(open_at));

            let last_read = moments.iter().rfind(|moment| moment.was_read);
            if !self.program.is_precomputed() {
                orders.extend(moments.iter().filter(|moment| self.was_order_polled(moment)).filter_map(open_at));
                // Nothing prompts a search for the orders of a return that nobody saw.
                if place == 0 || last_read.is_some() {
                    orders.extend(moments.iter().filter_map(|moment| self.posted_in(moment)));
                }
            } else if self.periods[place..].iter().all(|later| later.start == period.start) {
                if last_read.is_some() || self.has_one_start() && self.is_start_known(period.start) {
                    orders.extend(self.program.orders(period.start));
                } else if self.has_one_start() {
                    orders.extend(moments.iter().filter_map(|moment| self.posted_in(moment)));
                }
            } else if let Some(last_read) = last_read {
                // A restart keeps the parts that had opened. A read just before downtime may never have been stored.
                let is_stored = self.was_watched_past(period.moments.end - 1);
                let seen_until = if is_stored { last_read.time } else { 0 };
                orders.extend(self.program.orders(period.start).into_iter().filter(|order| order.opens <= seen_until));
            }
        }
        orders
    }

    fn is_known_to_yield(&self, order: &Order) -> bool {
        match self.program.is_precomputed() {
            true => self.periods.iter().any(|it| self.is_start_known(it.start) && self.yields(it.start, order)),
            false => self.known_orders().contains(order),
        }
    }

    fn was_order_polled(&self, moment: &Moment) -> bool {
        let obstacles = &self.world.blocks[moment.block.number.0 as usize].obstacles;
        let declines = moment.has_given_up || obstacles.contains(&(self.place, ObstacleKind::Condition));
        moment.was_polled
            && !declines
            && !self.had_lost_twin
            && !matches!(self.program.shape, Shape::GoodAfterTime { .. })
    }

    pub(super) fn posted_in(&self, moment: &Moment) -> Option<Order> {
        let order = self.program.order_from(moment.start?, moment.time)?;
        let posted = self.world.orderbook.orders.get(&order.uid())?;
        (posted.at == moment.time && posted.program == self.place).then_some(order)
    }

    /// The order with this UID, if an index may list it under this generator.
    pub(super) fn possible_order(&self, uid: OrderUid) -> Option<Order> {
        if uid.owner() != self.program.owner {
            return None;
        }
        let under = |start| self.program.order_from(start, uid.valid_to().0).filter(|order| order.uid() == uid);
        let kept = |(place, period): (usize, &super::life::Period)| {
            let mut later = self.moments[period.moments.end..].iter();
            let restart = later.find(|at| at.was_read && at.start.is_some_and(|start| start != period.start));
            let is_resumed = self.periods[place + 1..].iter().any(|later| later.start == period.start);
            under(period.start).filter(|order| is_resumed || restart.is_none_or(|read| order.opens <= read.time))
        };
        self.periods.iter().enumerate().find_map(kept).or_else(|| self.guessed_starts().into_iter().find_map(under))
    }

    /// For a start that it never read, an index goes by the creation, or by the opening of an order that it knows of.
    fn guessed_starts(&self) -> Vec<u64> {
        if self.periods.iter().all(|period| self.was_start_read(period.start)) {
            return Vec::new();
        }
        let orders = self.periods.iter().flat_map(|period| self.program.orders(period.start));
        let is_known =
            |order: &Order| self.world.orderbook.lists(order.uid()) || self.world.settled(order.uid()).sold() > 0;
        orders.filter(is_known).map(|order| order.opens).chain([self.created_at()]).collect()
    }

    /// Whether it was still authorised for this order when that closed. `None` if the index cannot be sure.
    pub(super) fn is_known_to_have_lasted(&self, order: &Order) -> Option<bool> {
        let Some(place) = self.place_at(order.closes) else { return Some(false) };
        let has_lasted = self.could_trade(order, order.closes);
        let before = self.moments[..=place].iter().rposition(|moment| self.is_proven(moment)).unwrap_or(0);
        let after = self.moments[place + 1..].iter().position(|moment| self.is_proven(moment));
        let between = &self.moments[before..after.map_or(self.moments.len(), |after| place + after + 2)];
        let is_steady = between.iter().all(|moment| moment.start == between[0].start);
        let is_enclosed = after.is_some() || !has_lasted;
        let knows_starts = between.iter().filter_map(|moment| moment.start).all(|start| self.is_start_known(start));
        (self.was_watched_past(place) || is_steady && is_enclosed && knows_starts).then_some(has_lasted)
    }

    /// An order's `partNumber`. The outer `None` is for restarts and unread starts, where it depends on what was seen.
    fn number_of(&self, order: &Order) -> Option<Option<u32>> {
        let start = self.periods[0].start;
        match self.program.shape {
            _ if !self.has_one_start() || !self.is_start_known(start) => None,
            Shape::Twap { start: fixed, interval, .. } => {
                Some(Some(((order.opens - fixed.max(start)) / interval) as u32 + 1))
            }
            Shape::StopLoss { .. } => Some(Some(1)),
            Shape::GoodAfterTime { .. } | Shape::Perpetual => Some(None),
        }
    }
}
