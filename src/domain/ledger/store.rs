//! What the ledger needs of a database. Postgres implements it, and so does the simulation's store in memory.

use std::collections::BTreeMap;

use alloy::primitives::Address;

use super::{
    chain::{BlockChanges, ChainRecord},
    log::{EventKey, LogEntry, PastEvent},
};
use crate::domain::{
    chain::blocks::BlockRange,
    generator::{budgets::Usage, traces::OrderTrace},
    ids::{BlockNumber, EventId, Timestamp, WallTime},
};

/// One kind of stored value of one chain.
pub trait Record: Clone + PartialEq + 'static {
    type Key: Clone + Ord + std::fmt::Debug;
    /// The ways to find records other than by key.
    type Filter;

    fn key(&self) -> Self::Key;
}

/// A record that comes from one chain event, and is removed when that event's block is lost.
pub trait InBlock: Record {
    fn block_number(&self) -> BlockNumber;
}

/// A record as it is stored and as it is to be. `None` before is an insertion, and `None` after a deletion.
pub type Edit<'a, R> = (Option<&'a R>, Option<&'a R>);

pub trait Table<R: Record>: Queries {
    async fn get(&self, keys: &[R::Key]) -> Result<Vec<R>, Self::Error>;

    /// Up to `limit` records. They come in no order, unless the filter names one.
    async fn select(&self, filter: &R::Filter, limit: usize) -> Result<Vec<R>, Self::Error>;

    async fn save(&self, edits: &[Edit<'_, R>]) -> Result<(), Self::Error>;
}

/// From one time to another, both included.
pub type TimeSpan = (Timestamp, Timestamp);

/// The reads and writes that are not about whole records.
pub trait Queries {
    type Error;

    /// Those of these owners that have a generator. The flag says whether any of their generators needs the owner's
    /// history.
    async fn known_owners(&self, owners: &[Address]) -> Result<BTreeMap<Address, bool>, Self::Error>;

    /// The owners that are known to have had an order alive in these blocks.
    async fn owners_alive(&self, range: BlockRange) -> Result<Vec<Address>, Self::Error>;

    /// The owners of active generators that need their owner's history.
    async fn owners_of_active_polled(&self) -> Result<Vec<Address>, Self::Error>;

    /// The budget use of the generators that each owner created in its span, and of those in the `chain` span that
    /// count against the chain's budget.
    async fn usages(
        &self,
        owners: &BTreeMap<Address, TimeSpan>,
        chain: Option<TimeSpan>,
    ) -> Result<Vec<Usage>, Self::Error>;

    /// The traces of these generators' parts that were posted, filled or invalidated.
    async fn order_traces(&self, generators: &[EventId]) -> Result<Vec<OrderTrace>, Self::Error>;

    /// The times of these blocks, where a stored trade or invalidation has one.
    async fn event_times(&self, blocks: &[BlockNumber]) -> Result<BTreeMap<BlockNumber, Timestamp>, Self::Error>;

    /// For each key, the newest event that has it. That is a retraction if the event no longer stands.
    async fn last_events(&self, keys: &[EventKey]) -> Result<Vec<PastEvent>, Self::Error>;

    /// The keys of unretracted events whose generator, part, trade or flash loan is not stored. A missing part does not
    /// count while its owner's history is still to be searched. A cancellation counts too if its generator is running and
    /// its part is not cancelled.
    async fn orphaned_events(&self, limit: usize) -> Result<Vec<EventKey>, Self::Error>;

    async fn has_due_generators(&self) -> Result<bool, Self::Error>;

    /// Makes due any job that an earlier process postponed while its clock was ahead.
    async fn forget_future_times(&self, now: WallTime) -> Result<(), Self::Error>;

    /// Appends to the change log. Call it before deleting any row, because a notice of deletion copies its row.
    async fn append_to_log(&self, entries: &[LogEntry]) -> Result<(), Self::Error>;

    async fn save_chain(
        &self,
        before: &ChainRecord,
        after: &ChainRecord,
        blocks: &BlockChanges,
    ) -> Result<(), Self::Error>;
}
