//! Whether the owner would accept its order's signature.

use alloy::{
    primitives::{Address, B256, Bytes, U256, b256},
    sol_types::{SolCall, SolValue},
};

use super::{
    Examination,
    reverts::{is, is_about_the_schedule},
};
use crate::domain::{
    chain::{
        call::CallOutcome,
        contracts::{COMPOSABLE_COW, OrderData, Payload, getTradeableOrderWithSignatureCall},
        periphery::{
            InvalidFallbackHandler, SwapGuardRestricted, domainVerifiersCall, getStorageAtCall, getThresholdCall,
            isValidSignatureCall,
        },
    },
    obstacle_kind::ObstacleKind::{DomainVerifier, FallbackHandler, Signature},
    obstacles::obstacle::Particulars,
};

/// The storage slot of a Safe's fallback handler: the hash of `fallback_manager.handler.address`.
const HANDLER_SLOT: B256 = b256!("6c9a6c4a39284e37ed1cf53d337577d14212a4870fb976a4366c693b939918d5");
/// Asks a Safe for its fallback handler. [`stored_handler`] reads the answer.
pub const FALLBACK_HANDLER_READ: getStorageAtCall =
    getStorageAtCall { slot: U256::from_be_bytes(HANDLER_SLOT.0), words: U256::ONE };

/// What the owner does with a call that it does not know.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fallback {
    /// The call succeeds with no data, which makes a poll revert with no data.
    Silent,
    Answers,
}

impl Examination<'_> {
    pub(super) fn check_account(&mut self, order: Option<&OrderData>, guard: Option<Address>) -> Option<Fallback> {
        let owner = self.subject.owner;
        // Ask through the owner, because a fallback handler keeps its entry for a Safe that no longer uses it.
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

    /// The Safe's fallback handler. Zero if it has none, or will not say.
    fn fallback_handler(&mut self) -> Option<Address> {
        self.reads.ask(self.subject.owner, &FALLBACK_HANDLER_READ).map(stored_handler)
    }

    /// Whether an owner other than a Safe refuses the order's signature. `None` if we cannot tell.
    ///
    /// A working owner passes on the revert of its handler or its guard, which is not its own fault. So where we know
    /// what that revert is, any other revert is the owner's refusal, whether or not it has data.
    fn refuses_signature(&mut self, known: Option<&OrderData>, guard: Option<Address>) -> Option<bool> {
        self.supply_input();
        if let Some(order) = known {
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
        // The poll raises this error last, so the handler and the guard have both passed the order.
        let only_the_owner_is_left = is::<InvalidFallbackHandler>(poll.data());
        let order = match known {
            Some(order) => order.clone(),
            None if only_the_owner_is_left => self.ask_handler()??,
            None => OrderData::plain(),
        };
        let answer = self.present(&order, self.forwarded(&order))?;
        let CallOutcome::Reverted(reason) = answer else { return Some(!accepts(answer)) };
        if only_the_owner_is_left {
            return Some(true);
        }
        if poll.data().is_empty() {
            return None;
        }
        if answer == poll || is::<SwapGuardRestricted>(reason) {
            return Some(false);
        }
        // A guard is asked before the handler here and after it in a poll, so with a guard the two reverts can differ.
        let guard_agrees = guard?.is_zero() || known.is_some() && is::<SwapGuardRestricted>(poll.data());
        // The handlers that we decode refuse a signature as they refuse a poll. Others may give another reason.
        let handler_agrees = reason.is_empty() || self.subject.order_type.0.decode.is_some();
        (guard_agrees && handler_agrees).then_some(true)
    }

    /// The signature that an owner other than a Safe expects.
    fn forwarded(&self, order: &OrderData) -> Bytes {
        let (proof, params) = (self.subject.proof.clone(), self.subject.params());
        (order.clone(), Payload { proof, params, offchainInput: self.offchain_input.clone() })
            .abi_encode_params()
            .into()
    }
}

impl<'a> Examination<'a> {
    fn present(&mut self, order: &OrderData, signature: Bytes) -> Option<&'a CallOutcome> {
        self.reads.ask(self.subject.owner, &isValidSignatureCall { digest: self.uid(order).digest(), signature })
    }
}

/// Zero if the Safe has none, or will not say.
pub fn stored_handler(answer: &CallOutcome) -> Address {
    let stored = answer.value::<getStorageAtCall>();
    stored.and_then(|word| B256::try_from(&word[..]).ok()).map(Address::from_word).unwrap_or_default()
}

fn accepts(answer: &CallOutcome) -> bool {
    answer.value::<isValidSignatureCall>().is_some_and(|value| value == isValidSignatureCall::SELECTOR)
}
