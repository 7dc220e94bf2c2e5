//! What a generator records about its orders besides their sums: when they show it to have been active, and their last
//! events.

use super::GeneratorState;
use crate::domain::{
    ids::{BlockNumber, EventId, OrderUid, Timestamp},
    part::{Origin, Part},
};

/// The few fields of a part that those records need. All of a generator's traces fit in memory, where its parts might
/// not.
#[derive(Clone, Debug, PartialEq)]
pub struct OrderTrace {
    pub generator_id: EventId,
    pub order_uid: OrderUid,
    /// When the order opened or was created. `None` unless it was posted or filled.
    pub posted_at: Option<Timestamp>,
    pub traded_in: Option<BlockNumber>,
    pub invalidated_in: Option<BlockNumber>,
}

/// The latest event of one kind among a generator's orders.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LastEvent {
    pub block_number: BlockNumber,
    /// `None` until it has been fetched, if the provider's logs have no time.
    pub block_timestamp: Option<Timestamp>,
    /// The latest `validTo` of any order that has had such an event.
    pub valid_to: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LastEvents {
    pub last_trade: Option<LastEvent>,
    pub last_invalidation: Option<LastEvent>,
}

/// The orders that a generator yields while it is authorised, but that a twin holds. A twin is another generator of the
/// same owner that yields the same UIDs. These orders affect how this generator ends, but their amounts count only for
/// the twin.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TwinOrders {
    /// The generator that holds the latest of them.
    pub holder: Option<EventId>,
    pub order_count: u64,
    pub settled_count: u64,
    pub fulfilled_count: u64,
    pub invalidated_count: u64,
    pub last_events: LastEvents,
}

impl OrderTrace {
    pub fn of(part: &Part) -> Self {
        let was_posted = part.is_posted() || part.facts.origin == Origin::Orderbook;
        Self {
            generator_id: part.generator_id.clone(),
            order_uid: part.uid(),
            posted_at: was_posted.then(|| part.opens_at.unwrap_or(part.creation_date)),
            traded_in: part.facts.traded_in,
            invalidated_in: part.facts.invalidated_in,
        }
    }
}

impl LastEvent {
    fn later(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        let Some((one, other)) = one.zip(other) else { return one.or(other) };
        let latest = std::cmp::max_by_key(one, other, |event| (event.block_number, event.block_timestamp));
        Some(Self { valid_to: one.valid_to.max(other.valid_to), ..latest })
    }
}

impl LastEvents {
    fn of(trace: &OrderTrace) -> Self {
        let event =
            |block_number| LastEvent { block_number, block_timestamp: None, valid_to: trace.order_uid.valid_to() };
        Self { last_trade: trace.traded_in.map(event), last_invalidation: trace.invalidated_in.map(event) }
    }

    pub fn merged(self, other: Self) -> Self {
        Self {
            last_trade: LastEvent::later(self.last_trade, other.last_trade),
            last_invalidation: LastEvent::later(self.last_invalidation, other.last_invalidation),
        }
    }
}

impl TwinOrders {
    pub fn add(&mut self, part: &Part) {
        self.holder = Some(part.generator_id.clone());
        self.order_count += 1;
        self.settled_count += u64::from(part.is_settled());
        self.fulfilled_count += u64::from(part.is_filled());
        self.invalidated_count += u64::from(part.facts.invalidated_in.is_some() && !part.is_filled());
        self.last_events = self.last_events.merged(LastEvents::of(&OrderTrace::of(part)));
    }
}

impl GeneratorState {
    /// Records one of the generator's orders. If that is new evidence of activity, the schedule must be derived again.
    pub fn note_order(&mut self, trace: &OrderTrace) {
        self.last_events = self.last_events.merged(LastEvents::of(trace));
        if let Some(posted_at) = trace.posted_at {
            let opened_at = self.outline.cadence.map(|cadence| cadence.opening(trace.order_uid.valid_to()));
            let known = self.history.sightings.clone();
            self.history.sight(opened_at.unwrap_or(posted_at), self.outline.movable_cadence());
            self.due.needs_schedule |= known != self.history.sightings;
        }
    }

    /// Whether a twin may hold some of the generator's orders, going by the pass over its parts so far.
    pub fn may_have_twin_orders(&self) -> bool {
        let has_lost_some =
            self.outline.ending().is_some() && self.tally.order_count < self.outline.total_parts().into();
        has_lost_some || self.twin_orders.order_count > 0 || self.due.twin_orders_so_far.order_count > 0
    }

    /// Whether an order that a twin holds counts for how this generator ends. If a removal cut its window short, it
    /// counts only if it was filled or invalidated before that.
    pub fn shares_the_fate_of(&self, part: &Part) -> bool {
        let authorised_in = self.history.authorised_in().unwrap_or(self.block_number);
        let was_spent_in_time = part.spent_in().is_some_and(|block| block <= authorised_in);
        self.outline.cut(part.valid_to()).is_none() || was_spent_in_time
    }

    /// Rebuilds the generator's records of its orders from `traces`, which must be all of them.
    pub fn recount_orders(&mut self, mut traces: Vec<OrderTrace>) {
        self.history.sightings.clear();
        self.last_events = LastEvents::default();
        traces.sort_by_key(|trace| (trace.posted_at, trace.order_uid.valid_to()));
        traces.iter().for_each(|trace| self.note_order(trace));
        (self.due.needs_recount, self.due.needs_schedule) = (false, true);
    }

    /// The last events, of its own orders and of those that a twin holds, whose time is not known yet.
    pub fn untimed_events(&mut self) -> impl Iterator<Item = &mut LastEvent> {
        let both = [&mut self.last_events, &mut self.twin_orders.last_events].into_iter();
        let events = both.flat_map(|events| [&mut events.last_trade, &mut events.last_invalidation]).flatten();
        events.filter(|event| event.block_timestamp.is_none())
    }
}
