//! `POST /api/preflight`, and its pages in the explorer.

use std::time::Duration;

use alloy::{
    hex,
    primitives::{Address, B256, Bytes, U256, address, b256},
    sol,
    sol_types::{SolCall, SolValue},
};
use cow_indexer::devnet::{Generator, Reply, SafeSetup, Start, TWAP_HANDLER, Twap, account};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    browser::Browser,
    client::{self, get_json, list, metric, send},
};
use crate::harness::{Indexer, Launch, Stage, eventually, rows};

const COMPOSABLE_COW: Address = address!("fdaFc9d1902f4e0b84f65F49f244b32b31013b74");
const VAULT_RELAYER: Address = address!("C92E8bdf79f0507f65a392b0ab4667716BFE0110");
const EXTENSIBLE_HANDLER: Address = address!("2f55e8b20D0B9FEFA187AA7d00B6Cbe563605bF5");
const TIMESTAMP_FACTORY: Address = address!("52eD56Da04309Aca4c3FECC595298d80C2f16BAc");
const WXDAI: Address = address!("e91d153e0b41518a2ce8dd3d7944fa863463a97d");
const COW: Address = address!("177127622c4a00f3d409b75571e12cb3c8973d3c");
/// The settlement contract's domain on Gnosis.
const DOMAIN: B256 = b256!("8f05589c4b810bc2f706854508d66d447cd971f8354a4bb0b3471ceb0a466bc7");
const DOCUMENT: B256 = B256::repeat_byte(0xd0);
const TOKEN: u128 = 10_u128.pow(18);

sol! {
    struct Params { address handler; bytes32 salt; bytes staticInput; }
    function createWithContext(Params params, address factory, bytes data, bool dispatch);
    function multiSend(bytes transactions);
    function setFallbackHandler(address handler);
    function setDomainVerifier(bytes32 domain, address verifier);
    function approve(address spender, uint256 amount);
    function balanceOf(address holder);
}

/// Sells 10 WXDAI in each of four parts.
fn twap(interval: u32) -> Bytes {
    (WXDAI, COW, Address::ZERO, 10 * TOKEN, 25 * TOKEN, 0_u32, 4_u32, interval, 0_u32, DOCUMENT).abi_encode().into()
}

fn by_fields(input: Bytes) -> Value {
    json!({ "chainId": 100, "owner": account("alice"), "handler": TWAP_HANDLER, "staticInput": input })
}

fn creation() -> Vec<u8> {
    let params = Params { handler: TWAP_HANDLER, salt: B256::ZERO, staticInput: twap(3_600) };
    createWithContextCall { params, factory: TIMESTAMP_FACTORY, data: Bytes::new(), dispatch: true }.abi_encode()
}

/// Sets Alice's Safe up, approves this much, and creates the TWAP.
fn batch(approved: u128) -> Vec<u8> {
    let calls = [
        (account("alice"), setFallbackHandlerCall { handler: EXTENSIBLE_HANDLER }.abi_encode()),
        (account("alice"), setDomainVerifierCall { domain: DOMAIN, verifier: COMPOSABLE_COW }.abi_encode()),
        (WXDAI, approveCall { spender: VAULT_RELAYER, amount: U256::from(approved) }.abi_encode()),
        (COMPOSABLE_COW, creation()),
    ];
    let packed = calls.map(|(to, data)| (Bytes::from([0]), to, U256::ZERO, U256::from(data.len()), Bytes::from(data)));
    multiSendCall { transactions: packed.map(|call| call.abi_encode_packed()).concat().into() }.abi_encode()
}

fn by_calldata(calldata: &[u8]) -> Value {
    json!({ "chainId": 100, "owner": account("alice"), "calldata": hex::encode_prefixed(calldata) })
}

fn post(api: &Indexer, body: &Value) -> client::Reply {
    send(api.request(Method::POST, "/api/preflight").json(body))
}

