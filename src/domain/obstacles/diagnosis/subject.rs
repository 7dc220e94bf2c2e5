//! What is stored of a generator that is to be diagnosed, and which of its orders is next.

use std::ops::Range;

use alloy::primitives::{Address, B256, Bytes, U256};
use serde_json::{Map, Value};

use crate::domain::{
    chain::{
        blocks::Block,
        contracts::{OrderData, Params},
    },
    generator::order_types::{Input, OrderType, Orders},
    ids::{Amount, BlockNumber, EventId, OrderUid, Timestamp},
    obstacle_kind::ObstacleKind,
    obstacles::{
        funding::{FundingEvent, FundingSchedule},
        obstacle::{Obstacle, ObstacleEnds},
    },
    order::{Domain, Schedule},
    orderbook::listing::OrderStatus,
    part::{Origin, Part, cause::WatchedSpan},
    posting::OrderbookVerdict,
};

/// How many of a schedule's next orders are searched for one that needs funds.
pub const PARTS_AHEAD: u32 = 4;
/// Anyone can register a schedule for any order, so only this many of the oldest from strangers are checked.
pub const MOST_FUNDERS: usize = 16;

/// A GoodAfterTime's poster chooses its buy amount. We try it with one that is high enough for any price checker.
pub(super) const PROBE_BUY_AMOUNT: U256 = U256::from_limbs([0, 0, 1, 0]);

/// Everything that a check needs to know about a generator, as of `head`.
#[derive(Clone, Debug)]
pub struct GeneratorToCheck {
    pub head: Block,
    pub event_id: EventId,
    /// The block in which the generator was created.
    pub block_number: BlockNumber,
    pub block_timestamp: Timestamp,
    pub owner: Address,
    pub resolved_owner: Option<Address>,
    pub handler: Address,
    pub salt: B256,
    pub hash: B256,
    pub static_input: Bytes,
    pub proof: Vec<B256>,
    pub merkle_root: Option<B256>,
    pub order_type: OrderType,
    pub constants: Vec<B256>,
    pub start: Option<Amount>,

    pub shares_orders: bool,
    pub fulfilled_count: u64,
    /// The first few parts whose windows have not closed.
    pub parts: Vec<Part>,
    /// The live funding schedules. `pulls` has the latest pulls under their ids.
    pub schedules: Vec<FundingSchedule>,
    pub pulls: Vec<FundingEvent>,
    pub open_obstacles: Vec<Obstacle>,
    pub last_watched: Option<WatchedSpan>,
    pub mended: ObstacleEnds,
    pub is_unchecked: bool,
    pub obstacles_are_known: bool,
    /// The contract that the orders call before they trade, unless that is a funding poller whose schedules we index.
    pub pre_hook: Option<Address>,
    /// Whether the owner has traded an order that is still to be looked up, and that may be this generator's.
    pub has_unexplained_trade: bool,
    /// The latest verdict on one of its orders that the backup poster got.
    pub last_verdict: Option<OrderbookVerdict>,
}

/// What is known of a generator's orders without asking its handler.
pub(super) enum NextOrders {
    /// The generator has no order left.
    Over,
    /// The contract will never accept the generator's input.
    Rejected,
    Polled,
    Known(Box<KnownOrders>),
}

pub(super) struct KnownOrders {
    /// The first order whose window has not closed, filled or not.
    pub current: OrderData,
    /// The first order that needs funds. It opens at `opens_at`.
    pub due: OrderData,
    pub opens_at: Timestamp,
    pub uids: Vec<(OrderData, OrderUid)>,
    /// Whether time alone decides what the handler yields.
    pub by_the_clock: bool,
    /// Whether the handler yields nothing without an input that only the order's poster has.
    pub needs_input: bool,
}

impl GeneratorToCheck {
    pub(super) fn params(&self) -> Params {
        Params { handler: self.handler, salt: self.salt, staticInput: self.static_input.clone() }
    }

    pub fn part(&self, uid: OrderUid) -> Option<&Part> {
        self.parts.iter().find(|part| part.uid() == uid)
    }

    pub fn open_obstacle(&self, kind: ObstacleKind) -> Option<&Obstacle> {
        self.open_obstacles.iter().find(|obstacle| obstacle.kind == kind)
    }

