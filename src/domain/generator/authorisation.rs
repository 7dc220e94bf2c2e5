//! When a generator was authorised, and under which start time.
//!
//! `remove` emits no event, and neither does a creation with `dispatch` off. So a generator can end, return and restart
//! without any log, and we piece its history together from reads of the contract and from its orders.

use alloy::primitives::{B256, U256};

use super::facts::{Authorisation, RootSet};
use crate::domain::{
    ids::{Amount, BlockNumber, EventId, Timestamp},
    order::Cadence,
    unauthorised::{UnauthorisedCause, UnauthorisedPeriod},
};

/// An owner can change an order in every block. Only this many of the latest changes are remembered.
const MOST_CHANGES: usize = 64;
/// Reads are stored sparingly, so this many reach back beyond any usual reorg.
const MOST_EARLIER_READS: usize = 8;

/// Consecutive reads of the contract that all gave the same result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AuthorisationPeriod {
    pub authorised: bool,
    /// The start time in the cabinet (ComposableCoW's storage for each order), for a generator that takes its start
    /// from there.
    pub start: Option<Amount>,
    pub first_block: BlockNumber,
    pub first_at: Timestamp,
    pub last_block: BlockNumber,
    pub last_at: Timestamp,
}

impl AuthorisationPeriod {
    fn of(read: &Authorisation) -> Self {
        let Authorisation { authorised, cabinet: start, block_number: block, block_timestamp: time, .. } = *read;
        Self { authorised, start, first_block: block, first_at: time, last_block: block, last_at: time }
    }

    pub fn agrees_with(&self, read: &Authorisation) -> bool {
        self.authorised == read.authorised && (read.cabinet.is_none() || self.start == read.cabinet)
    }
}

/// The block and the time of one read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReadAt {
    pub block_number: BlockNumber,
    pub block_timestamp: Timestamp,
}

/// A run of posted or filled orders, given as the times at which the first and the last of them opened.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ObservedOrders {
    pub first_at: Timestamp,
    pub last_at: Timestamp,
}

impl ObservedOrders {
    fn spans(&self, change: Timestamp) -> bool {
        self.first_at < change && change <= self.last_at
    }
}

/// A start time, and the span in which it is known to have been in force.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Start {
    pub time: U256,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
    /// True if no read gave this start. It is then inferred from orders, by assuming that the earliest one was the
    /// first part.
    pub inferred: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Authorisations {
    pub periods: Vec<AuthorisationPeriod>,
    /// The latest reads that lie inside a period. A reorg that takes the period's last read falls back on them.
    pub earlier_reads: Vec<ReadAt>,
    pub observed_orders: Vec<ObservedOrders>,
    /// For a Merkle leaf, the periods in which its owner had set another root.
    pub other_root_periods: Vec<UnauthorisedPeriod>,
    /// When an event created the same order again. From then on, the contract's state describes the newer generator.
    pub replaced_at: Option<Timestamp>,
}

impl Authorisations {
    /// Records a read of the contract.
    pub fn record(&mut self, read: &Authorisation) {
        let Authorisation { block_number, block_timestamp, .. } = *read;
        match self.periods.last_mut() {
            Some(last) if block_number < last.last_block => self.record_older(read),
            Some(last) if last.agrees_with(read) => {
                if last.first_block < last.last_block && last.last_block < block_number {
                    self.earlier_reads.push(ReadAt { block_number: last.last_block, block_timestamp: last.last_at });
                    keep_latest(&mut self.earlier_reads, MOST_EARLIER_READS);
                }
                (last.last_block, last.last_at) = (block_number, block_timestamp);
            }
            _ => self.periods.push(AuthorisationPeriod::of(read)),
        }
        keep_latest(&mut self.periods, MOST_CHANGES);
    }

