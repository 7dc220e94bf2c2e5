//! Reads from ComposableCoW whether each generator is authorised. It does so in every block, because an order can be
//! removed, restored or restarted without an event.

use std::{collections::HashMap, time::Duration};

use super::{
    authorisation_calls::{calls_for, reads_of},
    turn::{BlockHandler, Next, SWEEP_SPACING, Turn},
    visits::{Among, Visitor},
};
use crate::{
    actors::retry::RetryReason,
    domain::{
        chain::blocks::{Block, BlockRange},
        facts::Facts,
        generator::{Watch, facts::Authorisation},
        ids::{BlockNumber, Epoch, EventId},
    },
    net::Lane,
    rpc::{Caller, ContractCall},
    store::work::{self, Watched},
};

/// If there are more active generators than one turn takes, but no crowd, each is still read once in this many blocks.
/// We promise 100, and the margin is for turns that run late.
const ROUND_BLOCKS: u64 = 80;
/// How many removed generators, and how many finished ones, are read in each block. One that trades is read at once.
const ENDED_PER_BLOCK: usize = 25;
/// In a crowd, we search for generators that await a read only this often, because the query scans them all.
const BLOCKS_PER_SEARCH: u64 = 10;

#[derive(Default)]
pub struct CancellationWatcher {
    /// The epoch, head and range of creations of the last sweep, so that it is not repeated.
    checked: Option<(Epoch, Block, BlockRange)>,
    swept_in: BlockNumber,
    active: Rotation,
    removed: Rotation,
    finished: Rotation,
    visitor: Visitor,
    searched_in: BlockNumber,
    /// Each generator's last read, if it showed nothing new and so was not written.
    unwritten: HashMap<EventId, Authorisation>,
}

/// Pages through the generators of one kind.
#[derive(Clone, Default)]
struct Rotation {
    /// The last one read, or `None` between rounds.
    after: Option<EventId>,
    first_page: Vec<ContractCall>,
    /// The calls for the page that comes next, so that they can go into the next head's shared request.
    next_page: Vec<ContractCall>,
}

impl Rotation {
    async fn next(
        &mut self,
        turn: &Turn,
        created: BlockRange,
        watch: Watch,
        limit: usize,
    ) -> Result<Vec<Watched>, RetryReason> {
        let after = self.after.clone().unwrap_or_default();
        // Only a small page is looked at in advance. A large one would not fit into a shared request.
        let ahead = limit.min(ENDED_PER_BLOCK);
        let mut watched = work::watched(&turn.context.db, turn.chain, created, watch, &after, limit + ahead).await?;
        let following = watched.split_off(watched.len().min(limit));
        if self.after.is_none() {
            self.first_page = calls_for(&watched);
        }
        self.next_page = if following.is_empty() { self.first_page.clone() } else { calls_for(&following) };
        self.after = watched.last().filter(|_| !following.is_empty()).map(|last| last.event_id.clone());
        Ok(watched)
    }
}

impl BlockHandler for CancellationWatcher {
    const NAME: &'static str = "CancellationWatcher";
    const IDLE_SPACING: Duration = SWEEP_SPACING;

