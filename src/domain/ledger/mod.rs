//! Every rule of a commit, as one pure function from stored records and new facts to what must be written.
//!
//! What a rule needs can depend on what an earlier one found. So [`apply`] stops at the first records that it lacks
//! and names them; the store loads those by key, and calls it again.

mod assignment;
mod chain;
mod change_log;
mod checks;
mod creations;
mod derive;
mod effects;
mod flooding;
mod funding;
mod obstacles;
mod outline;
mod owners;
mod proxies;
mod records;
mod retract;
mod sweep;
mod timeline;
mod tokens;
mod trades;

#[cfg(test)]
mod simulation;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use alloy::primitives::{Address, B256};
pub use chain::ChainRecord;
pub use change_log::{ChangeKind, LogEntry, LogMark, LoggedRow};
pub use effects::{Decoding, Edit, Effects};
pub use owners::{OwnerRecord, Staleness};
pub use proxies::{FlashLoanJob, FlashLoanRecord, Transaction};
use records::Table;
pub use records::{Key, OrderEvents, Records, Wanted};
pub use timeline::{Claim, Event, PastEvent};

use super::{
    chain::{
        blocks::{Block, BlockRange, Source},
        events::Handlers,
    },
    facts::{Answer, Facts, Mapping, RootSet},
    generator::{Generator, plan::Rules},
    ids::{Amount, BlockNumber, ChainId, EventId, OrderUid, WallTime},
    obstacles::{
        funding::{FundingEvent, FundingSchedule, LogPosition, ScheduleId},
        obstacle::{Obstacle, ObstacleKey},
    },
    part::{Job, Part, order::Domain},
    token::Token,
};

/// Few enough that the tip never waits long for a commit of history.
pub const PARTS_PER_COMMIT: usize = 3_000;

#[derive(Debug)]
pub enum Change {
    /// Brings the stored chain in line with its configuration.
    Start,
    Facts(Box<Facts>),
    /// Takes away every fact above this block.
    Unwind(Block),
    /// Takes away the events of these blocks, for a repair.
    Retract(Vec<BlockRange>),
    /// Takes away everything.
    Reset,
    /// Goes on with work that was too much for one commit.
    Continue,
}

impl From<Facts> for Change {
    fn from(facts: Facts) -> Self {
        Self::Facts(Box::new(facts))
    }
}

/// The part of a chain's configuration that the rules depend on.
#[derive(Clone, Copy)]
pub struct Policy<'a> {
    pub chain: ChainId,
    pub rules: Rules,
    pub sources: &'a BTreeMap<Source, BlockNumber>,
    pub handlers: &'a Handlers,
    pub finality_blocks: u64,
    pub reorg_window: Duration,
    /// How long the change log keeps an entry.
    pub retention: Duration,
    /// How many parts one commit may write or go over again.
    pub parts_per_commit: usize,
}

pub fn apply<'a>(
    records: &'a Records,
    change: &'a Change,
    policy: Policy<'a>,
    now: WallTime,
) -> Result<Effects<'a>, Wanted> {
    let mut draft = Draft::new(records, policy, now, matches!(change, Change::Continue));
    match change {
        Change::Start => draft.start(),
        Change::Facts(facts) => draft.record(facts)?,
        Change::Unwind(ancestor) => draft.unwind(*ancestor)?,
        Change::Retract(ranges) => draft.retract_for_repair(ranges)?,
        Change::Reset => draft.reset(),
        Change::Continue => draft.take_up_chain_work()?,
    }
    draft.derive()?;
    Ok(draft.into_effects())
}

