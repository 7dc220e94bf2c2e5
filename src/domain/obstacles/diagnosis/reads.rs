//! The contracts' answers at one block, and the calls that a diagnosis has made of them.

use std::collections::HashMap;

use alloy::{
    primitives::{Address, Bytes},
    sol_types::SolCall,
};

use crate::domain::generator::{input::LARGE_INPUT_BYTES, poll::CallOutcome};

/// An honest answer holds little more than the generator's input.
const LARGE_ANSWER_BYTES: usize = 2 * LARGE_INPUT_BYTES;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub target: Address,
    pub data: Bytes,
}

impl Call {
    /// A generous guess. Only the calls that run a handler carry its input.
    pub fn gas(&self) -> u64 {
        if self.data.len() > 100 { 150_000 } else { 15_000 }
    }
}

/// `None` for a call that the node did not answer.
pub type Answers = HashMap<Call, Option<CallOutcome>>;

pub(super) struct Reads<'a> {
    answers: &'a Answers,
    pub calls: Vec<Call>,
    /// One of the calls may have cost the others in its request dearly.
    pub is_costly: bool,
}

impl<'a> Reads<'a> {
    pub fn new(answers: &'a Answers) -> Self {
        Self { answers, calls: Vec::new(), is_costly: false }
    }

    /// A return or a revert. `None` if the call failed, or is still to be made.
    pub fn ask(&mut self, target: Address, call: &impl SolCall) -> Option<&'a CallOutcome> {
        let call = Call { target, data: call.abi_encode().into() };
        let answer = self.answers.get(&call);
        if !self.calls.contains(&call) {
            self.calls.push(call);
        }
        let usable = answer?.as_ref().filter(|outcome| match outcome {
            CallOutcome::Returned(data) | CallOutcome::Reverted(data) => data.len() <= LARGE_ANSWER_BYTES,
            CallOutcome::Exhausted => false,
        });
        self.is_costly |= usable.is_none();
        usable
    }

    pub fn value<C: SolCall>(&mut self, target: Address, call: &C) -> Option<C::Return> {
        self.ask(target, call)?.value::<C>()
    }
}
