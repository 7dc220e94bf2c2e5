//! The diagnosis of an order that a poll cannot show yet, because it is not created or its time has not come.
//!
//! ComposableCoW refuses to poll an order that it does not know. So the handler and the swap guard are asked directly.

use alloy::primitives::{Address, B256};

use super::{
    Answers, Diagnosis, Examination, GeneratorToCheck,
    handler::yielded_order,
    reverts::{is_about_the_schedule, reason},
    subject::NextOrders,
};
use crate::domain::{
    chain::{
        contracts::{COMPOSABLE_COW, verifyCall},
        periphery::swapGuardsCall,
    },
    obstacle_kind::ObstacleKind::{Condition, SwapGuard},
    obstacles::obstacle::Particulars,
    order::Domain,
};

/// The obstacles that a generator would have if it were created now.
pub fn diagnose_planned(subject: &GeneratorToCheck, domain: Domain, answers: &Answers) -> Diagnosis {
    let mut exam = Examination::new(subject, domain, answers);
    exam.run_before_creation();
    exam.finish()
}

/// Like [`super::diagnose`], but the swap guard is also asked about a next order that the handler does not yield yet.
pub fn diagnose_ahead(subject: &GeneratorToCheck, domain: Domain, answers: &Answers) -> Diagnosis {
    let mut exam = Examination::new(subject, domain, answers);
    exam.run();
    if exam.diagnosis.tradeable.is_none() && exam.diagnosis.findings.0.remove(&SwapGuard).is_some() {
        exam.ask_guard();
    }
    exam.finish()
}

impl Examination<'_> {
    fn run_before_creation(&mut self) {
        let known = match self.subject.next_orders(self.domain) {
            NextOrders::Known(known) => Some(known),
            NextOrders::Polled => None,
            NextOrders::Over | NextOrders::Rejected => return,
        };
        self.needs_input = known.as_ref().is_some_and(|known| known.needs_input);
        self.supply_input();
        // A signature fails for want of the creation before it reaches the guard, so the guard plays no part in this.
        self.check_account(known.as_ref().map(|known| &known.current), Some(Address::ZERO));

        let mut order = known.as_ref().map(|known| known.due.clone());
        if known.is_some_and(|known| known.by_the_clock) {
            self.diagnosis.findings.rule_out(&[Condition]);
        } else if let Some(answer) = self.call_handler() {
            let yielded = yielded_order(answer);
            let refuses = yielded.is_none() && !is_about_the_schedule(answer.data());
            let refusal = Particulars { detail: reason(answer.data()), ..Particulars::default() };
            self.diagnosis.findings.set(Condition, refuses.then_some(refusal));
            order = order.or(yielded);
        }
        self.check_funds(order.as_ref());
        self.ask_guard();
    }

    /// Leaves the kind unjudged if there is a guard, and no order to show it.
    fn ask_guard(&mut self) {
        let subject = self.subject;
        let Some(guard) = self.reads.value(COMPOSABLE_COW, &swapGuardsCall { owner: subject.owner }) else { return };
        if guard.is_zero() {
            return self.diagnosis.findings.rule_out(&[SwapGuard]);
        }
        let Some(order) = self.diagnosis.next_order.clone() else { return };
        let context = if subject.merkle_root.is_some() { B256::ZERO } else { subject.hash };
        let call = verifyCall { order, context, params: subject.params(), offchainInput: self.offchain_input.clone() };
        if let Some(answer) = self.reads.ask(guard, &call) {
            let allows = answer.value::<verifyCall>() == Some(true);
            self.diagnosis.findings.set(SwapGuard, (!allows).then(|| Particulars::blaming(guard)));
        }
    }
}
