//! The stored records that a commit has at hand, and the keys by which it asks for more.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use alloy::primitives::{Address, B256};

use super::{ChainRecord, Claim, Edit, FlashLoanRecord, LogMark, OwnerRecord, PastEvent, Transaction};
use crate::domain::{
    chain::blocks::BlockRange,
    facts::{Invalidation, Mapping, RootSet, Trade},
    generator::{Generator, Revisit, budgets::Usage},
    ids::{Amount, BlockNumber, EventId, OrderUid, Timestamp, WallTime},
    obstacles::{
        funding::{FundingEvent, FundingSchedule, LogPosition, ScheduleId},
        obstacle::{Obstacle, ObstacleKey},
    },
    orderbook::trust::Cached,
    part::{Job, Part},
    token::Token,
};

/// Names stored records of one chain. A `usize` is the most that are wanted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Generator(EventId),
    /// The newest of an owner's generators with this params hash.
    Namesakes(Address, B256, usize),
    GeneratorsOf(Address),
    /// An owner's generators under this Merkle root.
    Leaves(Address, B256),
    /// An owner's generators that share orders.
    Sharers(Address),
    /// The newest of an owner's generators up to this block that take their start from the cabinet.
    CabinetUsers(Address, BlockNumber, usize),
    /// Generators with parts to sweep, those with the fewest first.
    Unswept(usize),
    GeneratorsAfter(EventId, usize),
    OwnerUsage(Address, Timestamp, Timestamp),
    /// That of the generators that count against the chain's budget.
    ChainUsage(Timestamp, Timestamp),

    /// With its job.
    Part(OrderUid),
    Revisit(EventId, Revisit, usize),
    PartsOf(EventId),
    /// Those that the orderbook has listed, or that have traded.
    PostedParts(EventId),
    /// Those that the orderbook has not listed, and that close after this time.
    UnlistedParts(EventId, Timestamp, usize),
    /// Those to wake by this time, if trades are indexed from this block, the latest first.
    DueParts(Timestamp, BlockNumber, usize),
    OrderEvents(OrderUid),
    /// The events of the orders that have unmatched trades in the first so many blocks that hold any, from this one on.
    UnmatchedTrades(BlockNumber, usize),
    CachedAnswer(OrderUid),

    /// The newest that an owner has set.
    Roots(Address, usize),
    Mapping(Address),
    FlashLoan(OrderUid),
    Transaction(B256),
    Owner(Address),
    /// Whether it has any generator, and any that needs its history read.
    KnownOwner(Address),
    OwnersAlive(BlockRange),
    /// The owners of active generators that need their history read.
    OwnersOfActivePolled,

    Obstacles(EventId),
    OpenObstacles(EventId),
    /// By its epoch.
    Schedule(ScheduleId, Amount),
    /// The oldest for an owner's params hash.
    SchedulesFor(Address, B256, usize),
    /// An id's registrations from the last before these blocks to the first after, and its other events from these
    /// blocks on up to that one.
    Funding(ScheduleId, BlockRange),
    Token(Address),

    /// Every record of an event in these blocks.
    EventsIn(BlockRange),
    /// Generators, parts, owners, obstacles and tokens that rest on a later block, and parts that are being asked about.
    SeenAfter(BlockNumber),
    /// Of so many of the oldest entries of the change log, those from before this time.
    OldChanges(WallTime, usize),
    /// The newest event that made this claim, or took it back.
    LastEvent(Claim),
}

/// The keys to load before the next try.
#[derive(Debug)]
pub struct Wanted(pub BTreeSet<Key>);

/// What the settlement contract has said of one UID.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OrderEvents {
    pub trades: Vec<Trade>,
    /// Whether the UID is that of a part, which makes its trades public.
    pub matched: bool,
    pub invalidations: Vec<Invalidation>,
}

impl OrderEvents {
    pub fn public_trades(events: Option<&Self>) -> &[Trade] {
        events.filter(|events| events.matched).map_or(&[], |events| &events.trades)
    }
}

/// Whatever the loaded keys name. A record that one of them names and that is not here does not exist.
#[derive(Clone, Default)]
pub struct Records {
    pub loaded: HashSet<Key>,
    pub chain: ChainRecord,
    pub generators: BTreeMap<EventId, Generator>,
    pub usages: BTreeMap<EventId, Usage>,
    pub parts: BTreeMap<OrderUid, Part>,
    pub jobs: BTreeMap<OrderUid, Job>,
    pub order_events: BTreeMap<OrderUid, OrderEvents>,
    pub cached: BTreeMap<OrderUid, Cached>,
    pub roots: BTreeMap<EventId, RootSet>,
    pub mappings: BTreeMap<Address, Mapping>,
    pub flash_loans: BTreeMap<OrderUid, FlashLoanRecord>,
    pub transactions: BTreeMap<B256, Transaction>,
    pub owners: BTreeMap<Address, OwnerRecord>,
    pub obstacles: BTreeMap<ObstacleKey, Obstacle>,
    pub schedules: BTreeMap<(ScheduleId, Amount), FundingSchedule>,
    pub funding_events: BTreeMap<(ScheduleId, LogPosition), FundingEvent>,
    pub tokens: BTreeMap<Address, Token>,
    /// True where one of its generators needs its history read.
    pub known_owners: BTreeMap<Address, bool>,
    pub owners_alive: BTreeMap<BlockRange, Vec<Address>>,
    pub owners_of_active_polled: Vec<Address>,
    pub old_changes: Vec<LogMark>,
    pub last_events: BTreeMap<Claim, PastEvent>,
}

