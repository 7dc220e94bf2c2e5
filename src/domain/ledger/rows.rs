//! What the three steps of a commit share: the rows that it has loaded, and what recording leaves for deriving.

use std::collections::{BTreeMap, BTreeSet};

use alloy::primitives::{Address, B256};

use super::{
    BlockChanges, ChainRecord, EventKey, FlashLoanRecord, GeneratorFilter, KeptGenerator, ObstacleFilter,
    OrderEventFilter, OrderEvents, OrderName, Policy, Store, loaded::Loaded,
};
use crate::domain::{
    chain::blocks::Block,
    generator::{Generator, GeneratorState},
    ids::{BlockNumber, EventId, OrderUid, Timestamp, WallTime},
    obstacle_kind::ObstacleKind,
    obstacles::{
        funding::FundingSchedule,
        obstacle::{Obstacle, ObstacleKey},
    },
    orderbook::answers::{Answer, AnswerSource, SignedOrder},
    part::Part,
    token::Token,
};

/// An owner can create the same order without end, so only this many of the newest are loaded together.
const MOST_WITH_ONE_NAME: usize = 1_000;

/// The state of one commit. A generator or a part that has been opened for editing is *due*: the commit derives it
/// again.
pub struct Rows<'a> {
    pub policy: Policy<'a>,
    pub now: WallTime,
    pub chain: ChainRecord,
    pub blocks: BlockChanges,

    pub generators: Loaded<Generator>,
    pub parts: Loaded<Part>,
    pub order_events: Loaded<OrderEvents>,
    pub obstacles: Loaded<Obstacle>,
    pub flash_loans: Loaded<FlashLoanRecord>,
    pub schedules: Loaded<FundingSchedule>,
    pub tokens: Loaded<Token>,

    pub unplaced: UnplacedOrders,
    /// Owners whose generators share UIDs, and must offer their parts again.
    pub owners_to_reoffer: BTreeSet<Address>,
    /// The names whose generators have been loaded.
    loaded_names: BTreeSet<OrderName>,
    /// Tokens that must have a row, each with the first block that names it.
    pub named_tokens: BTreeMap<Address, BlockNumber>,
    /// Parts that need a new cursor, along with their trades, although they have not changed themselves.
    pub restamped: BTreeSet<OrderUid>,
    /// Obstacles that are deleted to make room, and not because they were wrong.
    pub forgotten_obstacles: BTreeSet<ObstacleKey>,
    /// Events from before a reindex whose subject was not found again.
    pub orphaned_events: Vec<EventKey>,
    /// Generators that a reindex did not find again.
    pub never_returned: Loaded<KeptGenerator>,

    /// Whether the head or the range of indexed trades has moved, so that parts may have opened or closed.
    pub clock_has_moved: bool,
    /// Whether a limit cut short some work that is not marked as due anywhere else.
    pub has_more_to_do: bool,
    pub report: Report,
}

/// Orders that the facts name, and that can be given to a generator only once schedules have been derived.
#[derive(Default)]
pub struct UnplacedOrders {
    /// Parts as a poll found them.
    pub polled: Vec<Part>,
    pub signed: Vec<SignedOrder>,
    pub unmatched: Vec<UnmatchedOrder>,
    /// Parts that were adopted by a generator which, we now know, had been created again before they opened.
    pub misplaced: Vec<UnmatchedOrder>,
    /// The orderbook's responses about UIDs that are no part yet.
    pub responses: Vec<Answer>,
}

/// An order of a known owner that is not a part. It may belong to a generator under a start time that we have not read.
#[derive(Clone, Copy)]
pub struct UnmatchedOrder {
    pub uid: OrderUid,
    pub evidence: Evidence,
}

#[derive(Clone, Copy)]
pub enum Evidence {
    Traded {
        block_number: BlockNumber,
        /// The trade was not stored before.
        is_new: bool,
    },
    /// The orderbook lists it with a signature that names this params hash.
    SignedFor { hash: B256, posted_at: Timestamp },
}

/// What the caller is told of the commit.
#[derive(Default)]
pub struct Report {
    pub new_events: u64,
    pub has_new_work: bool,
    pub has_visible_change: bool,
    rows_written: usize,
}

impl<'a> Rows<'a> {
    pub fn new(chain: ChainRecord, policy: Policy<'a>, now: WallTime) -> Self {
        Self {
            policy,
            now,
            chain,
            blocks: BlockChanges::default(),
            generators: Loaded::default(),
            parts: Loaded::default(),
            order_events: Loaded::default(),
            obstacles: Loaded::default(),
            flash_loans: Loaded::default(),
            schedules: Loaded::default(),
            tokens: Loaded::default(),
            unplaced: UnplacedOrders::default(),
            owners_to_reoffer: BTreeSet::new(),
            loaded_names: BTreeSet::new(),
            named_tokens: BTreeMap::new(),
            restamped: BTreeSet::new(),
            forgotten_obstacles: BTreeSet::new(),
            orphaned_events: Vec::new(),
            never_returned: Loaded::default(),
            clock_has_moved: false,
            has_more_to_do: false,
            report: Report::default(),
        }
    }

