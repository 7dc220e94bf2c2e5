//! What a filter must not keep from a receiver, and what finality must.

use cow_indexer::devnet::{FINALITY_BLOCKS, Provider, Twap, account};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    id_of, launch,
    receiver::{Manner, Receiver, manage, register},
};
use crate::harness::{Stage, wait_until};

fn kinds(receiver: &Receiver) -> Vec<Value> {
    receiver.events().into_iter().map(|mut event| event["kind"].take()).collect()
}

#[test]
fn a_fill_that_was_sent_is_always_retracted_and_a_final_one_comes_once() {
    let stage = Stage::new();
    let (chain, alice, indexer) = (&stage.gnosis, account("alice"), launch(&stage).ready());
    let [prompt, late, unfollowed, patient] = [Manner::Answers(200); 4].map(Receiver::start);
    let fills = json!({ "kinds": ["part_traded"], "owners": [alice] });
    let [_, of_late, of_unfollowed] =
        [&prompt, &late, &unfollowed].map(|it| register(&indexer, &it.url, fills.clone()));
    let of_patient =
        register(&indexer, &patient.url, json!({ "kinds": ["part_traded", "retracted"], "finalized": true }));
    let edit = |id: &str, body| assert_eq!(manage(&indexer, Method::PATCH, &format!("/{id}"), &body).0, 200);
    edit(&of_late.id, json!({ "active": false }));
    let twap = chain.create(alice, Twap::new(2, 100_000));
    let id = id_of(&stage.db, &twap);

    // The reorg takes back a creation too, which none of them was sent.
    chain.in_one_block(|| (chain.create(alice, Twap::new(3, 100_000)), chain.fill(&twap.part(0))));
    let traded = prompt.gets("part_traded", &id);
    unfollowed.gets("part_traded", &id);
    edit(&of_unfollowed.id, json!({ "removeOwners": [alice] }));
    chain.rewind(1);
    chain.mine(2);
    prompt.gets("retracted", &id);
    edit(&of_late.id, json!({ "active": true }));
    for receiver in [&prompt, &late, &unfollowed] {
        let retraction = receiver.gets("retracted", &id);
        assert_eq!((&retraction["retracts"], &retraction["key"]), (&traded["sequence"], &traded["key"]));
    }

    chain.fill(&twap.part(0));
    let block = chain.head();
    wait_until("the second fill is sent", || kinds(&prompt) == ["part_traded", "retracted", "part_traded"]);
    chain.mine(FINALITY_BLOCKS - 1);
    stage.db.shows("select lower(unverified) from chain_state", &[&block.to_string()]);
    of_patient.shows(&indexer, |shown| shown["backlog"] == 1);
    assert_eq!(patient.attempt_count(), 0);
    chain.mine(1);
    assert_eq!(patient.gets("part_traded", &id)["blockNumber"], block.to_string());
    assert_eq!((kinds(&patient).len(), kinds(&unfollowed).len()), (1, 2));
}

#[test]
fn events_from_before_a_sheds_mapping_reach_its_user() {
    let stage = Stage::new();
    let (chain, alice, indexer) = (&stage.gnosis, account("alice"), launch(&stage).ready());
    let [alices, all] = [Manner::Answers(200); 2].map(Receiver::start);
    register(&indexer, &alices.url, json!({ "owners": [alice], "kinds": ["created", "part_traded"] }));
    register(&indexer, &all.url, json!({}));
    chain.set_provider(0, Provider { omits_logs_of: vec![chain.head() + 1], ..Provider::default() });
    let shed = chain.build_shed(alice);
    let twap = chain.create(shed, Twap::new(2, 100_000));
    chain.fill(&twap.part(0));
    let id = id_of(&stage.db, &twap);
    let misaddressed = all.gets("part_traded", &id);
    assert_eq!(misaddressed["resolvedOwner"], json!(shed));

    chain.set_provider(0, Provider::default());
    chain.mine(FINALITY_BLOCKS + 3);

    let traded = alices.gets("part_traded", &id);
    assert_eq!(kinds(&alices), ["created", "part_traded"]);
    assert_eq!((&traded["resolvedOwner"], &traded["data"]), (&json!(alice), &misaddressed["data"]));
    wait_until("the first is taken back", || all.events().iter().any(|it| it["retracts"] == misaddressed["sequence"]));
}
