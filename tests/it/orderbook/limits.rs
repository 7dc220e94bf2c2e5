//! A gateway that refuses us, or answers in the orderbook's place.

use cow_indexer::devnet::{Network::*, Twap, account};

use super::gateway::Gateway;
use crate::harness::{Stage, rows::order};

const KEY: &str = "partner-key-77";

/// Gives the number of requests that met the reply before the probes named it.
fn is_named_and_outlasted(reply: (u16, &'static str), words: &str) -> usize {
    let stage = Stage::new();
    stage.configure(&[Mainnet, Gnosis], "");
    let parts = [&stage.mainnet, &stage.gnosis].map(|chain| {
        let twap = chain.create(account("alice"), Twap::new(2, 600));
        chain.post(&twap.part(0));
        chain.mine_at(twap.part(1).opens_at + 1);
        twap.part(0)
    });
    let gateway = Gateway::start(&stage);
    gateway.reply(Some(reply));
    let indexer = gateway.launch(&stage).env("ORDERBOOK_API_KEY", KEY).start();
    parts.iter().for_each(|part| stage.db.shows(&order(part, "status"), &["unconfirmed"]));
    let server = stage.launch().args(&["serve"]).start();

    server.answers("/readyz", 503, words);
    let (intercepted, said) = (gateway.intercepted(), indexer.log() + &server.get("/readyz").1);
    assert!(indexer.log().contains(words) && !said.contains(KEY), "{said}");
    parts.iter().for_each(|part| assert_eq!(stage.db.rows(&order(part, "status")), ["unconfirmed"]));

    gateway.reply(None);
    server.answers("/readyz", 200, "");
    parts.iter().for_each(|part| stage.db.shows(&order(part, "status_reason"), &["posted_not_filled"]));
    intercepted
}

#[test]
fn the_firewalls_403_stops_every_chain() {
    let sent = is_named_and_outlasted((403, "<html>Request blocked.</html>"), "firewall has blocked");
    assert!(sent <= 3, "{sent} requests went into the block");
}

#[test]
fn an_endless_run_of_429s_is_named() {
    is_named_and_outlasted((429, "slow down"), "HTTP 429 Too Many Requests (slow down)");
}

#[test]
fn a_refusal_is_quoted_without_our_key() {
    is_named_and_outlasted((401, "unknown key partner-key-77"), "HTTP 401 Unauthorized (unknown key …)");
}

#[test]
fn an_unknown_envelope_is_not_an_empty_list() {
    is_named_and_outlasted((200, r#"{"results":[]}"#), "cannot be read: it is no JSON list");
}
