//! A generator is an order registered with ComposableCoW. This is its record: its facts, and what is derived from them.

pub mod authorisation;
pub mod budgets;
mod derive_schedule;
pub mod due;
mod ending;
pub mod facts;
pub mod input;
mod lifecycle;
pub mod merkle;
pub mod news;
mod order_notes;
pub mod order_types;
pub mod outcome;
pub mod poll;
mod rank;
pub mod removal_search;
pub mod schedule;
mod status;
pub mod summary;
pub mod tally;
pub mod terms;
pub mod traces;

use alloy::primitives::{Address, B256, Bytes, U512};
use authorisation::Authorisations;
use due::DueWork;
pub use due::Watch;
use facts::Creation;
use input::{Decoding, LARGE_INPUT_BYTES, LimitHit};
use order_types::OrderType;
use outcome::{End, LifecycleState};
pub use outcome::{FillStatus, GeneratorStatus};
pub use schedule::{DerivedSchedule, PartRange};
use serde_json::{Map, Value};
pub use status::derive;
use tally::Tally;
use terms::OrderTerms;
use traces::{LastEvents, TwinOrders};

use super::{
    chain::{
        blocks::{Block, BlockRange},
        events::AddressType,
    },
    ids::{BlockNumber, EventId, Timestamp},
    orderbook::listing::Details,
    part::{
        Parent,
        cause::{self, WatchedSpan},
    },
    unauthorised::{UnauthorisedCause, UnauthorisedPeriod},
};

/// How many bytes of the input a loaded record holds. That is just enough to tell that an input is large.
pub const LOADED_INPUT_BYTES: usize = LARGE_INPUT_BYTES + 1;

#[derive(Clone, Debug, PartialEq)]
pub struct Generator {
    pub handler: Address,
    pub hash: B256,
    pub merkle_root: Option<B256>,
    pub order_type: OrderType,
    /// The input, cut to at most [`LOADED_INPUT_BYTES`] bytes.
    pub static_input: Bytes,
    pub undecodable: bool,
    pub state: GeneratorState,
    pub public: PublicColumns,
    pub polling: Polling,
    /// The creation event. It is set only in the commit that stores it, and never loaded back, because its input can be
    /// large.
    pub new_creation: Option<Creation>,
    /// The decoded input. It is set only in a commit that changes it, and never loaded back.
    pub new_decoding: Option<Decoding>,
}

/// The generator's facts and working state, which clients do not see directly.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GeneratorState {
    pub event_id: EventId,
    pub owner: Address,
    pub block_number: BlockNumber,
    pub block_timestamp: Timestamp,
    /// What the handler's constant functions return, for a type whose orders depend on them.
    pub constants: Vec<B256>,
    pub authorisations: Authorisations,
    /// Set once the handler has said that it will never yield an order again.
    pub refusal: Option<FinalRefusal>,
    /// The limit that the creation event ran into.
    pub event_limit: Option<LimitHit>,
    /// The limit that the latest poll ran into.
    pub poll_limit: Option<LimitHit>,
    /// The owner's daily budget that this generator exceeds.
    pub owner_limit: Option<LimitHit>,
    pub over_chain_budget: bool,
    /// Whether the owner's orderbook history has been searched for this generator's orders.
    pub history_read: bool,
    /// Blocks whose scan for trades left the owner out, because the generator was not known to be active then.
    pub unscanned: Option<BlockRange>,
    /// The times in which the generator was being checked for obstacles.
    pub watched: Vec<WatchedSpan>,
    /// Whether the checks for obstacles keep failing, or cannot see the generator's funds.
    pub is_unchecked: bool,
    /// Whether a check has shown for certain what stands in the generator's way, if anything does.
    pub obstacles_are_known: bool,
    pub app_code: Option<String>,
    /// A contract that the generator's orders call before they trade, according to the orderbook.
    pub pre_hook: Option<Address>,

    pub schedule: DerivedSchedule,
    pub terms: OrderTerms,
    /// Whether every part of the schedule has been written.
    pub expanded: bool,
    /// Counts and sums over the parts that this generator holds.
    pub tally: Tally,
    pub last_events: LastEvents,
    /// The latest `validTo` of any part that this generator has held.
    pub latest_valid_to: Timestamp,
    /// Whether another generator of the same owner (a *twin*) yields some of the same UIDs.
    pub shares_orders: bool,
    /// The orders that this generator yields but a twin holds.
    pub twin_orders: TwinOrders,
    /// For a schedule that is too long to precompute, the closed windows for which no order is known.
    pub missed_windows: u64,
    /// Whether any obstacle is open.
    pub is_obstructed: bool,
    /// An obstacle is open that will not pass by itself.
    pub is_blocked: bool,

    /// Whether we saw the generator running with all of its past known, or saw it come back. Its end then gets an
    /// event.
    pub is_followed: bool,
    /// Whether the generator's current end has had its event, or needs none.
    pub end_is_announced: bool,
    /// When the event for its end began to wait for the outcome to be certain.
    pub awaits_outcome_since: Option<Timestamp>,

    pub due: DueWork,
    pub watch: Option<Watch>,
    /// The next read of the contract after this time must be stored, even if it finds nothing changed.
    pub check_after: Option<Timestamp>,
    /// Whether the owner's orderbook history is still to be searched.
    pub wants_history: bool,
}

