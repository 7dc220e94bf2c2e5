//! What holds for all routes, and the routes for operators.

use reqwest::{Client, Method};
use serde_json::json;

use super::{
    client::{assert_refused, get_json, list, metric, send},
    world::World,
};
use crate::{
    harness::{ADMIN_TOKEN, block_on},
    supervision::CHILDREN,
};

#[test]
fn the_probes_answer_and_other_paths_do_not() {
    let world = World::shared();
    for path in ["/health", "/ready", "/readyz"] {
        assert_eq!(world.api.get(path), (200, String::new()), "{path}");
        assert_eq!(send(world.api.request(Method::HEAD, path)).status, 200, "{path}");
        assert_eq!(send(world.api.request(Method::POST, path)).status, 404, "{path}");
    }
    assert_eq!(get_json(&world.api, "/healthz"), json!({ "status": "ok" }));
    for path in ["/api", "/nope"] {
        assert_eq!(world.api.get(path).0, 404, "{path}");
    }
    assert_eq!(world.api.get("/status/"), world.api.get("/status"));
    for path in ["/", "/graphql?query=%7B__typename%7D"] {
        let page = send(world.api.request(Method::GET, path).header("accept", "text/html,*/*;q=0.8"));
        assert!(page.header("content-type").starts_with("text/html") && page.body.contains("GraphQL"), "{path}");
    }
}

#[test]
fn a_query_by_get_takes_variables_and_an_operation_name() {
    let world = World::shared();
    let query = "query Other { __typename } query Few($n: Int) { trades(limit: $n) { items { chainId } } }";
    let get = |variables: &str| {
        let parameters = [("query", query), ("operationName", "Few"), ("variables", variables)];
        send(world.api.request(Method::GET, "/graphql").query(&parameters)).json(200)
    };
    assert_eq!(get(r#"{"n":1}"#), json!({ "data": { "trades": { "items": [{ "chainId": 1 }] } } }));
    assert_refused(&get("{"), "invalid variables");
}

#[test]
fn a_page_on_any_origin_may_call() {
    let (world, origin) = (World::shared(), "https://wallet.example");
    let preflight = world.api.request(Method::OPTIONS, "/graphql").header("origin", origin);
    let preflight = send(preflight.header("access-control-request-headers", "content-type,x-trace"));
    assert_eq!((preflight.status, preflight.header("access-control-allow-origin")), (204, "*"));
    assert_eq!(preflight.header("access-control-allow-headers"), "content-type,x-trace");
    assert!(preflight.header("access-control-allow-methods").contains("POST"));

    let query = world.api.request(Method::POST, "/graphql").json(&json!({ "query": "{ __typename }" }));
    let answer = send(query.header("origin", origin));
    assert_eq!(answer.header("access-control-allow-origin"), origin);
    assert_eq!(answer.header("access-control-allow-credentials"), "true");
    for path in ["/status", "/sql/db", "/nope"] {
        let reply = send(world.api.request(Method::GET, path).header("origin", origin));
        assert_eq!(reply.header("access-control-allow-origin"), "*", "{path}");
    }
}

#[test]
fn an_answer_is_compressed_for_a_client_that_accepts_it() {
    let world = World::shared();
    let undecoding = Client::builder().no_proxy().no_gzip().tls_certs_only([]).build().unwrap();
    let body = |encoding: &str| {
        let request = world.api.request(Method::GET, "/openapi.json").header("accept-encoding", encoding);
        block_on(async { undecoding.execute(request.build()?).await?.bytes().await }).unwrap()
    };
    let (plain, compressed) = (body("identity"), body("gzip"));
    assert!(plain.starts_with(b"{") && compressed.starts_with(&[0x1f, 0x8b]) && compressed.len() < plain.len() / 2);
}

#[test]
fn metrics_have_the_references_gauges_beside_ours() {
    let world = World::shared();
    let gnosis = |name: &str| metric(&world.api, &format!("{name}{{chain=\"gnosis\"}}"));
    assert_eq!(gnosis("ponder_sync_block"), Some(world.stage.gnosis.head() as f64));
    assert_eq!(gnosis("ponder_sync_block_timestamp"), Some(world.stage.gnosis.now().into()));
    assert_eq!(gnosis("ponder_indexing_timestamp"), Some(world.stage.gnosis.now().into()));
    assert_eq!(gnosis("ponder_sync_is_realtime"), Some(1.0));
    assert!(gnosis("ponder_historical_total_blocks") > Some(0.0));
    assert_eq!(gnosis("ponder_historical_completed_blocks"), gnosis("ponder_historical_total_blocks"));
    assert!(!world.api.get("/metrics").1.contains(cow_indexer::devnet::RPC_KEY));
}

#[test]
fn each_chain_has_its_own_tree_of_actors() {
    let actors = get_json(&World::shared().api, "/api/actors");
    let of = |chain| Vec::from_iter(list(&actors).iter().filter(|actor| actor["chain"].as_str() == chain));
    assert_eq!(
        [None, Some("mainnet"), Some("gnosis")].map(|chain| of(chain).len()),
        [4, CHILDREN.len() + 1, CHILDREN.len() + 1]
    );
    assert!(list(&actors).iter().all(|actor| actor["state"] == "running" && actor["restarts"] == 0), "{actors}");
}

#[test]
fn admin_routes_need_the_token_and_are_off_without_one() {
    let world = World::shared();
    let longer = format!("Bearer {ADMIN_TOKEN}x");
    for path in ["/admin/reload", "/admin/chains/gnosis/restart", "/admin/chains/gnosis/pause"] {
        assert_eq!(send(world.api.request(Method::POST, path)).status, 401);
        for header in ["Bearer ", "Bearer wrong", &longer, ADMIN_TOKEN] {
            assert_eq!(send(world.api.request(Method::POST, path).header("authorization", header)).status, 401);
        }
    }
    let (status, body) = world.api.admin("chains/gnossis/restart");
    assert!(status == 404 && body.contains("gnosis"), "{status} {body}");

    let without = world.stage.launch().args(&["serve"]).env("ADMIN_TOKEN", "").start();
    assert_eq!(without.admin("chains/gnosis/pause").0, 404);
    assert_eq!(world.stage.db.number("select count(*) from chain_state where paused"), 0);
}
