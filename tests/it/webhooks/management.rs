//! Webhooks as an operator sees them.

use cow_indexer::devnet::{Twap, account};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    id_of, launch,
    receiver::{Manner, Receiver, URL_KEY, Webhook, manage, register},
};
use crate::{
    api::client::{metric, send},
    harness::{Stage, wait_until},
};

#[test]
fn the_commands_manage_a_webhook_and_show_its_backlog_and_no_secret_is_logged() {
    let stage = Stage::new();
    let (receiver, indexer) = (Receiver::start(Manner::Answers(503)), launch(&stage).env("LOG_LEVEL", "debug").ready());
    let run = |args: &[&str]| {
        let finished = stage.launch().port(indexer.port).args(args).run();
        assert_eq!(finished.code, Some(0), "{finished:?}");
        finished.stdout
    };
    let create = |owner| id_of(&stage.db, &stage.gnosis.create(account(owner), Twap::new(2, 600)));
    let [alice, bob] = ["alice", "bob"].map(|name| account(name).to_string());

    let added = run(&["webhook", "add", &receiver.url, "--owner", &alice, "--chain", "gnosis", "--kind", "created"]);
    let ["id", id, "secret", secret] = Vec::from_iter(added.split_whitespace())[..] else { panic!("{added}") };
    let webhook = Webhook { id: id.into(), secret: secret.into() };
    let waiting = ["alice", "alice"].map(create);
    webhook.shows(&indexer, |shown| shown["backlog"] == 2 && shown["lastError"].is_string());
    let status = run(&["status"]);
    let line = status.lines().find(|line| line.starts_with(id)).unwrap_or_else(|| panic!("{status}"));
    assert_eq!(Vec::from_iter(line.split_whitespace().take(4)), [id, "true", "1", "2"]);
    assert!(status.contains("it answered 503"), "{status}");

    receiver.behave(Manner::Answers(410));
    webhook.shows(&indexer, |shown| shown["active"] == false && shown["backlog"] == 2);
    let listed = run(&["webhook", "list"]);
    assert!(listed.contains("410 Gone"), "{listed}");

    receiver.behave(Manner::Answers(200));
    run(&["webhook", "edit", id, "--active", "true"]);
    receiver.gets("created", &waiting[1]);
    run(&["webhook", "edit", id, "--add-owner", &bob, "--remove-owner", &alice]);
    let [_, bobs] = ["alice", "bob"].map(create);
    receiver.gets("created", &bobs);
    assert_eq!(receiver.events().len(), 3);
    let delivered = || metric(&indexer, "cow_indexer_webhook_deliveries_total{outcome=\"delivered\"}");
    wait_until("they are counted", || delivered() == Some(3.0));

    // The client's own words for a failed connection would quote the URL.
    drop(receiver);
    create("bob");
    webhook.shows(&indexer, |shown| !shown["lastError"].as_str().unwrap().contains("it answered"));
    for shown in [run(&["status"]), indexer.log(), indexer.get("/api/actors").1, indexer.get("/metrics").1] {
        assert!(!shown.contains(secret.trim_start_matches("whsec_")) && !shown.contains(URL_KEY), "{shown}");
    }

    run(&["webhook", "delete", id, "--yes"]);
    assert_eq!(manage(&indexer, Method::GET, "", &Value::Null), (200, "[]".into()));
}

#[test]
fn a_bad_request_is_refused_by_name() {
    let stage = Stage::new();
    let (receiver, indexer) = (Receiver::start(Manner::Answers(200)), launch(&stage).start());
    let url = &receiver.url;
    for (body, words) in [
        (json!({}), "`url`"),
        (json!({ "url": "nonsense" }), "the url is refused"),
        (json!({ "url": url.replace("http", "ftp") }), "the url is refused"),
        (json!({ "url": url, "owners": [account("alice"), "0x12"] }), "the owner \"0x12\""),
        (json!({ "url": url, "kinds": ["created", "filled"] }), "the kind \"filled\""),
        (json!({ "url": url, "kinds": ["part_withdrawn"] }), "the kind \"part_withdrawn\""),
        (json!({ "url": url, "chainIds": [12_345] }), "12345"),
        (json!({ "url": url, "kinds": [] }), "the kinds are empty"),
        (json!({ "url": url, "owners": [] }), "the owners are empty"),
        (json!({ "url": url, "owner": [] }), "`owner`"),
    ] {
        let (status, answer) = manage(&indexer, Method::POST, "", &body);
        assert!(status == 400 && answer.contains(words), "{body} gets {status} {answer}");
    }
    assert_eq!(send(indexer.request(Method::POST, "/admin/webhooks").json(&json!({ "url": url }))).status, 401);
    stage.db.shows("select count(*) from webhook", &["0"]);

    let path = format!("/{}", register(&indexer, url, json!({})).id);
    let (status, answer) = manage(&indexer, Method::PATCH, &path, &json!({ "removeOwners": [account("alice")] }));
    assert!(status == 400 && answer.contains("takes every owner"), "{status} {answer}");

    // A first owner would silence all the others, and an empty file everyone.
    let (status, answer) = manage(&indexer, Method::PATCH, &path, &json!({ "addOwners": [account("alice")] }));
    assert!(status == 400 && answer.contains("--restrict"), "{status} {answer}");
    std::fs::write(stage.folder.path().join("owners"), "\u{feff}\r\n").unwrap();
    let run = |args: &[&str]| stage.launch().port(indexer.port).args(&["webhook"]).args(args).run();
    assert!(run(&["add", url, "--owner", "@owners"]).stderr.contains("--restrict"));
    stage.db.shows("select has_owners from webhook", &["f"]);
    assert_eq!(run(&["add", url, "--owner", "@owners", "--restrict"]).code, Some(0));
    assert_eq!(run(&["edit", &path[1..], "--add-owner", &account("alice").to_string(), "--restrict"]).code, Some(0));
    stage.db.shows("select has_owners from webhook", &["t", "t"]);

    for (action, body, words) in [
        ("replay", json!({}), "either fromSequence or fromTime"),
        ("replay", json!({ "fromSequence": "-1" }), "not a sequence"),
        ("replay", json!({ "fromTime": 1_700_000_000_000_u64 }), "neither Unix seconds"),
        ("replay", json!({ "fromTime": 0, "chainId": 1 }), "does not follow chain 1"),
        ("skip", Value::Null, "nothing was skipped"),
    ] {
        let (status, answer) = manage(&indexer, Method::POST, &format!("{path}/{action}"), &body);
        assert!(status == 400 && answer.contains(words), "{body} gets {status} {answer}");
    }
}

#[test]
fn a_private_address_is_refused_when_it_is_added_and_when_it_is_connected_to() {
    let stage = Stage::new();
    let (receiver, lenient) = (Receiver::start(Manner::Answers(200)), launch(&stage).ready());
    let urls = [receiver.url.clone(), receiver.url.replace("127.0.0.1", "localhost")];
    let webhooks = urls.each_ref().map(|url| register(&lenient, url, json!({})));
    lenient.stop();

    let indexer = stage.index();
    stage.gnosis.create(account("alice"), Twap::new(2, 600));
    for (url, webhook) in urls.iter().zip(webhooks) {
        let (status, answer) = manage(&indexer, Method::POST, "", &json!({ "url": url }));
        assert!(status == 400 && answer.contains("WEBHOOKS_ALLOW_PRIVATE"), "{url} gets {status} {answer}");
        webhook.shows(&indexer, |shown| shown["lastError"].to_string().contains("WEBHOOKS_ALLOW_PRIVATE"));
    }
    assert_eq!(receiver.attempt_count(), 0);
}
