//! Queries: rows, filters, views and errors.

use cow_indexer::devnet::account;
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    client::{ask, assert_refused, each, get_json, list, metric, send},
    world::{World, hex},
};

#[test]
fn a_row_is_found_by_its_key_with_its_relations() {
    let world = World::shared();
    let query = "query ($chain: Float!, $uid: String!, $shed: String!) {
        discreteOrder(chainId: $chain, orderUid: $uid) {
            status statusReason validTo executedSellAmount executedFee
            trades { items { sellAmount buyAmount } }
            conditionalOrderGenerator { orderType fillStatus additionalData transaction { blockTimestamp } }
        }
        ownerMapping(chainId: $chain, address: $shed) { owner addressType }
        elsewhere: ownerMapping(chainId: 1, address: $shed) { owner }
    }";
    let (part, shed) = (world.twap.part(0), world.shed.to_checksum(None));
    let totals = json!({ "executedSellAmount": "1000", "executedBuyAmount": "600", "executedFee": "7" });
    let expected = json!({
        "discreteOrder": {
            "status": "fulfilled", "statusReason": "filled", "validTo": part.valid_to(),
            "executedSellAmount": "1000", "executedFee": "7",
            "trades": { "items": [{ "sellAmount": "1000", "buyAmount": "600" }] },
            "conditionalOrderGenerator": {
                "orderType": "TWAP", "fillStatus": "partial", "additionalData": totals,
                "transaction": { "blockTimestamp": world.twap.created_at.to_string() },
            },
        },
        "ownerMapping": { "owner": hex("alice"), "addressType": "cowshed_proxy" },
        "elsewhere": null,
    });
    let answer = ask(&world.api, query, json!({ "chain": 100, "uid": part.uid(), "shed": shed }));
    assert_eq!(answer, json!({ "data": expected }));
}

#[test]
fn an_amount_that_is_no_number_is_refused_by_name() {
    let query = "{ discreteOrders(where: { sellAmount: \"' or true --\" }) { totalCount } }";
    super::client::assert_refused(&ask(&World::shared().api, query, json!({})), "not a valid value for \"sellAmount\"");
}

