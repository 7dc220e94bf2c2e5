//! Whether the handler yields an order, and the owner's guard lets it through.

use alloy::{
    primitives::{Address, B256},
    sol_types::SolValue,
};

use super::{
    Examination,
    account::Fallback,
    reverts::{is, is_about_the_schedule, reason},
};
use crate::domain::{
    chain::{
        call::CallOutcome,
        contracts::{COMPOSABLE_COW, LIKE_SOLIDITY, OrderData, getTradeableOrderWithSignatureCall},
        periphery::{InterfaceNotSupported, InvalidFallbackHandler, getTradeableOrderCall},
    },
    generator::poll::Verdict,
    obstacle_kind::ObstacleKind::{Condition, SwapGuard},
    obstacles::obstacle::Particulars,
};

impl<'a> Examination<'a> {
    pub(super) fn poll(&mut self) -> Option<&'a CallOutcome> {
        let (owner, params, proof) = (self.subject.owner, self.subject.params(), self.subject.proof.clone());
        let call =
            getTradeableOrderWithSignatureCall { owner, params, offchainInput: self.offchain_input.clone(), proof };
        self.reads.ask(COMPOSABLE_COW, &call)
    }

    /// Judges the handler and the guard. Returns `Some(order)` or `Some(None)` if we know whether the handler has an
    /// order. A poll shows only its first failure: the handler's, then the guard's, then the owner's.
    pub(super) fn check_handler(
        &mut self,
        poll: &CallOutcome,
        guard: Option<Address>,
        fallback: Option<Fallback>,
    ) -> Option<Option<OrderData>> {
        let failure = match (Verdict::of(poll), poll) {
            (Verdict::Tradeable(order), _) => {
                self.diagnosis.findings.rule_out(&[Condition, SwapGuard]);
                self.diagnosis.tradeable = Some(self.uid(&order));
                return Some(Some(*order));
            }
            (verdict, CallOutcome::Reverted(failure)) => {
                if let Verdict::TryAtEpoch(time) = verdict {
                    self.diagnosis.opens_at = time;
                }
                failure
            }
            _ => return None,
        };
        let guard = guard?;
        let is_the_handlers = guard.is_zero() && reason(failure).is_some() || is::<InterfaceNotSupported>(failure);
        let order = if is_the_handlers { None } else { self.ask_handler()? };

        self.diagnosis.tradeable = order.as_ref().map(|order| self.uid(order));
        let findings = &mut self.diagnosis.findings;
        if order.is_none() {
            let only_waits = is_about_the_schedule(failure)
                || self.needs_input && self.offchain_input.is_empty() && failure.is_empty();
            findings
                .set(Condition, (!only_waits).then(|| Particulars { detail: reason(failure), ..Default::default() }));
            // Without an order the guard is not asked, so assume that one which refused the last order will refuse the
            // next.
            let refusal = Particulars::blaming(guard);
            let stands = self.subject.open_obstacle(SwapGuard).is_some_and(|open| open.particulars == refusal);
            findings.set(SwapGuard, stands.then_some(refusal));
        } else {
            findings.rule_out(&[Condition]);
            if guard.is_zero() || is::<InvalidFallbackHandler>(failure) {
                findings.rule_out(&[SwapGuard]);
            } else if !failure.is_empty() || fallback == Some(Fallback::Answers) {
                findings.set(SwapGuard, Some(Particulars::blaming(guard)));
            }
        }
        Some(order)
    }

    pub(super) fn ask_handler(&mut self) -> Option<Option<OrderData>> {
        self.call_handler().map(yielded_order)
    }

    pub(super) fn call_handler(&mut self) -> Option<&'a CallOutcome> {
        let subject = self.subject;
        let call = getTradeableOrderCall {
            owner: subject.owner,
            sender: COMPOSABLE_COW,
            context: if subject.merkle_root.is_some() { B256::ZERO } else { subject.hash },
            staticInput: subject.static_input.clone(),
            offchainInput: self.offchain_input.clone(),
        };
        self.reads.ask(subject.handler, &call)
    }
}

pub(super) fn yielded_order(answer: &CallOutcome) -> Option<OrderData> {
    match answer {
        CallOutcome::Returned(data) => OrderData::abi_decode_with_config(data, LIKE_SOLIDITY).ok(),
        _ => None,
    }
}
