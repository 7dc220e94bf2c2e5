//! The explorer, in a real browser.

use std::time::Duration;

use alloy::{
    primitives::{Address, address, keccak256},
    sol_types::SolValue,
};
use cow_indexer::devnet::{Network, Provider, Quote, Reply, Twap, account};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{
    browser::Browser,
    client::{get_json, list},
    world::{World, hex},
};
use crate::harness::Stage;

/// The token that all of the devnet's programs buy.
const BUY_TOKEN: Address = address!("177127622c4a00f3d409b75571e12cb3c8973d3c");
const TOKEN: u128 = 10_u128.pow(18);
const BLOCK_PAUSE: Duration = Duration::from_millis(300);

#[track_caller]
fn search(browser: &mut Browser, text: &str) {
    browser.fill("#search input", text);
    browser.press_enter();
}

/// Makes the open page get this response to each request for `path`, as it would from a proxy in front of the server.
#[track_caller]
fn intercept(browser: &mut Browser, path: &str, status: u16, content_type: &str, body: &str) {
    let (path, body) = (json!(path), json!(body));
    let options = json!({ "status": status, "headers": { "content-type": content_type } });
    browser.run(&format!(
        "((next) => {{
             window.fetch = async (url, init) => (url === {path} ? new Response({body}, {options}) : next(url, init));
         }})(window.fetch)"
    ));
}

#[track_caller]
fn run_in_console(browser: &mut Browser, query: &str) {
    browser.fill("textarea[name=query]", query);
    browser.click("#request button");
}

#[test]
fn a_support_desk_finds_an_order_and_reads_where_it_stands() {
    let world = World::shared();
    let mut browser = Browser::open(&world.api);
    browser.visit("/dashboard/?offset=500");
    browser.shows("main", &["This page lies past the end of the 7 orders."]);
    browser.click("main a");
    browser.shows("tbody", &["TWAP", "Stop-loss", "Flash loan: collateral swap", "Invalid", "WXDAI → COW"]);

    search(&mut browser, "<b>cow");
    browser.shows("main", &["nothing to look up"]);
    search(&mut browser, &format!("gno:{}", hex("alice").to_uppercase()));
    browser.shows(".pager", &["4 orders"]);
    for (name, value, found) in [("chain", "100", "3 orders"), ("type", "TWAP", "2 orders")] {
        browser.choose(name, value);
        browser.shows(".pager", &[found]);
    }
    browser.choose("state", "cancelled");
    browser.shows(".pager", &["1 order"]);
    browser.run("history.back()");
    browser.shows(".pager", &["2 orders"]);
    browser.holds("document.querySelector('select[name=state]').value === ''");
    browser.run("history.forward()");
    browser.shows(".pager", &["1 order"]);
    browser.reload();
    browser.shows("tbody", &["Cancelled", "0 of 2 parts filled"]);

    search(&mut browser, &format!("https://explorer.cow.fi/gc/orders/{}", world.twap.part(0).uid()));
    browser.shows("tr[aria-current]", &["Filled"]);
    let sold = "Sold 1 of 6 parts: 0.000000000000001 WXDAI for 0.0000000000000006 COW, 20% better than the limit.";
    browser.shows(".standing", &[sold]);
    browser.shows(".legend", &["1 filled", "1 open", "2 not posted yet", "2 expired"]);
    browser.shows(".timeline", &["The order was created", "Part 1 sold", "Part 2 expired. No solver took it."]);

    browser.visit("/dashboard?chain=Gnosis&status=cancelled");
    browser.shows("tbody", &["0 of 2 parts filled"]);
    browser.fill("#search input", "half typed");
    browser.choose("type", "TWAP");
    browser.holds("location.search.includes('TWAP') && document.querySelector('main').className === ''");
    assert_eq!(browser.run("document.querySelector('#search input').value"), "half typed");
    browser.click("tbody a");
    browser.shows("main", &["The whole order was cancelled."]);
    assert_eq!(browser.run("document.querySelectorAll('tbody a[href*=\"cow.fi\"]').length"), 0);
    browser.run("history.back()");
    browser.holds("document.activeElement.matches('tbody a')");
    browser.visit("/dashboard?state=done");
    browser.shows("main", &["“done” is not a known state", "partially_filled"]);
    browser.visit("/dashboard/order/100/123");
    browser.shows("main", &["no order with this id on Gnosis", "typing mistake"]);

    browser.resize(375);
    let order = format!("/dashboard/order/100/{}", world.twap_id());
    let loan = format!("/dashboard/flash-loan/100/{}", world.flash_loan.uid());
    let pages = [
        ("/dashboard", "7 orders"),
        (order.as_str(), "Timeline"),
        (loan.as_str(), "Adapter"),
        ("/dashboard/operator", "Actors of Gnosis"),
        ("/docs/", "/lookup"),
        ("/graphql/", "programmaticOrderPage"),
    ];
    for (path, text) in pages {
        browser.visit(path);
        browser.shows("body", &[text]);
        let excess = browser.run("document.documentElement.scrollWidth - document.documentElement.clientWidth");
        assert_eq!(excess, 0, "{path} scrolls sideways");
    }
    browser.click("#request button");
    browser.shows("#answer", &["\"orderType\": \"TWAP\""]);
    browser.assert_well_behaved();
}