    async fn turn(&mut self, turn: &Turn) -> Result<Next, RetryReason> {
        let Some(created) = turn.known_creations() else { return Ok(Next::Wait) };
        let (cap, round) = (turn.context.config.caps.generators as usize, (turn.view.epoch, turn.head, created));
        let (db, start) = (&turn.context.db, EventId::default());
        let mut watched = work::watched(db, turn.chain, created, Watch::First, &start, cap).await?;
        let more_unchecked = watched.len() == cap;

        // Advance a copy of the rotation, so that a failed request skips nobody.
        let (mut active, mut expected) = (self.active.clone(), None);
        if self.checked != Some(round)
            && let Some(created) = turn.due_for_a_sweep(created, &mut self.swept_in)
        {
            let to_visit = turn.choose(Among::Active, &mut self.visitor).await?;
            if to_visit.is_crowded {
                watched.extend(self.watched_in_crowd(turn, created, &to_visit.ids).await?);
            } else {
                let since_last = self.checked.map_or(0, |(_, last, _)| turn.head.number.since(last.number));
                let owed = (to_visit.ids.len() as u64 * since_last.min(ROUND_BLOCKS)).div_ceil(ROUND_BLOCKS);
                watched.extend(active.next(turn, created, Watch::Often, cap.max(owed as usize)).await?);
            }
            watched.extend(self.removed.next(turn, created, Watch::Removed, ENDED_PER_BLOCK).await?);
            watched.extend(self.finished.next(turn, created, Watch::Finished, ENDED_PER_BLOCK).await?);
            let rotations = [&active, &self.removed, &self.finished].into_iter().skip(to_visit.is_crowded.into());
            expected = Some(rotations.flat_map(|rotation| rotation.next_page.clone()).collect());
        }
        if self.checked.is_some_and(|(epoch, ..)| epoch != turn.view.epoch) {
            self.unwritten.clear();
        }
        let reported = self.check(turn, &watched).await?;
        expected.into_iter().for_each(|calls| turn.context.rpc().expect_calls(Caller::Authorisations, calls));
        (self.checked, self.active) = (Some(round), active);
        Ok(if more_unchecked && reported > 0 { Next::Again } else { Next::AwaitBlock })
    }
}

impl CancellationWatcher {
    async fn watched_in_crowd(
        &mut self,
        turn: &Turn,
        created: BlockRange,
        ids: &[EventId],
    ) -> Result<Vec<Watched>, RetryReason> {
        let (db, cap) = (&turn.context.db, turn.context.config.caps.generators as usize);
        let mut watched = work::watched_among(db, turn.chain, created, ids).await?;
        if turn.head.number.0.abs_diff(self.searched_in.0) >= BLOCKS_PER_SEARCH {
            let awaiting = work::awaiting_a_read(db, turn.chain, created, turn.head.timestamp, cap).await?;
            watched.extend(awaiting.into_iter().filter(|generator| !ids.contains(&generator.event_id)));
            self.searched_in = turn.head.number;
        }
        Ok(watched)
    }

    /// Reads the generators, and reports the reads that are worth storing. Returns how many those were.
    async fn check(&mut self, turn: &Turn, watched: &[Watched]) -> Result<usize, RetryReason> {
        let (mut authorisations, mut unwritten) = (Vec::new(), Vec::new());
        for (generator, read) in read(turn, watched).await? {
            if !generator.last_check.is_outdated_by(&read, generator.is_active) {
                unwritten.push((read.event_id.clone(), read));
                continue;
            }
            // Also store the last read before a change. It shows how late the old state still held, which narrows down
            // the time of the change.
            let before = self.unwritten.get(&read.event_id).filter(|before| {
                before.block_number < read.block_number
                    && (before.authorised, before.cabinet) != (read.authorised, read.cabinet)
            });
            authorisations.extend(before.cloned().into_iter().chain([read]));
        }
        let written = Vec::from_iter(authorisations.iter().map(|read| read.event_id.clone()));
        turn.report(Lane::Live, Facts { authorisations, ..Facts::default() }).await?;

        self.unwritten.retain(|_, read| turn.head.number.since(read.block_number) <= ROUND_BLOCKS);
        self.unwritten.extend(unwritten);
        for id in &written {
            self.unwritten.remove(id);
        }
        Ok(written.len())
    }
}

/// Reads the contract for each generator. One whose calls fail is left out.
async fn read<'a>(turn: &Turn, watched: &'a [Watched]) -> Result<Vec<(&'a Watched, Authorisation)>, RetryReason> {
    if watched.is_empty() {
        return Ok(Vec::new());
    }
    let rpc = turn.context.rpc();
    let results = rpc.call_shared(Caller::Authorisations, turn.head, &calls_for(watched)).await;
    let outcomes: Vec<_> = rpc.report_read(results.and_then(|results| results.into_iter().collect()))?;

    Ok(reads_of(watched, &outcomes, turn.head))
}