    /// Loads the generators with these names.
    pub async fn load_named<S: Store>(
        &mut self,
        store: &S,
        names: impl Iterator<Item = OrderName>,
    ) -> Result<(), S::Error> {
        let lacking = Vec::from_iter(names.filter(|name| self.loaded_names.insert(*name)));
        if !lacking.is_empty() {
            self.generators.select(store, &GeneratorFilter::Named(lacking), MOST_WITH_ONE_NAME).await?;
        }
        Ok(())
    }

    /// Loads the generators that a fact affects. If there are too many, it starts a pass over all generators to reach
    /// the rest.
    pub async fn select_affected<S: Store>(
        &mut self,
        store: &S,
        filter: &GeneratorFilter,
    ) -> Result<Vec<EventId>, S::Error> {
        let ids = self.generators.select(store, filter, self.policy.parts_per_commit).await?;
        if ids.len() == self.policy.parts_per_commit {
            self.chain.replan_all();
        }
        Ok(ids)
    }

    /// Those of these owners that have a generator. The flag says whether any of their generators needs the owner's
    /// history.
    pub async fn known_owners<S: Store>(
        &self,
        store: &S,
        owners: impl Iterator<Item = Address>,
    ) -> Result<BTreeMap<Address, bool>, S::Error> {
        let owners = BTreeSet::from_iter(owners);
        if owners.is_empty() {
            return Ok(BTreeMap::new());
        }
        let mut known = store.known_owners(&Vec::from_iter(owners)).await?;
        for Generator { state, .. } in self.generators.iter() {
            *known.entry(state.owner).or_default() |= state.schedule.needs_history;
        }
        Ok(known)
    }

    /// Edits a loaded generator's facts, and marks its schedule to be derived again.
    pub fn edit_schedule_facts(&mut self, id: &EventId, edit: impl FnOnce(&mut GeneratorState)) {
        if let Some(Generator { state, .. }) = self.generators.edit(id) {
            edit(state);
            state.due.needs_schedule = true;
        }
    }

    /// Applies an orderbook response to its part. Returns false if the UID is not a part.
    pub fn apply_response(&mut self, answer: &Answer) -> bool {
        let Some(part) = self.parts.edit(&answer.order_uid) else { return false };
        part.apply_response(answer, self.now);
        if answer.route != AnswerSource::Cache {
            part.job.get_or_insert_default().note_answer(self.now);
        }
        if let Some((details, generator)) = answer.details.zip(self.generators.edit(&part.generator_id)) {
            generator.state.note_details(&details);
        }
        true
    }

    /// Loads these UIDs' parts, and the generators of those that exist.
    pub async fn load_parts<S: Store>(&mut self, store: &S, uids: &[OrderUid]) -> Result<(), S::Error> {
        self.parts.load(store, uids.iter().copied()).await?;
        let holders = uids.iter().flat_map(|uid| [self.parts.get(uid), self.parts.stored(uid)]).flatten();
        self.generators.load(store, holders.map(|part| part.generator_id.clone())).await
    }

    /// Loads the events of UIDs whose parts are loaded. A stored part tells whether it has any, which spares most reads.
    pub async fn load_order_events<S: Store>(&mut self, store: &S, uids: &[OrderUid]) -> Result<(), S::Error> {
        let lacking = self.order_events.not_loaded(uids.iter().copied());
        let unmatched = Vec::from_iter(lacking.iter().copied().filter(|uid| self.parts.stored(uid).is_none()));
        if !unmatched.is_empty() {
            self.order_events.select(store, &OrderEventFilter::Unmatched(unmatched), usize::MAX).await?;
        }
        let has_events = |part: &Part| part.facts.traded.is_some() || part.facts.invalidated_in.is_some();
        let with_events = lacking.iter().copied().filter(|uid| self.parts.stored(uid).is_some_and(has_events));
        self.order_events.load(store, with_events).await?;
        self.order_events.note_absent(lacking);
        Ok(())
    }

    /// Makes a part and its events agree, after either was added, changed or removed.
    pub fn link_events(&mut self, uid: &OrderUid) {
        let (events, part) = (self.order_events.edit(uid), self.parts.edit(uid));
        match (events, part) {
            (Some(events), Some(part)) => {
                events.matched = true;
                part.facts.count_events(events.trades(), &events.invalidations);
            }
            (Some(events), None) => events.matched = false,
            (None, Some(part)) => part.facts.count_events([].iter(), &[]),
            (None, None) => {}
        }
    }

