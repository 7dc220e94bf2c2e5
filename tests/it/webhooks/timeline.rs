//! `events` in GraphQL.

use cow_indexer::devnet::{Twap, account};
use serde_json::{Value, json};

use super::{
    id_of, launch,
    receiver::{Manner, Receiver, register},
};
use crate::{
    api::{
        client::{get_json, list},
        socket::Socket,
    },
    harness::{Stage, eventually},
};

const FIELDS: &str = "chainId sequence kind conditionalOrderGeneratorId orderUid owner resolvedOwner txHash blockNumber
                      timestamp data retracts key text tokens { sell { address symbol decimals } buy { address symbol decimals } }";

#[test]
fn a_query_a_subscription_and_a_webhook_tell_the_same_timeline() {
    let stage = Stage::new();
    let (chain, receiver, indexer) = (&stage.gnosis, Receiver::start(Manner::Answers(200)), launch(&stage).ready());
    register(&indexer, &receiver.url, json!({ "owners": [account("alice")] }));
    let [_, twap] = ["bob", "alice"].map(|name| chain.create(account(name), Twap::new(2, 600)));
    let id = id_of(&stage.db, &twap);

    stage.db.shows("select count(*), count(symbol) from token", &["2 2"]);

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

    let document = get_json(&indexer, "/openapi.json");
    for event in receiver.events() {
        assert_fits(&document, &document["components"]["schemas"]["WebhookEvent"], &event);
    }
    let details = indexer.graphql(&format!(
        "{{ events(where: {{ {filter}, kind_in: [part_traded, retracted] }}, orderBy: \"sequence\", limit: 2) {{
             items {{ details {{ __typename sold: sellAmount partNumber kind data {{ needed }} }} }}
         }} }}"
    ));
    let [of_trade, of_retraction] = [0, 1].map(|index| &details["events"]["items"][index]["details"]);
    let expected = json!({ "__typename": "EventDetails", "sold": "1000", "partNumber": 1, "kind": null, "data": null });
    assert_eq!((of_trade, &of_retraction["kind"]), (&expected, &json!("part_traded")));
}

/// Fails on a key that the OpenAPI schema lacks, a required key that is missing, or a value of another type.
fn assert_fits(document: &Value, schema: &Value, value: &Value) {
    if let Some(path) = schema["$ref"].as_str() {
        return assert_fits(document, document.pointer(&path[1..]).unwrap(), value);
    }
    if let Some(choices) = schema["oneOf"].as_array() {
        return assert_fits(document, &choices[usize::from(value.is_null())], value);
    }
    let kind = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    assert!(schema["type"].to_string().contains(kind), "{value} is not a {schema}");
    assert!(schema["enum"].as_array().is_none_or(|labels| labels.contains(value)), "{value} is not a {schema}");
    for key in schema["required"].as_array().into_iter().flatten() {
        assert!(value.get(key.as_str().unwrap()).is_some(), "{value} lacks {key}");
    }
    for (key, inner) in value.as_object().into_iter().flatten() {
        assert_fits(document, schema["properties"].get(key).unwrap_or_else(|| panic!("{key} is not described")), inner);
    }
}
