//! How and when a generator truly ended.

use super::life::{Life, Period};
use crate::domain::ledger::simulation::{
    rows::State,
    world::{Order, Shape, time_of},
};

/// The end of one period of a life, as if nothing had followed it.
#[derive(Debug)]
pub struct Ending {
    pub at: u64,
    /// The true state. There are two where it depends on orders that an index cannot know of.
    pub states: Vec<State>,
    /// What else an index may show if it calls the end an estimate.
    pub guesses: Vec<State>,
    /// The indexer saw enough to give the time exactly.
    pub was_observed: bool,
    /// What the index knows puts the end between these two times.
    pub known_after: u64,
    pub known_by: u64,
}

impl Life<'_> {
    /// The endings that an index may show. There are several if the owner brought the generator back and removed it
    /// again without leaving a trace, and none if it has not ended.
    pub fn possible_endings(&self) -> Vec<Ending> {
        let is_proven = |period: &Period| {
            period.cut_at.is_none() || self.moments_of(period).iter().any(|moment| self.is_proven(moment))
        };
        let last_proven = self.periods.iter().rposition(is_proven).unwrap_or(0);
        self.periods[last_proven..].iter().flat_map(|period| self.endings_of(period)).collect()
    }

    /// A handler that gives up tells only those who poll it. If that fell into downtime, and an event then ended the
    /// generator, an index that had been following it goes by the event.
    pub fn endings_of(&self, period: &Period) -> Vec<Ending> {
        let was_followed = self.moments.iter().any(|moment| moment.was_read && moment.start.is_some());
        let gave_up_unseen = self.program.shape == Shape::Perpetual && was_followed && !self.was_told_it_gave_up();
        let by_the_event = period.cut_at.filter(|_| gave_up_unseen && self.runs_out_at(period).is_some());
        by_the_event.map(|at| self.cancellation(period, at)).into_iter().chain(self.ending_of(period)).collect()
    }

    /// Whether it had run out by this block under the start that was last read, and its restart was still unread.
    pub fn seems_over_in(&self, block: u64) -> bool {
        let Some(place) = self.moments.iter().position(|moment| moment.block.number.0 == block) else { return false };
        let last_read = self.moments[..=place].iter().rposition(|moment| moment.was_read).unwrap_or(0);
        let believed = self.periods.iter().find(|period| period.moments.contains(&last_read));
        let believed = believed.filter(|period| !period.moments.contains(&place));
        believed.and_then(|period| self.runs_out_at(period)).is_some_and(|time| time <= self.moments[place].time)
    }

    fn ending_of(&self, period: &Period) -> Option<Ending> {
        let ran_out_at = self.runs_out_at(period);
        match period.cut_at {
            Some(cut_at) if ran_out_at.is_none_or(|time| cut_at <= time) => Some(self.cancellation(period, cut_at)),
            _ => ran_out_at.map(|time| self.natural_end(period, time)),
        }
    }

    /// When nothing was left to trade, or would have been had the period lasted. `None` if that is still to come.
    fn runs_out_at(&self, period: &Period) -> Option<u64> {
        let closed_at = |closes| (closes < self.world.now).then_some(closes);
        let time = match self.program.shape {
            Shape::Perpetual => self.moments[..period.moments.end].iter().find(|moment| moment.has_given_up)?.time,
            // It could be posted again with another buy amount, so a fill counts as its end only once it is over or removed.
            Shape::GoodAfterTime { end, .. } => {
                let filled_at = self.world.settled(self.program.orders(0)[0].uid()).filled_at();
                let is_over = end < self.world.now || period.cut_at.is_some();
                filled_at.filter(|time| is_over && *time >= self.created_at()).or(closed_at(end))?
            }
            Shape::Twap { .. } | Shape::StopLoss { .. } => {
                let over_at = |order: &Order| self.world.settled(order.uid()).spent_at().or(closed_at(order.closes));
                let times: Option<Vec<_>> = self.program.orders(period.start).iter().map(over_at).collect();
                times?.into_iter().max()?
            }
        };
        Some(time.max(self.created_at()))
    }

    fn cancellation(&self, period: &Period, at: u64) -> Ending {
        let was_observed =
            self.was_watched_past(period.moments.end - 1) && !self.has_cancelled_orders_in_advance(period);
        let first_read = self.moments[period.moments.end..].iter().find(|moment| moment.was_read);
        // If it came back and was removed again between two reads, those reads say nothing of the second removal.
        let was_read = period.moments.start == 0 || self.moments_of(period).iter().any(|moment| moment.was_read);
        let known_by =
            first_read.filter(|_| was_read).map(|moment| moment.time).or(self.replaced_at).unwrap_or(self.world.now);
        let may_have_run_out =
            !self.was_start_read(period.start) || self.runs_out_at(period).is_some_and(|time| time < known_by);
        let guesses = if may_have_run_out { self.outcomes(period, self.world.now) } else { Vec::new() };
        let known_after = self.last_trade_in(period);
        Ending { at, states: vec![State::Cancelled], guesses, was_observed, known_after, known_by }
    }

    fn natural_end(&self, period: &Period, at: u64) -> Ending {
        let moments = self.moments_of(period);
        let was_observed = if self.program.shape == Shape::Perpetual {
            let saw_it_give_up = |[before, after]: &[super::life::Moment; 2]| {
                before.was_polled && before.was_followed && after.was_polled && after.time == at
            };
            moments.array_windows().any(saw_it_give_up)
        } else {
            let ends_with_a_trade =
                moments.iter().any(|moment| moment.time == at && moment.has_traded && self.is_proven(moment));
            let was_read_later = moments.iter().any(|moment| moment.time > at && moment.was_read);
            let was_watched = self.place_at(at).is_some_and(|place| self.was_watched_past(place));
            // Only a stored read shows that a shared order was its own. Unchanged reads wait in memory, so downtime loses them.
            let last = self.last_period();
            let may_lack_proof = (self.shares_input || self.had_lost_twin)
                && last.cut_at.is_some()
                && !self.was_watched_past(last.moments.end - 1);
            self.was_start_read(period.start)
                && !may_lack_proof
                && !self.has_cancelled_orders_in_advance(period)
                && (ends_with_a_trade || was_read_later || was_watched)
        };
        let guesses = Vec::from_iter(period.cut_at.map(|_| State::Cancelled));
        let (states, known_after) = (self.outcomes(period, at), self.last_trade_in(period).min(at));
        Ending { at, states, guesses, was_observed, known_after, known_by: self.world.now }
    }

    /// Whether its last order was invalidated while an earlier one could trade, and another was cancelled too. An index
    /// keeps only the latest invalidation, so it may give bounds for such an end.
    pub fn has_cancelled_orders_in_advance(&self, period: &Period) -> bool {
        let invalidated_at = |order: &Order| self.world.settled(order.uid()).invalidated_in.map(|it| it.timestamp.0);
        let orders = self.program.orders(period.start);
        let [.., previous, last] = &orders[..] else { return false };
        let is_cut_short = period.cut_at.is_some_and(|time| time <= previous.closes);
        let has_others = is_cut_short || self.periods.len() > 1 || orders.iter().filter_map(invalidated_at).count() > 1;
        has_others && invalidated_at(last).is_some_and(|time| time < previous.closes)
    }

    /// The time of its creation, if it has not traded by the end of the period.
    fn last_trade_in(&self, period: &Period) -> u64 {
        let moments = &self.moments[..period.moments.end];
        moments
            .iter()
            .rfind(|moment| moment.has_traded && !self.shares_input && !self.had_lost_twin)
            .map_or(self.created_at(), |last| last.time)
    }

    /// The state of a generator that has run out at `time`, by all the orders that it yields, whoever holds them.
    fn outcomes(&self, period: &Period, time: u64) -> Vec<State> {
        let settled = |order: &Order| self.world.settled(order.uid());
        let is_filled = |order: &Order| settled(order).filled_at().is_some_and(|filled_at| filled_at <= time);
        let mut orders = self.program.orders(period.start);
        // A polled generator has only the orders that are found for it, and none that an earlier creation has traded.
        let is_its_own = |order: &Order| settled(order).filled_at().is_none_or(|time| time >= self.created_at());
        orders.retain(|order| self.program.is_precomputed() || is_its_own(order));
        let earlier = self
            .periods
            .iter()
            .filter(|earlier| earlier.moments.start < period.moments.start && self.program.is_precomputed());
        let earlier = Vec::from_iter(earlier.flat_map(|earlier| self.orders_opened_in(earlier)));
        let all = || orders.iter().chain(&earlier);
        let has_traded = all().any(|order| settled(order).sold() > 0)
            || self.moments[..period.moments.end].iter().any(|moment| moment.has_traded);

        if !orders.is_empty() && orders.iter().all(is_filled) {
            let is_unsure = !self.has_one_start() && self.periods.iter().any(|other| !self.was_start_read(other.start));
            return match () {
                () if !self.known_orders().iter().filter(|order| earlier.contains(order)).all(is_filled) => {
                    vec![State::PartiallyFilled]
                }
                () if is_unsure || !earlier.iter().all(is_filled) => vec![State::Filled, State::PartiallyFilled],
                () => vec![State::Filled],
            };
        }
        // A twin's trade counts for this generator only if an index can tell that this one yielded the order then.
        let is_known_to_count = |order: &Order| {
            let moments = settled(order).trades.iter().filter_map(|trade| self.place_at(time_of(trade)));
            let mut starts = moments.filter_map(|place| self.moments[place].start);
            starts.any(|start| self.is_start_known(start) && self.yields(start, order))
                || self.periods.len() == 1 && self.is_start_known(period.start) && settled(order).sold() > 0
        };
        let has_surely_traded = all().any(is_known_to_count) || self.moments.iter().any(|moment| moment.has_traded);
        let mut ran_out = vec![if has_traded { State::PartiallyFilled } else { State::Expired }];
        ran_out.extend((has_traded && !has_surely_traded && self.shares_input).then_some(State::Expired));
        if orders.is_empty() || !self.program.is_precomputed() {
            return ran_out;
        }
        // A generator all of whose orders were cancelled is cancelled too.
        let is_invalidated = |order: &Order| settled(order).invalidated_in.is_some();
        let back_at = self.moments_of(period).iter().find(|moment| moment.was_read).map(|moment| moment.time);
        let may_be_cancelled = |order: &Order| {
            let may_be_cut = period.moments.start > 0 && back_at.is_none_or(|time| order.closes < time);
            is_invalidated(order) || may_be_cut && !is_filled(order)
        };
        match () {
            () if all().all(is_invalidated) => vec![State::Cancelled],
            () if orders.iter().all(may_be_cancelled) => [ran_out, vec![State::Cancelled]].concat(),
            () => ran_out,
        }
    }

    fn orders_opened_in(&self, period: &Period) -> Vec<Order> {
        let mut orders = self.program.orders(period.start);
        orders.retain(|order| period.cut_at.is_none_or(|cut_at| order.opens <= cut_at));
        orders
    }
}