/// The verdict, the funded parts, the findings' kinds, and each unchecked thing after a question mark.
#[track_caller]
fn outline(api: &Indexer, body: &Value) -> String {
    let answer = post(api, body).json(200);
    let words = |name: &str, field: &str, mark: &str| {
        String::from_iter(list(&answer[name]).iter().map(|it| format!(" {mark}{}", it[field].as_str().unwrap())))
    };
    let (findings, unchecked) = (words("findings", "kind", ""), words("unchecked", "what", "?"));
    format!("{} {}{findings}{unchecked}", answer["verdict"].as_str().unwrap(), answer["fundedParts"])
}

#[track_caller]
fn comes_to(api: &Indexer, body: &Value, expected: &str) {
    eventually(|| Some(outline(api, body)).filter(|found| found != expected).map_or(Ok(()), Err));
}

fn with_ample_budget(stage: &Stage) -> Indexer {
    stage.launch().env("PREFLIGHT_RATE_LIMIT", "100000").ready()
}

fn column(stage: &Stage, generator: &Generator, name: &str) -> String {
    eventually(|| stage.db.rows(&rows::generator(generator, name)).pop().ok_or_else(|| "it is not indexed".into()))
}

#[test]
fn a_batch_that_sets_a_new_safe_up_is_ready_and_the_bare_creation_is_not() {
    let stage = Stage::new();
    let (chain, alice) = (&stage.gnosis, account("alice"));
    chain.set_up_safe(alice, SafeSetup::Bare);
    chain.approve(alice, 0);
    let api = stage.index();

    let mut answer = post(&api, &by_calldata(&batch(40 * TOKEN))).json(200);
    let order = answer.as_object_mut().unwrap().remove("order").unwrap();
    let text = [
        "It sells 40 WXDAI for at least 100 COW, in 4 parts, one every hour.",
        "It starts when it is created, and runs for 4 hours.",
    ];
    let expected = json!({
        "verdict": "ready", "findings": [], "totalParts": 4, "remainingParts": 4, "fundedParts": 4, "unchecked": [],
        "text": text, "block": chain.head(),
    });
    assert_eq!(answer, expected);
    assert_eq!([&order["orderType"], &order["decodedParams"]["n"]], ["TWAP", "4"]);

    for body in [by_calldata(&creation()), by_fields(twap(3_600))] {
        assert_eq!(outline(&api, &body), "needs_setup 0 allowance fallback_handler");
    }
    let short = &post(&api, &by_calldata(&batch(25 * TOKEN))).json(200)["findings"][0];
    assert_eq!(
        [&short["kind"], &short["needed"], &short["available"]],
        ["underfunded", "40000000000000000000", "25000000000000000000"]
    );

    // The very next request sees a change.
    chain.set_balance(alice, 9 * TOKEN);
    assert_eq!(outline(&api, &by_calldata(&batch(40 * TOKEN))), "needs_setup 0 balance");

    let pasted = json!({
        "chainId": "100",
        "owner": format!(" gno:{}\n", hex::encode_upper_prefixed(alice)),
        "calldata": format!("\"{}\n{}\"", hex::encode(&creation()[..50]), hex::encode_upper(&creation()[50..])),
        "salt": null,
    });
    assert_eq!(post(&api, &pasted).json(200), post(&api, &by_calldata(&creation())).json(200));
}

#[test]
fn a_running_order_counts_its_fills_and_its_funder_and_makes_its_twin_a_duplicate() {
    let stage = Stage::new();
    let (chain, alice) = (&stage.gnosis, account("alice"));
    let running = chain.create(alice, Twap { start: Start::At(chain.now()), ..Twap::new(5, 100_000) });
    chain.post(&running.part(0));
    chain.set_balance(alice, 3_500);
    let (api, _mining) = (with_ample_budget(&stage), chain.mine_every(Duration::from_millis(300)));
    let by_id = json!({ "chainId": 100, "eventId": column(&stage, &running, "event_id") });
    comes_to(&api, &by_id, "needs_setup 3 underfunded");

    chain.fill(&running.part(0));
    comes_to(&api, &by_id, "needs_setup 2 underfunded");
    let answer = post(&api, &by_id).json(200);
    assert_eq!([&answer["totalParts"], &answer["remainingParts"]], [5, 4]);
    chain.set_balance(account("carol"), 2_000);
    chain.register_schedule(&running, account("carol"));
    comes_to(&api, &by_id, "ready 4");

    let twin = by_fields(column(&stage, &running, "static_input").parse().unwrap());
    assert_eq!(outline(&api, &twin), "will_not_trade 2 duplicate underfunded");
    let later = chain.create_twin(&running);
    let later_by_id = json!({ "chainId": 100, "eventId": column(&stage, &later, "event_id") });
    comes_to(&api, &later_by_id, "will_not_trade 2 duplicate underfunded");
    comes_to(&api, &by_id, "ready 4");
    chain.remove(&later);
    chain.remove(&running);
    comes_to(&api, &by_id, "will_not_trade null invalid");
    comes_to(&api, &twin, "needs_setup 2 underfunded");

    // A schedule outlives its order, and counts for a new one under the same salt.
    let mut again = twin;
    again["salt"] = column(&stage, &running, "salt").into();
    assert_eq!(outline(&api, &again), "needs_setup 4 underfunded");
}

