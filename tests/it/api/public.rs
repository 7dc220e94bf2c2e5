//! A server that faces the public with no proxy before it.

use std::{io::Write, net::TcpStream};

use reqwest::Method;
use serde_json::json;

use super::{
    client::{metric, send},
    socket::Socket,
    world::World,
};
use crate::harness::{Indexer, eventually, wait_until};

fn serve(world: &World, settings: &[(&str, &str)]) -> Indexer {
    let launch = world.stage.launch().args(&["serve"]);
    settings.iter().fold(launch, |launch, (name, value)| launch.env(name, value)).start()
}

fn status_with(api: &Indexer, header: &str, value: &str) -> u16 {
    send(api.request(Method::GET, "/api/chains").header(header, value)).status
}

#[test]
fn a_client_over_its_rate_is_told_to_wait_but_probes_and_keys_pass() {
    let world = World::shared();
    let api = serve(&world, &[("CLIENT_RATE_LIMIT", "1"), ("API_KEYS", "key-of-a-wallet-team,key-of-an-analyst")]);
    assert_eq!(api.get("/api/chains").0, 200);

    let refused = send(api.request(Method::POST, "/graphql").json(&json!({ "query": "{ __typename }" })));
    assert!(refused.status == 429 && refused.body.contains("requests a minute, which is 1"), "{refused:?}");
    assert!(refused.body.starts_with("{\"errors\":"), "{refused:?}");
    assert!((1..=61).contains(&refused.header("retry-after").parse::<u32>().unwrap()));
    assert!(Socket::connect(&api, "graphql-transport-ws").err().unwrap().starts_with("429"));
    assert_eq!(status_with(&api, "x-forwarded-for", "203.0.113.1"), 429);
    assert_eq!(status_with(&api, "x-api-key", "a guess"), 429);

    assert_eq!(status_with(&api, "x-api-key", "key-of-an-analyst"), 200);
    assert_eq!(status_with(&api, "authorization", "Bearer key-of-a-wallet-team"), 200);
    ["/health", "/readyz", "/metrics"].iter().for_each(|probe| assert_eq!(api.get(probe).0, 200, "{probe}"));
}

#[test]
fn behind_a_trusted_proxy_the_client_is_the_address_that_the_proxy_saw() {
    let world = World::shared();
    let api = serve(&world, &[("CLIENT_RATE_LIMIT", "1"), ("TRUSTED_PROXIES", "127.0.0.0/8")]);
    let chains = ["203.0.113.1", "203.0.113.2", "198.51.100.9, 203.0.113.1", "2001:db8::1", "2001:db8::2"];
    assert_eq!(chains.map(|chain| status_with(&api, "x-forwarded-for", chain)), [200, 200, 429, 200, 429]);
}

#[test]
fn a_limited_client_has_ten_sockets_at_a_time() {
    let world = World::shared();
    let api = serve(&world, &[("CLIENT_RATE_LIMIT", "100000")]);
    let mut sockets = Vec::from_iter((0..10).map(|_| Socket::open(&api)));
    let refusal = Socket::connect(&api, "graphql-transport-ws").err().unwrap();
    assert!(refusal.starts_with("429") && refusal.contains("sockets and streams"), "{refusal}");
    sockets.pop();
    eventually(|| Socket::connect(&api, "graphql-transport-ws"));
}

#[test]
fn sql_can_be_turned_off() {
    let world = World::shared();
    let api = serve(&world, &[("SQL_ENABLED", "false")]);
    let gets = ["/sql", "/sql/tables", "/sql/db?sql=x", "/sql/live?sql=x"].map(|path| api.request(Method::GET, path));
    for request in gets.into_iter().chain([api.request(Method::POST, "/sql").body("select 1")]) {
        let reply = send(request);
        assert!(reply.status == 404 && reply.body.contains("SQL_ENABLED"), "{reply:?}");
    }
}

#[test]
fn a_reader_who_stalls_is_dropped_and_its_answer_freed() {
    let world = World::shared();
    let api = world.serve();
    let in_flight = || metric(&api, "cow_indexer_answer_bytes_in_flight").unwrap();
    let rows = "(select 1 from part_order limit 10)";
    let sql = format!(
        "select '{}' from {rows} a, {rows} b, {rows} c, (select 1 from part_order limit 4) d",
        "x".repeat(4_000)
    );
    let mut reader = TcpStream::connect(("127.0.0.1", api.port)).unwrap();
    write!(reader, "POST /sql HTTP/1.1\r\nhost: indexer\r\ncontent-length: {}\r\n\r\n{sql}", sql.len()).unwrap();

    wait_until("the answer is held", || in_flight() > 1e6);
    assert_eq!(api.graphql("{ flashLoanOrders { totalCount } }")["flashLoanOrders"]["totalCount"], 1);
    wait_until("the answer is let go", || in_flight() < 1e6);
}
