//! What is remembered of a generator's earlier checks, and which checks are worth storing.
//!
//! This is kept in memory only. Time that a restart loses counts as unwatched.

use std::time::Duration;

use super::{
    diagnosis::{Diagnosis, GeneratorToCheck},
    market,
    obstacle::{Findings, Observation, ObstacleEnds},
    posting::{self, Posting},
};
use crate::domain::{
    chain::blocks::Block,
    ids::{BlockNumber, EventId, OrderUid, Timestamp},
    obstacle_kind::ObstacleKind,
};

/// Two checks have no gap between them if they are at most this many blocks apart, or this many seconds.
const LONGEST_PAUSE: u64 = 10;
/// Every check is stored in the last minute of a window, so that the cause is known as soon as the order expires.
const CLOSING: Duration = Duration::from_secs(60);
/// Before that, the time watched is stored this many times in each window, and at least once an hour.
const WRITES_PER_WINDOW: u32 = 20;
const LONGEST_UNWRITTEN: Duration = Duration::from_secs(3_600);
/// A generator is marked as unchecked after this many failed checks in a row.
const FAILURES_TOLERATED: u8 = 3;

/// The settings by which checks are judged.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub posting_grace: Duration,
    /// The time between the heads that we process, or zero if we process every block.
    pub step: Duration,
}

impl Timing {
    /// Whether a check at `check` comes so soon after the given block that the time between counts as watched.
    fn follows_closely(self, block: BlockNumber, time: Timestamp, check: Block) -> bool {
        check.number.since(block) <= LONGEST_PAUSE
            || check.timestamp.since(time) <= Duration::from_secs(LONGEST_PAUSE) + 2 * self.step
    }
}

#[derive(Clone, Debug, Default)]
pub struct CheckHistory {
    /// The first and the last block of the latest run of conclusive checks.
    watched: Option<(Block, Block)>,
    /// When the generator's obstacles last ended. `None` before the first check.
    mended: Option<ObstacleEnds>,
    /// How many checks in a row a failed call has left inconclusive.
    failures: u8,
    /// Whether the orderbook has been asked about the generator's order, so that the next block may bring its response.
    pub awaits_orderbook: bool,
}

impl CheckHistory {
    /// Records a check. Returns the observation to store, if there is one.
    pub fn note(
        &mut self,
        subject: &GeneratorToCheck,
        mut diagnosis: Diagnosis,
        timing: Timing,
    ) -> Option<Observation> {
        let (head, previous) = (subject.head, self.watched.map(|(_, last)| last));
        let run = self.watched.filter(|(_, last)| timing.follows_closely(last.number, last.timestamp, head));
        let follows_a_gap =
            run.is_none() && !timing.follows_closely(subject.block_number, subject.block_timestamp, head);
        let is_unchecked = self.count_failures(subject, &diagnosis);
        let ask_about = self.check_posting(subject, &mut diagnosis, timing.posting_grace);
        let mut findings = diagnosis.findings;
        self.awaits_orderbook = ask_about.is_some() && !findings.0.contains_key(&ObstacleKind::NotPosted);

        // One obstacle is enough to explain why an order did not trade, even if another kind could not be judged.
        let is_conclusive = findings.any_holds() || findings.judges_all_but(None) && !diagnosis.is_uncertain;
        // The quote of an order that was posted before our first check can reach us some checks later.
        let first_check = run.map_or(head, |(first, _)| first);
        let missed_its_start = market::judge(&mut findings, &subject.parts, head.timestamp)
            .is_some_and(|part| part.available_at() < first_check.timestamp)
            && !timing.follows_closely(subject.block_number, subject.block_timestamp, first_check);
        let follows_a_gap = follows_a_gap || missed_its_start;
        let (mut watched_since, mut is_unwritten) = (None, false);
        if is_conclusive {
            let since = run.map_or(head, |(since, _)| since);
            let written = subject.last_watched.and_then(|span| span.last_at).filter(|at| *at >= since.timestamp);
            // If the chain's time has jumped, a window may have closed with no check in its last minute.
            let has_leapt = run.is_some_and(|(_, last)| head.timestamp.since(last.timestamp) > CLOSING);
            let from = diagnosis.opens_at.max(since.timestamp);
            is_unwritten = has_leapt || is_worth_writing(written, from, diagnosis.valid_to, head.timestamp);
            (self.watched, watched_since) = (Some((since, head)), Some(since));
        }
        let obstacles_are_known =
            (is_conclusive || subject.obstacles_are_known) && !is_unchecked && !diagnosis.may_have_a_pre_hook;
        let is_news = is_unwritten
            || obstacles_are_known != subject.obstacles_are_known
            || ask_about.is_some()
            || is_unchecked != subject.is_unchecked
            || findings.differ_from(&subject.open_obstacles);
        let event_id = subject.event_id.clone();
        is_news.then_some(Observation {
            event_id,
            block: head,
            previous,
            follows_a_gap,
            findings,
            watched_since,
            ask_about,
            is_unchecked,
            obstacles_are_known,
        })
    }