#[test]
fn an_update_leaves_the_reader_in_place_and_a_tokens_name_stays_text() {
    let (stage, symbol) = (Stage::new(), "=<img src=x>");
    let (chain, db) = (&stage.gnosis, &stage.db);
    chain.answer_call(BUY_TOKEN, keccak256("symbol()")[..4].to_vec(), Reply::Return(symbol.abi_encode().into()));
    let twap = chain.create(account("alice"), Twap { part_amount: 200 * TOKEN, ..Twap::new(3, 100_000) });
    chain.post(&twap.part(0));
    chain.set_balance(twap.owner, 12 * TOKEN);
    let (_mining, indexer) = (chain.mine_every(BLOCK_PAUSE), stage.index());
    db.shows("select kind from obstacle where until_block is null", &["balance"]);
    db.shows("select count(symbol) from token", &["2"]);

    let mut browser = Browser::open(&indexer);
    browser.visit("/dashboard");
    browser.click("header a[href$=blocked]");
    browser.shows("main", &["Blocked now", "Too few funds", symbol]);
    browser.click("tbody a");
    browser.shows(".standing", &["Blocked for", "the account holds 12 WXDAI of the 200 WXDAI needed."]);
    browser.shows("h1", &[symbol]);
    assert_eq!(browser.run("document.images.length"), 0);
    let csv = browser.run("document.querySelector('a[href*=csv]').getAttribute('href')");
    indexer.answers(csv.as_str().unwrap(), 200, &format!(",'{symbol},"));

    browser.run(
        "document.querySelector('select').focus();
         const sentence = document.querySelectorAll('.sentence')[1];
         getSelection().setBaseAndExtent(sentence.firstChild, 0, sentence.firstChild, 'Blocked'.length);
         scrollTo(0, 150);",
    );
    let place = "[document.activeElement.name, String(getSelection()), Math.round(sentence.getBoundingClientRect().y)]";
    let before = browser.run(place);
    assert!(before[0] == "status" && before[1] == "Blocked" && browser.run("scrollY > 0") == true, "{before}");
    chain.set_balance(twap.owner, 7 * TOKEN);
    browser.shows(".standing", &["holds 7 WXDAI"]);
    assert_eq!(browser.run(place), before);
    browser.assert_well_behaved();
}

#[test]
fn a_long_twap_opens_at_its_current_part_or_at_the_one_that_was_pasted() {
    let stage = Stage::starting_ago(10_000);
    let (chain, db) = (&stage.gnosis, &stage.db);
    let twap = chain.create(account("alice"), Twap::new(200, 100));
    chain.mine_at(twap.part(32).opens_at);
    chain.fill(&twap.part(32));
    chain.mine_at(twap.part(70).opens_at);
    let indexer = stage.index();
    db.shows("select count(*) from trade", &["1"]);
    let in_sight = |selector: &str| {
        format!(
            "(({{ top }}) => top >= 0 && top < innerHeight)(document.querySelector('{selector}').getBoundingClientRect())"
        )
    };

    let mut browser = Browser::open(&indexer);
    browser.visit("/dashboard");
    browser.click("tbody a");
    browser.shows(".pager.above", &["61 to 80 of 200"]);
    browser.click(".pager.below [key=Later]");
    browser.shows(".pager.above", &["81 to 100 of 200"]);
    browser.holds(&in_sight("tbody tr"));

    let settlement = db.rows("select tx_hash from trade").remove(0);
    for (text, part) in [(twap.part(199).uid().to_uppercase(), "200"), (settlement, "33")] {
        search(&mut browser, &text);
        browser.shows("tr[aria-current] td", &[part]);
        browser.holds(&in_sight("tr[aria-current]"));
    }
    browser.assert_well_behaved();
}

