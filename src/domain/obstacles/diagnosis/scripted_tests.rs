//! The diagnosis in situations that the recorded vectors lack. Each starts from a vector and changes some answers.

use std::time::Duration;

use alloy::{
    primitives::{Address, Bytes, FixedBytes, U256},
    sol_types::{Revert, SolCall, SolError, SolValue},
};
use serde_json::Value;

use super::{Answers, ContractCall, Diagnosis, GeneratorToCheck, diagnose, tests::subject};
use crate::domain::{
    chain::{
        call::CallOutcome,
        contracts::{OrderData, getTradeableOrderWithSignatureCall as Poll},
        periphery::*,
    },
    generator::order_types::OrderType,
    ids::ChainId,
    obstacle_kind::ObstacleKind::{self, *},
    obstacles::{
        check_history::{CheckHistory, Timing},
        obstacle::{Observation, Obstacle, Particulars},
    },
    order::Domain,
    vectors::{read, vectors},
};

const TIMING: Timing = Timing { posting_grace: Duration::from_secs(300), step: Duration::ZERO };
const GUARD: Address = Address::repeat_byte(9);

struct Scene {
    vector: Value,
    subject: GeneratorToCheck,
}

fn scene(name: &str) -> Scene {
    let vector = vectors("diagnosis").into_iter().find(|vector| vector["name"] == name).unwrap();
    Scene { subject: subject(&vector), vector }
}

fn returns(data: Vec<u8>) -> Option<CallOutcome> {
    Some(CallOutcome::Returned(data.into()))
}

fn reverts(data: Vec<u8>) -> Option<CallOutcome> {
    Some(CallOutcome::Reverted(data.into()))
}

fn offers(order: &OrderData) -> Option<CallOutcome> {
    returns((order.clone(), Bytes::new()).abi_encode_params())
}

fn sound_order() -> OrderData {
    let (sell, buy) = (Address::repeat_byte(1), Address::repeat_byte(2));
    let amount = U256::from(10);
    OrderData {
        sellToken: sell,
        buyToken: buy,
        sellAmount: amount,
        buyAmount: amount,
        validTo: u32::MAX,
        ..OrderData::plain()
    }
}

impl Scene {
    /// `script` gets each call's selector and data. A call that it leaves alone gets the answer that was recorded for
    /// that function.
    fn run(&self, script: impl Fn([u8; 4], &[u8]) -> Option<CallOutcome>) -> Diagnosis {
        let mut answers = Answers::new();
        loop {
            let diagnosis = diagnose(&self.subject, Domain::of(ChainId(100)), &answers);
            let Some(call) = diagnosis.calls.iter().find(|call| !answers.contains_key(call)) else { return diagnosis };
            let outcome = script(*call.data.first_chunk().unwrap(), &call.data).or_else(|| self.recorded(call));
            answers.insert(call.clone(), outcome);
        }
    }

    fn recorded(&self, call: &ContractCall) -> Option<CallOutcome> {
        let mut reads = self.vector["reads"].as_object().unwrap().values().filter(|read| read.is_object());
        let recorded = reads.find(|it| read::<Bytes>(&it["data"])[..4] == call.data[..4])?;
        Some(match recorded["ok"] == true {
            true => CallOutcome::Returned(read(&recorded["returnData"])),
            false => CallOutcome::Reverted(read(&recorded["revertData"])),
        })
    }

    fn polled(mut self) -> Self {
        self.subject.order_type = OrderType::UNKNOWN;
        self
    }

    fn with_open(mut self, kind: ObstacleKind, particulars: Particulars) -> Self {
        let mut diagnosis = Diagnosis::default();
        diagnosis.findings.set(kind, Some(particulars.clone()));
        let seen = self.observe(diagnosis);
        self.subject.open_obstacles.push(Obstacle::opened(&seen, kind, particulars));
        self
    }

    fn observe(&self, diagnosis: Diagnosis) -> Observation {
        CheckHistory::default().note(&self.subject, diagnosis, TIMING).unwrap()
    }
}

/// The kinds that hold, provided that all were judged.
fn kinds(diagnosis: &Diagnosis) -> Vec<ObstacleKind> {
    assert!(diagnosis.findings.judges_all_but(Some(NotPosted)), "{:?}", diagnosis.findings);
    diagnosis.findings.holding().collect()
}

#[test]
fn an_order_that_the_orderbook_would_refuse_is_a_condition_that_says_why() {
    let (scene, sound) = (scene("safe-ready").polled(), sound_order());
    let detail = |order: OrderData| {
        let diagnosis = scene.run(|selector, _| offers(&order).filter(|_| selector == Poll::SELECTOR));
        diagnosis.findings.0[&Condition].clone().map(|found| found.detail.unwrap())
    };
    assert_eq!(detail(sound.clone()), None);
    assert_eq!(detail(OrderData { sellAmount: U256::ZERO, ..sound }).unwrap(), "the order sells nothing");
    assert_eq!(detail(OrderData { buyAmount: U256::ZERO, ..sound }).unwrap(), "the order buys nothing");
    assert_eq!(
        detail(OrderData { buyToken: sound.sellToken, ..sound }).unwrap(),
        "the order buys the token that it sells"
    );
    assert_eq!(detail(OrderData { feeAmount: U256::ONE, ..sound }).unwrap(), "the order has a signed fee");
    assert_eq!(detail(OrderData { validTo: 1, ..sound }).unwrap(), "the order's deadline has passed");
}