impl Records {
    pub(super) fn need(&self, keys: impl IntoIterator<Item = Key>) -> Result<(), Wanted> {
        let lacking: BTreeSet<_> = keys.into_iter().filter(|key| !self.has(key)).collect();
        if lacking.is_empty() { Ok(()) } else { Err(Wanted(lacking)) }
    }

    fn has(&self, key: &Key) -> bool {
        let came_with_others = match key {
            Key::Generator(id) => self.generators.contains_key(id),
            Key::Part(uid) => self.parts.contains_key(uid),
            Key::OrderEvents(uid) => {
                let has_none = |part: &Part| part.traded.is_none() && !part.invalidated;
                self.order_events.contains_key(uid) || self.parts.get(uid).is_some_and(has_none)
            }
            _ => false,
        };
        came_with_others || self.loaded.contains(key)
    }
}

/// Stored records, with a commit's edits laid over them.
pub(super) struct Table<'a, K, V> {
    stored: &'a BTreeMap<K, V>,
    edited: BTreeMap<K, Option<V>>,
}

impl<'a, K: Ord + Clone, V: Clone + PartialEq> Table<'a, K, V> {
    pub fn over(stored: &'a BTreeMap<K, V>) -> Self {
        Self { stored, edited: BTreeMap::new() }
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.edited.get(key).map_or_else(|| self.stored.get(key), Option::as_ref)
    }

    pub fn edit(&mut self, key: &K) -> Option<&mut V> {
        if !self.edited.contains_key(key) {
            self.edited.insert(key.clone(), Some(self.stored.get(key)?.clone()));
        }
        self.edited.get_mut(key)?.as_mut()
    }

    pub fn edit_or(&mut self, key: &K, new: impl FnOnce() -> V) -> &mut V {
        self.edited.entry(key.clone()).or_insert_with(|| self.stored.get(key).cloned()).get_or_insert_with(new)
    }

    pub fn set(&mut self, key: K, value: Option<V>) {
        self.edited.insert(key, value);
    }

    /// All that are at hand, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.stored.iter().filter(|(key, _)| !self.edited.contains_key(key)).chain(self.edited())
    }

    /// Those at hand from `first` on, in order, for as long as their keys are `wanted`.
    pub fn starting_at(&self, first: &K, wanted: impl Fn(&K) -> bool) -> Vec<&V> {
        let stored = self.stored.range(first..).map(|(key, _)| key).take_while(|key| wanted(key));
        let edited = self.edited.range(first..).map(|(key, _)| key).take_while(|key| wanted(key));
        BTreeSet::from_iter(stored.chain(edited)).into_iter().filter_map(|key| self.get(key)).collect()
    }

    /// Of the edited ones, those that differ from what is stored.
    pub fn changed_keys(&self) -> Vec<K> {
        self.edited.keys().filter(|key| self.get(key) != self.stored.get(key)).cloned().collect()
    }

    /// Each of those as it is stored, and as it is to be.
    pub fn changes(&self) -> impl Iterator<Item = (Option<&'a V>, Option<&V>)> {
        let edits = self.edited.iter().map(|(key, after)| (self.stored.get(key), after.as_ref()));
        edits.filter(|(before, after)| before != after)
    }

    pub fn keys_where(&self, wanted: impl Fn(&V) -> bool) -> Vec<K> {
        self.iter().filter(|(_, value)| wanted(value)).map(|(key, _)| key.clone()).collect()
    }

    pub fn edited(&self) -> impl Iterator<Item = (&K, &V)> {
        self.edited.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)))
    }

    /// Deleted ones too.
    pub fn edited_keys(&self) -> Vec<K> {
        self.edited.keys().cloned().collect()
    }

    pub fn into_edits(self) -> Vec<Edit<'a, V>> {
        let edits = self.edited.into_iter().map(|(key, after)| Edit { before: self.stored.get(&key), after });
        edits.filter(|edit| edit.before != edit.after.as_ref()).collect()
    }
}

/// The keys of `items`, by the group that each belongs to.
pub(super) fn grouped<'a, K: Clone + 'a, V: 'a, G: Ord>(
    items: impl Iterator<Item = (&'a K, &'a V)>,
    group: impl Fn(&V) -> G,
) -> BTreeMap<G, Vec<K>> {
    let mut groups = BTreeMap::<G, Vec<K>>::new();
    items.for_each(|(key, value)| groups.entry(group(value)).or_default().push(key.clone()));
    groups
}
