//! What a generator records about its orders besides their sums: when they show it to have been active, and their last
//! events.

use crate::domain::{
    ids::{BlockNumber, EventId, OrderUid, Timestamp},
    orderbook::listing::OrderStatus,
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
    /// Those that the owner has withdrawn, on chain or through the orderbook.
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
    pub(super) fn of(trace: &OrderTrace) -> Self {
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
        let is_withdrawn = part.facts.invalidated_in.is_some()
            || part.facts.book.is_some_and(|book| book.status == OrderStatus::Cancelled);
        self.invalidated_count += u64::from(is_withdrawn && !part.is_filled());
        self.last_events = self.last_events.merged(LastEvents::of(&OrderTrace::of(part)));
    }
}
