//! Whether the owner would accept its order's signature.

use alloy::{
    primitives::{Address, B256, Bytes, U256, b256},
    sol_types::{SolCall, SolValue},
};

use super::{Examination, handler::is_about_the_schedule};
use crate::domain::{
    chain::{
        contracts::{COMPOSABLE_COW, OrderData, Payload, getTradeableOrderWithSignatureCall},
        periphery::{domainVerifiersCall, getStorageAtCall, getThresholdCall, isValidSignatureCall},
    },
    generator::poll::CallOutcome,
    obstacles::obstacle::{
        ObstacleKind::{DomainVerifier, FallbackHandler, Signature},
        Particulars,
    },
};

/// The hash of `fallback_manager.handler.address`, where a Safe keeps that.
const HANDLER_SLOT: B256 = b256!("6c9a6c4a39284e37ed1cf53d337577d14212a4870fb976a4366c693b939918d5");

/// What the owner does with a call that it does not know.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fallback {
    /// It succeeds with no data, which makes a poll revert with none.
    Silent,
    Answers,
}

impl Examination<'_> {
    pub(super) fn check_account(&mut self, order: Option<&OrderData>, guard: Option<Address>) -> Option<Fallback> {
        let owner = self.subject.owner;
        // The handler's own entry outlives its use, so the question goes through the owner.
        let answer = self.reads.ask(owner, &domainVerifiersCall { safe: owner, domain: self.domain.0 })?;
        let verifier = answer.value::<domainVerifiersCall>();
        let is_silent = matches!(answer, CallOutcome::Returned(data) if data.is_empty());

        if verifier == Some(COMPOSABLE_COW) {
            self.diagnosis.findings.rule_out(&[FallbackHandler, DomainVerifier, Signature]);
        } else if self.is_safe()? {
            let handler = if verifier.is_none() { Some(self.fallback_handler()?) } else { None };
            self.diagnosis.findings.set(FallbackHandler, handler.map(Particulars::blaming));
            self.diagnosis.findings.set(DomainVerifier, verifier.map(Particulars::blaming));
            self.diagnosis.findings.rule_out(&[Signature]);
        } else {
            self.diagnosis.findings.rule_out(&[FallbackHandler, DomainVerifier]);
            if let Some(refuses) = self.refuses_signature(order, guard) {
                self.diagnosis.findings.set(Signature, refuses.then(Particulars::default));
            }
        }
        Some(if is_silent { Fallback::Silent } else { Fallback::Answers })
    }

    fn is_safe(&mut self) -> Option<bool> {
        let threshold = self.reads.ask(self.subject.owner, &getThresholdCall {})?.value::<getThresholdCall>();
        Some(threshold.is_some_and(|signers| !signers.is_zero()))
    }

    /// Zero if the Safe has none, or will not say.
    fn fallback_handler(&mut self) -> Option<Address> {
        let call = getStorageAtCall { slot: HANDLER_SLOT.into(), words: U256::ONE };
        let stored = self.reads.ask(self.subject.owner, &call)?.value::<getStorageAtCall>();
        Some(stored.and_then(|word| B256::try_from(&word[..]).ok()).map(Address::from_word).unwrap_or_default())
    }

    /// A good owner passes on the revert of its handler or its guard, which is no fault of its own.
    fn refuses_signature(&mut self, order: Option<&OrderData>, guard: Option<Address>) -> Option<bool> {
        if let Some(order) = order {
            match self.present(order, self.forwarded(order))? {
                answer if accepts(answer) => return Some(false),
                CallOutcome::Reverted(reason) if is_about_the_schedule(reason) => return Some(false),
                _ => {}
            }
        }
        let poll = self.poll()?;
        if let Some(signed) = poll.value::<getTradeableOrderWithSignatureCall>() {
            return Some(!accepts(self.present(&signed.order, signed.signature)?));
        }
        let order = order.cloned().unwrap_or_else(OrderData::plain);
        let answer = self.present(&order, self.forwarded(&order))?;
        match (answer, poll) {
            (CallOutcome::Returned(_), _) => Some(!accepts(answer)),
            (CallOutcome::Reverted(reason), _) if !reason.is_empty() => (answer == poll).then_some(false),
            // Its handler had a reason, which an owner that asked it would have passed on.
            (_, CallOutcome::Reverted(reason)) if !reason.is_empty() && guard?.is_zero() => Some(true),
            _ => None,
        }
    }

    /// The signature that an owner other than a Safe expects.
    fn forwarded(&self, order: &OrderData) -> Bytes {
        let (proof, params) = (self.subject.proof.clone(), self.subject.params());
        (order.clone(), Payload { proof, params, offchainInput: Bytes::new() }).abi_encode_params().into()
    }
}

impl<'a> Examination<'a> {
    fn present(&mut self, order: &OrderData, signature: Bytes) -> Option<&'a CallOutcome> {
        self.reads.ask(self.subject.owner, &isValidSignatureCall { digest: self.uid(order).digest(), signature })
    }
}

fn accepts(answer: &CallOutcome) -> bool {
    answer.value::<isValidSignatureCall>().is_some_and(|value| value == isValidSignatureCall::SELECTOR)
}
