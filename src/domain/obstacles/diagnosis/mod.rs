//! Works out what keeps a generator from trading, from what the contracts return at one block.
//!
//! Which calls are needed depends on earlier results. So [`diagnose`] lists every call that it looked for, and the
//! caller makes the missing ones and runs it again until none is missing. A kind that depends on a failed call is left
//! unjudged.

mod account;
mod ahead;
mod funds;
mod handler;
mod reads;
mod reverts;
mod subject;

#[cfg(test)]
mod scripted_tests;
#[cfg(test)]
mod tests;

pub use account::{FALLBACK_HANDLER_READ, stored_handler};
pub use ahead::{diagnose_ahead, diagnose_planned};
use alloy::{primitives::Bytes, sol_types::SolValue};
pub use reads::{Answers, Reads};
pub use subject::{GeneratorToCheck, MOST_FUNDERS, PARTS_AHEAD};
use subject::{NextOrders, PROBE_BUY_AMOUNT};

use super::{
    flaw::Flaw,
    obstacle::{Findings, Particulars},
};
pub use crate::domain::chain::call::ContractCall;
use crate::domain::{
    chain::{
        contracts::{COMPOSABLE_COW, OrderData},
        periphery::swapGuardsCall,
    },
    generator::poll::Verdict,
    ids::{OrderUid, Timestamp},
    obstacle_kind::ObstacleKind,
    order::Domain,
};

#[derive(Debug, Default)]
pub struct Diagnosis {
    /// The findings on the owner's kinds, which are all that the contracts can tell.
    pub findings: Findings,
    /// The order that a poll gave, if one was made.
    pub tradeable: Option<OrderUid>,
    /// The next order that needs funds, if that is known.
    pub next_order: Option<OrderData>,
    /// When the generator's next order opens, as far as that is known.
    pub opens_at: Timestamp,
    pub valid_to: Option<Timestamp>,
    pub by_the_clock: bool,
    /// True if a possible obstacle was left out because we are not sure of it. An empty result then does not show that
    /// all is well.
    pub is_uncertain: bool,
    /// True if the order may be paid from somewhere that we cannot read: by a pre-hook, or from Balancer's vault.
    pub funds_are_unknown: bool,
    /// True if the owner lacks the funds, and we could not learn whether a pre-hook brings them.
    pub may_have_a_pre_hook: bool,
    pub calls: Vec<ContractCall>,
    pub is_costly: bool,
}

pub fn diagnose(subject: &GeneratorToCheck, domain: Domain, answers: &Answers) -> Diagnosis {
    let mut exam = Examination::new(subject, domain, answers);
    exam.run();
    exam.finish()
}

struct Examination<'a> {
    subject: &'a GeneratorToCheck,
    domain: Domain,
    reads: Reads<'a>,
    /// Orders whose UIDs are already known, which saves hashing them.
    uids: Vec<(OrderData, OrderUid)>,
    /// Whether the handler yields an order only when given an `offchainInput`.
    needs_input: bool,
    offchain_input: Bytes,
    diagnosis: Diagnosis,
}

impl<'a> Examination<'a> {
    fn new(subject: &'a GeneratorToCheck, domain: Domain, answers: &'a Answers) -> Self {
        Self {
            subject,
            domain,
            reads: Reads::new(answers),
            uids: Vec::new(),
            needs_input: false,
            offchain_input: Bytes::new(),
            diagnosis: Diagnosis::default(),
        }
    }

    fn finish(mut self) -> Diagnosis {
        if self.subject.has_unexplained_trade {
            self.postpone_what_a_fill_explains();
        }
        Diagnosis { calls: self.reads.calls, is_costly: self.reads.is_costly, ..self.diagnosis }
    }