    /// Hashing is most of the work of a check, so the UID of a scheduled order is taken from its part.
    fn scheduled_uid(&self, order: &OrderData, domain: Domain) -> OrderUid {
        let is_its =
            |part: &&Part| part.facts.origin == Origin::Schedule && part.valid_to().0 == u64::from(order.validTo);
        self.parts.iter().find(is_its).map_or_else(|| order.uid(domain, self.owner), Part::uid)
    }

    pub(super) fn needs_funds(&self, uid: OrderUid) -> bool {
        let status = self.part(uid).and_then(|part| part.state.status);
        !matches!(status, Some(OrderStatus::Fulfilled | OrderStatus::Cancelled))
    }

    /// The UIDs of the next scheduled orders that are not among the generator's own parts, because a twin that differs
    /// only in its salt holds them. The caller adds those parts to `parts`.
    pub fn held_by_twins(&self, domain: Domain) -> Vec<OrderUid> {
        let decoded = self.order_type.0.decode.filter(|_| self.shares_orders).and_then(|decode| decode(&self.input()));
        let Some(Orders::Precomputed(schedule)) = decoded.map(|decoded| decoded.orders) else { return Vec::new() };
        let uids = self.upcoming(&schedule).map(|index| schedule.part(index).0.uid(domain, self.owner));
        uids.filter(|uid| self.part(*uid).is_none()).collect()
    }

    fn input(&self) -> Input<'_> {
        let cabinet = self.start.unwrap_or_default().0;
        Input { static_input: &self.static_input, owner: self.owner, cabinet, constants: &self.constants }
    }

    /// The indexes of the first few orders whose windows have not closed.
    fn upcoming(&self, schedule: &Schedule) -> Range<u32> {
        let closed = schedule.unclosed(self.head.timestamp).start;
        closed..schedule.count().min(closed.saturating_add(PARTS_AHEAD))
    }

    pub(super) fn next_orders(&self, domain: Domain) -> NextOrders {
        let Some(decode) = self.order_type.0.decode else { return NextOrders::Polled };
        let Some(decoded) = decode(&self.input()) else { return NextOrders::Rejected };
        match decoded.orders {
            Orders::Rejected(_) => NextOrders::Rejected,
            Orders::Precomputed(schedule) => self.next_of(&schedule, domain),
            Orders::Polled if self.order_type.needs_posters_input() => {
                let is_left = |known: &KnownOrders| {
                    self.fulfilled_count == 0 && u64::from(known.due.validTo) >= self.head.timestamp.0
                };
                sole_order(&decoded.params)
                    .filter(is_left)
                    .map_or(NextOrders::Over, |known| NextOrders::Known(known.into()))
            }
            Orders::Polled => NextOrders::Polled,
        }
    }

    fn next_of(&self, schedule: &Schedule, domain: Domain) -> NextOrders {
        let upcoming = self.upcoming(schedule);
        let mut orders = upcoming.clone().map(|index| schedule.part(index));
        let Some((due, opens_at)) = orders.find(|(order, _)| self.needs_funds(self.scheduled_uid(order, domain)))
        else {
            return NextOrders::Over;
        };
        let current = schedule.part(upcoming.start).0;
        let uids = [&current, &due].map(|order| (order.clone(), self.scheduled_uid(order, domain))).into();
        NextOrders::Known(Box::new(KnownOrders {
            current,
            uids,
            due,
            opens_at: opens_at.unwrap_or_default(),
            by_the_clock: schedule.cadence().is_some(),
            needs_input: false,
        }))
    }
}

/// A GoodAfterTime's order, as its handler would yield it for [`PROBE_BUY_AMOUNT`].
fn sole_order(params: &Map<String, Value>) -> Option<KnownOrders> {
    let number = |field: &str| params.get(field)?.as_str()?.parse::<U256>().ok();
    let address = |field: &str| params.get(field)?.as_str()?.parse::<Address>().ok();
    let order = OrderData {
        sellToken: address("sellToken")?,
        buyToken: address("buyToken")?,
        receiver: address("receiver")?,
        appData: params.get("appData")?.as_str()?.parse().ok()?,
        buyAmount: PROBE_BUY_AMOUNT,
        sellAmount: number("sellAmount")?,
        validTo: number("endTime")?.saturating_to(),
        partiallyFillable: params.get("allowPartialFill")?.as_bool()?,
        ..OrderData::plain()
    };
    let opens_at = Timestamp(number("startTime")?.saturating_to());
    Some(KnownOrders {
        current: order.clone(),
        due: order,
        opens_at,
        uids: Vec::new(),
        by_the_clock: false,
        needs_input: true,
    })
}
