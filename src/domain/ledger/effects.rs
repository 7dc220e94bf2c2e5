//! What a commit is to write.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::{ChainRecord, Draft, FlashLoanRecord, LogEntry, OrderEvents, OwnerRecord, Transaction};
use crate::domain::{
    chain::blocks::{Block, BlockRange, KeptBlock},
    facts::{Creation, Mapping, RootSet},
    generator::Generator,
    ids::{BlockNumber, EventId, OrderUid, Timestamp},
    obstacles::{
        funding::{FundingEvent, FundingSchedule},
        obstacle::Obstacle,
    },
    part::{Job, Part},
    token::Token,
};

/// `None` before is a new record, and `None` after a deleted one.
pub struct Edit<'a, V> {
    pub before: Option<&'a V>,
    pub after: Option<V>,
}

/// What a generator's input says. It is written and never read back.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decoding {
    pub decoded_params: Option<Map<String, Value>>,
    pub decode_error: Option<&'static str>,
    pub invalid_reason: Option<&'static str>,
}

#[derive(Default)]
pub struct Effects<'a> {
    pub chain: ChainRecord,
    /// Every row of the chain goes, and those that can be subscribed to are logged as withdrawn.
    pub wipes: bool,
    /// The events behind new generators, and behind those that have changed their type.
    pub creations: BTreeMap<EventId, &'a Creation>,
    pub decodings: BTreeMap<EventId, Decoding>,
    pub generators: Vec<Edit<'a, Generator>>,
    pub parts: Vec<Edit<'a, Part>>,
    pub jobs: Vec<Edit<'a, Job>>,
    pub order_events: Vec<Edit<'a, OrderEvents>>,
    pub roots: Vec<Edit<'a, RootSet>>,
    pub mappings: Vec<Edit<'a, Mapping>>,
    pub flash_loans: Vec<Edit<'a, FlashLoanRecord>>,
    pub transactions: Vec<Edit<'a, Transaction>>,
    pub owners: Vec<Edit<'a, OwnerRecord>>,
    pub obstacles: Vec<Edit<'a, Obstacle>>,
    pub schedules: Vec<Edit<'a, FundingSchedule>>,
    pub funding_events: Vec<Edit<'a, FundingEvent>>,
    pub tokens: Vec<Edit<'a, Token>>,
    /// Parts that get a new stamp with their trades, though neither has changed itself.
    pub restamped: BTreeSet<OrderUid>,
    /// Blocks whose trades are to get their time.
    pub trade_times: &'a [Block],

    pub lost_blocks: Vec<BlockRange>,
    pub kept_blocks: BTreeMap<BlockNumber, KeptBlock>,
    /// The hashes to drop: of blocks below this one and older than this, unless they hold facts.
    pub stale_hashes: Option<(BlockNumber, Timestamp)>,
    pub log: Vec<LogEntry>,
    /// The entries of the change log up to this one have had their time.
    pub expired_log: Option<u64>,

    pub has_new_head: bool,
    /// Events that were not stored before.
    pub new_events: u64,
    /// Another [`super::Change::Continue`] is owed, whatever the generators' own state says.
    pub has_more_to_do: bool,
}

impl<'a> Draft<'a> {
    pub(super) fn into_effects(self) -> Effects<'a> {
        let has_chain_work = self.chain.replan_after.is_some() || self.chain.rematch_from.is_some();
        Effects {
            chain: self.chain,
            generators: self.generators.into_edits(),
            parts: self.parts.into_edits(),
            jobs: self.jobs.into_edits(),
            order_events: self.order_events.into_edits(),
            roots: self.roots.into_edits(),
            mappings: self.mappings.into_edits(),
            flash_loans: self.flash_loans.into_edits(),
            transactions: self.transactions.into_edits(),
            owners: self.owners.into_edits(),
            obstacles: self.obstacles.into_edits(),
            schedules: self.schedules.into_edits(),
            funding_events: self.funding_events.into_edits(),
            tokens: self.tokens.into_edits(),
            has_more_to_do: self.effects.has_more_to_do || has_chain_work,
            ..self.effects
        }
    }
}

impl Effects<'_> {
    /// Whether the block handlers may have something new to do.
    pub fn has_new_work(&self) -> bool {
        let state_changed = |edit: &Edit<'_, Generator>| {
            edit.before.map(|before| &before.state) != edit.after.as_ref().map(|after| &after.state)
        };
        self.generators.iter().any(state_changed)
            || self.jobs.len() + self.flash_loans.len() + self.owners.len() + self.tokens.len() > 0
    }

    /// Whether any public row may have changed.
    pub fn shows(&self) -> bool {
        let edits = [self.generators.len(), self.parts.len(), self.mappings.len(), self.flash_loans.len()];
        self.wipes || edits.iter().sum::<usize>() + self.transactions.len() + self.trade_times.len() > 0
    }

    pub fn rows_written(&self) -> usize {
        self.generators.len() + self.parts.len() + self.new_events as usize
    }
}