    /// The final observation of a generator that has ended, since the last of its watched time may not be stored yet.
    pub fn last_observation(&self, event_id: EventId) -> Option<Observation> {
        let (since, block) = self.watched?;
        Some(Observation {
            event_id,
            block,
            previous: None,
            follows_a_gap: false,
            findings: Findings::default(),
            watched_since: Some(since),
            ask_about: None,
            is_unchecked: false,
            obstacles_are_known: false,
        })
    }

    /// Forgets the current run of checks after a reorg, since they may have seen lost blocks.
    pub fn forget_watching(&mut self) {
        self.watched = None;
    }

    /// Counts an inconclusive check, and returns whether the generator now counts as unchecked.
    fn count_failures(&mut self, subject: &GeneratorToCheck, diagnosis: &Diagnosis) -> bool {
        let findings = &diagnosis.findings;
        if findings.any_holds() || findings.judges_all_but(Some(ObstacleKind::NotPosted)) {
            self.failures = 0;
            return diagnosis.funds_are_unknown && !findings.any_holds();
        }
        self.failures = self.failures.saturating_add((!diagnosis.is_uncertain).into());
        subject.is_unchecked || self.failures >= FAILURES_TOLERATED
    }

    /// Adds the finding on `not_posted`. Returns the order that the orderbook must be asked about, if any.
    fn check_posting(
        &mut self,
        subject: &GeneratorToCheck,
        diagnosis: &mut Diagnosis,
        grace: Duration,
    ) -> Option<OrderUid> {
        let (findings, now) = (&mut diagnosis.findings, subject.head.timestamp);
        // Time alone decides when a TWAP's part becomes valid. Any other order may have become valid just now.
        let stored = subject.mended;
        let at_first = if diagnosis.by_the_clock { stored } else { ObstacleEnds { any_at: now, ..stored } };
        let mended = self.mended.get_or_insert(at_first);
        let open = subject.open_obstacles.iter().map(|open| open.kind).filter(|kind| kind.is_the_owners());
        for kind in open.chain(findings.holding()) {
            mended.any_at = now;
            if kind.is_lack_of_funds() {
                mended.funds_at = now;
            }
        }

        findings.set(ObstacleKind::Refused, posting::refusal(subject));
        if findings.any_holds() {
            findings.rule_out(&[ObstacleKind::NotPosted]);
            return None;
        }
        if !findings.judges_all_but(Some(ObstacleKind::NotPosted)) {
            return None;
        }
        let part = diagnosis.tradeable.and_then(|uid| subject.part(uid));
        match part.map_or(Posting::InTime, |part| posting::judge(subject, part, *mended, grace)) {
            Posting::InTime => {
                findings.rule_out(&[ObstacleKind::NotPosted]);
                None
            }
            Posting::Unknown => diagnosis.tradeable,
            Posting::Missing { particulars, ask_again } => {
                findings.set(ObstacleKind::NotPosted, Some(particulars));
                diagnosis.tradeable.filter(|_| ask_again)
            }
        }
    }
}

/// Whether enough of a window has been watched since the check stored at `written`. The watching began at `from`.
fn is_worth_writing(written: Option<Timestamp>, from: Timestamp, valid_to: Option<Timestamp>, now: Timestamp) -> bool {
    let spacing = valid_to.map_or(LONGEST_UNWRITTEN, |end| end.since(from) / WRITES_PER_WINDOW);
    let is_closing = valid_to.is_some_and(|end| end.since(now) <= CLOSING);
    let unwritten = now.since(written.unwrap_or(from).max(from));
    from <= now && (is_closing || unwritten >= spacing.clamp(CLOSING, LONGEST_UNWRITTEN))
}
