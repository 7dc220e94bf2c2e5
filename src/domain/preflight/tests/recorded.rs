//! Each recorded situation, as it stood just before its order was created.

use alloy::sol_types::SolError;
use serde_json::Value;

use super::*;
use crate::domain::{
    chain::contracts::{SingleOrderNotAuthed, getTradeableOrderWithSignatureCall, verifyCall},
    vectors::{read, vectors},
};

/// These two are about an order that has been created and is no longer authorised.
const AFTER_A_CREATION: [&str; 2] = ["removed", "proof-not-authorised"];

/// What a person who reads each situation's note expects. The others are listed under `obstacles`, and need setup.
fn expected(vector: &Value) -> String {
    let obstacles: Vec<String> = read(&vector["obstacles"]);
    match vector["name"].as_str().unwrap() {
        "twap-finished" | "twap-invalid" | "stop-loss-expired" => "will_not_trade invalid".into(),
        "handler-without-code" | "handler-not-a-generator" => "will_not_trade invalid".into(),
        "stop-loss-oracle-without-code" => "will_not_trade invalid".into(),
        "stop-loss-strike-not-reached" => "ready".into(),
        "stop-loss-strike-not-reached-no-verifier" => "needs_setup domain_verifier".into(),
        "good-after-time-low-balance" => "needs_setup balance".into(),
        "good-after-time-too-early" | "good-after-time-no-input" => "unknown".into(),
        _ if obstacles == ["condition"] => "unknown".into(),
        _ if obstacles.is_empty() => "ready".into(),
        _ => format!("needs_setup {}", obstacles.join(" ")),
    }
}

fn case(vector: &Value) -> Case {
    let poll: Bytes = read(&vector["reads"]["poll"]["data"]);
    let getTradeableOrderWithSignatureCall { owner, params, .. } = SolCall::abi_decode(&poll).unwrap();
    let mut case = planned(vector["handlerType"].as_str().unwrap_or("Unknown"), Creation::of_params(params, true));
    (case.subject.owner, case.subject.head.timestamp) = (owner, read(&vector["timestamp"]));
    let hash = plan::Plan::of(&case.subject).field("appData");
    case.app_data.extend(hash.map(|hash| (hash, AppData::Uploaded { pre_hooks: Vec::new() })));
    case
}

/// The recorded answer wherever the creation has no bearing on it. The recordings lack the few calls that only a
/// preflight makes, so those are worked out from what the poll showed of the same contract.
fn answer(vector: &Value, call: &ContractCall) -> CallOutcome {
    let (reads, name) = (vector["reads"].as_object().unwrap(), vector["name"].as_str().unwrap());
    let outcome = |recorded: &Value| match recorded["ok"] == true {
        true => CallOutcome::Returned(read(&recorded["returnData"])),
        false => CallOutcome::Reverted(read(&recorded["revertData"])),
    };
    let is_this =
        |it: &&Value| it.is_object() && *call == ContractCall { target: read(&it["to"]), data: read(&it["data"]) };
    let is_sell_oracle = || plan::Plan::of(&case(vector).subject).field("sellTokenPriceOracle") == Some(call.target);
    let not_created = CallOutcome::Reverted(SingleOrderNotAuthed {}.abi_encode().into());
    // What comes from ComposableCoW shows that the owner passes the question on to it.
    let forwards = |answer: &CallOutcome| match answer {
        CallOutcome::Returned(data) => data.starts_with(&isValidSignatureCall::SELECTOR),
        _ => [OrderNotValid::SELECTOR, SwapGuardRestricted::SELECTOR].iter().any(|it| answer.data().starts_with(it)),
    };
    match (*call.data.first_chunk().unwrap(), reads.values().find(is_this)) {
        (getTradeableOrderWithSignatureCall::SELECTOR, _) => not_created,
        (isValidSignatureCall::SELECTOR, _) => {
            Some(outcome(&reads["isValidSignature"])).filter(|answer| !forwards(answer)).unwrap_or(not_created)
        }
        (_, Some(recorded)) => outcome(recorded),
        (getTradeableOrderCall::SELECTOR, _) => outcome(&reads["handler"]),
        (verifyCall::SELECTOR, _) => match outcome(&reads["poll"]) {
            CallOutcome::Returned(_) => returned(true),
            refusal if refusal.data() == SwapGuardRestricted::SELECTOR => returned(false),
            failure => failure,
        },
        (supportsInterfaceCall::SELECTOR, _) if vector["handlerType"].is_null() => outcome(&reads["handler"]),
        (decimalsCall::SELECTOR, _) if name == "stop-loss-oracle-without-code" && is_sell_oracle() => silence(),
        _ => Chain::default().answer(call),
    }
}

fn situations() -> Vec<Value> {
    let mut all = vectors("diagnosis");
    all.retain(|vector| !AFTER_A_CREATION.contains(&vector["name"].as_str().unwrap()));
    assert_eq!(all.len(), 48);
    all
}

#[test]
fn every_situation_gets_its_verdict_and_none_that_settled_has_a_finding() {
    // These trade later: when the next window opens, or the price falls.
    let waiting = ["twap-before-start", "twap-outside-span", "twap-before-start-shed", "stop-loss-strike-not-reached"];
    for vector in situations() {
        let (name, report) =
            (vector["name"].as_str().unwrap(), examine(&case(&vector), |call| Some(answer(&vector, call))));
        assert_eq!(outline(&report).split(" ?").next().unwrap(), expected(&vector), "{name}: {report:#?}");
        assert_eq!(report.verdict() == Verdict::Ready, vector["settles"] == true || waiting.contains(&name), "{name}");
    }
}

#[test]
fn a_failed_read_neither_adds_a_finding_nor_makes_an_order_ready() {
    for vector in situations() {
        let (case, asked) = (case(&vector), std::cell::RefCell::new(std::collections::HashSet::new()));
        let whole = examine(&case, |call| {
            asked.borrow_mut().insert(call.clone());
            Some(answer(&vector, call))
        });
        for failing in asked.into_inner() {
            let report = examine(&case, |call| (*call != failing).then(|| answer(&vector, call)));
            let is_sound = report.findings.iter().all(|finding| whole.findings.contains(finding))
                && (report.verdict() != Verdict::Ready || whole.verdict() == Verdict::Ready);
            assert!(is_sound, "{} without {failing:?}: {report:#?}", vector["name"]);
        }
    }
}
