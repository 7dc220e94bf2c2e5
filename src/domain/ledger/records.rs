//! Each kind of record that the ledger stores, with its key and the ways to find it.

use alloy::primitives::{Address, B256};

use super::{
    Table,
    store::{InBlock, Record},
};
use crate::domain::{
    chain::{
        blocks::{BlockRange, BlockSet},
        events::{FlashLoan, Invalidation, Mapping, Trade},
    },
    generator::{
        FinalRefusal, Generator,
        authorisation::{AuthorisationPeriod, ObservedOrders},
        due::Revisit,
        facts::RootSet,
    },
    ids::{Amount, BlockNumber, EventId, OrderUid, Timestamp, WallTime},
    obstacles::{
        funding::{FundingEvent, FundingSchedule, LogPosition, ScheduleId},
        obstacle::{Obstacle, ObstacleKey},
    },
    order::Terms,
    orderbook::{listing::Intent, owner_history::OwnerRecord},
    part::{
        Part,
        cause::{Cause, WatchedSpan},
    },
    token::Token,
};

/// Implements [`Record`] with a key and a filter. For the record of a chain event, the last argument is its block.
macro_rules! record {
    ($kind:ty, $key:ty, $filter:ty, |$record:ident| $key_value:expr $(, $block:expr)?) => {
        impl Record for $kind {
            type Key = $key;
            type Filter = $filter;

            fn key(&self) -> $key {
                let $record = self;
                $key_value
            }
        }

        $(impl InBlock for $kind {
            fn block_number(&self) -> BlockNumber {
                let $record = self;
                $block
            }
        })?
    };
}

record!(Generator, EventId, GeneratorFilter, |generator| generator.id().clone());
record!(Part, OrderUid, PartFilter, |part| part.uid());
record!(OrderEvents, OrderUid, OrderEventFilter, |events| events.order_uid);
record!(RootSet, EventId, RootFilter, |set| set.event_id.clone());
record!(Obstacle, ObstacleKey, ObstacleFilter, |obstacle| Obstacle::key(obstacle));
record!(FundingSchedule, (ScheduleId, Amount), ScheduleFilter, |schedule| FundingSchedule::key(schedule));
record!(FundingEvent, (ScheduleId, LogPosition), FundingEventFilter, |event| FundingEvent::key(event));
record!(OwnerRecord, Address, RestingOn, |record| record.read.owner);
record!(Token, Address, RestingOn, |token| token.address);
record!(KeptGenerator, EventId, Any, |kept| kept.event_id.clone());
record!(KeptPart, OrderUid, Any, |kept| kept.terms.order_uid);
record!(Mapping, Address, BlockSet, |mapping| mapping.address, mapping.block_number);
record!(Transaction, B256, BlockSet, |transaction| transaction.hash, transaction.block_number);
record!(FlashLoanRecord, OrderUid, BlockSet, |record| record.loan.order_uid, record.loan.block_number);

/// An owner and a params hash, by which ComposableCoW knows an order. Creating the same order again makes a new
/// generator, which replaces the one before.
pub type OrderName = (Address, B256);

/// Finds every record.
pub struct Any;

/// Finds the records that depend on this block or a later one.
pub struct RestingOn(pub BlockNumber);

/// The ways to find generators. Where a filter has a list, the limit applies to each entry unless it says otherwise.
pub enum GeneratorFilter {
    /// The newest generators with each name.
    Named(Vec<OrderName>),
    /// The generators of these owners. The limit applies to all together.
    OwnedBy(Vec<Address>),
    /// Each owner's leaves under the given Merkle root. The limit applies to all together.
    Leaves(Vec<(Address, B256)>),
    /// Each owner's newest generators that share UIDs with another.
    SharingUids(Vec<Address>),
    /// Each owner's newest generators, created up to the given block, that take their start from the cabinet.
    WithDynamicStart(Vec<(Address, BlockNumber)>),
    /// Those with due work, the ones with the fewest parts first.
    Due,
    /// Those to derive again by this time, the earliest first.
    WakingBy(Timestamp),
    /// Those with a greater id, in the order of their ids.
    After(EventId),
    CreatedIn(BlockSet),
    /// Those with an observation, or while active a check, in a later block.
    ObservedAfter(BlockNumber),
}

pub enum PartFilter {
    /// For each generator, the given number of next parts in its revisit.
    Revisits(Vec<(EventId, Revisit, usize)>),
    /// The parts of these generators. The limit applies to all together.
    Of(Vec<EventId>),
    /// Each generator's parts that the orderbook has not listed, and that close after this time.
    Unlisted(Vec<EventId>, Timestamp),
    /// Those to derive again by this time, if trades are indexed from this block, the latest first.
    WakingBy(Timestamp, BlockNumber),
    /// Those that were found or closed after this block, or are not closed and were asked about after this time.
    ObservedAfter(BlockNumber, Timestamp),
}