#[test]
fn silence_from_the_orderbook_or_a_contract_is_no_finding() {
    let stage = Stage::new();
    let (chain, body) = (&stage.gnosis, by_fields(twap(3_600)));
    let api = with_ample_budget(&stage);
    chain.set_app_data(DOCUMENT, None);
    assert_eq!(outline(&api, &body), "needs_setup 4 app_data_unknown");
    chain.set_orderbook_down(true);
    assert_eq!(outline(&api, &body), "unknown 4 ?app_data");
    chain.set_orderbook_down(false);

    chain.set_app_data(DOCUMENT, Some(json!({ "metadata": { "hooks": { "pre": [{ "target": account("hook") }] } } })));
    assert_eq!(outline(&api, &body), "ready 4");
    chain.set_balance(account("alice"), 0);
    assert_eq!(outline(&api, &body), "unknown null ?funds");

    chain.answer_call(WXDAI, balanceOfCall { holder: account("alice") }.abi_encode(), Reply::BurnGas);
    assert_eq!(outline(&api, &body), "unknown null ?contracts ?funds ?account ?swap_guard");
    assert_eq!(api.get("/readyz").0, 200);
}

#[test]
fn a_process_that_only_serves_makes_the_checks_that_its_settings_allow() {
    let stage = Stage::new();
    stage.index().stop();
    let rpc_url = stage.gnosis.rpc_url(0);
    let without_rpc = Launch::new(stage.folder.path())
        .env("DATABASE_URL", &stage.db.url)
        .env("ORDERBOOK_API_URL", &format!("{}/book", rpc_url.split_once("/rpc/").unwrap().0))
        .args(&["serve"])
        .start();
    let unchecked = "?contracts ?funds ?account ?swap_guard";
    assert_eq!(outline(&without_rpc, &by_fields(twap(3_600))), format!("unknown null {unchecked}"));
    let answer = post(&without_rpc, &by_fields(twap(60))).json(200);
    assert_eq!([&answer["verdict"], &answer["findings"][0]["kind"]], ["will_not_trade", "window_too_short"]);
    assert_eq!(answer["unchecked"][0]["why"], "This server has no RPC URL for the chain.");

    // With nothing else running, every request to the node is a preflight's. The first also checks the chain's id.
    let with_rpc = stage.launch().args(&["serve"]).start();
    let cost = || {
        let before = stage.gnosis.rpc_calls(0);
        assert_eq!(outline(&with_rpc, &by_fields(twap(3_600))), "ready 4");
        stage.gnosis.rpc_calls(0) - before
    };
    assert_eq!([cost(), cost()], [3, 1]);
    let asked = "cow_indexer_orderbook_requests_total{chain=\"gnosis\",route=\"app_data\",outcome=\"ok\"}";
    assert_eq!(metric(&with_rpc, asked), Some(1.0));
}

