//! Derives what follows for the parts and generators that a commit has touched.

use std::collections::BTreeSet;

use super::{Draft, Key, Wanted};
use crate::domain::{
    facts::{Answer, Route},
    generator::{Generator, PublicColumns, tally::Tally},
    ids::{EventId, OrderUid},
    part::{Job, Part},
};

const WOKEN_AT_ONCE: usize = 1_000;

impl<'a> Draft<'a> {
    /// With their generators.
    pub(super) fn need_parts(&self, uids: impl Iterator<Item = OrderUid> + Clone) -> Result<(), Wanted> {
        self.need(uids.clone().map(Key::Part))?;
        self.need(uids.filter_map(|uid| Some(Key::Generator(self.parts.get(&uid)?.generator_id.clone()))))
    }

    pub(super) fn record_answers(&mut self, answers: &'a [Answer]) -> Result<(), Wanted> {
        self.need(answers.iter().map(|answer| Key::Part(answer.order_uid)))?;
        answers.iter().for_each(|answer| self.answers.entry(answer.order_uid).or_default().push(answer));
        self.to_derive.extend(self.answers.keys());
        Ok(())
    }

    /// An outline depends on which orders were posted, and the orders depend on the outline. Only facts make an order
    /// posted, so this comes to rest.
    pub(super) fn derive(&mut self) -> Result<(), Wanted> {
        self.wake_parts()?;
        self.outline_generators()?;
        loop {
            self.sweep()?;
            self.need_parts(self.to_derive.iter().copied())?;
            self.hear_answers();
            self.drop_unfounded_parts()?;
            self.note_sightings();
            if self.outline_generators()?.is_empty() && !self.adopt_strays()? {
                break;
            }
        }
        self.derive_parts();
        self.derive_causes()?;
        let with_changed_parts = self.conclude_parts();
        for id in self.generators.edited_keys() {
            self.generators.edit(&id).into_iter().for_each(Generator::derive);
        }
        self.conclude_obstacles()?;
        self.conclude_generators(&with_changed_parts);
        self.conclude_funding()?;
        self.conclude_tokens()?;
        self.log_withdrawals();
        self.write_timeline()?;
        self.note_completeness();
        Ok(())
    }

    /// Takes up the parts whose window has opened or closed.
    pub(super) fn wake_parts(&mut self) -> Result<(), Wanted> {
        if !std::mem::take(&mut self.clock_moved) {
            return Ok(());
        }
        let clock = self.clock();
        self.need([Key::DueParts(clock.head_time, clock.trades_from, WOKEN_AT_ONCE)])?;
        let is_due = |job: &&Job| {
            job.wake_at.is_some_and(|time| time <= clock.head_time)
                && job.wake_from.is_none_or(|block| block >= clock.trades_from)
        };
        let due: Vec<_> = self.records.jobs.values().filter(is_due).map(|job| job.order_uid).collect();
        self.effects.has_more_to_do |= due.len() >= WOKEN_AT_ONCE;
        self.to_derive.extend(due);
        Ok(())
    }

    fn hear_answers(&mut self) {
        for (uid, answers) in std::mem::take(&mut self.answers) {
            let Some(part) = self.parts.edit(&uid) else {
                self.answers.insert(uid, answers);
                continue;
            };
            answers.iter().for_each(|answer| part.hear(answer));
            let generator_id = part.generator_id.clone();
            answers.iter().for_each(|answer| self.note_app_code(&generator_id, answer));
            if answers.iter().any(|answer| answer.route != Route::Cache) {
                self.jobs.edit_or(&uid, Job::default).looked_at = Some(self.now);
            }
        }
    }

    pub(super) fn note_app_code(&mut self, id: &EventId, answer: &Answer) {
        if let Some(target) = answer.details.and_then(|details| details.pre_hook)
            && let Some(Generator { state, .. }) = self.generators.edit(id)
        {
            state.pre_hook = Some(target);
        }
        if let Some(details) = answer.details.filter(|details| !details.app_code.is_empty())
            && let Some(Generator { state, .. }) = self.generators.edit(id)
        {
            state.app_code.get_or_insert_with(|| details.app_code.to_string());
        }
    }

    fn note_sightings(&mut self) {
        for part in self.to_derive.iter().filter_map(|uid| self.parts.get(uid)) {
            let Some(Generator { state, .. }) = self.generators.get(&part.generator_id) else { continue };
            let before = self.records.parts.get(&part.uid()).filter(|before| before.generator_id == part.generator_id);
            let Some(time) = Self::sighting_of(state, part) else { continue };
            let Some(Generator { state, .. }) = self.generators.edit(&part.generator_id) else { continue };
            if before.and_then(|before| Self::sighting_of(state, before)) != Some(time) {
                let known = state.history.sightings.clone();
                state.history.sight(time, state.outline.movable_cadence());
                if known != state.history.sightings {
                    self.to_outline.insert(part.generator_id.clone());
                }
            }
            // A fill where none should be means that the owner has changed something.
            let current = state.outline.segments.last().filter(|current| !current.inferred);
            let unexpected = state.outline.ending().is_some()
                || !state.outline.polled && state.outline.segment_of(part.valid_to()) != current;
            if unexpected && part.traded != before.and_then(|before| before.traded) {
                state.check_again_after(self.chain.head.unwrap_or_default().timestamp.previous());
            }
        }
    }