    fn run(&mut self) {
        let (subject, next_orders) = (self.subject, self.subject.next_orders(self.domain));
        let known = match &next_orders {
            NextOrders::Known(known) => Some(&**known),
            NextOrders::Polled => None,
            NextOrders::Over | NextOrders::Rejected => {
                self.diagnosis.opens_at = Timestamp::NEVER;
                None
            }
        };
        if matches!(next_orders, NextOrders::Over) {
            return self.diagnosis.findings.rule_out(ObstacleKind::ALL);
        }
        self.uids = known.map(|known| known.uids.clone()).unwrap_or_default();
        let guard = self.reads.value(COMPOSABLE_COW, &swapGuardsCall { owner: subject.owner });
        self.needs_input = known.is_some_and(|known| known.needs_input);
        if guard.is_some_and(|guard| !guard.is_zero()) {
            self.supply_input();
        }
        let owner = self.check_account(known.map(|known| &known.current), guard);

        if let Some(known) = known {
            self.check_funds(Some(&known.due));
            (self.diagnosis.opens_at, self.diagnosis.by_the_clock) = (known.opens_at, known.by_the_clock);
            self.diagnosis.valid_to = Some(Timestamp(known.due.validTo.into()));
            // Most generators are healthy TWAPs. Skip their poll, which costs much gas and would tell nothing new.
            let is_listed = subject.part(self.uid(&known.due)).is_some_and(|part| part.is_posted());
            let is_calm = is_listed || known.opens_at > subject.head.timestamp;
            let is_unguarded = guard.is_none_or(|guard| guard.is_zero());
            if known.by_the_clock && is_calm && is_unguarded && !self.diagnosis.findings.any_holds() {
                self.diagnosis.findings.rule_out(&[ObstacleKind::Condition]);
                self.diagnosis.findings.0.extend(guard.map(|_| (ObstacleKind::SwapGuard, None)));
                return;
            }
        }

        // Report nothing for a generator that may have ended. Other handlers find that out.
        let poll = self.poll().filter(|poll| !matches!(Verdict::of(poll), Verdict::NotAuthorised | Verdict::Never(_)));
        let Some(poll) = poll else { return self.diagnosis.findings = Findings::default() };
        let Some(yielded) = self.check_handler(poll, guard, owner) else { return };
        let now = subject.head.timestamp;
        if let Some(order) = known.map(|known| &known.due).or(yielded.as_ref()) {
            self.check_terms(order);
        }
        if known.is_none() {
            let order = yielded.filter(|order| u64::from(order.validTo) >= now.0);
            self.diagnosis.valid_to = order.as_ref().map(|order| Timestamp(order.validTo.into()));
            self.check_funds(order.as_ref().filter(|order| subject.needs_funds(self.uid(order))));
        }
    }

    /// Reports an order that nobody can post as a `condition`, since that is no better than having no order. A fee
    /// burner keeps offering such an order once it has sold everything or missed its deadline.
    fn check_terms(&mut self, order: &OrderData) {
        let Some(flaw) = Flaw::of_order(order, self.subject.head.timestamp) else { return };
        // An orderbook can be configured to accept the same token on both sides, and an order that it accepted can
        // trade.
        if !self.subject.part(self.uid(order)).is_some_and(|part| part.is_posted()) {
            self.diagnosis.findings.set(ObstacleKind::Condition, Some(Particulars::flawed(flaw)));
        }
    }

    /// Adds a poster's input to the later calls. Without it a GoodAfterTime fails before it reaches the guard or the
    /// signature. It costs more gas, so it is skipped for a Safe without a guard.
    fn supply_input(&mut self) {
        if self.needs_input {
            self.offchain_input = PROBE_BUY_AMOUNT.abi_encode().into();
        }
    }

    /// Leaves out new obstacles that a trade which is not matched yet could explain. An order that spends its owner's
    /// whole balance would otherwise seem blocked by its own fill.
    fn postpone_what_a_fill_explains(&mut self) {
        for kind in Vec::from_iter(self.diagnosis.findings.holding()) {
            let follows_a_fill = kind.is_lack_of_funds() || kind == ObstacleKind::Condition;
            if follows_a_fill && self.subject.open_obstacle(kind).is_none() {
                self.diagnosis.findings.0.remove(&kind);
                self.diagnosis.is_uncertain = true;
            }
        }
    }

    fn uid(&self, order: &OrderData) -> OrderUid {
        let known = self.uids.iter().find(|(known, _)| known == order);
        known.map_or_else(|| order.uid(self.domain, self.subject.owner), |(_, uid)| *uid)
    }
}