#[test]
fn a_row_may_have_over_a_hundred_values() {
    let world = World::shared();
    let fields = world.api.graphql(r#"{ __type(name: "programmaticOrder") { fields { name type { kind } } } }"#);
    let names = fields["__type"]["fields"].as_array().unwrap().iter().take(43).map(|it| it["name"].as_str().unwrap());
    let aliased = (0..60).map(|number| format!("parts{number}: partOrders(limit: {}) {{ totalCount }}", number + 1));
    let selection = Vec::from_iter(names.map(String::from).chain(aliased)).join(" ");

    let answer = world
        .api
        .graphql(&format!("{{ programmaticOrder(chainId: 100, eventId: \"{}\") {{ {selection} }} }}", world.twap_id()));

    let row = &answer["programmaticOrder"];
    assert_eq!(json!([row["orderType"], row["endedAt"], row["parts59"]]), json!(["TWAP", null, { "totalCount": 6 }]));
}

#[test]
fn each_filter_selects_what_its_sql_does() {
    let world = World::shared();
    let (uid, alice) = (world.stop_loss.uid(), account("alice"));
    let shouted = uid[..12].to_uppercase();
    let orders = [
        ("{}", "true"),
        ("null", "true"),
        ("{ status: open, chainId: 100 }", "status = 'open'"),
        ("{ status_not: open }", "status <> 'open'"),
        ("{ status_in: [open, expired] }", "status in ('open', 'expired')"),
        ("{ status_in: open }", "status = 'open'"),
        ("{ status_in: [] }", "false"),
        ("{ status_not_in: [] }", "true"),
        ("{ status_in: [open, null] }", "status = 'open'"),
        ("{ status_not_in: [open, null] }", "false"),
        ("{ statusReason: null }", "status = 'open'"),
        ("{ statusReason_not: null }", "status <> 'open'"),
        ("{ statusReason_not: filled }", "status not in ('open', 'fulfilled')"),
        ("{ executedSellAmount_gt: \"400\" }", "executed_sell_amount > 400"),
        ("{ executedSellAmount_gte: \"0x190\" }", "executed_sell_amount >= 400"),
        ("{ executedSellAmount_lt: \"400\", executedSellAmount_gt: \"-1\" }", "executed_sell_amount < 400"),
        ("{ executedSellAmount_lte: null }", "false"),
        ("{ executedSellAmount_in: [\"270\", \"400\"] }", "executed_sell_amount in (270, 400)"),
        ("{ validTo: 4294967295 }", "valid_to = 4294967295"),
        ("{ chainId_in: [1, 4294967295] }", "chain_id = 1"),
        ("{ sellAmount_contains: \"2_0\" }", "sell_amount in ('270', '1250')"),
        ("{ sellAmount_not_starts_with: \"1\" }", "sell_amount = '270'"),
        ("{ sellAmount_ends_with: \"50\" }", "sell_amount = '1250'"),
        ("{ orderUid: \"' or true --\" }", "false"),
        (&format!("{{ orderUid_starts_with: \"{shouted}\" }}"), "false"),
        (&format!("{{ orderUid_starts_with_nocase: \"{shouted}\" }}"), &format!("order_uid = '{uid}'")),
        ("{ OR: [{ chainId: 100, status: fulfilled }, { status: open }] }", "chain_id = 100 and status <= 'fulfilled'"),
        ("{ chainId: 1, AND: [{ OR: [{ status: open }, { status: fulfilled }] }] }", "chain_id = 1"),
        ("{ OR: [], AND: [] }", "true"),
        ("{ OR: [{}, { status: open }] }", "status = 'open'"),
        ("{ OR: null, AND: null, status_in: null, status_not_in: null, orderUid_contains: null }", "true"),
    ];
    let generators = [
        (&*format!("{{ owner: \"{}\" }}", alice.to_checksum(None)), &*format!("owner = '{alice:#x}'")),
        (&format!("{{ resolvedOwner_in: [\"{alice}\", \"junk\"] }}"), &format!("resolved_owner = '{alice:#x}'")),
        ("{ owner: \"0x123\" }", "false"),
        ("{ status: Cancelled }", "order_status = 'Cancelled'"),
        ("{ orderType_not: TWAP, allCandidatesKnown: true }", "order_type = 'StopLoss'"),
        ("{ invalidReason: \"invalid num parts\" }", "invalid_reason is not null"),
    ];
    for (plural, key, table, column, cases) in [
        ("discreteOrders", "orderUid", "discrete_order", "order_uid", &orders[..]),
        ("conditionalOrderGenerators", "eventId", "conditional_order_generator", "event_id", &generators),
    ] {
        for (filter, sql) in cases {
            let rows = world.stage.db.rows(&format!("select {column} from {table} where {sql} order by chain_id, 1"));
            assert_eq!(rows.is_empty(), *sql == "false", "{sql}");
            let page = world.api.graphql(&format!("{{ page: {plural}(where: {filter}) {{ items {{ {key} }} }} }}"));
            assert_eq!(each(&page["page"]["items"], key), json!(rows), "{filter}");
        }
    }
}

#[test]
fn a_filter_whose_variable_was_not_sent_is_left_out() {
    let world = World::shared();
    let query = "query ($chain: Int, $from: BigInt = \"0\") {
        discreteOrders(where: { chainId: $chain, creationDate_gte: $from }) { ...Count }
    } fragment Count on discreteOrderPage { totalCount }";
    let count = |variables| ask(&world.api, query, variables)["data"]["discreteOrders"]["totalCount"].take();
    let variables = [Value::Null, json!({ "chain": 1 }), json!({ "chain": null }), json!({ "from": u32::MAX })];
    assert_eq!(variables.map(count), [9, 2, 0, 0]);
}

#[test]
fn part_orders_lists_a_twaps_parts_in_schedule_order_and_explains_each() {
    let world = World::shared();
    let query = "query ($id: String) {
        partOrders(where: { chainId: 100, conditionalOrderGeneratorId: $id }, orderBy: \"sortKey\") {
            totalCount items { orderUid status statusReason sortKey }
        }
    }";
    let page = &ask(&world.api, query, json!({ "id": world.twap_id() }))["data"]["partOrders"];
    let (items, first) = (&page["items"], world.twap.part(0));
    assert_eq!(page["totalCount"], 6);
    assert_eq!(each(items, "orderUid"), Value::from_iter((0..6).map(|index| world.twap.part(index).uid())));
    assert_eq!(each(items, "status"), json!(["fulfilled", "expired", "expired", "open", "unconfirmed", "unconfirmed"]));
    assert_eq!(each(items, "statusReason"), json!(["filled", "posted_not_filled", "never_posted", null, null, null]));
    assert_eq!(items[0]["sortKey"], format!("{:010}:{}:100", first.valid_to(), first.uid()));
}

#[test]
fn programmatic_orders_adds_the_creation_date_and_the_count_of_parts() {
    let world = World::shared();
    let query = "query ($owner: String) {
        programmaticOrders(where: { chainId: 100, resolvedOwner: $owner, orderType: TWAP }, orderBy: \"creationDate\") {
            items { owner ownerAddressType status creationDate partOrdersCount additionalData }
        }
    }";
    let items = &ask(&world.api, query, json!({ "owner": hex("alice") }))["data"]["programmaticOrders"]["items"];
    assert_eq!(each(items, "owner"), json!([hex("alice"), world.shed]));
    assert_eq!(each(items, "ownerAddressType"), json!([null, "cowshed_proxy"]));
    assert_eq!(each(items, "status"), json!(["Active", "Cancelled"]));
    assert_eq!(each(items, "partOrdersCount"), json!([6, 2]));
    assert_eq!(items[0]["creationDate"], world.twap.created_at.to_string());
    // cow-sdk throws away an owner's whole list if one TWAP lacks its totals.
    assert_eq!(items[1]["additionalData"]["executedSellAmount"], "0");
}

