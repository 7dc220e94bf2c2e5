//! The push feed.

use std::{collections::BTreeSet, thread, time::Duration};

use cow_indexer::devnet::{Generator, Program, Ticker, Twap, UNKNOWN_HANDLER, account};
use serde_json::{Value, json};

use super::{
    client::{ask, assert_refused, list},
    socket::Socket,
    world::{World, hex},
};
use crate::harness::{Indexer, Stage, eventually};

fn alices_generators(api: &Indexer, since: &Value) -> Socket {
    let mut socket = Socket::open(api);
    socket.subscribe(&format!(
        "subscription {{ conditionalOrderGenerators(where: {{ chainId: 100, owner: \"{}\" }}, since: {since}) {{
             deleted updatedAtBlock item {{ hash status }}
         }} }}",
        hex("alice")
    ));
    socket
}

fn is(change: &Value, generator: &Generator, state: &str) -> bool {
    let shown = if change["deleted"] == true { "deleted" } else { change["item"]["status"].as_str().unwrap() };
    change["item"]["hash"] == json!(generator.hash) && shown == state
}

#[test]
fn a_subscriber_that_resumes_in_another_process_misses_no_change_and_no_reorg() {
    let stage = Stage::new();
    let (chain, alice) = (&stage.gnosis, account("alice"));
    let (indexer, server) = (stage.index(), stage.launch().args(&["serve"]).start());

    let mut socket = alices_generators(&indexer, &json!("0"));
    chain.create(account("bob"), Twap::new(2, 1_000));
    let kept = chain.create(alice, Twap::new(2, 1_000));
    assert!(is(&socket.change(), &kept, "Active"));
    let undone = chain.create(alice, Twap::new(2, 1_000));
    let last_seen = socket.changes_until(|change| is(change, &undone, "Active")).pop().unwrap();
    drop(socket);

    // The new branch reuses the block number that the subscriber has seen.
    chain.rewind(1);
    let missed = chain.in_one_block(|| {
        // In the same place in the block it would have the same key, and replace the row instead.
        chain.build_shed(alice);
        chain.create(alice, Twap::new(3, 1_000))
    });
    chain.remove(&kept);
    stage.db.shows("select count(*) from conditional_order_generator where order_status = 'Cancelled'", &["1"]);

    let mut socket = alices_generators(&server, &last_seen["updatedAtBlock"]);
    let mut awaited = vec![(&undone, "deleted"), (&missed, "Active"), (&kept, "Cancelled")];
    while !awaited.is_empty() {
        let change = socket.change();
        awaited.retain(|(generator, state)| !is(&change, generator, state));
    }

    let fleeting = chain.create(alice, Twap::new(4, 1_000));
    socket.changes_until(|change| is(change, &fleeting, "Active"));
    chain.rewind(1);
    chain.mine(2);
    socket.changes_until(|change| is(change, &fleeting, "deleted"));

    server.stop();
    let reason = std::iter::repeat_with(|| socket.receive()).find_map(Result::err).unwrap();
    assert!(reason.contains("shutting down"), "{reason}");
}

#[test]
fn without_since_only_new_changes_come_and_a_fill_that_is_undone_is_one() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let [old, part] = ["bob", "alice"].map(|name| chain.create(account(name), Twap::new(2, 1_000)).part(0));
    chain.invalidate(&old);
    let indexer = stage.index();
    stage.db.shows("select status from discrete_order", &["cancelled"]);

    let mut socket = Socket::open(&indexer);
    socket.subscribe("subscription { discreteOrders { item { orderUid status trades { totalCount } } } }");
    // Nothing acknowledges a subscription, so the order changes until it has been heard of.
    let (mut fee, changing) = (0, (chain.clone(), part.clone()));
    chain.fill_partly(&part, 10);
    let fees = Ticker::start(Duration::from_millis(100), move || {
        fee += 1;
        changing.0.amend(&changing.1, |entry| entry.fee = fee);
    });
    let shows = |status: &str, trades: u32| {
        let item = json!({ "orderUid": part.uid(), "status": status, "trades": { "totalCount": trades } });
        move |change: &Value| change["item"] == item
    };
    let mut changes = socket.changes_until(shows("open", 1));
    drop(fees);

    chain.fill_partly(&part, 90);
    changes.extend(socket.changes_until(shows("fulfilled", 2)));
    chain.rewind(1);
    chain.mine(2);
    changes.extend(socket.changes_until(shows("open", 1)));
    assert!(changes.iter().all(|change| change["item"]["orderUid"] == part.uid()), "{changes:?}");
}

