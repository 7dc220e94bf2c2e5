//! Which active generators to diagnose next, and which of the results are worth a write.
//!
//! Its memory is of one process. What it loses in a restart counts as unwatched.

use std::{collections::HashMap, time::Duration};

use alloy::primitives::Address;

use super::priority::in_turns;
use crate::domain::{
    chain::blocks::Block,
    ids::{Epoch, EventId, OrderUid, Timestamp},
    obstacles::{
        diagnosis::{Call, Diagnosis, Subject},
        obstacle::{Findings, Observation, ObstacleKind::NotPosted, Particulars},
    },
};

/// Generators beyond this many are not diagnosed.
pub const MOST_GENERATORS: usize = 20_000;
/// A generator whose order opens within this time is urgent, and is looked at every so many blocks.
const SOON: Duration = Duration::from_secs(3_600);
const URGENT_BLOCKS: u64 = 2;
const OTHERS_EVERY: Duration = Duration::from_secs(240);
/// Looks that are further apart than this, in both blocks and seconds, have a gap between them.
const LONGEST_PAUSE: u64 = 10;
/// Each costly look doubles the wait for the next, up to this many times.
const MOST_STRIKES: u32 = 8;
const COSTLY_PER_TURN: usize = 4;
const NEW_PER_OWNER: usize = 100;
/// The time watched is written at each look when a window is about to close, and else this many times in a window.
const CLOSING: Duration = Duration::from_secs(60);
const WRITES_PER_WINDOW: u32 = 20;
const LONGEST_UNWRITTEN: Duration = Duration::from_secs(3_600);
/// An older answer of the orderbook means that it cannot be asked.
const OLDEST_ANSWER: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    New,
    /// Its last look cost no more than any other's.
    Proven,
    Costly,
}

#[derive(Default)]
pub struct Rota {
    epoch: Epoch,
    entries: HashMap<EventId, Entry>,
}

#[derive(Clone, Default)]
pub struct Entry {
    owner: Address,
    looked: Option<Block>,
    /// `None` before its first look.
    strikes: Option<u32>,
    opens_at: Timestamp,
    /// Those of its last look, which the next is likely to need too.
    pub calls: Vec<Call>,
    /// The first and the last of a run of looks that judged every kind.
    watched: Option<(Block, Block)>,
    /// Since when nothing but a posting has been lacking.
    free_since: Option<Timestamp>,
    /// The orderbook has been asked, so the next block may bring news.
    awaits_answer: bool,
}

impl Rota {
    /// What was seen in another epoch may have been on a lost branch.
    pub fn enter(&mut self, epoch: Epoch) {
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.entries.values_mut().for_each(|entry| (entry.looked, entry.watched) = (None, None));
        }
    }

    /// Takes the active generators with their owners. Gives how long those that have ended were watched.
    pub fn enrol(&mut self, active: Vec<(EventId, Address)>) -> Vec<Observation> {
        let mut ended = std::mem::take(&mut self.entries);
        for (id, owner) in active {
            let entry = ended.remove(&id).unwrap_or_else(|| Entry { owner, ..Entry::default() });
            self.entries.insert(id, entry);
        }
        let last_word = |(event_id, entry): (EventId, Entry)| {
            let (since, block) = entry.watched?;
            Some(Observation {
                event_id,
                block,
                findings: Findings::default(),
                watched_since: Some(since),
                ask_about: None,
            })
        };
        ended.into_iter().filter_map(last_word).collect()
    }

    /// Owners take turns, and each one's longest waiting goes first.
    pub fn due(&self, standing: Standing, head: Block, limit: usize) -> HashMap<EventId, Entry> {
        let mut due: Vec<_> = self.entries.iter().filter(|(_, e)| e.standing() == standing && e.is_due(head)).collect();
        due.sort_by_key(|(id, entry)| (entry.looked.map(|block| block.number), *id));
        let mut due = in_turns(due, |(_, entry)| entry.owner);
        due.retain(|(turn, _)| standing != Standing::New || *turn < NEW_PER_OWNER);
        due.sort_by_key(|(turn, _)| *turn);
        let limit = if standing == Standing::Costly { COSTLY_PER_TURN } else { limit };
        due.into_iter().take(limit).map(|(_, (id, entry))| (id.clone(), entry.clone())).collect()
    }

    pub fn put_back(&mut self, epoch: Epoch, entries: HashMap<EventId, Entry>) {
        for (id, entry) in entries.into_iter().filter(|_| epoch == self.epoch) {
            self.entries.entry(id).and_modify(|known| *known = entry);
        }
    }
}

impl Entry {
    fn standing(&self) -> Standing {
        self.strikes.map_or(Standing::New, |strikes| if strikes == 0 { Standing::Proven } else { Standing::Costly })
    }

