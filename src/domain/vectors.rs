//! The domain's rules against what the deployed contracts did. `tests/fixtures/README.md` explains the recordings.

use std::collections::BTreeSet;

use alloy::{
    primitives::{Address, B256, Bytes, U256},
    sol_types::SolCall,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    chain::{
        call::CallOutcome,
        contracts::{Params, getTradeableOrderWithSignatureCall},
        events::{AddressType, Log},
    },
    decode,
    facts::Facts,
    generator::{
        facts::Creation,
        input::{DecodedInput, Rules},
        order_types::{Input, OrderType},
        poll::Verdict,
    },
    ids::{BlockNumber, ChainId, EventId, OrderUid, Timestamp},
    order::{Domain, Terms},
    orderbook::{listing::OrderStatus, signature::signed_params},
    part::{Clock, OrderState, Parent, Part, StatusReason},
};

pub const RULES: Rules = Rules { max_precomputed_parts: 100_000, read_all_histories: false };
const BLOCK: BlockNumber = BlockNumber(77);

fn fixture(name: &str) -> Value {
    let path = format!("{}/tests/fixtures/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

pub fn vectors(name: &str) -> Vec<Value> {
    read(&fixture(name)["vectors"])
}

pub fn read<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap_or_else(|error| panic!("{value}: {error}"))
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn log(recorded: &Value, time: &Value) -> Log {
    Log {
        block_number: BLOCK,
        tx_index: 2,
        log_index: 5,
        tx_hash: B256::repeat_byte(1),
        block_hash: B256::repeat_byte(2),
        timestamp: read(time),
        address: read(&recorded["address"]),
        topics: read(&recorded["topics"]),
        data: read(&recorded["data"]),
    }
}

/// The facts of a ComposableCoW log, with the handlers that the built-in config names.
fn facts_of(chain: ChainId, event: &Value) -> Facts {
    let config: Value = toml::from_str(include_str!("../../config/chains.toml")).unwrap();
    let own = config["chains"].as_object().unwrap().values().find(|table| table["id"] == chain.0).unwrap();
    let named = [&config["every_chain"], own].into_iter().filter_map(|table| table["handlers"].as_object()).flatten();
    let handlers = named.flat_map(|(name, addresses)| {
        list(addresses).iter().map(|address| (read(address), OrderType::named(name).unwrap()))
    });
    decode::generators(chain, &handlers.collect(), &[log(&event["log"], &event["blockTimestamp"])])
}

/// One generator as recorded, and what we made of its log.
pub struct Case {
    pub name: String,
    pub recorded: Value,
    pub creation: Creation,
    chain: ChainId,
    cabinet: U256,
}

impl Case {
    fn plan_at(&self, cabinet: U256) -> DecodedInput {
        let Creation { static_input, owner, order_type, .. } = &self.creation;
        DecodedInput::new(*order_type, &Input { static_input, owner: *owner, cabinet, constants: &[] }, None, RULES)
    }

    fn plan(&self) -> DecodedInput {
        self.plan_at(self.cabinet)
    }

    fn parts(&self, plan: &DecodedInput) -> Vec<(OrderUid, Option<Timestamp>)> {
        let Some(schedule) = &plan.schedule else { return Vec::new() };
        let parts = (0..schedule.count()).map(|index| schedule.part(index));
        parts.map(|(order, opens)| (order.uid(Domain::of(self.chain), self.creation.owner), opens)).collect()
    }

    pub fn polls(&self) -> &[Value] {
        list(&self.recorded["polls"])
    }
}

fn single_orders() -> Vec<Case> {
    let all = ["twap", "handlers", "edge-cases"].into_iter().flat_map(vectors);
    let case = |recorded: Value| {
        let chain = read(&recorded["chainId"]);
        let [creation] = facts_of(chain, &recorded["created"]).creations.try_into().unwrap();
        Case { name: read(&recorded["name"]), cabinet: read(&recorded["cabinet"]), recorded, creation, chain }
    };
    all.filter(|recorded| !recorded["created"]["log"].is_null()).map(case).collect()
}

fn leaves() -> Vec<Case> {
    let mut cases = Vec::new();
    for tree in vectors("merkle") {
        let chain = read(&tree["chainId"]);
        for (creation, leaf) in facts_of(chain, &tree["rootSet"]).creations.into_iter().zip(list(&tree["leaves"])) {
            let cabinet = read(&tree["rootSet"]["cabinetAtZero"]);
            cases.push(Case { name: read(&tree["name"]), recorded: leaf.clone(), creation, chain, cabinet });
        }
    }
    cases
}

pub fn cases() -> Vec<Case> {
    single_orders().into_iter().chain(leaves()).collect()
}

fn named(name: &str) -> Case {
    single_orders().into_iter().find(|case| case.name == name).unwrap()
}

fn params(recorded: &Value) -> Params {
    let params = &recorded["params"];
    Params { handler: read(&params["handler"]), salt: read(&params["salt"]), staticInput: read(&params["staticInput"]) }
}

#[test]
fn domain_separators_are_the_settlement_contracts() {
    let recorded = &fixture("twap")["domainSeparators"];
    assert_eq!(json!({ "1": Domain::of(ChainId(1)).0, "100": Domain::of(ChainId(100)).0 }), *recorded);
}

#[test]
fn a_log_gives_the_params_and_the_hash_that_the_contract_stored() {
    let cases = cases();
    assert_eq!(cases.len(), 55);
    for Case { name, recorded, creation, .. } in cases {
        let ours = Params { handler: creation.handler, salt: creation.salt, staticInput: creation.static_input };
        assert_eq!(ours, params(&recorded), "{name}");
        assert_eq!(creation.hash, read::<B256>(&recorded["paramsHash"]), "{name}");

        let offchain_input = read(&recorded["call"]["offchainInput"]);
        let call = getTradeableOrderWithSignatureCall::new((creation.owner, ours, offchain_input, creation.proof));
        assert_eq!(call.abi_encode(), read::<Bytes>(&recorded["call"]["data"]), "{name}");
    }
}

#[test]
fn the_built_in_handlers_give_each_order_its_type() {
    for case in cases() {
        let expected = match case.recorded["handlerType"].as_str() {
            Some("PerpetualStableSwap") => "PerpetualSwap",
            Some("StopLossV1") => "StopLoss",
            Some("TradeAboveThresholdV1") => "TradeAboveThreshold",
            None => "Unknown",
            Some(name) => name,
        };
        assert_eq!(case.creation.order_type.0.name, expected, "{}", case.name);
    }
}

#[test]
fn a_stored_stop_loss_is_planned_by_the_layout_of_its_handler() {
    let (stored, mut versions) = (read::<OrderType>(&json!("StopLoss")), BTreeSet::new());
    for case in cases().iter().filter(|case| case.creation.order_type.0.name == "StopLoss") {
        let Creation { handler, order_type, .. } = case.creation;
        assert_eq!(json!(order_type), "StopLoss");
        assert_eq!(stored.for_handler(handler, &[(handler, order_type)].into()), order_type, "{}", case.name);
        assert_eq!(case.plan().polled, case.recorded["handlerType"] == "StopLossV1", "{}", case.name);
        versions.insert(order_type.0.config_name);
    }
    assert_eq!(versions, ["StopLoss", "StopLossV1"].into());
}

#[test]
fn input_is_decoded_exactly_when_the_handler_can_decode_it() {
    for case in cases() {
        let (plan, name, mut expected) = (case.plan(), &case.name, case.recorded["decoded"].clone());
        if case.creation.order_type == OrderType::UNKNOWN {
            assert_eq!(
                (plan.decoding.decoded_params, plan.decoding.decode_error, plan.polled),
                (None, None, true),
                "{name}"
            );
        } else if expected.is_null() {
            assert_eq!(
                (plan.decoding.decoded_params, plan.decoding.decode_error),
                (None, Some("invalid_static_input")),
                "{name}"
            );
            assert_eq!((plan.polled, plan.total_parts), (false, 0), "{name}");
        } else {
            assert_eq!(plan.uses_cabinet, expected["t0"] == "0", "{name}");
            if plan.uses_cabinet {
                expected["t0"] = case.cabinet.to_string().into();
            }
            assert_eq!((json!(plan.decoding.decoded_params), plan.decoding.decode_error), (expected, None), "{name}");
        }
    }
}

#[test]
fn a_twaps_parts_have_the_uids_and_windows_that_settled() {
    let mut checked = 0;
    for case in cases().iter().filter(|case| !list(&case.recorded["parts"]).is_empty()) {
        let (plan, recorded) = (case.plan(), list(&case.recorded["parts"]));
        let expected: Vec<_> = recorded.iter().map(|part| (read(&part["uid"]), read(&part["validFrom"]))).collect();
        assert_eq!(case.parts(&plan), expected, "{}", case.name);
        assert_eq!(plan.alive_until, read(&recorded.last().unwrap()["validTo"]), "{}", case.name);
        checked += expected.len();
    }
    assert_eq!(checked, 28);
}

#[test]
fn every_order_that_a_precomputed_type_yields_was_precomputed() {
    let mut types = BTreeSet::new();
    for case in cases().iter().filter(|case| !case.plan().polled) {
        for poll in case.polls().iter().filter(|poll| poll["ok"] == true) {
            let plan = case.plan_at(poll.get("cabinet").map_or(case.cabinet, read));
            let part = case.parts(&plan).into_iter().find(|(uid, _)| *uid == read(&poll["uid"]));
            let (uid, opens) = part.unwrap_or_else(|| panic!("{} lacks {}", case.name, poll["uid"]));
            let window = opens.unwrap_or_default()..=uid.valid_to();
            assert!(window.contains(&read(&poll["timestamp"])), "{}", case.name);
            types.insert(case.creation.order_type.0.name);
        }
    }
    assert_eq!(types, ["StopLoss", "TWAP"].into());
}

#[test]
fn a_twap_is_invalid_for_the_reason_that_the_contract_gives() {
    let mut reasons = BTreeSet::new();
    for case in cases().iter().filter(|case| case.name.starts_with("twap-") && !case.name.contains("overflow")) {
        let (plan, said) = (case.plan(), case.polls()[0]["error"]["args"][0].as_str());
        let expected = said.filter(|_| case.name.starts_with("twap-invalid-"));
        assert_eq!(plan.decoding.invalid_reason, expected, "{}", case.name);
        assert_eq!((plan.total_parts == 0, plan.polled), (expected.is_some(), false), "{}", case.name);
        reasons.extend(plan.decoding.invalid_reason);
    }
    assert_eq!(reasons.len(), 8, "{reasons:?}");
}

#[test]
fn no_part_exists_where_the_contract_overflows() {
    let case = named("twap-valid-to-overflow");
    let overflow = case.polls().iter().find(|poll| poll["error"]["name"] == "Error").unwrap();
    assert_eq!(overflow["timestamp"].to_string(), case.recorded["decoded"]["t0"], "the first part already overflows");
    assert_eq!(case.parts(&case.plan()), []);
}

#[test]
fn each_answer_to_a_poll_gives_its_verdict() {
    let mut kinds = BTreeSet::new();
    for case in cases() {
        for poll in case.polls().iter().filter(|poll| poll["ok"] == false) {
            let (name, first) = (poll["error"]["name"].as_str(), &poll["error"]["args"][0]);
            let number = || first.as_u64().unwrap_or_else(|| first.as_str().unwrap().parse().unwrap());
            let expected = match name {
                Some("SingleOrderNotAuthed" | "ProofNotAuthed") => Verdict::NotAuthorised,
                Some("PollNever") => Verdict::Never(read(first)),
                Some("PollTryAtBlock") => Verdict::TryAtBlock(BlockNumber(number())),
                Some("PollTryAtEpoch") => Verdict::TryAtEpoch(Timestamp(number())),
                _ => Verdict::TryNextBlock,
            };
            assert_eq!(Verdict::of(&CallOutcome::Reverted(read(&poll["revertData"]))), expected, "{}", case.name);
            kinds.extend(name.map(str::to_owned));
        }
    }
    for kind in ["SingleOrderNotAuthed", "ProofNotAuthed", "PollNever", "PollTryAtBlock", "PollTryAtEpoch", "Panic"] {
        assert!(kinds.contains(kind), "{kind}");
    }
}

#[test]
fn a_tradeable_order_has_its_uid_and_a_signature_that_names_its_generator() {
    let mut formats = BTreeSet::new();
    for case in cases() {
        for poll in case.polls().iter().filter(|poll| poll["ok"] == true) {
            let Verdict::Tradeable(order) = Verdict::of(&CallOutcome::Returned(read(&poll["returnData"]))) else {
                panic!("{} is not tradeable", case.name);
            };
            assert_eq!(order.terms(Domain::of(case.chain), case.creation.owner), terms(poll), "{}", case.name);
            let signed = signed_params(&read::<Bytes>(&poll["signature"]));
            assert_eq!(signed, Some(params(&case.recorded)), "{}", case.name);
            let with_owner = [case.creation.owner.as_slice(), &read::<Bytes>(&poll["signature"])].concat();
            assert_eq!(signed_params(&with_owner), signed, "{}", case.name);
            formats.insert(read::<String>(&poll["signatureFormat"]));
        }
    }
    assert_eq!(Vec::from_iter(formats), ["forwarder", "safe"]);
}

fn terms(recorded: &Value) -> Terms {
    let order = &recorded["order"];
    Terms {
        order_uid: read(&recorded["uid"]),
        sell_amount: read(&order["sellAmount"]),
        buy_amount: read(&order["buyAmount"]),
        fee_amount: read(&order["feeAmount"]),
        kind: read(&order["kind"]),
    }
}

#[test]
fn a_shed_is_mapped_to_its_user() {
    for shed in vectors("cowshed") {
        let [mapping] = decode::sheds([&log(&shed["log"], &shed["blockTimestamp"])]).mappings.try_into().unwrap();
        assert_eq!(
            (mapping.address, mapping.owner, mapping.address_type),
            (read(&shed["shed"]), read(&shed["user"]), AddressType::CowshedProxy)
        );
    }
}

fn settlement_facts(step: &Value) -> Facts {
    decode::trades(&list(&step["logs"]).iter().map(|entry| log(entry, &step["timestamp"])).collect::<Vec<_>>())
}

#[test]
fn the_settlement_contracts_logs_give_trades_and_invalidations() {
    for step in vectors("settlement").iter().flat_map(|vector| list(&vector["steps"])) {
        let facts = settlement_facts(step);
        let recorded = |event: &str, fields: &[&str]| -> Vec<Value> {
            let logs = list(&step["logs"]).iter().filter(|entry| entry["event"] == event);
            logs.map(|entry| fields.iter().map(|field| entry["args"][field].clone()).collect()).collect()
        };
        let trades = facts.trades.iter().map(|trade| {
            json!([trade.order_uid, trade.order_uid.owner(), trade.sell_amount, trade.buy_amount, trade.fee_amount])
        });
        assert_eq!(
            Vec::from_iter(trades),
            recorded("Trade", &["orderUid", "owner", "sellAmount", "buyAmount", "feeAmount"])
        );
        let invalidations = facts.invalidations.iter().map(|invalidation| json!([invalidation.order_uid]));
        assert_eq!(Vec::from_iter(invalidations), recorded("OrderInvalidated", &["orderUid"]));
    }
}

/// What clients see of one order after each step, with no word from the orderbook.
fn shown_after_each_step(name: &str, index: usize) -> Vec<OrderState> {
    let vector = vectors("settlement").into_iter().find(|vector| vector["name"] == name).unwrap();
    let (mut order, mut trades) = (Part { terms: terms(&vector["orders"][index]), ..Part::default() }, Vec::new());
    let (order_uid, mut invalidations) = (order.uid(), Vec::new());
    let after = |step: &Value| {
        let facts = settlement_facts(step);
        trades.extend(facts.trades.into_iter().filter(|trade| trade.order_uid == order_uid));
        invalidations.extend(facts.invalidations.into_iter().filter(|event| event.order_uid == order_uid));
        order.facts.count_events(trades.iter(), &invalidations);
        let now: Timestamp = read(&step["timestamp"]);
        let clock = Clock {
            head: BLOCK,
            head_time: now,
            trades_from: BlockNumber(0),
            history_time: Timestamp(0),
            first_time: Timestamp::NEVER,
        };
        order = super::part::derive(order.clone(), Parent::default(), &clock);
        order.state
    };
    list(&vector["steps"]).iter().map(after).collect()
}

fn outcomes(shown: &[OrderState]) -> Vec<(OrderStatus, Option<StatusReason>)> {
    shown.iter().map(|shown| (shown.status.unwrap(), shown.status_reason)).collect()
}

#[test]
fn a_fill_outlasts_expiry_and_the_clearing_of_its_storage() {
    for index in [0, 1] {
        let filled = (OrderStatus::Fulfilled, Some(StatusReason::Filled));
        assert_eq!(outcomes(&shown_after_each_step("both-formats-in-one-batch", index)), [filled; 3]);
    }
}

#[test]
fn a_buy_order_that_has_bought_a_quarter_stays_open() {
    let shown = shown_after_each_step("buy-order-then-removed", 0);
    assert_eq!(outcomes(&shown[..1]), [(OrderStatus::Open, None)]);
    assert_eq!(json!(shown[0].executed_buy_amount), "900000000");
}

#[test]
fn partial_fills_add_up_and_an_invalidation_ends_the_order() {
    let shown = shown_after_each_step("partial-fills-then-invalidated", 0);
    let (open, invalidated) = ((OrderStatus::Open, None), (OrderStatus::Cancelled, Some(StatusReason::Invalidated)));
    assert_eq!(outcomes(&shown), [open, open, invalidated, invalidated]);
    let sold: Vec<_> = shown.iter().map(|shown| shown.executed_sell_amount.unwrap().to_string()).collect();
    assert_eq!(sold, ["500000000000000000", "750000000000000000", "750000000000000000", "750000000000000000"]);
}

#[test]
fn a_root_publishes_its_leaves_in_either_layout() {
    for tree in vectors("merkle") {
        let (chain, event) = (read(&tree["chainId"]), &tree["rootSet"]);
        let facts = facts_of(chain, event);
        let (owner, root): (Address, B256) = (read(&tree["owner"]), read(&event["root"]));
        let id = EventId::new(chain, BLOCK, read(&event["blockTimestamp"]), 2, 5);
        assert_eq!(Vec::from_iter(facts.roots.iter().map(|set| (set.owner, set.root))), [(owner, root)]);

        // The contract refuses a leaf with an empty proof, and those that cow-sdk's Multiplexer hashes its own way.
        let refused = ["single-leaf", "built-by-cow-sdk"].iter().any(|name| tree["name"] == *name);
        let usable = list(&tree["leaves"]).iter().filter(|_| event["location"] == 1 && !refused);
        let expected: Vec<_> =
            usable.enumerate().map(|(index, leaf)| json!([id.member(index), owner, root, leaf["proof"]])).collect();
        let ours = facts.creations.iter().map(|leaf| json!([leaf.event_id, leaf.owner, leaf.merkle_root, leaf.proof]));
        assert_eq!(Vec::from_iter(ours), expected, "{}", tree["name"]);
    }
}

#[test]
fn leaves_that_do_not_belong_to_the_root_are_no_generators() {
    for mut tree in vectors("merkle") {
        let mut data = read::<Bytes>(&tree["rootSet"]["log"]["data"]).to_vec();
        data[0] ^= 1;
        tree["rootSet"]["log"]["data"] = json!(Bytes::from(data));
        let facts = facts_of(read(&tree["chainId"]), &tree["rootSet"]);
        assert_eq!((facts.roots.len(), facts.creations.len()), (1, 0), "{}", tree["name"]);
    }
}