#[test]
fn a_commit_of_many_rows_is_sent_whole() {
    let stage = Stage::new();
    let twap = stage.gnosis.create(account("alice"), Twap::new(130, 1_000));
    let indexer = stage.index();
    let mut socket = Socket::open(&indexer);
    socket
        .subscribe("subscription { discreteOrders(where: { status: cancelled }, since: \"0\") { item { orderUid } } }");
    stage.gnosis.remove(&twap);
    let mut awaited: BTreeSet<_> = (0..130).map(|index| twap.part(index).uid()).collect();
    while !awaited.is_empty() {
        awaited.remove(socket.change()["item"]["orderUid"].as_str().unwrap());
    }
}

#[test]
fn the_older_protocol_is_spoken_too() {
    let world = World::shared();
    let mut socket = Socket::connect(&world.api, "graphql-ws").unwrap();
    let query = "subscription { discreteOrders(where: { validTo: 4294967295 }, since: \"0\") { item { orderUid } } }";
    socket.send(json!({ "type": "connection_init" }));
    socket.send(json!({ "type": "start", "id": "1", "payload": { "query": query } }));
    assert_eq!(socket.receive().unwrap()["type"], "connection_ack");
    assert_eq!(socket.change()["item"]["orderUid"], world.stop_loss.uid());
}

#[test]
fn an_operation_that_fails_ends_with_an_error_and_a_socket_that_never_starts_is_closed() {
    let world = World::shared();
    let mut silent = Socket::connect(&world.api, "graphql-transport-ws").unwrap();
    let mut socket = Socket::open(&world.api);
    socket.subscribe("subscription { discreteOrders(since: \"-1\") { deleted } }");
    let message = socket.receive().unwrap();
    assert_eq!((&message["type"], &message["id"]), (&json!("error"), &json!("1")));
    assert!(message["payload"][0]["message"].as_str().unwrap().contains("since"), "{message}");

    assert!(silent.receive().unwrap_err().starts_with("4408"));

    // The socket that did start is still open, and no `complete` has followed the error.
    socket.subscribe("{ __typename }");
    let messages = [(); 2].map(|()| socket.receive().unwrap());
    assert_eq!(
        messages.map(|message| json!([message["type"], message["id"]])),
        [json!(["next", "2"]), json!(["complete", "2"])]
    );
}

#[test]
fn a_subscriber_that_does_not_read_is_dropped_and_an_oversized_answer_is_refused() {
    let stage = Stage::new();
    for _ in 0..10 {
        stage.gnosis.create(account("mallory"), Program::Raw(UNKNOWN_HANDLER, vec![7; 100_000].into()));
    }
    let indexer = stage.index();

    let copies: String = (0..20).map(|index| format!("a{index}: staticInput ")).collect();
    let query = format!("{{ conditionalOrderGenerators {{ items {{ {copies} }} }} }}");
    assert_refused(&ask(&indexer, &query, Value::Null), "an answer's size, which is 32 MiB");

    // Together these send 40 MB, which is more than all the buffers on the way hold.
    let reason = eventually(|| {
        let mut socket = Socket::open(&indexer);
        for _ in 0..20 {
            socket.subscribe("subscription { conditionalOrderGenerators(since: \"0\") { item { staticInput } } }");
        }
        thread::sleep(Duration::from_secs(14));
        (0..200).find_map(|_| socket.receive().err()).ok_or_else(|| "it was sent everything".into())
    });
    // graphql-ws reconnects after this code.
    assert!(reason.starts_with("1013 too slow") && reason.contains("since"), "{reason}");
    assert_eq!(indexer.graphql("{ trades { totalCount } }")["trades"]["totalCount"], 0);
}

