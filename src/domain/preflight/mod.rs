//! Tells whether an order will trade, before it is signed or while it runs.
//!
//! Like the diagnosis of obstacles, on which it builds, [`assess`] names the answers that it looked for, and is run
//! again until it lacks none. What rests on a missing answer is reported as unchecked, never as a finding or as sound.

mod batch;
mod calldata;
mod case;
mod contracts;
mod coverage;
mod duplicates;
mod plan;
mod report;

#[cfg(test)]
mod tests;

use alloy::primitives::{B256, U256};
use batch::{Batch, UnknownCall};
use calldata::Context;
pub use calldata::Creation;
pub use case::{AppData, Case, NoReads, Sibling, Stage};
use coverage::Coverage;
use plan::Plan;
pub use report::{Check, Finding, FindingKind, Report, Unchecked, Verdict};

use super::{
    chain::{contracts::OrderData, setup::getValueCall},
    format::outside_text,
    ids::{Amount, Timestamp},
    obstacle_kind::ObstacleKind,
    obstacles::{
        diagnosis::{Answers, ContractCall, Diagnosis, GeneratorToCheck, Reads, diagnose_ahead, diagnose_planned},
        flaw::Flaw,
    },
    order::Domain,
    part::Part,
};

/// A stop-loss's handler gives this reason only after it has found both oracles sound. Waiting for it is the order's job.
const STRIKE_NOT_REACHED: &str = "strike not reached";
const BATCH_MAY_SUPPLY: &str = "The batch has a call that we do not understand, which may change this.";

pub struct Assessment {
    pub report: Report,
    /// The calls that the report rests on, whether or not they have been made.
    pub calls: Vec<ContractCall>,
    /// The hash of the app data document that the report depends on, whether or not it has been fetched.
    pub app_data: Option<B256>,
}

pub fn assess(case: &Case, answers: &Answers) -> Assessment {
    let (domain, mut reads) = (Domain::of(case.chain), Reads::new(answers));
    let creation = if let Stage::Planned { creation, .. } = &case.stage { Some(&**creation) } else { None };
    let mut after_batch = answers.clone();
    if let Some(creation) = creation {
        after_batch.extend(creation.batch.changed_answers(case.subject.owner, domain, &mut reads));
    }
    let mut preflight = Preflight {
        case,
        creation,
        domain,
        subject: case.subject.clone(),
        answers: &after_batch,
        reads: Reads::new(&after_batch),
        app_data: None,
        report: Report::default(),
    };
    preflight.run();

    let Preflight { mut report, reads: later_reads, app_data, .. } = preflight;
    report.findings.sort_by_key(|finding| FindingKind::all().iter().position(|kind| *kind == finding.kind));
    report.findings.dedup();
    later_reads.calls.into_iter().for_each(|call| reads.note(call));
    Assessment { report, calls: reads.calls, app_data }
}

struct Preflight<'a> {
    case: &'a Case,
    /// `None` for an order that exists.
    creation: Option<&'a Creation>,
    domain: Domain,
    /// The case's subject, with the start and the pre-hook that the assessment has found.
    subject: GeneratorToCheck,
    /// The contracts' answers as they will be after the batch.
    answers: &'a Answers,
    reads: Reads<'a>,
    app_data: Option<B256>,
    report: Report,
}

impl<'a> Preflight<'a> {
    fn run(&mut self) {
        let plan = self.make_plan();
        self.report.decoded_params = plan.params.clone();
        (self.report.terms, self.report.total_parts) = (plan.terms, plan.terms.count);
        self.report.remaining_parts = plan.remaining_parts(&self.subject, &self.case.stage);
        let labels = contracts::tokens(&plan).into_iter();
        self.report.tokens = labels.map(|token| contracts::label(self.case.chain, token, &mut self.reads)).collect();
        if let Some(refusal) = self.refusal(&plan) {
            return self.report.findings.push(refusal);
        }

        self.check_window(&plan);
        self.check_contracts(&plan);
        self.check_duplicates(&plan);
        self.check_transaction();
        // The app data may name a pre-hook, which the diagnosis must know of. If the input does not hold its hash, only
        // the handler's order does.
        let app_data = plan.field("appData").or_else(|| Some(self.diagnose().next_order?.appData));
        self.check_app_data(app_data);
        let diagnosis = self.diagnose();
        self.check_handler(&plan, &diagnosis);
        self.check_owner(&diagnosis);
        self.count_funded_parts(&diagnosis);
    }