    /// Time is cut into rounds that are the same for all, so that those who are due share a request.
    fn is_due(&self, head: Block) -> bool {
        let Some(looked) = self.looked else { return true };
        let (blocks, seconds) = (URGENT_BLOCKS << self.strikes.unwrap_or(0), OTHERS_EVERY.as_secs());
        let is_urgent = self.opens_at <= head.timestamp.plus(SOON);
        let blocks = if self.awaits_answer && self.strikes == Some(0) { 1 } else { blocks };
        head.number.0 / blocks > looked.number.0 / blocks
            && (is_urgent || head.timestamp.0 / seconds > looked.timestamp.0 / seconds)
    }

    /// Takes in a look. Gives what is to be written of it, if anything.
    pub fn note(&mut self, subject: &Subject, mut diagnosis: Diagnosis, grace: Duration) -> Option<Observation> {
        let head = subject.head;
        let ask_about = self.check_posting(subject, &mut diagnosis, grace);
        self.awaits_answer = ask_about.is_some() && !diagnosis.findings.0.contains_key(&NotPosted);
        let Diagnosis { findings, opens_at, valid_to, calls, is_costly, .. } = diagnosis;
        let strikes = if is_costly { (self.strikes.unwrap_or(0) + 1).min(MOST_STRIKES) } else { 0 };
        (self.looked, self.strikes, self.opens_at, self.calls) = (Some(head), Some(strikes), opens_at, calls);

        let is_complete = findings.judges_all_but(None);
        let (mut watched_since, mut is_unwritten) = (None, false);
        if is_complete {
            let goes_on = |(_, last): &(Block, Block)| {
                head.number.since(last.number).min(head.timestamp.since(last.timestamp).as_secs()) <= LONGEST_PAUSE
            };
            let run = self.watched.filter(goes_on);
            let since = run.map_or(head, |(since, _)| since);
            let written = subject.last_watched.map(|span| span.last_at).filter(|at| *at >= since.timestamp);
            // A window that has closed since the last look may have done so unannounced, if the clock has leapt.
            let has_leapt = run.is_some_and(|(_, last)| head.timestamp.since(last.timestamp) > CLOSING);
            is_unwritten =
                has_leapt || is_worth_writing(written, opens_at.max(since.timestamp), valid_to, head.timestamp);
            (self.watched, watched_since) = (Some((since, head)), Some(since));
        }
        let is_news = is_unwritten || ask_about.is_some() || findings.differ_from(&subject.open_obstacles);
        is_news.then(|| Observation {
            event_id: subject.event_id.clone(),
            block: head,
            findings,
            watched_since,
            ask_about,
        })
    }

    /// Judges `not_posted`. Gives the order that the orderbook must be asked about first.
    fn check_posting(&mut self, subject: &Subject, diagnosis: &mut Diagnosis, grace: Duration) -> Option<OrderUid> {
        let (findings, now) = (&mut diagnosis.findings, subject.head.timestamp);
        if findings.any_holds() {
            self.free_since = None;
            findings.rule_out(&[NotPosted]);
            return None;
        }
        if !findings.judges_all_but(Some(NotPosted)) {
            return None;
        }
        // A watch-tower gets its time anew after a mend. Only of a schedule is it known since when it has been valid.
        let was_free = self.strikes.is_none() && diagnosis.by_the_clock && subject.open_obstacles.is_empty();
        let free_since = *self.free_since.get_or_insert(if was_free { Timestamp(0) } else { now });
        let part = diagnosis.tradeable.and_then(|uid| subject.part(uid));
        let Some(part) = part.filter(|part| !part.is_posted() && !part.invalidated) else {
            findings.rule_out(&[NotPosted]);
            return None;
        };
        let open = subject.open_obstacles.iter().find(|obstacle| obstacle.kind == NotPosted);
        let overdue_at = match open.filter(|open| open.since_timestamp >= part.available_at()) {
            Some(_) => part.available_at(),
            None => part.available_at().max(free_since).plus(grace),
        };
        if now < overdue_at {
            findings.rule_out(&[NotPosted]);
            return None;
        }
        let lacked_at = part.asked_at.filter(|time| part.missing && *time >= overdue_at);
        if lacked_at.is_some_and(|time| now.since(time) <= OLDEST_ANSWER) {
            findings.set(NotPosted, Some(Particulars::default()));
        }
        // An operator who allows little time for a posting wants to hear of one soon.
        lacked_at.is_none_or(|time| now.since(time) > grace / 4).then(|| part.uid())
    }
}

/// Whether enough of a window has been watched, from `from` on, since the look at `written`.
fn is_worth_writing(written: Option<Timestamp>, from: Timestamp, valid_to: Option<Timestamp>, now: Timestamp) -> bool {
    let spacing = valid_to.map_or(LONGEST_UNWRITTEN, |end| end.since(from) / WRITES_PER_WINDOW);
    let is_closing = valid_to.is_some_and(|end| end.since(now) <= CLOSING);
    let unwritten = now.since(written.unwrap_or(from).max(from));
    from <= now && (is_closing || unwritten >= spacing.clamp(CLOSING, LONGEST_UNWRITTEN))
}