#[test]
fn since_needs_a_chain_where_there_are_several() {
    let world = World::shared();
    let first_result = |arguments: &str| {
        let mut socket = Socket::open(&world.api);
        socket.subscribe(&format!("subscription {{ programmaticOrders({arguments}) {{ item {{ chainId }} }} }}"));
        socket.result()
    };
    for arguments in [r#"since: "1""#, r#"where: { updatedAtBlock_gte: "1", chainId_in: [1, 100] }"#] {
        assert_refused(&first_result(arguments), "needs a chainId");
    }
    for filter in ["chainId: 100", "chainId_in: [100]", "AND: [{ chainId: 100 }]"] {
        let result = first_result(&format!(r#"since: "1", where: {{ {filter} }}"#));
        assert_eq!(result["data"]["programmaticOrders"]["item"]["chainId"], 100, "{result}");
    }
}

#[test]
fn a_row_that_leaves_the_filter_or_is_deleted_is_told_to_subscribers_and_to_readers_who_poll() {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let [removed, missed, ended] = [(); 3].map(|()| chain.create(account("alice"), Twap::new(2, 100_000)));
    chain.remove(&ended);
    let indexer = stage.index();
    let active = |since: &str| {
        let mut socket = Socket::open(&indexer);
        socket.subscribe(&format!(
            "subscription {{ programmaticOrders(where: {{ status: Active }}, since: {since}) {{
                 matches deleted updatedAtBlock item {{ eventId hash status creationDate partOrdersCount }}
             }} }}"
        ));
        socket
    };

    let mut socket = active("\"0\"");
    let mut changes = socket.changes_until(|change| is(change, &removed, "Active"));
    chain.remove(&removed);
    changes.extend(socket.changes_until(|change| is(change, &removed, "Cancelled")));
    assert!(changes.iter().all(|change| change["matches"] == (change["item"]["status"] == "Active")), "{changes:?}");
    assert!(changes.iter().all(|change| change["item"]["hash"] != json!(ended.hash)), "{changes:?}");
    drop(socket);

    chain.remove(&missed);
    stage.db.shows("select count(*) from conditional_order_generator where order_status = 'Active'", &["0"]);
    let since = changes.last().unwrap()["updatedAtBlock"].to_string();
    let mut socket = active(&since);
    assert_eq!(socket.changes_until(|change| is(change, &missed, "Cancelled")).last().unwrap()["matches"], false);

    let undone = chain.create(account("alice"), Twap::new(2, 100_000));
    let created = socket.changes_until(|change| is(change, &undone, "Active")).pop().unwrap();
    chain.rewind(1);
    chain.mine(2);
    let deleted = socket.changes_until(|change| is(change, &undone, "deleted")).pop().unwrap();
    assert_eq!(
        (&deleted["matches"], &deleted["item"]["creationDate"]),
        (&json!(false), &created["item"]["creationDate"])
    );

    let answer = indexer.graphql(&format!(
        "{{ deletions(where: {{ updatedAtBlock_gte: {since}, type_in: [\"programmaticOrder\", \"partOrder\"] }}) {{
             items {{ type key }}
         }} }}"
    ));
    let parts = [0, 1].map(|index| json!({ "type": "partOrder", "key": { "orderUid": undone.part(index).uid() } }));
    let generator = json!({ "type": "programmaticOrder", "key": { "eventId": created["item"]["eventId"] } });
    let listed = BTreeSet::from_iter(list(&answer["deletions"]["items"]).iter().map(Value::to_string));
    assert_eq!(listed, parts.iter().chain([&generator]).map(Value::to_string).collect());
}