#[test]
fn a_page_with_its_relations_is_one_statement() {
    let world = World::shared();
    let api = world.serve();
    let statements = || metric(&api, "cow_indexer_database_seconds_count{pool=\"api\"}").unwrap_or_default();
    let query = "{ conditionalOrderGenerators(limit: 1000) { totalCount items {
        transaction { blockTimestamp }
        discreteOrders(limit: 20) { totalCount items { trades(limit: 5) { items { txHash } } } }
        candidateDiscreteOrders(limit: 20) { items { orderUid } }
    } } }";
    // A scrape has statements of its own.
    let (first, second) = (statements(), statements());
    assert_eq!(list(&api.graphql(query)["conditionalOrderGenerators"]["items"]).len(), 6);
    assert_eq!(statements() - second, second - first + 1.0);
}

#[test]
fn fragments_directives_aliases_and_introspection_mix() {
    let world = World::shared();
    let query = "query ($no: Boolean!) {
        __typename
        __type(name: \"Meta\") { name }
        _meta { status }
        loans: flashLoanOrders { items { ... on flashLoanOrder { who: owner } kind @skip(if: $no) } }
        loans: flashLoanOrders { __typename items { type @include(if: $no) __typename } }
    }";
    let status = get_json(&world.api, "/status");
    let chain = |name: &str| json!({ "id": status[name]["id"], "block": status[name]["block"] });
    let loan = json!({ "who": hex("alice"), "kind": "sell", "__typename": "flashLoanOrder" });
    let expected = json!({
        "__typename": "Query",
        "__type": { "name": "Meta" },
        "_meta": { "status": { "mainnet": chain("mainnet"), "gnosis": chain("gnosis") } },
        "loans": { "items": [loan], "__typename": "flashLoanOrderPage" },
    });
    assert_eq!(ask(&world.api, query, json!({ "no": false })), json!({ "data": expected }));
}

#[test]
fn a_query_may_come_as_json_text_or_a_form_at_either_path() {
    let (world, query) = (World::shared(), "{trades{totalCount}}");
    let json = json!({ "query": query, "variables": null, "operationName": null, "extensions": null }).to_string();
    for (path, kind, body) in [
        ("/", "application/json; charset=utf-8", json),
        ("/graphql", "application/graphql", query.into()),
        ("/graphql", "application/x-www-form-urlencoded", format!("query={query}")),
    ] {
        let reply = send(world.api.request(Method::POST, path).header("content-type", kind).body(body));
        assert_eq!(reply.json(200), json!({ "data": { "trades": { "totalCount": 4 } } }), "{kind}");
    }
}

#[test]
fn a_request_that_cannot_run_says_why_and_has_no_data() {
    let world = World::shared();
    let body = |query: &str| json!({ "query": query, "variables": { "n": "many" } }).to_string();
    for (body, code, words) in [
        ("{".into(), "BAD_REQUEST", "JSON"),
        (format!("[{}]", body("{ __typename }")), "BAD_REQUEST", "batches"),
        (body("{ trades {"), "GRAPHQL_PARSE_FAILED", "expected"),
        (body("{ trade5 { totalCount } }"), "GRAPHQL_VALIDATION_FAILED", "trade5"),
        (body("mutation { trades { totalCount } }"), "GRAPHQL_VALIDATION_FAILED", "mutation"),
        (body("query ($n: Int) { trades(limit: $n) { totalCount } }"), "GRAPHQL_VALIDATION_FAILED", "integer"),
        (body("query ($n: Nope = 1) { __typename }"), "GRAPHQL_VALIDATION_FAILED", "Nope"),
        (body("query A { __typename } query B { __typename }"), "OPERATION_RESOLUTION_FAILURE", "operationName"),
        (body("subscription { discreteOrders { deleted } }"), "BAD_REQUEST", "WebSocket"),
    ] {
        let request = world.api.request(Method::POST, "/graphql").header("content-type", "application/json");
        let answer = send(request.body(body)).json(200);
        assert_refused(&answer, words);
        assert_eq!((answer.get("data"), &answer["errors"][0]["extensions"]["code"]), (None, &json!(code)), "{answer}");
    }
}

#[test]
fn a_nested_field_that_fails_takes_only_itself_away() {
    let query = "{ discreteOrders(limit: 1) { items { chainId trades(limit: -1) { totalCount } } } }";
    let answer = ask(&World::shared().api, query, Value::Null);
    assert_eq!(answer["data"], json!({ "discreteOrders": { "items": [{ "chainId": 1, "trades": null }] } }));
    assert_eq!(answer["errors"][0]["path"], json!(["discreteOrders", "items", 0, "trades"]));
}
