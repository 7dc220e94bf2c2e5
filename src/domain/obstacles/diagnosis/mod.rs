//! From what the contracts answer at one block to what keeps a generator from trading.
//!
//! Which call is worth making depends on earlier answers. So [`diagnose`] names every call that it looked for, and is
//! run again until none of them is new. A kind that rests on a failed call is left unjudged.

mod account;
mod funds;
mod handler;
mod reads;
mod subject;

#[cfg(test)]
mod tests;

use reads::Reads;
pub use reads::{Answers, Call};
use subject::Prospect;
pub use subject::{MOST_FUNDERS, PARTS_AHEAD, Subject};

use super::obstacle::{Findings, ObstacleKind};
use crate::domain::{
    chain::{
        contracts::{COMPOSABLE_COW, OrderData},
        periphery::swapGuardsCall,
    },
    generator::poll::Verdict,
    ids::{OrderUid, Timestamp},
    part::order::Domain,
};

#[derive(Debug, Default)]
pub struct Diagnosis {
    /// Of every kind but `not_posted`, which the contracts cannot tell.
    pub findings: Findings,
    /// The order that a poll gave, if one was made.
    pub tradeable: Option<OrderUid>,
    /// When its next order opens and closes, as far as that is known.
    pub opens_at: Timestamp,
    pub valid_to: Option<Timestamp>,
    pub by_the_clock: bool,
    pub calls: Vec<Call>,
    pub is_costly: bool,
}

pub fn diagnose(subject: &Subject, domain: Domain, answers: &Answers) -> Diagnosis {
    let mut exam =
        Examination { subject, domain, reads: Reads::new(answers), uids: Vec::new(), diagnosis: Diagnosis::default() };
    exam.run();
    Diagnosis { calls: exam.reads.calls, is_costly: exam.reads.is_costly, ..exam.diagnosis }
}

struct Examination<'a> {
    subject: &'a Subject,
    domain: Domain,
    reads: Reads<'a>,
    /// Those that need no hashing.
    uids: Vec<(OrderData, OrderUid)>,
    diagnosis: Diagnosis,
}

impl Examination<'_> {
    fn run(&mut self) {
        let (subject, prospect) = (self.subject, self.subject.prospect(self.domain));
        let known = match &prospect {
            Prospect::Known(known) => Some(&**known),
            Prospect::Polled => None,
            Prospect::Over | Prospect::Rejected => {
                self.diagnosis.opens_at = Timestamp::NEVER;
                None
            }
        };
        if matches!(prospect, Prospect::Over) {
            return self.diagnosis.findings.rule_out(ObstacleKind::ALL);
        }
        self.uids = known.map(|known| known.uids.clone()).unwrap_or_default();
        let guard = self.reads.value(COMPOSABLE_COW, &swapGuardsCall { owner: subject.owner });
        let owner = self.check_account(known.map(|known| &known.current), guard);

        if let Some(known) = known {
            self.check_funds(Some(&known.due));
            (self.diagnosis.opens_at, self.diagnosis.by_the_clock) = (known.opens_at, known.by_the_clock);
            self.diagnosis.valid_to = Some(Timestamp(known.due.validTo.into()));
            // Most generators are healthy TWAPs, whose poll is dear and would tell nothing new.
            let is_listed = subject.part(self.uid(&known.due)).is_some_and(|part| part.is_posted());
            let is_calm = is_listed || known.opens_at > subject.head.timestamp;
            let is_unguarded = guard.is_none_or(|guard| guard.is_zero());
            if known.by_the_clock && is_calm && is_unguarded && !self.diagnosis.findings.any_holds() {
                self.diagnosis.findings.rule_out(&[ObstacleKind::Condition]);
                self.diagnosis.findings.0.extend(guard.map(|_| (ObstacleKind::SwapGuard, None)));
                return;
            }
        }

        // Nothing is said of a generator that may have ended, which is for other reads to find out.
        let poll = self.poll().filter(|poll| !matches!(Verdict::of(poll), Verdict::NotAuthorised | Verdict::Never(_)));
        let Some(poll) = poll else { return self.diagnosis.findings = Findings::default() };
        let yielded = self.check_handler(poll, guard, owner, known.is_some_and(|known| known.needs_input));
        if known.is_none()
            && let Some(order) = yielded
        {
            let order = order.filter(|order| u64::from(order.validTo) >= subject.head.timestamp.0);
            self.diagnosis.valid_to = order.as_ref().map(|order| Timestamp(order.validTo.into()));
            self.check_funds(order.as_ref().filter(|order| subject.needs_funds(self.uid(order))));
        }
    }

    fn uid(&self, order: &OrderData) -> OrderUid {
        let known = self.uids.iter().find(|(known, _)| known == order);
        known.map_or_else(|| order.uid(self.domain, self.subject.owner), |(_, uid)| *uid)
    }
}
