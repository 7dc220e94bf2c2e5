//! Stands in for the actors. It does the work that the index asks for, late, out of order, and more than once.

mod calls;
mod diary;
mod logs;
mod questions;

use std::collections::BTreeMap;

pub use diary::Diary;
use fastrand::Rng;

use super::{adapter::Index, judge::Client, trace, world::World};
use crate::domain::{
    chain::blocks::{Block, BlockRange},
    facts::Facts,
    generator::facts::Authorisation,
    ids::{EventId, OrderUid, WallTime},
    ledger::Change,
    orderbook::trust::Cached,
};

/// Does one piece of work. False if there was none.
type Chore = fn(&mut Indexer, &World) -> bool;

const CHORES: [Chore; 8] = [
    Indexer::scan_history,
    Indexer::scan_history,
    Indexer::scan_an_owner_again,
    Indexer::fetch_block_times,
    Indexer::ask_by_uid,
    Indexer::search_an_owner,
    Indexer::ask_about_flash_loans,
    Indexer::continue_work,
];

pub struct Indexer {
    pub index: Index,
    pub diary: Diary,
    pub client: Client,
    random: Rng,
    /// Some nodes give no timestamp with a log.
    logs_have_times: bool,
    owners_per_request: usize,
    /// The blocks whose trades were fetched for some owners only.
    partly_scanned: Vec<BlockRange>,
    has_work_left: bool,
    /// The orderbook's answers. A reindex keeps them.
    cache: BTreeMap<OrderUid, Cached>,
    /// The block before the head, if the indexer went from there to the head without a break.
    previous_head: Option<Block>,
    /// For each generator, the first and the last block of the current run of checks for obstacles.
    check_runs: BTreeMap<EventId, (Block, Block)>,
    /// Each generator's latest read, if that was not worth reporting. A reorg or a restart clears these.
    unreported_reads: BTreeMap<EventId, Authorisation>,
}

impl Indexer {
    pub fn start(seed: u64, world: &World) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut indexer = Self {
            index: Index::default(),
            diary: Diary { first_head: world.head().block, ..Diary::default() },
            client: Client::default(),
            logs_have_times: random.bool(),
            owners_per_request: random.usize(1..=2),
            random,
            partly_scanned: Vec::new(),
            has_work_left: false,
            cache: BTreeMap::new(),
            previous_head: None,
            check_runs: BTreeMap::new(),
            unreported_reads: BTreeMap::new(),
        };
        indexer.restart(world);
        indexer
    }

    /// Comes back after any number of blocks, which count as history.
    pub fn restart(&mut self, world: &World) {
        self.write(world, Change::Start);
        self.unwind(world);
        self.previous_head = None;
        self.diary.unbroken.remove(&world.head().block.hash);
        self.unreported_reads.clear();
        self.take_in_head(world, true);
        self.work_a_little(world);
    }

    /// Reindexes as the command does: with the indexer stopped, and until no work is left.
    pub fn reindex(&mut self, world: &World) {
        let parts = self.index.rows().parts.into_iter();
        self.diary.posted_before_reindex =
            parts.filter(|(_, part)| part.fee_token.is_some()).map(|(uid, _)| uid).collect();
        self.write(world, Change::Reset);
        while self.continue_work(world) {}
    }

    /// Takes in the next block, and does some of the work that is waiting.
    pub fn follow(&mut self, world: &World) {
        self.previous_head = if self.unwind(world) { None } else { self.index.head() };
        self.diary.unbroken.extend(self.previous_head.map(|_| world.head().block.hash));
        self.take_in_head(world, false);
        self.work_a_little(world);
    }

    /// Works until nothing is left to do before more time has passed.
    pub fn finish_work(&mut self, world: &World) {
        let round = |indexer: &mut Self| {
            let has_worked = CHORES.map(|chore| chore(indexer, world)).contains(&true);
            indexer.read_authorisations(world) || has_worked
        };
        for _ in 0..2 {
            assert!((0..300).any(|_| !round(self)), "the work never ends");
            self.complete_partial_scans(world);
            self.poll(world);
            self.check_for_obstacles(world);
            self.index.owners_in_rotation().into_iter().for_each(|owner| self.search(world, owner));
        }
        assert!((0..300).any(|_| !round(self)), "the work never ends");
    }

    /// An end that waits for a twin's work is looked at again at the next head. This stands in for it when none follows.
    pub fn wake_those_waiting(&mut self, world: &World) {
        self.index.write(&Change::Continue, 3_000, WallTime(world.now));
        self.client.receive_events(world, &self.diary, &self.index);
    }

    fn work_a_little(&mut self, world: &World) {
        let mut chores = CHORES;
        self.random.shuffle(&mut chores);
        for chore in &chores[..self.random.usize(..=chores.len())] {
            chore(self, world);
        }
        // A handler that is still busy skips a head.
        if self.random.u8(..16) > 0 {
            self.read_authorisations(world);
            self.poll(world);
        }
        self.check_for_obstacles(world);
    }

    /// True if the stored head was on a lost branch.
    fn unwind(&mut self, world: &World) -> bool {
        let Some(head) = self.index.head() else { return false };
        // Every block of a new branch is younger than all of the lost one.
        let ancestor = world.blocks.iter().map(|mined| mined.block).rfind(|block| block.timestamp <= head.timestamp);
        let Some(ancestor) = ancestor.filter(|ancestor| *ancestor != head) else { return false };
        if ancestor.number < self.diary.first_head.number {
            self.diary.first_head = ancestor;
        }
        self.unreported_reads.clear();
        self.write(world, Change::Unwind(ancestor));
        true
    }

    fn continue_work(&mut self, world: &World) -> bool {
        self.has_work_left.then(|| self.write(world, Change::Continue)).is_some()
    }

    /// False if there is nothing to report. One report in eight is made twice.
    fn report(&mut self, world: &World, facts: Facts) -> bool {
        if facts.count() == 0 {
            return false;
        }
        if self.random.u8(..8) == 0 {
            self.write(world, facts.clone().into());
        }
        self.write(world, facts.into());
        true
    }

    fn write(&mut self, world: &World, change: Change) {
        let parts_per_commit = [4, 48, 3_000][self.random.usize(..3)];
        let before = trace::is_on().then(|| self.index.rows());
        // As in the writer, a commit of leftover work stays queued until it has run, or the process has ended.
        let is_queued = self.has_work_left && !matches!(change, Change::Continue | Change::Start);
        self.has_work_left = self.index.write(&change, parts_per_commit, WallTime(world.now)) || is_queued;
        if let Some(before) = before {
            let told = self.client.events.last().map_or(0, |last| last.sequence);
            let name = format!("{} in the index that began at {}", world.now, self.diary.first_head.timestamp);
            trace::print(&name, &change, [&before, &self.index.rows()], &self.index.events_after(told));
        }
        self.client.receive_events(world, &self.diary, &self.index);
        if self.random.u8(..8) == 0 {
            self.client.poll(&self.index);
        }
    }
}