/// A handler's `PollNever`.
#[derive(Clone, Debug, PartialEq)]
pub struct FinalRefusal {
    pub reason: String,
    pub block_number: BlockNumber,
    pub block_timestamp: Timestamp,
    /// Whether the generator was polled or created in this block or the one before, so that the time of the refusal is
    /// exact.
    pub was_watched: bool,
}

/// The columns whose change raises `updatedAtBlock`. So does a change of the summary or of the decoded input.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PublicColumns {
    pub resolved_owner: Option<Address>,
    pub owner_address_type: Option<AddressType>,
    pub order_status: GeneratorStatus,
    pub fill_status: Option<FillStatus>,
    pub all_candidates_known: bool,
    pub limit_hit: Option<LimitHit>,
    pub state: LifecycleState,
    pub state_is_estimate: bool,
    pub sell_token: Option<Address>,
    pub buy_token: Option<Address>,
    pub end: Option<End>,
    pub orders_held_by: Option<EventId>,
    pub updated_at_block: BlockNumber,
    pub revision: u64,
}

/// The public columns that only say when and how we last looked. They do not raise `updatedAtBlock`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Polling {
    pub last_check_block: Option<BlockNumber>,
    pub last_poll_result: Option<String>,
    pub next_check_block: Option<BlockNumber>,
    pub next_check_timestamp: Option<Timestamp>,
    pub consecutive_try_next_block: u32,
    pub history_backfilled: bool,
}

impl Generator {
    /// A new generator, with nothing derived yet.
    pub fn new(creation: &Creation) -> Self {
        let state = GeneratorState {
            event_id: creation.event_id.clone(),
            owner: creation.owner,
            block_number: creation.block_number,
            block_timestamp: creation.block_timestamp,
            event_limit: creation.event_limit,
            ..GeneratorState::default()
        };
        Self {
            handler: creation.handler,
            hash: creation.hash,
            merkle_root: creation.merkle_root,
            order_type: creation.order_type,
            static_input: Bytes(creation.static_input.0.slice(..creation.static_input.len().min(LOADED_INPUT_BYTES))),
            undecodable: false,
            state,
            public: PublicColumns { resolved_owner: Some(creation.owner), ..PublicColumns::default() },
            polling: Polling::default(),
            new_creation: Some(creation.clone()),
            new_decoding: None,
        }
    }

    pub fn id(&self) -> &EventId {
        &self.state.event_id
    }

    pub fn is_active(&self) -> bool {
        self.public.order_status == GeneratorStatus::Active
    }

    /// Whether the generator can still trade. Its status can stay active after its end, as a GoodAfterTime's always
    /// does.
    pub fn is_running(&self) -> bool {
        self.is_active() && self.public.end.is_none()
    }

