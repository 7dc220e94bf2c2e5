//! Opens and closes obstacles, and gives each expired part its cause.

use std::collections::BTreeSet;

use super::{Draft, Key, Wanted};
use crate::domain::{
    chain::blocks::Block,
    generator::{Generator, budgets},
    ids::{BlockNumber, EventId},
    obstacles::obstacle::{Observation, Obstacle, ObstacleKey, ObstacleKind, Particulars},
    orderbook::listing::OrderStatus,
    part::{
        Queue,
        cause::{self, Cause},
    },
};

/// A token or a handler can change its answer in every block at no cost. So a generator opens only this many
/// obstacles in a day, and keeps only this many.
const MOST_IN_A_DAY: usize = 200;
const MOST_KEPT: usize = 500;

impl Draft<'_> {
    pub(super) fn record_observations(&mut self, observations: &[Observation]) -> Result<(), Wanted> {
        let about = |seen: &Observation| {
            let (id, part) = (&seen.event_id, seen.ask_about.map(Key::Part));
            [Key::Generator(id.clone()), Key::OpenObstacles(id.clone())].into_iter().chain(part)
        };
        self.need(observations.iter().flat_map(about))?;
        let opens =
            |seen: &&Observation| seen.findings.holding().any(|kind| self.open_one(&seen.event_id, kind).is_none());
        self.need(observations.iter().filter(opens).map(|seen| Key::Obstacles(seen.event_id.clone())))?;

        for seen in observations {
            let Some(generator) = self.generators.get(&seen.event_id) else { continue };
            let is_on_record = !generator.is_active() || self.record_findings(seen);
            if let Some(generator) = self.generators.edit(&seen.event_id) {
                generator.state.is_unchecked = seen.is_unchecked;
            }
            if let Some(since) = seen.watched_since.filter(|_| is_on_record) {
                self.record_watching(&seen.event_id, since, seen.block);
            }
            let job = seen.ask_about.and_then(|uid| self.jobs.edit(&uid));
            if let Some(job) = job.filter(|job| job.queue == Some(Queue::Confirm)) {
                job.due_at = job.due_at.min(Some(self.now));
            }
        }
        Ok(())
    }

    /// Those at hand.
    fn obstacles_of(&self, id: &EventId) -> Vec<&Obstacle> {
        let first = (id.clone(), ObstacleKind::Balance, BlockNumber(0));
        self.obstacles.starting_at(&first, |(generator, ..)| generator == id)
    }

    fn open_one(&self, id: &EventId, kind: ObstacleKind) -> Option<ObstacleKey> {
        self.obstacles_of(id).into_iter().find(|known| known.kind == kind && known.is_open()).map(Obstacle::key)
    }

    /// False if one that holds could not be opened.
    fn record_findings(&mut self, seen: &Observation) -> bool {
        let mut is_on_record = true;
        for (kind, found) in &seen.findings.0 {
            match (self.open_one(&seen.event_id, *kind), found) {
                (Some((.., since)), _) if since > seen.block.number => {}
                (Some(key), None) => self.close(&key, seen.block, seen.previous),
                (Some(key), Some(found)) => {
                    self.obstacles.edit(&key).into_iter().for_each(|open| open.particulars = found.clone());
                }
                (None, Some(found)) => is_on_record &= self.open(seen, *kind, found),
                (None, None) => {}
            }
        }
        is_on_record
    }

    fn open(&mut self, seen: &Observation, kind: ObstacleKind, particulars: &Particulars) -> bool {
        let (id, at) = (&seen.event_id, seen.block);
        let known = self.obstacles_of(id);
        let recent = known.iter().filter(|other| at.timestamp.since(other.since_timestamp) < budgets::WINDOW);
        let is_overtaken = known.iter().any(|other| other.kind == kind && other.last_block() > at.number);
        if recent.count() >= MOST_IN_A_DAY || is_overtaken {
            return false;
        }
        let oldest = known.iter().filter(|other| !other.is_open()).min_by_key(|other| other.until_block);
        if let Some(oldest) = oldest.filter(|_| known.len() >= MOST_KEPT).map(|oldest| (*oldest).clone()) {
            self.obstacles.set(oldest.key(), None);
            self.forgotten_obstacles.insert(oldest.key());
            // Without it, its time would seem to have been free of obstacles.
            let forgotten = oldest.until_timestamp.unwrap_or_default();
            if let Some(Generator { state, .. }) = self.generators.edit(id) {
                state.watched.retain(|span| span.until > forgotten);
                state.watched.iter_mut().for_each(|span| span.since = span.since.max(forgotten));
            }
        }
        let obstacle = Obstacle::opened(seen, kind, particulars.clone());
        self.obstacles.set(obstacle.key(), Some(obstacle));
        true
    }

    /// One that ends in the block in which it began never was.
    fn close(&mut self, key: &ObstacleKey, at: Block, previous: Option<Block>) {
        match self.obstacles.edit(key).filter(|open| open.since_block < at.number) {
            Some(open) => open.close(at, previous),
            None => self.obstacles.set(key.clone(), None),
        }
    }

    fn record_watching(&mut self, id: &EventId, first: Block, last: Block) {
        let head = self.head();
        let Some(generator) = self.generators.edit(id) else { return };
        let (has_ended, state) = (!generator.is_active(), &mut generator.state);
        let from_creation = cause::is_within_reach(state.block_number, state.block_timestamp, first);
        let since = if from_creation { state.block_timestamp } else { first.timestamp };
        let news_from = cause::add_span(&mut state.watched, since, last);
        cause::reach_to(&mut state.watched, head);
        // The orderbook can expire a generator's last order before the head reaches its `validTo`.
        if has_ended {
            state.revisit_between(news_from, head.timestamp.plus(cause::LONGEST_HEAD_LAG));
        } else if news_from < head.timestamp {
            state.revisit_between(news_from, head.timestamp.previous());
        }
    }

    pub(super) fn rewind_obstacles(&mut self, ancestor: Block) {
        for key in self.obstacles.keys_where(|obstacle| obstacle.last_block() > ancestor.number) {
            match self.obstacles.edit(&key).filter(|obstacle| obstacle.since_block <= ancestor.number) {
                Some(obstacle) => obstacle.reopen(),
                None => self.obstacles.set(key, None),
            }
        }
    }

    /// A part whose window nobody watched, as all of history's, costs no read.
    pub(super) fn derive_causes(&mut self) -> Result<(), Wanted> {
        let (head, mut watched) = (self.head(), Vec::new());
        for uid in &self.to_derive {
            let Some(part) = self.parts.edit(uid) else { continue };
            let Some(Generator { state, .. }) = self.generators.edit(&part.generator_id) else { continue };
            let window = cause::window_of(part, head.timestamp);
            if state.watched.last().is_some_and(|span| span.until < window.end && window.end <= head.timestamp) {
                cause::reach_to(&mut state.watched, head);
            }
            let stored = self.records.parts.get(uid);
            if part.state.status != Some(OrderStatus::Expired) {
                part.cause = None;
            } else if let Some(stored) = stored.filter(|stored| cause::stands(part, stored)) {
                part.cause = stored.cause;
            } else {
                part.cause = Some(Cause::Unobserved.or_keep(part, stored));
                if cause::seconds_watched(&state.watched, &window) > 0 {
                    watched.push((*uid, part.generator_id.clone(), window, part.is_posted()));
                }
            }
        }
        self.need(watched.iter().map(|(_, id, ..)| Key::Obstacles(id.clone())))?;
        for (uid, id, window, was_posted) in watched {
            let Some(Generator { state, .. }) = self.generators.get(&id) else { continue };
            let cause = Cause::of(&window, was_posted, &state.watched, &self.obstacles_of(&id));
            if let Some(part) = self.parts.edit(&uid) {
                part.cause = Some(cause.or_keep(part, self.records.parts.get(&uid)));
            }
        }
        Ok(())
    }

    /// Ends the obstacles of generators that have ended or gone, and stamps all that have changed.
    pub(super) fn conclude_obstacles(&mut self) -> Result<(), Wanted> {
        let mut ids = BTreeSet::from_iter(self.obstacles.edited_keys().into_iter().map(|(id, ..)| id));
        ids.extend(self.generators.edited_keys().into_iter().filter(|id| {
            self.generators.get(id).is_none_or(|generator| generator.state.is_obstructed && !generator.is_active())
        }));
        self.need(ids.iter().flat_map(|id| {
            let is_gone = self.records.generators.contains_key(id) && self.generators.get(id).is_none();
            [
                Key::Generator(id.clone()),
                if is_gone { Key::Obstacles(id.clone()) } else { Key::OpenObstacles(id.clone()) },
            ]
        }))?;
        for id in &ids {
            let is_active = self.generators.get(id).map(Generator::is_active);
            for (key, is_open) in
                Vec::from_iter(self.obstacles_of(id).iter().map(|known| (known.key(), known.is_open())))
            {
                match is_active {
                    None => self.obstacles.set(key, None),
                    Some(false) if is_open => self.close(&key, self.head(), None),
                    Some(_) => {}
                }
            }
            let open =
                Vec::from_iter(self.obstacles_of(id).iter().filter(|known| known.is_open()).map(|open| open.kind));
            if let Some(Generator { state, .. }) = self.generators.edit(id) {
                state.is_obstructed = !open.is_empty();
                state.is_blocked = open.iter().any(|kind| *kind != ObstacleKind::Condition);
            }
        }

        for key in self.obstacles.changed_keys() {
            let stamp = self.stamp();
            self.obstacles.edit(&key).into_iter().for_each(|row| (row.updated_at_block, row.revision) = stamp);
        }
        Ok(())
    }
}