    /// An older read counts only if it lies between the last two periods, where it narrows down the last change.
    fn record_older(&mut self, read: &Authorisation) {
        let Some((last, earlier)) = self.periods.split_last_mut() else { return };
        let (block, time, place) = (read.block_number, read.block_timestamp, earlier.len());
        match earlier.last_mut() {
            _ if block >= last.first_block => {}
            Some(previous) if block <= previous.last_block => {}
            _ if last.agrees_with(read) => (last.first_block, last.first_at) = (block, time),
            Some(previous) if previous.agrees_with(read) => (previous.last_block, previous.last_at) = (block, time),
            _ => self.periods.insert(place, AuthorisationPeriod::of(read)),
        }
    }

    /// Forgets the reads above `ancestor`. They say nothing of the fork, since the lost branch may have changed the order.
    pub fn rewind_to(&mut self, ancestor: BlockNumber) {
        self.periods.retain(|period| period.first_block <= ancestor);
        self.earlier_reads.retain(|read| read.block_number <= ancestor);
        if let Some(last) = self.periods.last_mut().filter(|last| last.last_block > ancestor) {
            let inside = self.earlier_reads.pop_if(|read| read.block_number > last.first_block);
            (last.last_block, last.last_at) =
                inside.map_or((last.first_block, last.first_at), |read| (read.block_number, read.block_timestamp));
        }
    }

    /// Records an order that opened at `time` and was posted or filled. With a `cadence`, orders join the same run only
    /// if one start time can yield them all.
    pub fn observe_order(&mut self, time: Timestamp, cadence: Option<Cadence>) {
        let changes = Vec::from_iter(self.changes());
        let widened = |seen: &ObservedOrders| ObservedOrders {
            first_at: seen.first_at.min(time),
            last_at: seen.last_at.max(time),
        };
        let takes = |seen: &&mut ObservedOrders| {
            let wider @ ObservedOrders { first_at, last_at } = widened(seen);
            let in_step = |cadence: Cadence| [time, last_at].iter().all(|at| cadence.index(first_at, *at).is_some());
            cadence.is_none_or(in_step) && !changes.iter().any(|change| wider.spans(*change))
        };
        match self.observed_orders.iter_mut().find(takes) {
            Some(seen) => *seen = widened(seen),
            None => self.observed_orders.push(ObservedOrders { first_at: time, last_at: time }),
        }
        self.observed_orders.sort_by_key(|seen| seen.first_at);
        keep_latest(&mut self.observed_orders, MOST_CHANGES);
    }

    /// The times at which a removal, a new start or a new creation took effect. Orders on either side of one must not
    /// be in the same run.
    fn changes(&self) -> impl Iterator<Item = Timestamp> {
        let earlier_reads = [Timestamp(0)].into_iter().chain(self.periods.iter().map(|period| period.last_at));
        let read = self.periods.iter().zip(earlier_reads).filter_map(|(period, earlier_read)| match period.start {
            _ if !period.authorised => Some(period.first_at.next()),
            start => Some(Timestamp(start?.0.saturating_to()).max(earlier_read.next())),
        });
        read.chain(self.replaced_at.map(Timestamp::next))
    }

    /// Whether a read has shown a change in the middle of what was taken for one run of orders.
    pub fn has_observed_orders_to_split(&self) -> bool {
        self.changes().any(|change| self.observed_orders.iter().any(|seen| seen.spans(change)))
    }

