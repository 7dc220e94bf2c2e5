//! The results of contract calls at one block, and the list of calls that a diagnosis has looked for.

use std::collections::HashMap;

use alloy::{primitives::Address, sol_types::SolCall};

use crate::domain::{
    chain::call::{CallOutcome, ContractCall},
    generator::input::LARGE_INPUT_BYTES,
};

/// A larger result counts as a failure, since an honest one holds little more than the generator's input.
const LARGE_ANSWER_BYTES: usize = 2 * LARGE_INPUT_BYTES;

/// The result of each call, or `None` if the node did not answer it.
pub type Answers = HashMap<ContractCall, Option<CallOutcome>>;

pub struct Reads<'a> {
    answers: &'a Answers,
    pub calls: Vec<ContractCall>,
    /// Whether a call failed or gave a huge result, and so may have harmed the other calls in its request.
    pub is_costly: bool,
}

impl<'a> Reads<'a> {
    pub fn new(answers: &'a Answers) -> Self {
        Self { answers, calls: Vec::new(), is_costly: false }
    }

    /// The call's return or revert. `None` if it failed, or has not been made yet.
    pub fn ask(&mut self, target: Address, call: &impl SolCall) -> Option<&'a CallOutcome> {
        let call = ContractCall::new(target, call);
        let answer = self.answers.get(&call);
        self.note(call);
        let usable = answer?.as_ref().filter(|outcome| match outcome {
            CallOutcome::Returned(data) | CallOutcome::Reverted(data) => data.len() <= LARGE_ANSWER_BYTES,
            CallOutcome::Exhausted => false,
        });
        self.is_costly |= usable.is_none();
        usable
    }

    /// Adds a call to those that were looked for.
    pub fn note(&mut self, call: ContractCall) {
        if !self.calls.contains(&call) {
            self.calls.push(call);
        }
    }

    pub fn value<C: SolCall>(&mut self, target: Address, call: &C) -> Option<C::Return> {
        self.ask(target, call)?.value::<C>()
    }
}
