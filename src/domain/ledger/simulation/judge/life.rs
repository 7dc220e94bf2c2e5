//! The true history of each generator, block by block, beside what the indexer saw of it.

use std::{collections::BTreeSet, fmt, ops::Range};

use crate::domain::{
    chain::blocks::Block,
    ids::EventId,
    ledger::simulation::{
        indexer::Diary,
        rows::Rows,
        world::{Order, Program, Shape, World},
    },
};

/// One creation of a program, from its block to the head or to the next creation of the same program.
pub struct Life<'a> {
    pub world: &'a World,
    pub id: &'a EventId,
    pub program: &'a Program,
    /// The program's place in the world's list.
    pub place: usize,
    pub moments: Vec<Moment>,
    pub periods: Vec<Period>,
    /// When an event created the same program again.
    pub replaced_at: Option<u64>,
    /// Another generator has the same input and another salt.
    pub has_twin: bool,
    /// Another generator has the same input: a twin, or another creation of the same program.
    pub shares_input: bool,
    /// A lost branch had such a generator. An index may still treat this one as a twin, and loses what only the
    /// lost one's polls saw.
    pub had_lost_twin: bool,
    /// The evidence misleads, in one of two ways. The index has found an order in the orderbook that this generator or
    /// its twin yielded only on a lost branch. Or it had an order under a start that was never read, and the order fits a
    /// twin or another start just as well.
    pub has_false_witness: bool,
}

/// One block of a life.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub block: Block,
    pub time: u64,
    /// `None` while it is not authorised. The start is 0 unless it comes from the cabinet.
    pub start: Option<u64>,
    pub has_given_up: bool,
    pub has_traded: bool,
    pub was_read: bool,
    pub was_polled: bool,
    pub was_checked_for_obstacles: bool,
    /// The indexer went on to the next block with no reorg or restart between.
    pub was_followed: bool,
}

/// A run of blocks in which a generator was authorised under one start.
#[derive(Clone, Debug)]
pub struct Period {
    pub start: u64,
    /// Places in [`Life::moments`].
    pub moments: Range<usize>,
    /// The time of the block that removed, restarted or replaced it.
    pub cut_at: Option<u64>,
}

pub fn lives<'a>(world: &'a World, diary: &Diary, rows: &Rows) -> Vec<Life<'a>> {
    let created = world.blocks.iter().flat_map(|mined| &mined.created);
    let mut lives = Vec::from_iter(created.map(|(id, _)| Life::of(world, diary, id).unwrap()));
    let mut misleading = BTreeSet::new();
    for posted in world.orderbook.orders.values().filter(|posted| rows.parts.contains_key(&posted.order.uid())) {
        let own = || lives.iter().filter(|life| life.place == posted.program);
        let app_data = world.programs[posted.program].app_data;
        let alike = || lives.iter().filter(|life| life.program.app_data == app_data);
        let could_trade = |life: &Life<'_>| life.could_trade(&posted.order, posted.at);
        if !own().any(could_trade) && (own().next().is_some() || !alike().any(could_trade)) {
            misleading.insert(app_data);
        }
    }
    for life in &lives {
        let misleads = |moment: &Moment| {
            let start = moment.start.filter(|_| moment.has_traded || life.posted_in(moment).is_some());
            let Some((start, order)) =
                start.and_then(|start| Some((start, life.program.order_from(start, moment.time)?)))
            else {
                return false;
            };
            let holder = rows.parts.get(&order.uid()).map(|part| &part.generator_id).filter(|id| *id != life.id);
            let holder = lives.iter().find(|other| Some(other.id) == holder);
            let is_misplaced =
                holder.is_some_and(|holder| !holder.periods.iter().any(|it| holder.yields(it.start, &order)));
            if life.is_start_known(start) {
                return !life.is_start_beyond_doubt(start) && is_misplaced;
            }
            let mut other_starts = life.periods.iter().map(|period| period.start).chain([life.created_at()]);
            is_misplaced
                || life.has_twin && holder.is_some()
                || other_starts.any(|other| life.is_start_known(other) && life.yields(other, &order))
        };
        misleading.extend(life.moments.iter().any(misleads).then_some(life.program.app_data));
    }
    // Twins share orders, so what misleads about one misleads about the other.
    lives.iter_mut().for_each(|life| life.has_false_witness = misleading.contains(&life.program.app_data));
    lives
}

impl<'a> Life<'a> {
    /// `None` if no block of the current branch created it.
    pub fn of(world: &'a World, diary: &Diary, id: &EventId) -> Option<Self> {
        let created = || {
            let blocks = world.blocks.iter().enumerate();
            blocks.flat_map(|(number, mined)| mined.created.iter().map(move |(id, place)| (number, id, *place)))
        };
        let (first, id, place) = created().find(|(_, other, _)| *other == id)?;
        let program = &world.programs[place];
        let replaced_in = created().find(|(number, _, other)| *number > first && *other == place).map(|found| found.0);
        let moment = |number: usize| {
            let (mined, next) = (&world.blocks[number], world.blocks.get(number + 1));
            // Events tell all there is to know of a Merkle leaf, unless it reads the cabinet or can give up.
            let has_events = program.root.is_some() && !program.uses_cabinet() && program.shape != Shape::Perpetual;
            Moment {
                block: mined.block,
                time: mined.block.timestamp.0,
                start: program.start_in(&mined.storage),
                has_given_up: mined.storage.given_up.contains(&program.hash),
                has_traded: mined.traded.contains(&place),
                was_read: has_events || diary.reads.has(id, mined.block),
                was_polled: diary.polls.has(id, mined.block),
                was_checked_for_obstacles: diary.obstacle_checks.has(id, mined.block),
                was_followed: next.is_some_and(|next| diary.unbroken.contains(&next.block.hash)),
            }
        };
        let moments = Vec::from_iter((first..replaced_in.unwrap_or(world.blocks.len())).map(moment));
        let replaced_at = replaced_in.map(|number| world.blocks[number].block.timestamp.0);
        let has_twin =
            created().any(|(.., other)| other != place && world.programs[other].app_data == program.app_data);
        let shares_input = has_twin || created().filter(|(.., other)| *other == place).count() > 1;
        let had_lost_twin =
            world.lost_creations.iter().any(|other| world.programs[*other].app_data == program.app_data);
        let periods = periods(&moments, replaced_at);
        Some(Self {
            world,
            id,
            program,
            place,
            moments,
            periods,
            replaced_at,
            has_twin,
            shares_input,
            had_lost_twin,
            has_false_witness: false,
        })
    }