    /// Works out when a Merkle leaf was under another root than its `own`. `roots` are all that its owner has set, in
    /// order.
    pub fn follow_roots<'a>(&mut self, leaf: &EventId, own: B256, roots: impl IntoIterator<Item = &'a RootSet>) {
        self.other_root_periods.clear();
        for RootSet { root, block_timestamp: by, .. } in roots.into_iter().filter(|set| set.event_id > *leaf) {
            match self.other_root_periods.last_mut().filter(|unauthorised| unauthorised.until.is_none()) {
                Some(open) if *root == own => open.until = Some(*by),
                None if *root != own => self.other_root_periods.push(UnauthorisedPeriod {
                    cause: UnauthorisedCause::RootReplaced,
                    after: by.previous(),
                    by: *by,
                    until: None,
                }),
                _ => {}
            }
        }
        keep_latest(&mut self.other_root_periods, MOST_CHANGES);
    }

    /// The periods that describe this generator, and not a later creation of the same order.
    fn own_periods(&self) -> impl Iterator<Item = AuthorisationPeriod> + Clone {
        let end = self.replaced_at.unwrap_or(Timestamp(u64::MAX));
        let own = self.periods.iter().filter(move |period| period.first_at < end);
        own.map(move |period| AuthorisationPeriod { last_at: period.last_at.min(end.previous()), ..*period })
    }

    /// The time of the latest read that found the generator authorised.
    pub fn authorised_at(&self) -> Option<Timestamp> {
        self.own_periods().filter(|period| period.authorised).map(|period| period.last_at).last()
    }

    /// Whether the removal was seen exactly, because the generator was also read in the block before it.
    pub fn saw_removal(&self) -> bool {
        let reads = Vec::from_iter(self.own_periods());
        matches!(reads[..], [.., before, gone] if !gone.authorised && before.last_block.plus(1) == gone.first_block)
    }

    /// The block of the latest read that found it authorised. A period that continues past a later creation does not
    /// count.
    pub fn authorised_in(&self) -> Option<BlockNumber> {
        let is_own = |period: &&AuthorisationPeriod| self.replaced_at.is_none_or(|end| period.last_at < end);
        self.periods.iter().filter(is_own).rfind(|period| period.authorised).map(|period| period.last_block)
    }

    /// Whether `time` certainly lies in a period without authorisation. Its beginning and its end can both be guesses.
    pub fn was_surely_within(&self, period: UnauthorisedPeriod, time: Timestamp) -> bool {
        let was_read_later = |until: Timestamp| {
            let nexts = self.own_periods().skip(1);
            self.own_periods().zip(nexts).filter(|(gone, _)| gone.first_at == period.by).any(|(gone, back)| {
                time <= gone.last_at || back.first_at == until && gone.last_block.plus(1) == back.first_block
            })
        };
        period.by <= time && (period.cause != UnauthorisedCause::Removed || period.until.is_none_or(was_read_later))
    }

    /// Whether the reads show the generator removed both before this block and at its end.
    pub fn was_read_removed_in(&self, block: BlockNumber) -> bool {
        let until = self.periods.iter().skip(1).map(|next| Some(next.first_block)).chain([None]);
        let mut removals = self.periods.iter().zip(until).filter(|(period, _)| !period.authorised);
        removals.any(|(gone, until)| gone.first_block < block && (until.is_none() || block <= gone.last_block))
    }

    pub fn starts_read(&self) -> impl Iterator<Item = Amount> {
        self.own_periods().filter_map(|period| period.start)
    }

    /// The time of the latest read that found this start.
    pub fn start_last_read_at(&self, start: Timestamp) -> Option<Timestamp> {
        let found = self.own_periods().filter(|period| period.start.is_some_and(|read| read.0 == start.0));
        found.map(|period| period.last_at).last()
    }

    /// The periods without authorisation, in order of time. Only the last can have no end.
    pub fn unauthorised_periods(&self, created_at: Timestamp) -> Vec<UnauthorisedPeriod> {
        let mut unauthorised_periods = self.other_root_periods.clone();
        let nexts = self.own_periods().skip(1).map(Some).chain([None]);
        for (gone, next) in self.own_periods().zip(nexts).filter(|(period, _)| !period.authorised) {
            // A change of root already explains this read, and its event gives a more exact time.
            if self.other_root_periods.iter().any(|unauthorised| unauthorised.cuts(gone.first_at)) {
                continue;
            }
            let returned = self.observed_times().filter(|time| *time > gone.last_at);
            let until = next.map(|next| returned.fold(next.first_at, Timestamp::min));
            unauthorised_periods.push(self.unauthorised(
                UnauthorisedCause::Removed,
                created_at,
                (gone.first_at, Some(gone.first_block)),
                until,
            ));
        }
        if let Some(by) = self.replaced_at {
            unauthorised_periods
                .iter_mut()
                .for_each(|unauthorised| unauthorised.until = unauthorised.until.filter(|until| *until < by));
            unauthorised_periods.push(self.unauthorised(UnauthorisedCause::CreatedAgain, created_at, (by, None), None));
        }
        unauthorised_periods.sort_by_key(|unauthorised| unauthorised.by);
        let last = unauthorised_periods.iter().position(|unauthorised| unauthorised.until.is_none());
        unauthorised_periods.truncate(last.map_or(usize::MAX, |last| last + 1));
        unauthorised_periods
    }

    /// When the latest order that was posted or filled opened, or zero if there is none.
    pub fn last_order_at(&self) -> Timestamp {
        self.observed_times().max().unwrap_or_default()
    }

    fn observed_times(&self) -> impl Iterator<Item = Timestamp> {
        self.observed_orders.iter().flat_map(|seen| [seen.first_at, seen.last_at])
    }

    /// Builds the period for a loss of authorisation that was found at `by`. It is assumed to begin just after the last
    /// sign of life. If the block before `found_in` was read too, the time is exact.
    fn unauthorised(
        &self,
        cause: UnauthorisedCause,
        created_at: Timestamp,
        (by, found_in): (Timestamp, Option<BlockNumber>),
        until: Option<Timestamp>,
    ) -> UnauthorisedPeriod {
        if self.own_periods().any(|read| read.authorised && Some(read.last_block.plus(1)) == found_in) {
            return UnauthorisedPeriod { cause, after: by.previous(), by, until };
        }
        let reads = self.own_periods().filter(|period| period.authorised && period.first_at <= by);
        // An order that opens as the generator is created again is the new one's.
        let is_a_sign = |time: &Timestamp| match cause {
            UnauthorisedCause::CreatedAgain => *time < by,
            _ => *time <= by || until.is_none(),
        };
        let orders = self.observed_times().filter(is_a_sign);
        let last_sign = reads.map(|period| period.last_at).chain(orders).fold(created_at, Timestamp::max);
        UnauthorisedPeriod { cause, after: last_sign.min(by.previous()), by, until }
    }

    /// The start times that reads or orders give evidence of, ending with the one in force. Without a `cadence`, only
    /// reads count.
    pub fn starts(&self, created_at: Timestamp, cadence: Option<Cadence>) -> Vec<Start> {
        let mut starts = Vec::new();
        let nexts = self.own_periods().skip(1).map(Some).chain([None]);
        for (read, next) in self.own_periods().zip(nexts) {
            // Nothing changes between two blocks, so if the next block was read, this start held until just before it.
            let next = next.filter(|next| next.first_block == read.last_block.plus(1));
            let last_seen = next.map_or(read.last_at, |next| next.first_at.previous().max(read.last_at));
            if let Some(Amount(time)) = read.start {
                note(&mut starts, Start { time, first_seen: read.first_at, last_seen, inferred: false });
            }
        }
        // A new start can be a whole number of intervals after the old one. An order that both yield counts for the
        // later.
        let read = starts.clone();
        let own_orders =
            self.observed_orders.iter().filter(|seen| self.replaced_at.is_none_or(|end| seen.first_at <= end));
        for (seen, cadence) in own_orders.filter_map(|seen| Some((seen, cadence?))) {
            let mut first_seen = seen.first_at;
            while first_seen <= seen.last_at {
                let known = read.iter().rev().chain(starts.iter().rev());
                let known = known.map(|start| (Timestamp(start.time.saturating_to()), start.inferred));
                // The creation time is a possible start only for orders that opened before any start was read.
                let creation = read.iter().all(|start| first_seen < start.first_seen).then_some((created_at, false));
                let (time, inferred) = (known.chain(creation))
                    .filter(|(time, _)| cadence.index(*time, first_seen).is_some())
                    .min_by_key(|(_, inferred)| *inferred)
                    .unwrap_or((first_seen, true));
                let last_seen = seen.last_at.min(cadence.last_opening(time));
                note(&mut starts, Start { time: U256::from(time.0), first_seen, last_seen, inferred });
                first_seen = if last_seen < seen.last_at { seen.last_at } else { last_seen.next() };
            }
        }
        // The sort is stable, so of two reads in one second the later stays last.
        starts.sort_by_key(|start| (start.last_seen, self.starts_read().any(|read| read.0 == start.time)));
        starts
    }
}

