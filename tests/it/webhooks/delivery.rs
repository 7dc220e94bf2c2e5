//! What is delivered, to whom, and by which process.

use cow_indexer::devnet::{Network, Twap, account};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    id_of, launch,
    receiver::{Attempt, Manner, Receiver, manage, register},
};
use crate::{
    api::client::{get_json, list},
    harness::{Stage, rows, wait_until},
};

#[test]
fn each_receiver_gets_what_it_asked_for_and_the_standard_library_verifies_it() {
    let stage = Stage::new();
    let (chain, db, alice) = (&stage.gnosis, &stage.db, account("alice"));
    let indexer = launch(&stage).ready();
    let [hung, all, narrow] = [Manner::Hangs, Manner::Answers(200), Manner::Answers(200)].map(Receiver::start);
    let other = register(&indexer, &hung.url, json!({}));
    let webhook = register(&indexer, &all.url, json!({}));
    register(&indexer, &narrow.url, json!({ "owners": [alice], "chainIds": [100], "kinds": ["part_traded"] }));

    // Alice's is last, so whatever else the narrow one was sent has come before it.
    let twaps = [account("bob"), chain.build_shed(alice)].map(|owner| chain.create(owner, Twap::new(2, 600)));
    twaps.iter().for_each(|twap| chain.fill(&twap.part(0)));
    let alices = id_of(db, &twaps[1]);

    let traded = all.gets("part_traded", &alices);
    assert_eq!((&traded["orderUid"], &traded["resolvedOwner"]), (&json!(twaps[1].part(0).uid()), &json!(alice)));
    assert_eq!((&traded["data"]["sellAmount"], &traded["data"]["buyAmount"]), (&json!("1000"), &json!("600")));
    narrow.gets("part_traded", &alices);
    assert_eq!(narrow.events(), [traded]);
    wait_until("the one that hangs is tried too", || hung.attempt_count() > 0);

    let [ours, others] = [webhook, other].map(|webhook| standardwebhooks::Webhook::new(&webhook.secret).unwrap());
    for attempt in all.attempts() {
        let (body, headers) = (attempt.json(), &attempt.headers);
        ours.verify(attempt.body.as_bytes(), headers).unwrap();
        assert!(others.verify(attempt.body.as_bytes(), headers).is_err());
        assert_eq!(body["type"], body["data"]["kind"]);
        humantime::parse_rfc3339(body["timestamp"].as_str().unwrap()).unwrap();
    }
}

#[test]
fn an_event_that_keeps_failing_is_given_up_once_its_owner_is_no_longer_followed() {
    let stage = Stage::new();
    let (indexer, receiver) = (launch(&stage).ready(), Receiver::start(Manner::Answers(500)));
    let owners = ["alice", "bob"].map(account);
    let webhook = register(&indexer, &receiver.url, json!({ "owners": owners, "kinds": ["created"] }));
    let [_, bobs] = owners.map(|owner| id_of(&stage.db, &stage.gnosis.create(owner, Twap::new(2, 600))));
    wait_until("it is tried", || receiver.attempt_count() > 0);

    manage(&indexer, Method::PATCH, &format!("/{}", webhook.id), &json!({ "removeOwners": [owners[0]] }));

    let is_bobs = |attempt: &Attempt| attempt.json()["data"]["conditionalOrderGeneratorId"] == bobs;
    wait_until("the next is tried", || receiver.attempts().iter().any(is_bobs));
}

#[test]
fn a_backfill_sends_nothing_but_the_obstacles_that_still_hold() {
    let stage = Stage::starting_ago(10_000);
    let (chain, db, alice) = (&stage.mainnet, &stage.db, account("alice"));
    let (lapsed, removed) = (chain.create(alice, Twap::new(3, 100)), chain.create(alice, Twap::new(2, 100_000)));
    chain.fill(&lapsed.part(0));
    chain.remove(&removed);
    chain.flash_loan(alice);
    chain.set_balance(chain.create(account("bob"), Twap::new(2, 100_000)).owner, 0);
    chain.mine_at(lapsed.part(1).opens_at);
    chain.post(&lapsed.part(1));
    chain.mine_at(chain.now() + 5_000);
    chain.mine(50);

    // The webhook is there before the chain is.
    let (receiver, indexer) = (Receiver::start(Manner::Answers(200)), launch(&stage).ready());
    register(&indexer, &receiver.url, json!({}));
    indexer.stop();
    stage.configure(&[Network::Mainnet, Network::Gnosis], "");
    let _indexer = launch(&stage).ready();
    db.shows(&rows::parts(&lapsed, "status"), &["fulfilled", "expired", "expired"]);
    db.shows(
        "select order_status from conditional_order_generator order by event_id",
        &["Completed", "Cancelled", "Active"],
    );
    db.shows("select kind from obstacle", &["balance"]);
    db.shows("select count(*) from flash_loan_order", &["1"]);

    let created = receiver.gets("created", &id_of(db, &chain.create(alice, Twap::new(2, 600))));
    let events = receiver.events();
    assert_eq!((&events[0]["kind"], &events[1]), (&json!("obstacle_opened"), &created));
}

#[test]
fn of_two_processes_one_delivers_and_the_other_takes_over() {
    let stage = Stage::new();
    let (receiver, first) = (Receiver::start(Manner::Answers(200)), launch(&stage).ready());
    let webhook = register(&first, &receiver.url, json!({ "kinds": ["created"] }));
    let create =
        || receiver.gets("created", &id_of(&stage.db, &stage.gnosis.create(account("alice"), Twap::new(2, 600))));
    create();

    let second = launch(&stage).start();
    let stands_by = |actor: &Value| actor["name"] == "WebhookSender" && actor["state"] == "standby";
    wait_until("the second stands by", || list(&get_json(&second, "/api/actors")).iter().any(stands_by));
    for _ in 0..4 {
        create();
    }
    webhook.shows(&second, |shown| shown["backlog"] == 0);
    drop(first);

    create();
    assert_eq!((receiver.events().len(), receiver.attempt_count()), (6, 6));
}
