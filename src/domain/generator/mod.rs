//! A generator's record, its status, and how good its hold on an order is.

pub mod budgets;
pub mod goal;
pub mod history;
pub mod lifecycle;
pub mod merkle;
pub mod order_types;
pub mod plan;
pub mod poll;
pub mod summary;
pub mod tally;

use alloy::primitives::{Address, B256, Bytes, U256, U512};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    chain::blocks::BlockRange,
    facts::AddressType,
    generator::{
        goal::Goal,
        history::{History, Lapse, LapseCause},
        lifecycle::LifecycleState,
        order_types::OrderType,
        plan::{LARGE_INPUT_BYTES, LimitHit},
        tally::Tally,
    },
    ids::{Amount, BlockNumber, EventId, OrderUid, Timestamp},
    part::{Parent, cause::WatchedSpan, order::Cadence},
};

/// A record holds this much of the input, which is enough to tell that it is large.
pub const INPUT_AT_HAND: usize = LARGE_INPUT_BYTES + 1;

#[derive(Clone, Debug, PartialEq)]
pub struct Generator {
    pub handler: Address,
    pub hash: B256,
    pub merkle_root: Option<B256>,
    pub order_type: OrderType,
    /// At most [`INPUT_AT_HAND`] bytes.
    pub static_input: Bytes,
    pub undecodable: bool,
    pub state: GeneratorState,
    pub public: PublicColumns,
    pub polling: Polling,
}

/// What is known of a generator, and what follows from it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GeneratorState {
    pub event_id: EventId,
    pub owner: Address,
    pub block_number: BlockNumber,
    pub block_timestamp: Timestamp,
    pub constants: Vec<B256>,
    pub event_limit: Option<LimitHit>,
    pub history: History,
    /// A read of the contract after this time is news, even if it finds nothing changed.
    pub check_after: Option<Timestamp>,
    pub never_block: Option<BlockNumber>,
    pub never_reason: Option<String>,
    pub poll_limit: Option<LimitHit>,
    pub owner_limit: Option<LimitHit>,
    pub over_chain_budget: bool,
    pub history_read: bool,
    /// Blocks in which its owner's trades were passed over, since it was not known to be alive then.
    pub unscanned: Option<BlockRange>,
    /// Another generator of its owner yields some of the same UIDs.
    pub shares_orders: bool,
    pub outline: Outline,
    /// Parts are written in slices. This is how far that has got, and whether it has been through all of them.
    pub written_parts: u32,
    pub expanded: bool,
    pub revisit: Option<Revisit>,
    /// Its parts and trades show its resolved owner, which has changed, so the revisit is to stamp them all.
    pub restamps_parts: bool,
    pub tally: Tally,
    pub watch: Option<Watch>,
    pub wants_history: bool,
    /// When it was looked at for obstacles, whether one is open, and whether one other than a condition is.
    pub watched: Vec<WatchedSpan>,
    pub is_obstructed: bool,
    pub is_blocked: bool,
    /// Its checks for obstacles keep failing.
    pub is_unchecked: bool,
    /// A contract that its orders call before they trade, by the orderbook's word.
    pub pre_hook: Option<Address>,
    /// `None` for one that a migration has left to be gone over.
    pub goal: Option<Goal>,
    pub app_code: Option<String>,
    pub last_part_filled_at: Option<Timestamp>,
    /// A reorg may have undone that trade, so this only bounds an estimate.
    pub last_traded_at: Option<Timestamp>,
    /// It was seen to come back, or active with all of its past known, so its end is news.
    pub is_followed: bool,
}

/// Which orders a generator yields and when it was authorised, as derived from its input and its history.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outline {
    pub polled: bool,
    pub needs_history: bool,
    pub plan_limit: Option<LimitHit>,
    pub wanted_parts: u32,
    /// The start in force, for one that takes it from the cabinet.
    pub start: Option<Amount>,
    pub cadence: Option<Cadence>,
    /// The last is that of the start in force, unless the contract refuses that one.
    pub segments: Vec<Segment>,
    pub lapses: Vec<Lapse>,
    /// When the last window under the start in force closes.
    pub last_valid_to: Timestamp,
    /// None of its orders can trade later than this, under any start.
    pub alive_until: Timestamp,
}

/// The precomputed orders under one start time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segment {
    pub first_valid_to: Timestamp,
    pub count: u32,
    pub inferred: bool,
    /// Set once another start has taken over.
    pub superseded: Option<Lapse>,
}

