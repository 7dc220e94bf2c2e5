//! The rules, against a made-up chain and against what the deployed contracts answered in each recorded situation.

mod batches;
mod recorded;
mod rules;

use std::collections::HashMap;

use alloy::{
    primitives::{Address, B256, Bytes, U256},
    sol_types::{SolCall, SolValue},
};

use super::*;
use crate::domain::{
    chain::{
        blocks::Block,
        call::CallOutcome,
        contracts::{COMPOSABLE_COW, Params, singleOrdersCall},
        periphery::*,
        setup::*,
    },
    generator::order_types::OrderType,
    ids::ChainId,
};

const CHAIN: ChainId = ChainId(100);
const NOW: u64 = 1_800_000_000;
const OWNER: Address = Address::repeat_byte(0x0a);
const SELL: Address = Address::repeat_byte(0x51);
const BUY: Address = Address::repeat_byte(0xb1);
const HANDLER: Address = Address::repeat_byte(0x70);
const POLLER: Address = Address::repeat_byte(0x90);

fn returned(value: impl SolValue) -> CallOutcome {
    CallOutcome::Returned(value.abi_encode().into())
}

fn silence() -> CallOutcome {
    CallOutcome::Returned(Bytes::new())
}

/// Sells 1,000 in each of its parts.
#[derive(Clone, Copy)]
struct Twap {
    start: u64,
    parts: u64,
    interval: u64,
    span: u64,
    app_data: B256,
}

const TWAP: Twap = Twap { start: 0, parts: 5, interval: 3_600, span: 0, app_data: B256::ZERO };

impl Twap {
    fn params(self) -> Params {
        let Self { start, parts, interval, span, app_data } = self;
        let input = (SELL, BUY, Address::ZERO, 1_000_u64, 500_u64, start, parts, interval, span, app_data);
        Params { handler: HANDLER, salt: B256::repeat_byte(1), staticInput: input.abi_encode().into() }
    }

    fn case(self) -> Case {
        planned("TWAP", Creation::of_params(self.params(), true))
    }
}

fn planned(order_type: &str, creation: Creation) -> Case {
    let head = Block { timestamp: Timestamp(NOW), ..Block::default() };
    Case {
        chain: CHAIN,
        subject: GeneratorToCheck::planned(head, OWNER, &creation.params, OrderType::named(order_type).unwrap()),
        stage: Stage::Planned { creation: creation.into(), siblings: Vec::new(), has_more_siblings: false },
        pollers: vec![POLLER],
        index_is_current: true,
        no_reads: None,
        app_data: Default::default(),
    }
}

/// A chain on which every account is a ready Safe with ample funds, except where it is told otherwise.
#[derive(Clone, Default)]
struct Chain(HashMap<ContractCall, CallOutcome>);

impl Chain {
    fn with(mut self, target: Address, call: impl SolCall, outcome: CallOutcome) -> Self {
        self.0.insert(ContractCall::new(target, &call), outcome);
        self
    }

    fn balance(self, holder: Address, amount: u64) -> Self {
        self.with(SELL, balanceOfCall { holder }, returned(amount))
    }

    fn allowance(self, amount: u64) -> Self {
        self.with(SELL, allowanceCall { holder: OWNER, spender: VAULT_RELAYER }, returned(amount))
    }

    fn answer(&self, call: &ContractCall) -> CallOutcome {
        self.0.get(call).cloned().unwrap_or_else(|| match *call.data.first_chunk().unwrap() {
            balanceOfCall::SELECTOR | allowanceCall::SELECTOR => returned(U256::MAX),
            domainVerifiersCall::SELECTOR => returned(COMPOSABLE_COW),
            swapGuardsCall::SELECTOR | filledAmountCall::SELECTOR | decimalsCall::SELECTOR => returned(U256::ZERO),
            getThresholdCall::SELECTOR | supportsInterfaceCall::SELECTOR | singleOrdersCall::SELECTOR => returned(true),
            _ => CallOutcome::Reverted(Bytes::new()),
        })
    }

    fn check(&self, case: &Case) -> Report {
        examine(case, |call| Some(self.answer(call)))
    }
}

/// Gives the assessment each answer that it asks for, until it lacks none.
fn examine(case: &Case, answer: impl Fn(&ContractCall) -> Option<CallOutcome>) -> Report {
    let mut answers = Answers::new();
    loop {
        let Assessment { report, calls, .. } = assess(case, &answers);
        if calls.iter().all(|call| answers.contains_key(call)) {
            return report;
        }
        answers.extend(calls.into_iter().map(|call| (call.clone(), answer(&call))));
    }
}

/// The verdict, the kinds of the findings, and each unchecked thing after a question mark.
fn outline(report: &Report) -> String {
    fn name(value: impl serde::Serialize) -> String {
        serde_json::json!(value).as_str().unwrap().into()
    }
    let findings = report.findings.iter().map(|finding| name(finding.kind));
    let unchecked = report.unchecked.iter().map(|unchecked| format!("?{}", name(unchecked.what)));
    Vec::from_iter([name(report.verdict())].into_iter().chain(findings).chain(unchecked)).join(" ")
}