fn note(starts: &mut Vec<Start>, seen: Start) {
    let known = starts.iter().position(|start| start.time == seen.time).map_or(seen, |place| starts.remove(place));
    starts.push(Start {
        first_seen: known.first_seen.min(seen.first_seen),
        last_seen: known.last_seen.max(seen.last_seen),
        ..known
    });
}

fn keep_latest<T>(items: &mut Vec<T>, most: usize) {
    items.drain(..items.len().saturating_sub(most));
}

#[cfg(test)]
mod tests {
    use super::*;

    const CREATED: Timestamp = Timestamp(100);
    const CADENCE: Option<Cadence> = Some(Cadence { interval_seconds: 100, open_seconds: 99, count: 4 });

    /// Each read is its time, and the start that it found or `None` for a removal.
    fn authorisations(reads: &[(u64, Option<u64>)], orders: &[u64]) -> Authorisations {
        let mut authorisations = Authorisations::default();
        for &(time, start) in reads {
            authorisations.record(&Authorisation {
                event_id: EventId::default(),
                authorised: start.is_some(),
                cabinet: start.map(|start| Amount(U256::from(start))),
                block_number: BlockNumber(time),
                block_timestamp: Timestamp(time),
            });
        }
        orders.iter().for_each(|time| authorisations.observe_order(Timestamp(*time), CADENCE));
        authorisations
    }