/// The records as they will be after the commit, and what has yet to be derived.
struct Draft<'a> {
    records: &'a Records,
    policy: Policy<'a>,
    domain: Domain,
    now: WallTime,

    chain: ChainRecord,
    generators: Table<'a, EventId, Generator>,
    parts: Table<'a, OrderUid, Part>,
    jobs: Table<'a, OrderUid, Job>,
    order_events: Table<'a, OrderUid, OrderEvents>,
    roots: Table<'a, EventId, RootSet>,
    mappings: Table<'a, Address, Mapping>,
    flash_loans: Table<'a, OrderUid, FlashLoanRecord>,
    transactions: Table<'a, B256, Transaction>,
    owners: Table<'a, Address, OwnerRecord>,
    obstacles: Table<'a, ObstacleKey, Obstacle>,
    schedules: Table<'a, (ScheduleId, Amount), FundingSchedule>,
    funding_events: Table<'a, (ScheduleId, LogPosition), FundingEvent>,
    tokens: Table<'a, Address, Token>,
    effects: Effects<'a>,

    to_outline: BTreeSet<EventId>,
    /// Generators whose sightings no longer match their parts.
    to_recount: BTreeSet<EventId>,
    to_derive: BTreeSet<OrderUid>,
    /// Kept until their part exists, which may be later in this commit.
    answers: BTreeMap<OrderUid, Vec<&'a Answer>>,
    /// Orders of known owners that are no part, or not yet.
    strays: Vec<assignment::Stray>,
    /// Each with the first block that names it.
    named_tokens: BTreeMap<Address, BlockNumber>,
    /// Dropped for room, and not because they were wrong.
    forgotten_obstacles: BTreeSet<ObstacleKey>,
    allowance: sweep::Allowance,
    /// The head, or the reach of the indexed trades, has moved.
    clock_moved: bool,
}

impl<'a> Draft<'a> {
    fn new(records: &'a Records, policy: Policy<'a>, now: WallTime, continuing: bool) -> Self {
        Self {
            records,
            policy,
            domain: Domain::of(policy.chain),
            now,
            chain: records.chain.clone(),
            generators: Table::over(&records.generators),
            parts: Table::over(&records.parts),
            jobs: Table::over(&records.jobs),
            order_events: Table::over(&records.order_events),
            roots: Table::over(&records.roots),
            mappings: Table::over(&records.mappings),
            flash_loans: Table::over(&records.flash_loans),
            transactions: Table::over(&records.transactions),
            owners: Table::over(&records.owners),
            obstacles: Table::over(&records.obstacles),
            schedules: Table::over(&records.schedules),
            funding_events: Table::over(&records.funding_events),
            tokens: Table::over(&records.tokens),
            effects: Effects::default(),
            to_outline: BTreeSet::new(),
            to_recount: BTreeSet::new(),
            to_derive: BTreeSet::new(),
            answers: BTreeMap::new(),
            strays: Vec::new(),
            named_tokens: BTreeMap::new(),
            forgotten_obstacles: BTreeSet::new(),
            allowance: sweep::Allowance::new(policy.parts_per_commit, continuing),
            clock_moved: continuing,
        }
    }

    fn need(&self, keys: impl IntoIterator<Item = Key>) -> Result<(), Wanted> {
        self.records.need(keys)
    }

    fn record(&mut self, facts: &'a Facts) -> Result<(), Wanted> {
        self.record_heads(&facts.heads, &facts.blocks)?;
        self.record_transactions(facts)?;
        self.record_mappings(&facts.mappings)?;
        self.record_flash_loans(&facts.flash_loans, &facts.enrichments)?;
        self.record_registry(&facts.creations, &facts.roots)?;
        self.record_authorisations(&facts.authorisations)?;
        self.record_owner_reads(&facts.owner_reads, &facts.backfilled)?;
        self.record_owner_scans(&facts.owner_scans)?;
        self.record_coverage(&facts.covered, &facts.rechecks)?;
        // Each try repeats what came before its stop, so these are asked for ahead of the heavy work.
        self.wake_parts()?;
        self.need_parts(facts.answers.iter().map(|answer| answer.order_uid))?;
        // What follows is about orders, and so depends on which ones each generator yields.
        self.outline_generators()?;
        self.record_answers(&facts.answers)?;
        self.record_polls(&facts.polls)?;
        self.record_signed_orders(&facts.signed_orders)?;
        self.record_trades(&facts.trades, &facts.invalidations)?;
        self.record_named_tokens()?;
        self.record_funding(facts)?;
        self.record_observations(&facts.observations)?;
        self.record_token_reads(&facts.token_reads)?;
        self.effects.trade_times = &facts.trade_times;
        if !facts.trade_times.is_empty() {
            self.stamp();
        }
        Ok(())
    }
}