    /// Forgets what was observed above `ancestor`, after a reorg.
    pub fn rewind_to(&mut self, ancestor: Block) {
        let Self { state, polling, .. } = self;
        if state.authorisations.periods.last().is_some_and(|last| last.last_block > ancestor.number) {
            // The lost read was worth storing, so the next one is too.
            state.check_after = Some(ancestor.timestamp);
        }
        state.authorisations.rewind_to(ancestor.number);
        cause::rewind_to(&mut state.watched, ancestor);
        state.refusal.take_if(|refusal| refusal.block_number > ancestor.number);
        state.check_after = state.check_after.map(|time| time.min(ancestor.timestamp));
        state.unscanned = state.unscanned.and_then(|owed| BlockRange::new(owed.first, owed.last.min(ancestor.number)));
        state.due.needs_schedule = true;
        if polling.last_check_block > Some(ancestor.number) {
            polling.last_check_block = Some(ancestor.number);
            (polling.next_check_block, polling.next_check_timestamp) = (None, None);
        }
    }

    /// The executed sell amount, buy amount and fee, for a type that shows them.
    pub fn totals(&self) -> Option<[U512; 3]> {
        let Tally { sold, bought, fees, .. } = self.state.tally;
        self.order_type.has_totals().then_some([sold, bought, fees])
    }

    pub fn additional_data(&self) -> Option<Map<String, Value>> {
        let named = ["executedSellAmount", "executedBuyAmount", "executedFee"].into_iter().zip(self.totals()?);
        Some(named.map(|(name, total)| (name.into(), total.to_string().into())).collect())
    }
}

impl GeneratorState {
    pub fn parent_of(&self, valid_to: Timestamp) -> Parent {
        // An order that is shared, or that opened before this creation, can have traded for an older generator.
        let opened_earlier = self.schedule.cadence.map_or(valid_to, |it| it.opening(valid_to)) < self.block_timestamp;
        let cut = self.schedule.cut(valid_to);
        Parent {
            trades_since: if self.shares_orders || opened_earlier { BlockNumber(0) } else { self.block_number },
            number: self.schedule.number_of(valid_to).or_else(|| self.terms.number_of(valid_to)),
            cut,
            cut_is_estimate: match cut {
                Some(cut) if cut.cause == UnauthorisedCause::Restarted && self.start_is_estimate() => true,
                Some(cut) => !self.authorisations.was_surely_within(cut, valid_to),
                None => self.only_a_shared_order_shows_life_at(valid_to),
            },
            lacks_trades: self.unscanned.is_some(),
        }
    }

    /// Whether the generator was found removed, and all that shows it to have lasted until `time` may be its twin's doing.
    fn only_a_shared_order_shows_life_at(&self, time: Timestamp) -> bool {
        let is_undated = |ending: UnauthorisedPeriod| ending.after.next() < ending.by;
        self.shares_orders
            && self.schedule.ending().is_some_and(is_undated)
            && self.authorisations.authorised_at() < Some(time)
    }

    /// Keeps the app code and the pre-hook of one order, which we take to be the same for all of the generator's
    /// orders.
    pub fn note_details(&mut self, details: &Details) {
        self.pre_hook = details.pre_hook.or(self.pre_hook);
        if !details.app_code.is_empty() {
            self.app_code.get_or_insert_with(|| details.app_code.to_string());
        }
    }

    /// Asks for a read of the contract after `time`, unless there has already been one.
    pub fn check_again_after(&mut self, time: Timestamp) {
        if self.authorisations.periods.last().is_some_and(|last| last.last_at <= time) {
            self.check_after = self.check_after.max(Some(time));
        }
    }

    /// The block at which the generator was found removed, if it has not come back.
    pub fn removed_block(&self) -> Option<BlockNumber> {
        self.authorisations.periods.last().filter(|last| !last.authorised).map(|last| last.first_block)
    }

    /// The newest block that any of its observations rests on. A reorg below that block must rewind them.
    pub fn last_block(&self) -> BlockNumber {
        let observed = [
            self.authorisations.periods.last().map(|last| last.last_block),
            self.watched.last().map(|span| span.last_block),
            self.refusal.as_ref().map(|refusal| refusal.block_number),
            self.unscanned.map(|range| range.last),
        ];
        observed.into_iter().flatten().max().unwrap_or(self.block_number)
    }
}

impl GeneratorState {
    pub fn has_due_work(&self) -> bool {
        let due = &self.due;
        due.needs_schedule
            || due.needs_recount
            || due.revisit.is_some()
            || due.written_parts < self.schedule.total_parts()
    }
}