    pub fn created_at(&self) -> u64 {
        self.moments[0].time
    }

    pub fn moments_of(&self, period: &Period) -> &[Moment] {
        &self.moments[period.moments.clone()]
    }

    pub fn last_period(&self) -> &Period {
        self.periods.last().expect("a creation authorises")
    }

    /// The place of the newest block that is not after `time`.
    pub fn place_at(&self, time: u64) -> Option<usize> {
        let is_over = self.replaced_at.is_some_and(|end| end <= time);
        self.moments.iter().rposition(|moment| moment.time <= time).filter(|_| !is_over)
    }

    pub fn yields(&self, start: u64, order: &Order) -> bool {
        self.program.order_from(start, order.closes).is_some_and(|own| own.uid() == order.uid())
    }

    /// Whether it was authorised at `time`, under a start that yields this order.
    pub fn could_trade(&self, order: &Order, time: u64) -> bool {
        self.start_at(time).is_some_and(|start| self.yields(start, order))
    }

    fn start_at(&self, time: u64) -> Option<u64> {
        self.moments[self.place_at(time)?].start
    }

    pub fn was_start_read(&self, start: u64) -> bool {
        !self.program.uses_cabinet() || self.moments.iter().any(|moment| moment.was_read && moment.start == Some(start))
    }

    /// Without a read, an index takes the start to be the time of the creation.
    pub fn is_start_known(&self, start: u64) -> bool {
        self.was_start_read(start) || start == self.created_at()
    }

    /// Whether this start was read, or is the time of the creation and no read speaks against it.
    fn is_start_beyond_doubt(&self, start: u64) -> bool {
        let was_ever_read = self.moments.iter().any(|moment| moment.was_read && moment.start.is_some());
        self.was_start_read(start) || start == self.created_at() && !was_ever_read
    }

    /// Whether it was read with another start than it had, or seems to have had, at its creation. Its fills from before
    /// that can be found under a twin instead.
    pub fn seems_restarted(&self) -> bool {
        let first = self.moments[0].start.filter(|_| self.moments[0].was_read).unwrap_or(self.created_at());
        let mut starts_read = self.moments.iter().filter(|moment| moment.was_read).filter_map(|moment| moment.start);
        self.program.uses_cabinet() && starts_read.any(|start| start != first)
    }

    pub fn was_told_it_gave_up(&self) -> bool {
        self.moments.iter().any(|moment| moment.has_given_up && moment.was_polled && moment.start.is_some())
    }

    pub fn has_one_start(&self) -> bool {
        self.periods.iter().all(|period| period.start == self.periods[0].start)
    }

    /// Whether the indexer read it in the block at `place` and in the next, so that it knows the time between them.
    /// A generator that was created again is not read in that block.
    pub fn was_watched_past(&self, place: usize) -> bool {
        let next_is_known = self.moments.get(place + 1).is_some_and(|next| next.was_read);
        self.moments[place].was_read && self.moments[place].was_followed && next_is_known
    }

    /// Whether the index has proof of what held in this block. A trade is no proof if it could be a twin's.
    pub fn is_proven(&self, moment: &Moment) -> bool {
        moment.was_read || moment.has_traded && !self.shares_input
    }
}

fn periods(moments: &[Moment], replaced_at: Option<u64>) -> Vec<Period> {
    let (mut periods, mut first) = (Vec::new(), 0);
    for run in moments.chunk_by(|one, next| one.start == next.start) {
        let end = first + run.len();
        let cut_at = moments.get(end).map(|next| next.time).or(replaced_at);
        periods.extend(run[0].start.map(|start| Period { start, moments: first..end, cut_at }));
        first = end;
    }
    periods
}

/// Describes a life, for the report of a fault.
impl fmt::Display for Life<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Program { shape, root, .. } = self.program;
        write!(f, "{shape:?} of block {}", self.moments[0].block.number)?;
        write!(f, "{}{}", if root.is_some() { ", a leaf" } else { "" }, if self.has_twin { ", a twin" } else { "" })?;
        let alike = |one: &Moment, next: &Moment| (one.start, one.was_read) == (next.start, next.was_read);
        for run in self.moments.chunk_by(alike) {
            let (first, last) = (run[0], run[run.len() - 1]);
            let read = if first.was_read { "read" } else { "unread" };
            write!(f, "; {}..={} {:?} {read}", first.time, last.time, first.start)?;
            run.iter()
                .filter(|moment| moment.has_traded)
                .try_for_each(|moment| write!(f, ", traded {}", moment.time))?;
        }
        self.replaced_at.iter().try_for_each(|time| write!(f, "; replaced at {time}"))
    }
}