    fn batch(&self) -> Option<&'a Batch> {
        self.creation.map(|creation| &creation.batch)
    }

    fn unknown_call(&self) -> Option<UnknownCall> {
        self.batch()?.unknown_call
    }

    /// The owner's active orders that outlast the batch.
    fn siblings(&self) -> impl Iterator<Item = &'a Sibling> + use<'a> {
        let (siblings, removed): (&[_], &[_]) = match &self.case.stage {
            Stage::Planned { creation, siblings, .. } => (siblings, &creation.batch.removed),
            Stage::Running { siblings, .. } => (siblings, &[]),
            Stage::Ended => (&[], &[]),
        };
        siblings.iter().filter(move |sibling| !removed.contains(&sibling.hash))
    }

    /// The active order that has the very same parameters, salt included.
    fn same_order(&self) -> Option<&'a Sibling> {
        self.siblings().find(|sibling| sibling.hash == self.subject.hash)
    }

    /// Whether the orderbook has accepted the order. If so, our own idea of the orderbook's rules is not applied.
    fn is_posted(&self) -> bool {
        self.subject.parts.iter().any(Part::is_posted)
    }

    fn why_unread(&self) -> &'static str {
        self.case.no_reads.map_or("The contracts' answers do not tell.", NoReads::sentence)
    }

    /// Decodes the order under the start time that its creation would store.
    fn make_plan(&mut self) -> Plan {
        let Some(creation) = self.creation else { return Plan::of(&self.subject) };
        self.subject.start = Some(Amount(U256::from(self.subject.head.timestamp.0)));
        let from_now = Plan::of(&self.subject);
        if !from_now.uses_cabinet {
            return from_now;
        }
        let start = match &creation.context {
            Context::CreationTime => None,
            Context::Nothing => Some(self.same_order().and_then(|sibling| sibling.start).unwrap_or_default()),
            Context::Factory(factory, data) => {
                let value = self.reads.value(*factory, &getValueCall { data: data.clone() });
                if value.is_none() {
                    self.report.leave_unchecked(Check::Start, "The value factory did not give a start time.");
                }
                value.map(|value| Amount(value.into()))
            }
        };
        self.report.starts_at_creation = start.is_none();
        self.subject.start = start.or(self.subject.start);
        Plan::of(&self.subject)
    }

    /// A finding that rules the order out, so that nothing else is worth checking.
    fn refusal(&self, plan: &Plan) -> Option<Finding> {
        if self.subject.handler.is_zero() {
            return Some(Finding::invalid("the order has no handler", "The owner can name the handler of its type."));
        }
        if self.batch().is_some_and(|batch| batch.removes_its_order) {
            let advice = "The owner can leave the removal out, or put it before the creation.";
            return Some(Finding::invalid("the batch removes the order that it creates", advice));
        }
        if matches!(self.case.stage, Stage::Ended) && plan.rejection.is_none() {
            return Some(Finding::invalid("the order has ended", "The owner can create a new order."));
        }
        let flaw = plan.flaw_in_terms().filter(|_| !self.is_posted());
        plan.refusal(self.report.remaining_parts).or(flaw.map(Finding::of_flaw))
    }

    fn check_window(&mut self, plan: &Plan) {
        let now = self.subject.head.timestamp;
        // A new order exists from the next block on.
        let exists_from = if self.creation.is_some() { now.next() } else { self.subject.block_timestamp };
        let flaw = plan.flaw_in_window(exists_from, now).filter(|_| !self.is_posted());
        self.report.findings.extend(flaw.map(Finding::of_flaw));
    }

    fn check_contracts(&mut self, plan: &Plan) {
        let mut checks = contracts::check_addresses(&self.subject, plan, &mut self.reads);
        checks.push(match self.creation {
            Some(_) => contracts::check_unspent(&self.subject, plan, self.domain, &mut self.reads),
            None => contracts::check_authorised(&self.subject, &mut self.reads),
        });
        self.note_contracts(checks);
    }

    fn note_contracts(&mut self, checks: Vec<contracts::Checked>) {
        for check in checks {
            match check {
                None => self.report.leave_unchecked(Check::Contracts, self.why_unread()),
                Some(Some(_)) if self.unknown_call().is_some() => {
                    self.report.leave_unchecked(Check::Contracts, BATCH_MAY_SUPPLY);
                }
                Some(finding) => self.report.findings.extend(finding),
            }
        }
    }

    fn check_duplicates(&mut self, plan: &Plan) {
        let has_more_siblings = matches!(self.case.stage, Stage::Planned { has_more_siblings: true, .. });
        if self.report.starts_at_creation {
            // Its UIDs hold the time of a block that is still to come, so no other order has them.
            if let Some(Sibling { event_id, .. }) = self.same_order() {
                let why = format!(
                    "The running order {event_id} has the same parameters. Creating it again restarts it from its \
                     first part, which may not be what is meant."
                );
                self.report.leave_unchecked(Check::Duplicate, why);
            }
        } else if !self.case.index_is_current {
            self.report.leave_unchecked(Check::Duplicate, NoReads::IndexBehind.sentence());
        } else if let Some(finding) = duplicates::find(&self.subject, plan, self.siblings()) {
            match self.unknown_call() {
                Some(_) => self.report.leave_unchecked(Check::Duplicate, BATCH_MAY_SUPPLY),
                None => self.report.findings.push(finding),
            }
        } else if has_more_siblings {
            self.report.leave_unchecked(Check::Duplicate, "The owner has too many active orders to compare them all.");
        }
    }

    fn check_transaction(&mut self) {
        if let Some(UnknownCall { number, target }) = self.unknown_call() {
            let why = format!("We do not understand call {number}, to {target:#x}, so we cannot tell what it changes.");
            self.report.leave_unchecked(Check::Batch, why);
        }
        if self.batch().is_some_and(|batch| batch.other_creations > 0) {
            self.report.leave_unchecked(Check::Batch, "The batch creates several orders. Only the first was checked.");
        }
        if self.creation.is_some_and(|creation| !creation.is_announced) {
            let why = "Its `dispatch` is false, so no watch-tower will learn of it. Someone else must post it.";
            self.report.leave_unchecked(Check::Posting, why);
        }
        if self.subject.order_type.needs_posters_input() && !self.is_posted() {
            let why = "Its poster must choose the buy amount, which no watch-tower does. Someone else must post it.";
            self.report.leave_unchecked(Check::Posting, why);
        }
    }

    fn check_app_data(&mut self, hash: Option<B256>) {
        let mut pre_hooks = Vec::from_iter(self.subject.pre_hook);
        // The zero hash needs no document, and the orderbook has the document of an order that it has accepted.
        self.app_data = hash.filter(|hash| !hash.is_zero() && !self.is_posted());
        match self.app_data.map(|hash| (hash, self.case.app_data.get(&hash))) {
            Some((_, Some(AppData::Uploaded { pre_hooks: named }))) => pre_hooks.clone_from(named),
            Some((hash, Some(AppData::Missing))) => {
                let advice = "The app that made the order can upload its app data document to the orderbook.";
                self.report.findings.push(Finding::new(FindingKind::AppDataUnknown, hash.to_string(), advice));
            }
            Some((_, Some(AppData::Unanswered) | None)) => {
                let why = "The orderbook did not say whether it has the document, which may also name a pre-hook.";
                self.report.leave_unchecked(Check::AppData, why);
            }
            None if hash.is_none() => {
                self.report.leave_unchecked(Check::AppData, "The order's hash of it is not known.")
            }
            None => {}
        }
        // What a known poller pays is judged by its schedules, provided that we can find them all.
        let knows_schedules = self.case.index_is_current && self.creation.is_none_or(|creation| creation.has_salt);
        self.subject.pre_hook =
            pre_hooks.into_iter().find(|hook| !knows_schedules || !self.case.pollers.contains(hook));
    }

    fn diagnose(&mut self) -> Diagnosis {
        let diagnose = if self.creation.is_some() { diagnose_planned } else { diagnose_ahead };
        let diagnosis = diagnose(&self.subject, self.domain, self.answers);
        diagnosis.calls.iter().for_each(|call| self.reads.note(call.clone()));
        diagnosis
    }

    /// A handler's refusal can be temporary, as with a stale oracle. So it leaves the handler unchecked, not at fault.
    fn check_handler(&mut self, plan: &Plan, diagnosis: &Diagnosis) {
        let why = match diagnosis.findings.0.get(&ObstacleKind::Condition) {
            None => Some(self.why_unread().into()),
            Some(None) => None,
            Some(Some(refusal)) => match refusal.detail.as_deref() {
                Some(STRIKE_NOT_REACHED) if self.subject.order_type.0.name == "StopLoss" => None,
                Some(reason) => Some(format!("Its handler yields no order now, and says “{}”.", outside_text(reason))),
                None => {
                    // A handler fails in this way if one of its oracles has no code.
                    let checks = contracts::check_oracles(plan, &mut self.reads);
                    self.note_contracts(checks);
                    Some("Its handler yields no order now, and gives no reason.".into())
                }
            },
        };
        if let Some(order) = diagnosis.next_order.as_ref().filter(|_| plan.schedule.is_none() && !self.is_posted()) {
            self.check_yielded_order(order);
        }
        why.into_iter().for_each(|why| self.report.leave_unchecked(Check::Handler, why));
        if plan.params.is_none() && self.creation.is_some_and(|creation| creation.context != Context::Nothing) {
            let why =
                "We do not know this handler, and it may yield other orders once the creation has stored a value.";
            self.report.leave_unchecked(Check::Handler, why);
        }
    }

    /// The order that a polled handler yields now. Its amounts and its deadline may be others next time.
    fn check_yielded_order(&mut self, order: &OrderData) {
        let now = self.subject.head.timestamp;
        let too_long = Flaw::of_window(Timestamp(0), Timestamp(order.validTo.into()), now);
        let too_long = too_long.filter(|_| self.report.total_parts.is_none());
        match Flaw::of_order(order, now).or(too_long) {
            Some(flaw @ (Flaw::SameToken | Flaw::SignedFee | Flaw::ValidityTooLong)) => {
                self.report.findings.push(Finding::of_flaw(flaw));
            }
            Some(flaw) => {
                let why = format!("The orderbook would refuse what its handler yields now: {}.", flaw.detail());
                self.report.leave_unchecked(Check::Handler, why);
            }
            None => {}
        }
    }

    fn check_owner(&mut self, diagnosis: &Diagnosis) {
        let next_order = diagnosis.next_order.as_ref();
        let approves = |batch: &Batch| next_order.is_some_and(|order| batch.allowances.contains_key(&order.sellToken));
        for (check, kinds) in Check::OF_THE_OWNER {
            for kind in kinds {
                let is_certain = self.unknown_call().is_none()
                    || *kind == ObstacleKind::Allowance && self.batch().is_some_and(approves);
                match diagnosis.findings.0.get(kind) {
                    None => self.report.leave_unchecked(check, self.why_unread()),
                    Some(None) => {}
                    Some(Some(_)) if !is_certain => self.report.leave_unchecked(check, BATCH_MAY_SUPPLY),
                    Some(Some(particulars)) => self.report.findings.push(Finding {
                        kind: FindingKind::Obstacle(*kind),
                        particulars: particulars.clone(),
                        advice: kind.advice(),
                    }),
                }
            }
        }
    }

    fn count_funded_parts(&mut self, diagnosis: &Diagnosis) {
        let Some(order) = &diagnosis.next_order else {
            let why = self.case.no_reads.map_or("It is not known what its next order sells.", NoReads::sentence);
            return self.report.leave_unchecked(Check::Funds, why);
        };
        if order.sellTokenBalance != OrderData::plain().sellTokenBalance {
            return self.report.leave_unchecked(Check::Funds, "The order sells from Balancer's vault.");
        }
        let lacks_funds =
            |finding: &Finding| matches!(finding.kind, FindingKind::Obstacle(kind) if kind.is_lack_of_funds());
        if self.report.findings.iter().any(lacks_funds) {
            return self.report.funded_parts = self.report.remaining_parts.map(|_| 0);
        }
        // Of a type that goes on until it is cancelled, only the next order is known.
        let parts = self.report.remaining_parts.unwrap_or(1);
        let Some(coverage) = Coverage::read(&self.subject, self.domain, order, parts, &mut self.reads) else {
            return self.report.leave_unchecked(Check::Funds, self.why_unread());
        };
        let funded = coverage.funded(parts);
        let doubt = if self.unknown_call().is_some() {
            Some(BATCH_MAY_SUPPLY)
        } else if funded == parts && !diagnosis.is_uncertain {
            None
        } else if self.subject.pre_hook.is_some() {
            Some("The funds that we can see fall short, but the order has a pre-hook, which may bring more.")
        } else {
            self.subject
                .has_unexplained_trade
                .then_some("The owner has just traded, which may be a fill of this order.")
        };
        if let Some(why) = doubt {
            return self.report.leave_unchecked(Check::Funds, why);
        }
        self.report.funded_parts = self.report.remaining_parts.map(|_| funded);
        self.report.findings.extend((funded < parts).then(|| coverage.shortfall(parts)));
    }
}