    fn derive_parts(&mut self) {
        let clock = self.clock();
        for uid in &self.to_derive {
            let Some(part) = self.parts.edit(uid) else { continue };
            let Some(Generator { state, .. }) = self.generators.edit(&part.generator_id) else { continue };
            part.number = state.number_of(uid.valid_to());
            let job = self.jobs.get(uid).copied().unwrap_or_default();
            self.jobs.set(*uid, part.derive(state.parent_of(uid.valid_to()), job, &clock));
            // No schedule tells the watcher that this one has closed.
            if state.outline.polled && uid.valid_to() < clock.head_time && state.outline.ending().is_none() {
                state.check_again_after(uid.valid_to());
            }
        }
    }

    /// Stamps the parts that clients will see changed, and adjusts their generators' tallies. Gives those generators.
    fn conclude_parts(&mut self) -> BTreeSet<EventId> {
        let mut with_changed_parts = BTreeSet::new();
        for uid in self.parts.edited_keys() {
            let (before, after) = (self.records.parts.get(&uid), self.parts.get(&uid));
            if let Some((part, parent)) =
                before.and_then(|part| Some((part, self.generators.edit(&part.generator_id)?)))
            {
                parent.state.tally.subtract(Tally::of(part, self.records.jobs.get(&uid)));
            }
            if let Some((part, parent)) = after.and_then(|part| Some((part, self.generators.edit(&part.generator_id)?)))
            {
                parent.state.tally.add(Tally::of(part, self.jobs.get(&uid)));
            }
            let visible = |part: &Part| (part.generator_id.clone(), part.creation_date, part.state, part.cause);
            let renumbered =
                before.zip(after).is_some_and(|(old, new)| old.number.is_some() && old.number != new.number);
            if before.map(visible) == after.map(visible) && !renumbered && !self.effects.restamped.contains(&uid) {
                continue;
            }
            with_changed_parts.extend(before.into_iter().chain(after).map(|part| part.generator_id.clone()));
            let (stamp, head_time) = (self.stamp(), self.head().timestamp);
            if let Some(part) = self.parts.edit(&uid) {
                (part.updated_at_block, part.revision) = stamp;
                part.promoted_at = part.state.status.map(|_| part.promoted_at.unwrap_or(head_time));
            }
        }
        with_changed_parts
    }

    fn conclude_generators(&mut self, with_changed_parts: &BTreeSet<EventId>) {
        let (now, history_is_in) = (self.head().timestamp, self.chain.indexed_at.is_some());
        for id in self.generators.edited_keys() {
            let goal = self.generators.get(&id).map(|g| g.state.goal.unwrap_or_else(|| self.outline_of(g).1.goal));
            let Some(generator) = self.generators.edit(&id) else { continue };
            generator.state.goal = goal;
            generator.derive_lifecycle(now);
            let before = self.records.generators.get(&id);
            let is_back =
                before.is_some_and(|before| !before.is_active()) && generator.state.history.stretches.len() > 1;
            generator.state.is_followed |=
                history_is_in && generator.is_active() && (is_back || past_is_known(generator));

            let changed = before.is_none_or(|before| looks_different(before, generator));
            if changed || with_changed_parts.contains(&id) || self.effects.decodings.contains_key(&id) {
                let stamp = self.stamp();
                if let Some(Generator { public, .. }) = self.generators.edit(&id) {
                    (public.updated_at_block, public.revision) = stamp;
                }
            }
        }
    }
}

fn past_is_known(Generator { state, polling, .. }: &Generator) -> bool {
    let was_asked =
        !state.history.stretches.is_empty() && (!state.outline.polled || polling.next_check_block.is_some());
    was_asked && state.expanded && state.tally.unasked_count == 0 && !state.wants_history && state.unscanned.is_none()
}

/// Filling in what a migration left open is no change, so that clients' cursors stay good.
fn looks_different(before: &Generator, after: &Generator) -> bool {
    let PublicColumns { state, sell_token, buy_token, ended_at, .. } = after.public;
    let filled_in = PublicColumns { state, sell_token, buy_token, ended_at, ..before.public };
    let shown = if before.state.goal.is_some() { before.public } else { filled_in };
    (shown, before.totals()) != (after.public, after.totals())
}
