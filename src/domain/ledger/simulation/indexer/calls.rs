//! Calls the contracts at the head: for authorisations, for polled orders, and for obstacles.

use super::Indexer;
use crate::domain::{
    chain::blocks::Source,
    facts::Facts,
    generator::{
        facts::{Authorisation, Poll},
        poll::NextPoll,
    },
    ids::EventId,
    ledger::simulation::world::{Mined, Program, Shape, TOKENS, World, amount},
    obstacle_kind::ObstacleKind,
    obstacles::obstacle::{Findings, Observation, Particulars},
};

impl Indexer {
    /// The program of a generator, provided that every creation since its own is indexed. Until then, what the
    /// contract says could be about a later creation of the same program.
    fn program_to_call(&self, world: &World, id: &EventId) -> Option<usize> {
        let from = self.index.coverage().unbroken_from(Source::ComposableCow, world.head().block.number);
        let mut created = world.blocks.get(from.0 as usize..)?.iter().flat_map(|mined| &mined.created);
        created.find(|(created, _)| created == id).map(|(_, program)| *program)
    }

    pub(super) fn read_authorisations(&mut self, world: &World) -> bool {
        let mut authorisations = Vec::new();
        for generator in self.index.to_read() {
            let Some(program) = self.program_to_call(world, &generator.id) else { continue };
            self.diary.reads.add(&generator.id, world.head().block);
            let read = read_at(world.head(), &world.programs[program], generator.id);
            if !generator.last_check.is_outdated_by(&read, generator.is_active) {
                self.unreported_reads.insert(read.event_id.clone(), read);
                continue;
            }
            // The last unchanged read is reported with a change, because it gives the earliest time of that change.
            let differs = |last: &Authorisation| (last.authorised, last.cabinet) != (read.authorised, read.cabinet);
            authorisations.extend(self.unreported_reads.remove(&read.event_id).filter(differs));
            authorisations.push(read);
        }
        self.report(world, Facts { authorisations, ..Facts::default() })
    }

    /// Dates each removal that was not watched, as the product does with an archive node.
    pub fn find_removals(&mut self, world: &World) {
        for (id, mut search) in self.index.undated_removals() {
            let program = &world.programs[self.program_to_call(world, &id).expect("history is indexed")];
            while let Some(number) = search.next_block(world.head().block.number) {
                search.note(read_at(&world.blocks[number.0 as usize], program, id.clone()));
            }
            let authorisations = search.into_reads();
            for read in &authorisations {
                self.diary.reads.add(&id, world.blocks[read.block_number.0 as usize].block);
            }
            self.report(world, Facts { authorisations, ..Facts::default() });
        }
    }

    pub(super) fn poll(&mut self, world: &World) {
        let (mined, mut polls) = (world.head(), Vec::new());
        for id in self.index.to_poll() {
            let Some(place) = self.program_to_call(world, &id) else { continue };
            let program = &world.programs[place];
            let has_given_up =
                program.start_in(&mined.storage).is_some() && mined.storage.given_up.contains(&program.hash);
            let declines = matches!(program.shape, Shape::GoodAfterTime { .. })
                || mined.obstacles.contains(&(place, ObstacleKind::Condition));
            let order = program.open_order(&mined.storage, world.now).filter(|_| !declines);
            self.diary.polls.add(&id, mined.block);
            polls.push(Poll {
                event_id: id,
                block_number: mined.block.number,
                block_timestamp: mined.block.timestamp,
                next: NextPoll {
                    last_poll_result: if order.is_some() { "success" } else { "tryNextBlock" },
                    next_check_block: mined.block.number.plus(1),
                    next_check_timestamp: None,
                    consecutive_try_next_block: 0,
                },
                never: has_given_up.then(|| "given up".into()),
                exhausted: false,
                order: order.map(|order| order.terms),
                tokens: order.map(|_| TOKENS),
            });
        }
        self.report(world, Facts { polls, ..Facts::default() });
    }

    pub(super) fn check_for_obstacles(&mut self, world: &World) {
        let (mined, mut observations) = (world.head(), Vec::new());
        for id in self.index.to_check_for_obstacles() {
            let Some(place) = self.program_to_call(world, &id) else { continue };
            let program = &world.programs[place];
            // The product says nothing of a generator that the contract no longer yields orders for.
            if program.start_in(&mined.storage).is_none() || mined.storage.given_up.contains(&program.hash) {
                continue;
            }
            let finding = |kind| (kind, mined.obstacles.contains(&(place, kind)).then(Particulars::default));
            let run =
                self.check_runs.get(&id).filter(|(_, last)| *last == mined.block || Some(*last) == self.previous_head);
            let since = run.map_or(mined.block, |(first, _)| *first);
            let previous = run.map(|(_, last)| *last).filter(|last| *last != mined.block);
            self.check_runs.insert(id.clone(), (since, mined.block));
            self.diary.obstacle_checks.add(&id, mined.block);
            let first = self.diary.first_obstacle_checks.entry(id.clone()).or_insert(mined.block.number);
            *first = mined.block.number.min(*first);
            observations.push(Observation {
                event_id: id,
                block: mined.block,
                findings: Findings(ObstacleKind::ALL.iter().copied().map(finding).collect()),
                watched_since: Some(since),
                ask_about: None,
                previous,
                follows_a_gap: since == mined.block && !mined.created.iter().any(|(_, own)| *own == place),
                is_unchecked: false,
                obstacles_are_known: true,
            });
        }
        self.report(world, Facts { observations, ..Facts::default() });
    }
}

fn read_at(mined: &Mined, program: &Program, event_id: EventId) -> Authorisation {
    let start = program.start_in(&mined.storage);
    Authorisation {
        event_id,
        authorised: start.is_some(),
        cabinet: start.filter(|_| program.uses_cabinet()).map(amount),
        block_number: mined.block.number,
        block_timestamp: mined.block.timestamp,
    }
}