    /// Deletes these parts. Their trades stay, as unmatched trades.
    pub async fn drop_parts<S: Store>(&mut self, store: &S, uids: &[OrderUid]) -> Result<(), S::Error> {
        self.load_parts(store, uids).await?;
        self.load_order_events(store, uids).await?;
        for uid in uids {
            let holder = self.parts.get(uid).and_then(|part| self.generators.get(&part.generator_id));
            self.owners_to_reoffer.extend(holder.filter(|holder| holder.state.shares_orders).map(|_| uid.owner()));
            self.parts.delete(uid);
            self.link_events(uid);
        }
        Ok(())
    }

    /// Loads these generators' obstacles: all of them or the open ones, as the filter says.
    pub async fn load_obstacles<S: Store>(
        &mut self,
        store: &S,
        filter: fn(Vec<EventId>) -> ObstacleFilter,
        ids: BTreeSet<EventId>,
    ) -> Result<(), S::Error> {
        if !ids.is_empty() {
            self.obstacles.select(store, &filter(Vec::from_iter(ids)), usize::MAX).await?;
        }
        Ok(())
    }

    /// Those of a generator's obstacles that are loaded.
    pub fn obstacles_of(&self, id: &EventId) -> impl Iterator<Item = &Obstacle> {
        let first = (id.clone(), ObstacleKind::ALL[0], BlockNumber(0));
        self.obstacles.range(first..).take_while(move |obstacle| obstacle.generator_id == *id)
    }

    /// An obstacle that closes in the block in which it opened never held, and is deleted.
    pub fn close_obstacle(&mut self, key: &ObstacleKey, at: Block, previous_check: Option<Block>) {
        match self.obstacles.edit(key).filter(|open| open.since_block < at.number) {
            Some(open) => open.close(at, previous_check),
            None => self.obstacles.delete(key),
        }
    }

    pub fn name_tokens(&mut self, tokens: impl IntoIterator<Item = Address>, block: BlockNumber) {
        for address in tokens {
            self.named_tokens.entry(address).and_modify(|first| *first = block.min(*first)).or_insert(block);
        }
    }

    /// Stores the hash of a block that is not final, so that we can tell later whether a reorg has taken its events.
    pub fn keep_if_not_final(&mut self, block: Block) {
        if block.number > self.chain.head().number.minus(self.policy.finality_blocks) {
            self.blocks.keep(block, true);
        }
    }

    pub async fn save<S: Store>(&mut self, store: &S, chain_before: &ChainRecord) -> Result<(), S::Error> {
        self.chain.note_completeness(self.now);
        let (generators, parts) = (self.generators.save(store).await?, self.parts.save(store).await?);
        let (order_events, flash_loans) = (self.order_events.save(store).await?, self.flash_loans.save(store).await?);
        let tokens = self.tokens.save(store).await?;
        self.obstacles.save(store).await?;
        self.schedules.save(store).await?;
        self.never_returned.save(store).await?;
        store.save_chain(chain_before, &self.chain, &self.blocks).await?;

        let job = |part: Option<&Part>| part?.job;
        let has_new_state =
            |(a, b): (Option<&Generator>, Option<&Generator>)| a.map(|g| &g.state) != b.map(|g| &g.state);
        self.report.has_new_work |= flash_loans + tokens > 0
            || self.parts.edits().any(|(before, after)| job(before) != job(after))
            || self.generators.edits().any(has_new_state);
        self.report.rows_written = generators + parts + order_events + flash_loans;
        Ok(())
    }

    pub fn into_outcome(self, took_the_change: bool, is_unfinished: bool) -> Outcome {
        let Report { new_events, has_new_work, has_visible_change, rows_written } = self.report;
        let has_visible_change = has_visible_change || rows_written > 0;
        Outcome {
            chain: self.chain,
            took_the_change,
            is_unfinished,
            has_new_work,
            has_visible_change,
            new_events,
            rows_written,
        }
    }
}

pub struct Outcome {
    pub chain: ChainRecord,
    /// False if an earlier removal was still under way. The commit then continued that, and the change must be sent
    /// again.
    pub took_the_change: bool,
    /// Whether work is left, so that a [`Change::Continue`] must follow.
    pub is_unfinished: bool,
    /// Whether the block handlers may have something new to do.
    pub has_new_work: bool,
    /// Whether some public column may have changed, even if no cursor has moved.
    pub has_visible_change: bool,
    /// The number of chain events that were not stored before.
    pub new_events: u64,
    pub rows_written: usize,
}