/// The stored parts that are still to be derived again, in the order of `validTo` and UID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revisit {
    pub from_valid_to: Timestamp,
    pub after_uid: OrderUid,
    pub to_valid_to: Timestamp,
}

/// How soon the contract is to be asked whether a generator is authorised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Watch {
    /// It never was.
    First,
    Often,
    /// Its owner could create it again without an event.
    Removed,
    /// Its owner could restart it without an event. These are many, so they must not hold the removed ones up.
    Finished,
}

/// With the totals, the columns whose change raises `updatedAtBlock`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PublicColumns {
    pub resolved_owner: Option<Address>,
    pub owner_address_type: Option<AddressType>,
    pub order_status: GeneratorStatus,
    pub fill_status: Option<FillStatus>,
    pub all_candidates_known: bool,
    pub limit_hit: Option<LimitHit>,
    pub state: LifecycleState,
    pub sell_token: Option<Address>,
    pub buy_token: Option<Address>,
    pub ended_at: Option<Timestamp>,
    pub updated_at_block: BlockNumber,
    pub revision: u64,
}

/// The public columns that only say when and how we last looked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Polling {
    pub last_check_block: Option<BlockNumber>,
    pub last_poll_result: Option<String>,
    pub next_check_block: Option<BlockNumber>,
    pub next_check_timestamp: Option<Timestamp>,
    pub consecutive_try_next_block: u32,
    pub history_backfilled: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum GeneratorStatus {
    #[default]
    Active,
    Cancelled,
    Completed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FillStatus {
    None,
    Partial,
    Full,
}

impl Outline {
    pub fn total_parts(&self) -> u32 {
        self.segments.iter().fold(0, |total, segment| total.saturating_add(segment.count))
    }

    /// The contract would refuse it as it stands, or could not decode it.
    pub fn is_refused(&self) -> bool {
        !self.polled && self.segments.last().is_none_or(|last| last.superseded.is_some())
    }

    /// The lapse that it has not come back from.
    pub fn ending(&self) -> Option<Lapse> {
        self.lapses.last().copied().filter(|lapse| lapse.until.is_none())
    }

    /// The cadence, if its orders can tell of a start time.
    pub fn movable_cadence(&self) -> Option<Cadence> {
        self.cadence.filter(|_| self.start.is_some())
    }

    /// The `validTo` of each precomputed order, from the one at `place` on.
    pub fn closings(&self, mut place: u32) -> impl Iterator<Item = Timestamp> {
        self.segments.iter().flat_map(move |segment| {
            let (skipped, first) = (place.min(segment.count), segment.first_valid_to);
            place -= skipped;
            (skipped..segment.count).map(move |index| self.cadence.map_or(first, |cadence| cadence.after(first, index)))
        })
    }

    pub fn segment_of(&self, valid_to: Timestamp) -> Option<&Segment> {
        self.segments.iter().rev().find(|segment| self.index_in(segment, valid_to).is_some())
    }

    fn index_in(&self, segment: &Segment, valid_to: Timestamp) -> Option<u32> {
        match self.cadence {
            Some(cadence) => Cadence { count: segment.count, ..cadence }.index(segment.first_valid_to, valid_to),
            None => (segment.first_valid_to == valid_to).then_some(0),
        }
    }

    /// From 1, and counted on through restarts.
    fn number_of(&self, valid_to: Timestamp) -> Option<u32> {
        self.segments.iter().enumerate().rev().find_map(|(place, segment)| {
            let first = self.index_in(segment, valid_to)? + 1;
            Some(self.segments[..place].iter().fold(first, |number, earlier| number.saturating_add(earlier.count)))
        })
    }

    fn cut(&self, valid_to: Timestamp) -> Option<Lapse> {
        let restart = self.segment_of(valid_to).and_then(|segment| segment.superseded);
        self.lapses.iter().copied().chain(restart).filter(|lapse| lapse.cuts(valid_to)).min_by_key(|lapse| lapse.by)
    }
}

impl GeneratorState {
    pub fn parent_of(&self, valid_to: Timestamp) -> Parent {
        Parent {
            created_in: self.block_number,
            cut: self.outline.cut(valid_to),
            lacks_trades: self.unscanned.is_some(),
        }
    }

    pub fn number_of(&self, valid_to: Timestamp) -> Option<u32> {
        self.outline.number_of(valid_to).or_else(|| self.goal?.number_of(valid_to))
    }

    /// A UID holds no salt, so several generators can yield one order. The greatest of these gets it: one that surely
    /// yields it, then one that existed in time, then one still authorised, then the newest.
    pub fn hold_on(&self, valid_to: Timestamp) -> (bool, bool, bool, &EventId) {
        let sure = self.outline.polled || self.outline.segment_of(valid_to).is_some_and(|segment| !segment.inferred);
        (sure, self.block_timestamp <= valid_to, self.outline.cut(valid_to).is_none(), &self.event_id)
    }

    pub fn has_parts_to_sweep(&self) -> bool {
        self.written_parts < self.outline.total_parts() || self.revisit.is_some()
    }

    /// Adds to the parts that are to be derived again.
    pub fn revisit_between(&mut self, from_valid_to: Timestamp, to_valid_to: Timestamp) {
        let wanted = Revisit { from_valid_to, after_uid: OrderUid::default(), to_valid_to };
        let owed = self.revisit.unwrap_or(wanted);
        self.revisit = Some(Revisit { to_valid_to: to_valid_to.max(owed.to_valid_to), ..wanted.min(owed) });
    }

    pub fn check_again_after(&mut self, time: Timestamp) {
        if self.history.stretches.last().is_some_and(|last| last.last_at <= time) {
            self.check_after = self.check_after.max(Some(time));
        }
    }

    /// The block at which it was found removed, if it has not come back.
    pub fn removed_block(&self) -> Option<BlockNumber> {
        self.history.stretches.last().filter(|last| !last.authorised).map(|last| last.first_block)
    }

    /// The newest block that anything in here rests on.
    pub fn last_block(&self) -> BlockNumber {
        let read = self.history.stretches.last().map(|last| last.last_block);
        let read = read.max(self.watched.last().map(|span| span.last_block));
        read.max(self.never_block).max(self.unscanned.map(|range| range.last)).unwrap_or(self.block_number)
    }

    /// Whether it may have run under a start that neither a read nor its creation time gives.
    pub fn start_is_in_doubt(&self) -> bool {
        let Some(cadence) = self.outline.movable_cadence() else { return false };
        let from_creation = |time| cadence.index(self.block_timestamp, time).is_some();
        match self.history.starts_read().next() {
            Some(first) => first.0 != U256::from(self.block_timestamp.0),
            None => {
                self.outline.ending().is_some()
                    && !self.history.sightings.iter().any(|seen| from_creation(seen.first_at))
            }
        }
    }

    /// The status and, unless it is `Active`, the `lastPollResult` that explains it.
    pub fn status(&self) -> (GeneratorStatus, Option<String>) {
        use GeneratorStatus::{Active, Cancelled, Completed};
        let (polled, last_valid_to, tally) = (self.outline.polled, self.outline.last_valid_to, &self.tally);
        let (ending, total_parts) = (self.outline.ending(), u64::from(self.outline.total_parts()));
        let scheduled = last_valid_to != Timestamp::NEVER && (polled || total_parts > 0);
        let authorised_at = ending.map(|ending| ending.after).or(self.history.authorised_at());
        // One that lost its later parts to a new creation has not seen them through.
        let holds_all = ending.is_none() || tally.order_count >= total_parts;
        let all_settled = tally.order_count > 0 && tally.settled_count == tally.order_count;
        let (status, why) = if let Some(reason) = &self.never_reason {
            (Completed, format!("pollNever:{reason}"))
        } else if !polled && self.expanded && holds_all && all_settled {
            (Completed, "precompute:allTerminal".into())
        } else if scheduled && authorised_at.is_some_and(|time| time > last_valid_to) {
            (Completed, "precompute:lastWindowClosed".into())
        } else if let Some(ending) = ending {
            let why = match ending.cause {
                LapseCause::Removed if polled => "cancelled:SingleOrderNotAuthed",
                LapseCause::Removed => "cancelled:removeMapping",
                LapseCause::CreatedAgain | LapseCause::Restarted => "cancelled:createdAgain",
                LapseCause::RootReplaced => "cancelled:rootReplaced",
            };
            (Cancelled, why.into())
        } else {
            return (Active, None);
        };
        (status, Some(why))
    }

    fn fill_status(&self) -> Option<FillStatus> {
        let (total_parts, fulfilled) = (self.outline.total_parts(), self.tally.fulfilled_count);
        if self.outline.polled {
            None
        } else if total_parts > 0 && fulfilled >= total_parts.into() {
            Some(FillStatus::Full)
        } else if !self.tally.sold.is_zero() || fulfilled > 0 {
            Some(FillStatus::Partial)
        } else {
            Some(FillStatus::None)
        }
    }

    fn next_watch(&self, status: GeneratorStatus) -> Option<Watch> {
        let can_return = match self.outline.ending().map(|ending| ending.cause) {
            _ if self.never_reason.is_some() || self.history.replaced_at.is_some() => false,
            Some(cause) => cause == LapseCause::Removed,
            None => self.outline.start.is_some(),
        };
        match status == GeneratorStatus::Active {
            false if !can_return => None,
            _ if self.history.stretches.is_empty() => Some(Watch::First),
            false if self.check_after.is_none() && status == GeneratorStatus::Cancelled => Some(Watch::Removed),
            false if self.check_after.is_none() => Some(Watch::Finished),
            _ => Some(Watch::Often),
        }
    }
}

impl Generator {
    pub fn is_active(&self) -> bool {
        self.public.order_status == GeneratorStatus::Active
    }

    /// The executed sell amount, buy amount and fee, for a type that shows them.
    pub fn totals(&self) -> Option<[U512; 3]> {
        let Tally { sold, bought, fees, .. } = self.state.tally;
        self.order_type.has_totals().then_some([sold, bought, fees])
    }

    /// The columns that follow from its status and its obstacles. `now` is the chain's time.
    pub fn derive_lifecycle(&mut self, now: Timestamp) {
        let (status, goal) = (self.public.order_status, self.state.goal.unwrap_or_default());
        self.public = PublicColumns {
            state: self.state.lifecycle(status, now),
            sell_token: goal.sell_token,
            buy_token: goal.buy_token,
            ended_at: self.state.ended_at(status, self.public.ended_at.unwrap_or(now), now),
            ..self.public
        };
    }

    pub fn additional_data(&self) -> Option<Map<String, Value>> {
        let named = ["executedSellAmount", "executedBuyAmount", "executedFee"].into_iter().zip(self.totals()?);
        Some(named.map(|(name, total)| (name.into(), total.to_string().into())).collect())
    }

    /// Brings the public columns, and the work that it is owed, in line with its state.
    pub fn derive(&mut self) {
        let ((order_status, why), state) = (self.state.status(), &mut self.state);
        if why.is_some() || self.public.order_status != GeneratorStatus::Active {
            self.polling.last_poll_result = why;
        }
        let unchecked = (state.is_unchecked && order_status == GeneratorStatus::Active).then_some(LimitHit::Unchecked);
        self.public = PublicColumns {
            order_status,
            fill_status: state.fill_status().filter(|_| !self.undecodable || self.order_type.has_totals()),
            all_candidates_known: !self.undecodable && !state.outline.polled && state.expanded,
            limit_hit: state.poll_limit.or(state.outline.plan_limit).or(state.event_limit).or(unchecked),
            ..self.public
        };
        self.polling.history_backfilled = state.history_read || !state.outline.needs_history;
        state.watch = state.next_watch(order_status);
        // An answer by UID is cheaper than the owner's history, and may settle the doubt.
        let doubt_remains = state.start_is_in_doubt() && state.expanded && state.tally.unasked_count == 0;
        state.wants_history = !state.history_read && (state.outline.needs_history || doubt_remains);
    }
}

#[cfg(test)]
mod tests {
    use super::{GeneratorStatus::*, *};
    use crate::domain::facts::Authorisation;

    /// Two parts, the last of which closes at 500.
    fn seen(reads: &[(u64, bool)], order_count: u64, settled_count: u64) -> GeneratorStatus {
        let mut state = GeneratorState { expanded: true, ..GeneratorState::default() };
        for &(time, authorised) in reads {
            let (block_number, block_timestamp) = (BlockNumber(time), Timestamp(time));
            let event_id = EventId::default();
            state.history.record(&Authorisation { event_id, authorised, cabinet: None, block_number, block_timestamp });
        }
        state.outline = Outline {
            segments: vec![Segment { first_valid_to: Timestamp(400), count: 2, inferred: false, superseded: None }],
            last_valid_to: Timestamp(500),
            lapses: state.history.lapses(Timestamp(0)),
            ..Outline::default()
        };
        state.tally = Tally { order_count, settled_count, ..Tally::default() };
        state.status().0
    }

    #[test]
    fn a_closed_schedule_completes_only_once_it_is_seen_authorised() {
        assert_eq!([seen(&[(500, true)], 2, 0), seen(&[(501, true)], 2, 0)], [Active, Completed]);
        let removed = [(400, true), (900, false)];
        assert_eq!(
            [seen(&removed, 2, 0), seen(&removed, 1, 1), seen(&removed, 2, 2)],
            [Cancelled, Cancelled, Completed]
        );
    }
}