#[test]
fn a_pre_hook_excuses_a_lack_of_funds_and_leaves_the_time_unwatched() {
    for name in ["balance-one-short", "allowance-one-short", "safe-ready"] {
        let mut scene = scene(name).with_open(Balance, Particulars::default());
        scene.subject.pre_hook = Some(Address::repeat_byte(7));
        let diagnosis = scene.run(|_, _| None);
        assert_eq!(kinds(&diagnosis), [], "{name}");
        let (seen, is_funded) = (scene.observe(diagnosis), name == "safe-ready");
        assert_eq!((seen.watched_since.is_some(), seen.is_unchecked), (is_funded, !is_funded), "{name}");
    }
}

#[test]
fn a_good_after_time_shows_its_signature_and_its_guard_once_it_has_a_posters_input() {
    let scene = scene("good-after-time-no-input");
    let run = |accepts: bool, guard: Address| {
        kinds(&scene.run(|selector, data| match selector {
            domainVerifiersCall::SELECTOR | getThresholdCall::SELECTOR => reverts(Vec::new()),
            swapGuardsCall::SELECTOR => returns(guard.abi_encode()),
            Poll::SELECTOR if Poll::abi_decode(data).unwrap().offchainInput.is_empty() => None,
            Poll::SELECTOR if guard.is_zero() => offers(&sound_order()),
            getTradeableOrderCall::SELECTOR => returns(sound_order().abi_encode()),
            isValidSignatureCall::SELECTOR if !accepts => reverts(Vec::new()),
            isValidSignatureCall::SELECTOR if guard.is_zero() => returns(FixedBytes(selector).abi_encode()),
            Poll::SELECTOR | isValidSignatureCall::SELECTOR => reverts(SwapGuardRestricted {}.abi_encode()),
            _ => None,
        }))
    };
    assert_eq!(run(true, Address::ZERO), []);
    assert_eq!(run(false, Address::ZERO), [Signature]);
    assert_eq!(run(true, GUARD), [SwapGuard]);
    assert_eq!(run(false, GUARD), [SwapGuard, Signature]);
}

#[test]
fn an_empty_wallet_is_no_obstacle_until_the_owners_last_trade_is_explained() {
    let mut scene = scene("good-after-time-low-balance");
    scene.subject.has_unexplained_trade = true;
    assert!(!scene.run(|_, _| None).findings.any_holds());
    let scene = scene.with_open(Balance, Particulars::default());
    assert_eq!(Vec::from_iter(scene.run(|_, _| None).findings.holding()), [Balance]);
}

#[test]
fn a_guard_that_refused_stands_between_spans_until_it_is_replaced() {
    let scene = scene("twap-outside-span").with_open(SwapGuard, Particulars::blaming(GUARD));
    let under = |guard: Address| {
        kinds(&scene.run(|selector, _| returns(guard.abi_encode()).filter(|_| selector == swapGuardsCall::SELECTOR)))
    };
    assert_eq!([GUARD, Address::repeat_byte(8), Address::ZERO].map(under), [vec![SwapGuard], vec![], vec![]]);
}

#[test]
fn one_obstacle_makes_the_time_watched_although_another_kind_cannot_be_judged() {
    let scene = scene("owner-without-code");
    let diagnosis =
        scene.run(|selector, _| returns(GUARD.abi_encode()).filter(|_| selector == swapGuardsCall::SELECTOR));
    assert!(!diagnosis.findings.0.contains_key(&SwapGuard));
    assert_eq!(scene.observe(diagnosis).watched_since, Some(scene.subject.head));
}

#[test]
fn an_owner_that_reverts_in_its_own_words_refuses_the_signature() {
    let own_words = || reverts(Revert::from("invalid signature length").abi_encode());
    for scene in [scene("shed-ready"), scene("shed-ready").polled()] {
        let diagnosis = scene.run(|selector, _| match selector {
            Poll::SELECTOR => reverts(InvalidFallbackHandler {}.abi_encode()),
            isValidSignatureCall::SELECTOR => own_words(),
            _ => None,
        });
        assert_eq!(kinds(&diagnosis), [Signature]);
    }
    let waiting = scene("twap-before-start-shed");
    let diagnosis = waiting.run(|selector, _| own_words().filter(|_| selector == isValidSignatureCall::SELECTOR));
    assert_eq!(kinds(&diagnosis), [Signature]);
}

#[test]
fn a_generator_is_marked_after_three_failed_checks_and_until_one_succeeds() {
    let (mut scene, mut history) = (scene("safe-ready"), CheckHistory::default());
    let marks = [true, true, true, true, false].map(|fails| {
        let diagnosis =
            scene.run(|selector, _| reverts(Vec::new()).filter(|_| fails && selector == balanceOfCall::SELECTOR));
        if let Some(seen) = history.note(&scene.subject, diagnosis, TIMING) {
            scene.subject.is_unchecked = seen.is_unchecked;
        }
        scene.subject.is_unchecked
    });
    assert_eq!(marks, [false, false, true, true, false]);
}