#[test]
fn bad_input_is_refused_by_name_and_only_checks_spend_the_budget() {
    let stage = Stage::new();
    let api = stage.launch().env("PREFLIGHT_RATE_LIMIT", "2").ready();
    let with = |name: &str, value: Value| {
        let mut body = by_fields(twap(3_600));
        body[name] = value;
        body
    };
    let refused = [
        (json!([1]), "body", "a JSON object"),
        (with("eventId", json!("1")), "body", "give owner, handler and staticInput, or"),
        (with("Salt", json!("0x")), "body", "none of its fields"),
        (with("chainId", Value::Null), "chainId", "required"),
        (with("owner", json!("0x12")), "owner", "40 hex digits"),
        (with("salt", json!(5)), "salt", "64 hex digits"),
        (with("staticInput", json!("0x123")), "staticInput", "even number"),
        (by_fields(vec![0; 8_193].into()), "staticInput", "8 KiB"),
        (by_calldata(&batch(1)[..300]), "calldata", "cut short"),
        (by_calldata(&[7; 40]), "calldata", "createWithContext"),
        (by_calldata(&vec![0; 65_537]), "calldata", "64 KiB"),
    ];
    for (body, field, words) in refused {
        let issue = &post(&api, &body).json(400)["error"]["issues"][0];
        assert!(issue["path"][0] == field && issue["message"].as_str().unwrap().contains(words), "{words}: {issue}");
    }
    assert_eq!(post(&api, &with("chainId", json!(1))).json(404)["message"], "this server does not index chain 1");
    assert_eq!(post(&api, &json!({ "chainId": 100, "eventId": "1" })).status, 404);

    assert_eq!(outline(&api, &by_fields(twap(3_600))), "ready 4");
    let spent = post(&api, &by_fields(twap(3_600)));
    assert!(spent.json(429)["message"].as_str().unwrap().contains("preflights a minute, which is 2"));
    assert!((1..=31).contains(&spent.header("retry-after").parse::<u32>().unwrap()));

    let document = get_json(&api, "/openapi.json");
    assert!(document["paths"]["/preflight"]["post"]["responses"]["429"].is_object());
    let schemas = &document["components"]["schemas"];
    assert!(list(&schemas["PreflightFinding"]["properties"]["kind"]["enum"]).contains(&json!("swap_guard")));
    assert!(schemas["PreflightRequest"]["properties"]["staticInput"].is_object());
}

#[test]
fn one_client_of_a_public_server_cannot_spend_the_whole_budget() {
    let stage = Stage::new();
    let launch = stage.launch().env("PREFLIGHT_RATE_LIMIT", "4").env("CLIENT_RATE_LIMIT", "1000");
    let api = launch.env("TRUSTED_PROXIES", "127.0.0.1").ready();
    let from = |client: &str| {
        send(api.request(Method::POST, "/api/preflight").header("x-forwarded-for", client).json(&by_fields(twap(60))))
            .status
    };
    assert_eq!(["192.0.2.1", "192.0.2.1", "192.0.2.2"].map(from), [200, 429, 200]);
}

#[test]
fn the_explorer_checks_pasted_calldata_and_says_how_far_an_order_is_funded() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let running = chain.create(account("bob"), Twap::new(5, 100_000));
    chain.post(&running.part(0));
    chain.set_balance(running.owner, 3_500);
    let api = stage.index();
    let mut browser = Browser::open(&api);
    browser.visit(&format!("/dashboard/order/100/{}", column(&stage, &running, "event_id")));
    browser.shows(".standing", &["Funded for 3 parts of the 5 that are left."]);

    browser.click("header a[href='/dashboard/preflight']");
    browser.shows("#preflight", &["calldata"]);
    browser.fill("#preflight input", &account("alice").to_string());
    browser.fill("#preflight textarea", &hex::encode_prefixed(batch(25 * TOKEN)));
    browser.click("#preflight button");
    browser.shows(
        "#outcome",
        &["Needs setup", "It sells 40 WXDAI", "25 WXDAI of the 40 WXDAI needed", "Funded for 2 parts"],
    );
    browser.fill("#preflight textarea", &hex::encode_prefixed(batch(40 * TOKEN)));
    browser.holds("document.querySelector('#outcome').innerText === ''");
    browser.click("#preflight button");
    browser.shows("#outcome", &["Ready", "Funded for 4 parts, which is all that is left."]);
    browser.assert_well_behaved();

    browser.fill("#preflight textarea", "<b>0x12");
    browser.click("#preflight button");
    browser.shows("#outcome", &["It could not be checked: calldata: it must be 0x and an even number of hex digits."]);
}
