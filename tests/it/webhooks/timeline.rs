//! `events` in GraphQL.

use cow_indexer::devnet::{Twap, account};
use serde_json::{Value, json};

use super::{
    id_of, launch,
    receiver::{Manner, Receiver, register},
};
use crate::{
    api::{client::list, socket::Socket},
    harness::{Stage, eventually},
};

const FIELDS: &str = "chainId sequence kind conditionalOrderGeneratorId orderUid owner resolvedOwner txHash blockNumber
                      timestamp data retracts";

#[test]
fn a_query_a_subscription_and_a_webhook_tell_the_same_timeline() {
    let stage = Stage::new();
    let (chain, receiver, indexer) = (&stage.gnosis, Receiver::start(Manner::Answers(200)), launch(&stage).ready());
    register(&indexer, &receiver.url, json!({ "owners": [account("alice")] }));
    let [_, twap] = ["bob", "alice"].map(|name| chain.create(account(name), Twap::new(2, 600)));
    let id = id_of(&stage.db, &twap);

    let (mut socket, filter) = (Socket::open(&indexer), format!("conditionalOrderGeneratorId: \"{id}\""));
    socket.subscribe(&format!(
        "subscription {{ events(where: {{ {filter} }}, since: \"0\") {{ item {{ {FIELDS} }} }} }}"
    ));
    let mut heard = Vec::new();
    let mut hear = |kind: &str| {
        let changes = socket.changes_until(|change| change["item"]["kind"] == kind);
        heard.extend(changes.into_iter().map(|mut change| change["item"].take()));
        heard.last().cloned().unwrap()
    };
    let created = hear("created");
    chain.fill(&twap.part(0));
    let traded = hear("part_traded");
    chain.rewind(1);
    chain.mine(2);
    assert_eq!(hear("retracted")["retracts"], traded["sequence"]);
    chain.remove(&twap);
    hear("cancelled");

    let page = format!("orderBy: \"sequence\") {{ items {{ {FIELDS} }} }}");
    let answer = indexer.graphql(&format!(
        "{{ later: events(where: {{ {filter}, sequence_gt: {} }}, {page}
            conditionalOrderGenerators(where: {{ eventId: \"{id}\" }}) {{ items {{ events({page} }} }} }}",
        created["sequence"]
    ));
    let related = &answer["conditionalOrderGenerators"]["items"][0]["events"]["items"];
    // Its parts may be cancelled in a later commit than it is.
    let agrees = |told: &[Value], with: &[Value]| {
        told.starts_with(with).then_some(()).ok_or_else(|| format!("{told:#?} does not start with {with:#?}"))
    };
    agrees(list(related), &heard).unwrap();
    agrees(list(&answer["later"]["items"]), &heard[1..]).unwrap();
    eventually(|| agrees(&receiver.events(), &heard));
}
