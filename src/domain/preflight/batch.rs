//! What the other calls of a creation's transaction change, and what the contracts will answer after them.

use std::collections::BTreeMap;

use alloy::{
    primitives::{Address, B256, U256},
    sol_types::SolValue,
};

use crate::domain::{
    chain::{
        call::CallOutcome,
        contracts::COMPOSABLE_COW,
        periphery::{VAULT_RELAYER, allowanceCall, domainVerifiersCall, getThresholdCall, swapGuardsCall},
    },
    obstacles::diagnosis::{Answers, ContractCall, FALLBACK_HANDLER_READ, Reads, stored_handler},
    order::Domain,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    /// The last fallback handler that it gives the Safe.
    pub fallback_handler: Option<Address>,
    /// Each verifier that it sets, after the fallback handler that stores it. `None` is the handler that the Safe has
    /// before the batch.
    pub verifiers: Vec<(Option<Address>, Address)>,
    /// What it lets the VaultRelayer spend, by token.
    pub allowances: BTreeMap<Address, U256>,
    pub swap_guard: Option<Address>,
    /// The hashes of the orders that it removes.
    pub removed: Vec<B256>,
    /// It removes the order after creating it.
    pub removes_its_order: bool,
    pub other_creations: usize,
    /// The first call that we do not understand. Such a call may do anything that the owner can.
    pub unknown_call: Option<UnknownCall>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct UnknownCall {
    /// Its place in the batch, from 1.
    pub number: usize,
    pub target: Address,
}

fn returned(value: impl SolValue) -> CallOutcome {
    CallOutcome::Returned(value.abi_encode().into())
}

impl Batch {
    /// The answers that differ once `owner` has run the batch.
    pub(super) fn changed_answers(&self, owner: Address, domain: Domain, reads: &mut Reads<'_>) -> Answers {
        let mut changed = Answers::new();
        for (token, amount) in &self.allowances {
            let call = ContractCall::new(*token, &allowanceCall { holder: owner, spender: VAULT_RELAYER });
            changed.insert(call, Some(returned(*amount)));
        }
        if let Some(guard) = self.swap_guard {
            changed.insert(ContractCall::new(COMPOSABLE_COW, &swapGuardsCall { owner }), Some(returned(guard)));
        }
        if self.fallback_handler.is_some() || !self.verifiers.is_empty() {
            let question = domainVerifiersCall { safe: owner, domain: domain.0 };
            changed.insert(ContractCall::new(owner, &question), self.verifier_answer(&question, reads));
        }
        if let Some(handler) = self.fallback_handler {
            let word = alloy::primitives::Bytes::from(handler.into_word());
            changed.insert(ContractCall::new(owner, &FALLBACK_HANDLER_READ), Some(returned(word)));
        }
        changed
    }

    /// What the owner will answer when it is asked for its verifier. `None` if that rests on a read that is missing.
    fn verifier_answer(&self, question: &domainVerifiersCall, reads: &mut Reads<'_>) -> Option<CallOutcome> {
        let owner = question.safe;
        let threshold = reads.ask(owner, &getThresholdCall {});
        let old_handler = reads.ask(owner, &FALLBACK_HANDLER_READ);
        let old_answer = reads.ask(owner, question);
        // A handler keeps a Safe's verifier even while the Safe does not use it, so the new handler may have one.
        let answer = self.fallback_handler.map_or(old_answer, |handler| reads.ask(handler, question));

        let is_safe = threshold?.value::<getThresholdCall>().is_some_and(|signers| !signers.is_zero());
        if !is_safe {
            return old_answer.cloned();
        }
        let (answer, old_handler) = (answer?, stored_handler(old_handler?));
        let is_extensible = answer.value::<domainVerifiersCall>().is_some();
        let handler = self.fallback_handler.unwrap_or(old_handler);
        let set = self.verifiers.iter().rfind(|(stored_by, _)| stored_by.unwrap_or(old_handler) == handler);
        Some(set.filter(|_| is_extensible).map_or_else(|| answer.clone(), |(_, verifier)| returned(*verifier)))
    }
}