pub enum OrderEventFilter {
    /// The events of these UIDs, which are known not to be parts.
    Unmatched(Vec<OrderUid>),
    /// The orders with an event in these blocks. The limit counts those events.
    InBlocks(BlockSet),
}

pub enum RootFilter {
    /// The newest roots that each owner has set.
    SetBy(Vec<Address>),
    InBlocks(BlockSet),
}

pub enum ObstacleFilter {
    Of(Vec<EventId>),
    OpenOf(Vec<EventId>),
    /// Those that opened or closed in a later block.
    SeenAfter(BlockNumber),
}

pub enum ScheduleFilter {
    /// For each id, the registrations from the last one before its blocks to the first one after them.
    Around(Vec<(ScheduleId, BlockRange)>),
    /// The oldest schedules for each order.
    For(Vec<OrderName>),
    InBlocks(BlockSet),
}

pub enum FundingEventFilter {
    /// Each id's events from the start of its blocks up to the first registration after them.
    Around(Vec<(ScheduleId, BlockRange)>),
    InBlocks(BlockSet),
}

/// What the settlement contract has said of one UID. An order without events has no record.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OrderEvents {
    pub order_uid: OrderUid,
    pub trades: Vec<StampedTrade>,
    /// Whether the UID is that of a part, which makes its trades public.
    pub matched: bool,
    pub invalidations: Vec<Invalidation>,
}

/// A trade with its cursor, which it gets when it becomes public.
#[derive(Clone, Debug, PartialEq)]
pub struct StampedTrade {
    pub trade: Trade,
    pub updated_at_block: BlockNumber,
    pub revision: u64,
}

impl OrderEvents {
    pub fn public_trades(events: Option<&Self>) -> &[StampedTrade] {
        events.filter(|events| events.matched).map_or(&[], |events| &events.trades)
    }

    /// The trades that are public on `one` side of an edit and not on the `other`.
    pub fn only_public_in<'a>(one: Option<&'a Self>, other: Option<&'a Self>) -> impl Iterator<Item = &'a Trade> {
        let is_in_other =
            move |trade: &Trade| Self::public_trades(other).iter().any(|it| it.trade.log() == trade.log());
        Self::public_trades(one).iter().map(|stamped| &stamped.trade).filter(move |trade| !is_in_other(trade))
    }

    pub fn trades(&self) -> impl Iterator<Item = &Trade> + Clone {
        self.trades.iter().map(|stamped| &stamped.trade)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transaction {
    pub hash: B256,
    pub block_number: BlockNumber,
    pub block_timestamp: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FlashLoanRecord {
    pub loan: FlashLoan,
    pub intent: Option<Intent>,
    pub enriched_at: Option<Timestamp>,
    pub enrichment_attempts: u32,
    pub job: Option<FlashLoanJob>,
}

/// The orderbook is still to be asked about a flash-loan order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FlashLoanJob {
    pub order_uid: OrderUid,
    pub from_history: bool,
    pub due_at: WallTime,
}

/// What was observed of a generator and cannot be read again, kept through a reindex.
#[derive(Clone, Debug, PartialEq)]
pub struct KeptGenerator {
    pub event_id: EventId,
    pub hash: B256,
    pub periods: Vec<AuthorisationPeriod>,
    /// For a restarted TWAP, these orders may be the only evidence of its parts under an earlier start.
    pub observed_orders: Vec<ObservedOrders>,
    pub watched: Vec<WatchedSpan>,
    pub refusal: Option<FinalRefusal>,
    pub is_followed: bool,
    /// When the generator's latest part closes. The first read after that must be stored, even if the part is not
    /// restored yet.
    pub latest_valid_to: Timestamp,
}

/// A part with an observed cause, or one that only a poll has seen, kept through a reindex.
#[derive(Clone, Debug, PartialEq)]
pub struct KeptPart {
    pub terms: Terms,
    pub generator_id: EventId,
    pub creation_date: Timestamp,
    pub sell_token: Option<Address>,
    pub buy_token: Option<Address>,
    pub found_block: Option<BlockNumber>,
    pub cause: Option<Cause>,
}

macro_rules! tables {
    ($($record:ty,)*) => {
        /// A database that has every table of the ledger.
        pub trait Store: $(Table<$record> +)* Sized {}

        impl<S: $(Table<$record> +)* Sized> Store for S {}
    };
}

tables! {
    Generator,
    Part,
    OrderEvents,
    RootSet,
    Mapping,
    Transaction,
    FlashLoanRecord,
    OwnerRecord,
    Obstacle,
    FundingSchedule,
    FundingEvent,
    Token,
    KeptGenerator,
    KeptPart,
}