    fn cut(authorisations: &Authorisations, closings: [u64; 3]) -> [bool; 3] {
        closings.map(|valid_to| {
            authorisations
                .unauthorised_periods(CREATED)
                .iter()
                .any(|unauthorised| unauthorised.cuts(Timestamp(valid_to)))
        })
    }

    fn starts(authorisations: &Authorisations) -> Vec<(u64, bool)> {
        authorisations.starts(CREATED, CADENCE).iter().map(|start| (start.time.to(), start.inferred)).collect()
    }

    #[test]
    fn a_removal_found_in_history_lies_just_after_the_last_order() {
        assert_eq!(cut(&authorisations(&[(9_000, None)], &[300]), [299, 399, 499]), [false, true, true]);
    }

    #[test]
    fn a_return_ends_the_unauthorised_period_and_keeps_its_beginning() {
        let back = authorisations(&[(250, None), (350, Some(100))], &[200, 400]);
        assert_eq!(cut(&back, [199, 299, 399]), [false, true, false]);
    }

    #[test]
    fn a_reorg_leaves_the_last_read_below_the_fork() {
        let authorised_at = |ancestor| {
            let mut read = authorisations(&[100, 200, 300, 400].map(|time| (time, Some(100))), &[]);
            read.rewind_to(BlockNumber(ancestor));
            read.authorised_at().map(|time| time.0)
        };
        assert_eq!([99, 199, 299, 399, 400].map(authorised_at), [None, Some(100), Some(200), Some(300), Some(400)]);
    }

    #[test]
    fn orders_give_the_start_that_no_read_saw() {
        assert_eq!(starts(&authorisations(&[(9_000, None)], &[737, 537])), [(537, true)]);
        assert_eq!(starts(&authorisations(&[(9_000, Some(537))], &[200, 637])), [(100, false), (537, false)]);
        assert_eq!(starts(&authorisations(&[(9_000, Some(537))], &[])), [(537, false)]);
    }

    #[test]
    fn a_restart_in_step_with_the_old_start_keeps_its_own_orders() {
        let restarted = authorisations(&[(100, Some(100)), (310, Some(300))], &[100, 400]);
        let seen = restarted.starts(CREATED, CADENCE).into_iter().map(|start| (start.time.to(), start.last_seen.0));
        assert_eq!(Vec::<(u64, u64)>::from_iter(seen), [(100, 100), (300, 400)]);
    }

    #[test]
    fn an_owner_who_changes_an_order_without_end_cannot_grow_its_record() {
        let reads: Vec<_> = (0..1_000).map(|time| (time, Some(time))).collect();
        let restless = authorisations(&reads, &Vec::from_iter(0..1_000));
        assert_eq!((restless.periods.len(), restless.observed_orders.len()), (MOST_CHANGES, MOST_CHANGES));
    }
}
