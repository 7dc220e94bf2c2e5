//! Past each of GraphQL's limits comes a refusal that names it. `sql` and `subscriptions` test a few more.

use reqwest::Method;
use serde_json::{Value, json};

use super::{
    client::{allow_many_connections, ask, assert_refused, hundreds_of, send},
    socket::Socket,
    world::World,
};
use crate::harness::eventually;

const QUIET: &str = "subscription { discreteOrders(where: { chainId: 5 }) { deleted } }";
const WITH_FILTER: &str = "query ($where: tradeFilter) { trades(where: $where) { totalCount } }";

fn repeated(count: usize, piece: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(piece)).join(" ")
}

fn nested_filter(depth: usize, key: &str) -> String {
    format!("{}{{}}{}", format!("{{{key}:[").repeat(depth), "]}".repeat(depth))
}

fn nested_query(depth: usize) -> String {
    format!("{{ trades(where: {}) {{ totalCount }} }}", nested_filter(depth, "AND"))
}

/// As text, because a `Value` this deep would overflow our own stack.
fn nested_variables(depth: usize) -> String {
    format!(r#"{{"query":"{WITH_FILTER}","variables":{{"where":{}}}}}"#, nested_filter(depth, "\"AND\""))
}

#[test]
fn a_query_passes_at_each_limit_and_is_refused_just_over_it() {
    type Query = fn(usize) -> String;
    let limits: [(&str, usize, Query); 9] = [
        ("body size, which is 256 KiB", 255, |size| format!("{{ __typename }} #{}", "x".repeat(size << 10))),
        ("nesting, which is 104", 50, nested_query),
        ("aliases, which is 60", 60, |count| {
            format!("{{ {} }}", repeated(count, |index| format!("a{index}: trades(limit: {index}) {{ totalCount }}")))
        }),
        ("fields, which is 5000", 5_000, |count| format!("{{ {} }}", "__typename ".repeat(count))),
        ("filter conditions, which is 2000", 1_999, |count| {
            let conditions = "{ logIndex: null } ".repeat(count);
            format!("{{ trades(where: {{ OR: [{conditions}] }}) {{ totalCount }} }}")
        }),
        ("a page's size, which is 1000", 1_000, |size| format!("{{ trades(limit: {size}) {{ totalCount }} }}")),
        ("the product of nested page sizes, which is 250000", 249, |size| {
            format!(
                "{{ discreteOrders(limit: 1000) {{ items {{ trades(limit: {size}) {{ items {{ txHash }} }} }} }} }}"
            )
        }),
        ("nested introspection lists, which is 3", 3, |count| {
            format!(
                "{{ __type(name: \"Meta\") {{ {} name {} }} }}",
                "fields { type {".repeat(count),
                "}}".repeat(count)
            )
        }),
        ("copies of the schema, which is 3", 3, |count| {
            format!("{{ {} }}", repeated(count, |index| format!("a{index}: __schema {{ types {{ name }} }}")))
        }),
    ];
    let world = World::shared();
    for (words, most, query) in limits {
        let answer = ask(&world.api, &query(most), Value::Null);
        assert!(answer["errors"].is_null() && answer["data"].is_object(), "{words}: {}", answer["errors"]);
        assert_refused(&ask(&world.api, &query(most + 1), Value::Null), words);
    }
}

#[test]
fn a_page_has_fifty_rows_unless_it_says_otherwise() {
    let pages = |inner: &str| {
        format!(
            "{{ transactions(limit: 1000) {{ items {{ conditionalOrderGenerators {{ items {{ {inner} }} }} }} }} }}"
        )
    };
    let world = World::shared();
    let with_parts =
        |limit| ask(&world.api, &pages(&format!("partOrders(limit: {limit}) {{ items {{ status }} }}")), Value::Null);
    assert_eq!(with_parts(3)["errors"], Value::Null);
    assert_refused(&with_parts(4), "the product of nested page sizes");
}

#[test]
fn fragments_and_variables_count_as_often_as_they_are_used() {
    let world = World::shared();
    let doubling = repeated(40, |index| format!("fragment F{index} on Query {{ ...F{0} ...F{0} }}", index + 1));
    let bomb = format!("{{ ...F0 }} {doubling} fragment F40 on Query {{ __typename }}");
    assert_refused(&ask(&world.api, &bomb, Value::Null), "limit on fields");
    assert_refused(&ask(&world.api, "{ ...A } fragment A on Query { ...A }", Value::Null), "limit on nesting");

    let text = json!({ "text": "x".repeat(200_000) });
    let in_one_argument = format!("trades(where: {{ orderUid_in: [{}] }}) {{ totalCount }}", "$text ".repeat(100));
    let in_many = repeated(20, |index| format!("a{index}: trades(where: {{ orderUid: $text }}) {{ totalCount }}"));
    for (fields, words) in [(in_one_argument, "the size of an argument"), (in_many, "the size of all filters' values")]
    {
        assert_refused(&ask(&world.api, &format!("query ($text: String) {{ {fields} }}"), text.clone()), words);
    }
}

#[test]
fn deep_nesting_is_refused_before_it_can_overflow_a_stack() {
    let world = World::shared();
    let mut api = world.serve();
    let post = |body: String| {
        send(api.request(Method::POST, "/graphql").header("content-type", "application/json").body(body)).json(200)
    };
    assert_eq!(post(nested_variables(45))["data"]["trades"]["totalCount"], 4);
    let relations = |pairs| {
        let down = "discreteOrder { trades(limit: 1) { items {".repeat(pairs);
        format!("{{ trades(limit: 1) {{ items {{ {down} chainId {} }} }} }}", "}}}".repeat(pairs))
    };
    assert_eq!(ask(&api, &relations(20), Value::Null)["errors"], Value::Null);

    for depth in [60, 200, 20_000] {
        let queries = [
            nested_query(depth),
            relations(depth.min(2_000)),
            format!("query ($a: {}Int{}) {{ __typename }}", "[".repeat(2 * depth), "]".repeat(2 * depth)),
            format!("# \"\n{}", nested_query(depth)),
        ];
        for body in queries.iter().map(|query| json!({ "query": query }).to_string()).chain([nested_variables(depth)]) {
            assert_refused(&post(body.clone()), "limit on nesting");

            let mut socket = Socket::open(&api);
            socket.send(format!(r#"{{"type":"subscribe","id":"1","payload":{body}}}"#));
            let answer = socket.receive().map_or_else(|reason| reason, |message| message.to_string());
            assert!(answer.contains("limit on nesting"), "{answer:.300}");
        }
    }
    assert_refused(&ask(&api, &relations(21), Value::Null), "limit on nesting");
    assert!(api.is_running());
}

#[test]
fn a_socket_has_limits_on_its_messages_and_subscriptions() {
    let world = World::shared();
    let mut socket = Socket::open(&world.api);
    (0..21).for_each(|_| socket.subscribe(QUIET));
    assert_refused(&socket.result(), "subscriptions on one socket, which is 20");

    let mut socket = Socket::open(&world.api);
    socket.subscribe(&format!("{QUIET} #{}", "x".repeat(256 << 10)));
    let reason = socket.receive().unwrap_err();
    assert!(reason.contains("body size"), "{reason}");
}

#[test]
fn a_process_has_limits_on_sockets_and_subscriptions_and_frees_their_places() {
    allow_many_connections();
    let world = World::shared();
    let api = world.serve();
    let mut sockets = hundreds_of(20, || Socket::open(&api));
    let refusal = Socket::connect(&api, "graphql-transport-ws").err().unwrap();
    assert!(refusal.starts_with("503") && refusal.contains("sockets, which is 2000"), "{refusal}");

    // The refusal of a twenty-first shows that twenty hold their places.
    for socket in &mut sockets[..250] {
        (0..21).for_each(|_| socket.subscribe(QUIET));
        assert_refused(&socket.result(), "subscriptions on one socket");
    }
    sockets[250].subscribe(QUIET);
    assert_refused(&sockets[250].result(), "limit on subscriptions, which is 5000");

    drop(sockets);
    eventually(|| Socket::connect(&api, "graphql-transport-ws"));
    eventually(|| {
        let mut socket = Socket::open(&api);
        socket.subscribe("subscription { discreteOrders(since: \"0\") { deleted } }");
        let result = socket.result();
        result["errors"].is_null().then_some(()).ok_or_else(|| result.to_string())
    });
}
