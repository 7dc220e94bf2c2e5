//! What an operator does about a receiver in trouble.

use std::time::Duration;

use cow_indexer::devnet::{Twap, account};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    id_of, launch,
    receiver::{Attempt, Manner, Receiver, URL_KEY, manage, register},
};
use crate::harness::{Stage, wait_until};

fn is_signed_with(secret: &str, attempt: &Attempt) -> bool {
    standardwebhooks::Webhook::new(secret).unwrap().verify(attempt.body.as_bytes(), &attempt.headers).is_ok()
}

#[test]
fn an_event_is_skipped_and_replayed_and_the_url_the_kinds_and_the_secret_change() {
    let stage = Stage::new();
    let (broken, indexer) = (Receiver::start(Manner::AsksToWait(3_600)), launch(&stage).ready());
    let command = |args: &[&str]| stage.launch().port(indexer.port).args(&["webhook"]).args(args).run();
    let run = |args: &[&str]| {
        let finished = command(args);
        assert_eq!(finished.code, Some(0), "{finished:?}");
        finished.stdout
    };
    let webhook = register(&indexer, &broken.url, json!({ "kinds": ["created"] }));
    let twaps = ["alice", "bob"].map(|name| stage.gnosis.create(account(name), Twap::new(2, 100_000)));
    let (id, [first, second]) = (&webhook.id, twaps.each_ref().map(|twap| id_of(&stage.db, twap)));

    webhook.shows(&indexer, |shown| shown["lastError"].is_string() && shown["backlog"] == 2);
    let listed = run(&["list", "--json"]);
    let failure = serde_json::from_str::<Value>(&listed).unwrap()[0]["failures"][0].take();
    let sequence = broken.attempts()[0].json()["data"]["sequence"].take();
    assert_eq!((&failure["sequence"], &failure["attempts"], broken.attempt_count()), (&sequence, &json!(1), 1));
    assert!(failure["response"].as_str().unwrap().starts_with("too many for /hook/"), "{failure}");
    assert!(!listed.contains(URL_KEY), "{listed}");
    let refused = command(&["test", id]);
    assert!(refused.code != Some(0) && refused.stderr.contains("429"), "{refused:?}");
    let refused = command(&["delete", id]);
    assert!(refused.code != Some(0) && refused.stderr.contains("backlog of 2"), "{refused:?}");
    let declined = stage.launch().port(indexer.port).args(&["webhook", "delete", id]).typing("n\n").run();
    assert!(declined.code != Some(0) && declined.stdout.contains("Delete it?"), "{declined:?}");

    assert!(command(&["skip", id, "--sequence", "1"]).stderr.contains("nothing was skipped"));
    run(&["skip", id]);
    webhook.shows(&indexer, |shown| shown["backlog"] == 1 && shown["failures"][0]["attempts"] == 1);
    let working = Receiver::start(Manner::Answers(200));
    run(&["edit", id, "--receiver", &working.url, "--kind", "created,part_traded"]);
    stage.gnosis.fill(&twaps[1].part(0));
    working.gets("part_traded", &second);
    assert_eq!(working.events().len(), 2);
    webhook.shows(&indexer, |shown| shown["lastErrorIsOver"] == true && shown["lastSuccessAt"].is_u64());
    let listed = run(&["list"]);
    assert!(listed.contains("over; ") && listed.contains("created, part_traded"), "{listed}");

    webhook.shows(&indexer, |shown| shown["backlog"] == 0);
    let new_secret = run(&["rotate-secret", id]).split_whitespace().last().unwrap().to_owned();
    run(&["replay", id, "--from-sequence", sequence.as_str().unwrap()]);
    working.gets("created", &first);
    wait_until("all three come again", || working.attempt_count() == 5);
    let replayed = &working.attempts()[2];
    assert_eq!(replayed.id(), broken.attempts()[0].id());
    assert!(is_signed_with(&webhook.secret, replayed) && is_signed_with(&new_secret, replayed));

    webhook.shows(&indexer, |shown| shown["backlog"] == 0);
    let newest_secret = run(&["rotate-secret", id, "--overlap", "0s"]).split_whitespace().last().unwrap().to_owned();
    run(&["test", id]);
    let test = &working.attempts()[5];
    assert_eq!(test.json()["type"], "test");
    assert!(is_signed_with(&newest_secret, test) && !is_signed_with(&new_secret, test));

    let filled_at = working.gets("part_traded", &second)["timestamp"].take();
    assert_eq!(manage(&indexer, Method::POST, &format!("/{id}/replay"), &json!({ "fromTime": filled_at })).0, 200);
    wait_until("the fill comes again", || working.attempt_count() > 6);
    assert_eq!(working.attempts()[6].json()["data"]["timestamp"], filled_at);
}

#[test]
fn the_next_attempt_comes_when_the_receivers_pause_is_over() {
    let stage = Stage::new();
    let (receiver, indexer) = (Receiver::start(Manner::AsksToWait(1)), launch(&stage).ready());
    register(&indexer, &receiver.url, json!({}));
    stage.gnosis.create(account("alice"), Twap::new(2, 600));

    wait_until("it is tried again", || receiver.attempt_count() > 1);

    let attempts = receiver.attempts();
    assert!(attempts[1].came_at - attempts[0].came_at >= Duration::from_secs(1));
}
