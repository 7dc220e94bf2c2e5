//! The diagnosis against what the deployed contracts answered in each recorded situation.

use alloy::primitives::{Address, B256, Bytes};
use serde_json::Value;

use super::{Answers, ContractCall, Diagnosis, GeneratorToCheck, diagnose};
use crate::domain::{
    chain::{blocks::Block, call::CallOutcome},
    generator::order_types::OrderType,
    ids::{ChainId, EventId, Timestamp},
    obstacle_kind::ObstacleKind,
    order::Domain,
    vectors::{read, vectors},
};

pub(super) fn subject(vector: &Value) -> GeneratorToCheck {
    use alloy::sol_types::SolCall;
    let poll: Bytes = read(&vector["reads"]["poll"]["data"]);
    let poll = crate::domain::chain::contracts::getTradeableOrderWithSignatureCall::abi_decode(&poll).unwrap();
    GeneratorToCheck {
        head: Block { timestamp: read(&vector["timestamp"]), ..Block::default() },
        event_id: EventId::default(),
        block_number: Default::default(),
        block_timestamp: Default::default(),
        owner: poll.owner,
        resolved_owner: Some(poll.owner),
        handler: poll.params.handler,
        salt: poll.params.salt,
        hash: read(&vector["paramsHash"]),
        static_input: poll.params.staticInput,
        merkle_root: poll.proof.first().map(|_| B256::ZERO),
        proof: poll.proof,
        order_type: vector["handlerType"].as_str().map_or(OrderType::UNKNOWN, |name| OrderType::named(name).unwrap()),
        constants: Vec::new(),
        start: None,
        shares_orders: false,
        fulfilled_count: 0,
        parts: Vec::new(),
        schedules: Vec::new(),
        pulls: Vec::new(),
        open_obstacles: Vec::new(),
        last_watched: None,
        mended: Default::default(),
        is_unchecked: false,
        obstacles_are_known: true,
        pre_hook: None,
        has_unexplained_trade: false,
        last_verdict: None,
    }
}

/// Only a call that was recorded, byte for byte, gets an answer. So does none that goes by the name `failing`.
fn run(vector: &Value, failing: &str) -> Diagnosis {
    let (subject, mut answers) = (subject(vector), Answers::new());
    for (name, recorded) in vector["reads"].as_object().unwrap().iter().filter(|(_, read)| read.is_object()) {
        let outcome = match recorded["ok"] == true {
            true => CallOutcome::Returned(read(&recorded["returnData"])),
            false => CallOutcome::Reverted(read(&recorded["revertData"])),
        };
        let call = ContractCall { target: read::<Address>(&recorded["to"]), data: read(&recorded["data"]) };
        answers.insert(call, (name != failing).then_some(outcome));
    }
    let diagnosis = diagnose(&subject, Domain::of(ChainId(100)), &answers);
    let unrecorded = Vec::from_iter(diagnosis.calls.iter().filter(|call| !answers.contains_key(call)));
    assert!(!failing.is_empty() || unrecorded.is_empty(), "{}: {unrecorded:?}", vector["name"]);
    diagnosis
}

fn expected(vector: &Value) -> Vec<ObstacleKind> {
    read(&vector["obstacles"])
}

#[test]
fn every_recorded_situation_gets_its_kinds() {
    let all = vectors("diagnosis");
    assert_eq!(all.len(), 50);
    for vector in all {
        let (name, findings) = (vector["name"].as_str().unwrap(), run(&vector, "").findings);
        assert_eq!(Vec::from_iter(findings.holding()), expected(&vector), "{name}");
        let has_ended = ["removed", "proof-not-authorised"].contains(&name);
        assert_eq!(findings.judges_all_but(Some(ObstacleKind::NotPosted)), !has_ended, "{name}");
    }
}

#[test]
fn a_failed_read_neither_raises_an_alarm_nor_clears_one() {
    for vector in vectors("diagnosis") {
        for failing in vector["reads"].as_object().unwrap().keys() {
            for (kind, found) in run(&vector, failing).findings.0 {
                let holds = expected(&vector).contains(&kind);
                assert_eq!(found.is_some(), holds, "{kind:?} of {} without {failing}", vector["name"]);
            }
        }
    }
}

#[test]
fn the_particulars_name_the_amounts_the_reason_and_the_address() {
    let all = vectors("diagnosis");
    let of = |name: &str| {
        let vector = all.iter().find(|vector| vector["name"] == name).unwrap();
        run(vector, "").findings.0.into_values().flatten().next().unwrap()
    };
    let short = of("balance-one-short");
    assert_eq!(short.needed.unwrap().0 - short.available.unwrap().0, alloy::primitives::U256::ONE);
    assert_eq!(of("stop-loss-stale-oracle").detail.unwrap(), "oracle stale price");
    assert_eq!(of("safe-ordinary-handler").detail.unwrap(), "0x95ec9a3495b8c08d76c53a7366c794565c13289e");
    assert_eq!(of("safe-no-handler").detail, None);
}

#[test]
fn a_sound_twap_that_waits_for_its_start_takes_no_poll() {
    let vector = vectors("diagnosis").into_iter().find(|vector| vector["name"] == "twap-before-start").unwrap();
    let diagnosis = run(&vector, "");
    assert_eq!((diagnosis.calls.len(), diagnosis.opens_at), (4, read::<Timestamp>(&vector["timestamp"]).next()));
}