#[test]
fn the_plot_shows_fills_against_their_quotes_and_an_order_says_that_it_waits_for_its_price() {
    let stage = Stage::starting_ago(20_000);
    let chain = &stage.gnosis;
    let twap = chain.create(account("alice"), Twap { part_amount: 200 * TOKEN, ..Twap::new(3, 10_000) });
    let quote = |tokens| Quote { sell_amount: 200 * TOKEN, buy_amount: tokens * TOKEN, fee_amount: 0 };
    chain.post_quoted(&twap.part(0), quote(125));
    chain.fill(&twap.part(0));
    chain.mine_at(twap.part(1).opens_at);
    chain.post_quoted(&twap.part(1), quote(97));
    let (_mining, indexer) = (chain.mine_every(BLOCK_PAUSE), stage.index());

    let mut browser = Browser::open(&indexer);
    browser.visit("/dashboard");
    browser.click("tbody a");
    let sold = "200 WXDAI for 120 COW, 4% worse than quoted and 20% better than the limit.";
    browser.shows(".standing", &[sold, "Waiting for", "the market was 3% short of its limit when it was posted."]);
    browser.shows("tbody", &["Quoted: 125 COW", "Quoted: 97 COW"]);
    // From the top: the first part's quote, its fill, the limit, and the second part's quote.
    browser.holds(
        "(([first, second], [fill], [limit]) => first < fill && fill < limit && limit < second)(
             ...['.quote', '.fill', '.limit'].map((marks) => [...document.querySelectorAll(marks)].map((mark) => mark.getBBox().y)))",
    );
    browser.assert_well_behaved();
}

#[test]
fn it_never_looks_healthier_than_it_is() {
    let stage = Stage::new();
    stage.configure(&[Network::Mainnet, Network::Gnosis], "");
    stage.mainnet.set_provider(0, Provider { down: true, ..Provider::default() });
    let (_mining, indexer) = (stage.gnosis.mine_every(BLOCK_PAUSE), stage.launch().start());
    indexer.answers("/api/chains", 200, "\"live\"");

    let mut browser = Browser::open(&indexer);
    browser.visit("/dashboard/operator");
    browser.shows("main", &["Ethereum Never reached", "Gnosis Live"]);
    assert_eq!(indexer.admin("chains/gnosis/pause").0, 200);
    browser.shows("#health", &["Never reached Ethereum", "Paused Gnosis"]);
    assert_eq!(browser.run("document.body.innerText.includes('Live')"), false);

    indexer.signal(Signal::SIGSTOP);
    browser.shows("#health", &["Out of date", "the server does not answer"]);
    indexer.signal(Signal::SIGKILL);
    browser.shows("#health", &["Out of date", "the server cannot be reached"]);
    browser.assert_well_behaved();
}

#[test]
fn the_operators_page_tells_old_errors_from_current_ones_and_never_prints_a_proxys_page() {
    let world = World::shared();
    let mut browser = Browser::open(&world.api);
    browser.visit("/dashboard/operator");
    browser.shows("main", &["Actors of Gnosis"]);

    let actor = |name: &str, error_at: u64, progress_at: Option<u64>, waiting: u64| {
        json!({
            "name": name, "chain": null, "state": "running", "restarts": 1, "messagesHandled": 0, "workWaiting": waiting,
            "lastError": "it failed", "lastErrorAt": error_at, "lastProgress": progress_at,
        })
    };
    let actors = json!([
        actor("JustFailed", 990, None, 0),
        actor("Stuck", 300, None, 5),
        actor("Idle", 200, None, 0),
        actor("Recovered", 100, Some(1_000), 0),
    ]);
    intercept(&mut browser, "/api/actors", 200, "application/json", &actors.to_string());
    intercept(&mut browser, "/api/chains", 502, "text/html", "<h1>nginx</h1>");
    browser.shows("#health", &["cannot be read: the server answered 502."]);
    browser.shows("summary", &["2 failing", "4 restarts"]);
    let states = "[...document.querySelector('tbody').rows].map(({ cells }) => `${cells[3].textContent}: ${cells[0].textContent}`)";
    let expected = json!(["JustFailed: Current", "Stuck: Current", "Idle: Not repeated", "Recovered: Over"]);
    assert_eq!(browser.run(states), expected);

    intercept(&mut browser, "/api/chains", 200, "text/html", "<h1>Log in</h1>");
    browser.shows("#health", &["the response is not JSON"]);
    browser.assert_well_behaved();
}

#[test]
fn the_console_keeps_the_readers_place_and_says_when_a_subscription_is_not_live() {
    let stage = Stage::new();
    let indexer = stage.index();
    let mut browser = Browser::open(&indexer);
    browser.visit("/graphql#programmaticOrder");
    browser.shows("#schema h2", &["programmaticOrder"]);
    browser.run("document.body.style.paddingBottom = '100vh'; scrollTo(0, 300)");
    browser.run("document.querySelector('#schema').scrollTop = 500");
    browser.click("#schema a[href='#eventPage']");
    browser.shows("#schema h2", &["eventPage"]);
    browser.holds("document.querySelector('#schema h2').getBoundingClientRect().top >= 0");

    run_in_console(&mut browser, "{ trades(limit: }");
    browser.shows("#answer", &["|\n1 | { trades(limit: }\n"]);
    browser.fill("textarea[name=variables]", "{ limit");
    browser.click("#request button");
    browser.shows("#answer", &["The variables are not valid JSON"]);
    browser.fill("textarea[name=variables]", " ");

    stage.gnosis.create(account("alice"), Twap::new(2, 1_000));
    run_in_console(&mut browser, r#"subscription { conditionalOrderGenerators(since: "0") { item { hash } } }"#);
    browser.shows("#answer", &["Listening", "\"hash\""]);
    browser.run(
        "const output = document.querySelector('#answer').firstChild;
         getSelection().setBaseAndExtent(output, output.data.indexOf('hash'), output, output.data.indexOf('hash') + 4);",
    );
    indexer.signal(Signal::SIGSTOP);
    browser.shows("#answer", &["The server does not answer"]);
    indexer.signal(Signal::SIGCONT);
    browser.shows("#answer", &["Listening"]);
    assert_eq!(browser.run("String(getSelection())"), "hash");
    browser.click("button[name=stop]");
    browser.shows("#answer", &["Stopped."]);

    browser.reload();
    browser.holds("document.querySelector('textarea[name=query]').value.startsWith('subscription')");
    browser.assert_well_behaved();
}

#[test]
fn the_rest_docs_have_examples_and_lists_of_values() {
    let world = World::shared();
    let document = get_json(&world.api, "/openapi.json");
    let operations =
        document["paths"].as_object().unwrap().values().flat_map(|path| path.as_object().unwrap().values());
    let parameters = operations.filter_map(|operation| operation["parameters"].as_array()).flatten();
    let required: Vec<&Value> = parameters.filter(|parameter| parameter["required"] == true).collect();
    assert!(required.len() > 10);
    for parameter in required {
        assert!(!parameter["example"].is_null() || parameter["schema"]["$ref"].is_string(), "{parameter}");
    }
    assert!(list(&document["components"]["schemas"]["StatusReason"]["enum"]).contains(&json!("never_posted")));

    let mut browser = Browser::open(&world.api);
    browser.visit("/docs");
    browser.click("[id$=by_owner] .opblock-summary-control");
    browser.shows("[id$=by_owner] .example", &["\"owner\": \"0x1111", "\"orderUid\": \"0xabab"]);
    browser.assert_well_behaved();
}
