//! Order, offsets and cursors.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{
    client::{ask, assert_refused, each, list},
    world::World,
};

fn query(arguments: &str) -> String {
    let selection = "totalCount items { orderUid } pageInfo { hasNextPage hasPreviousPage startCursor endCursor }";
    format!("{{ discreteOrders({arguments}) {{ {selection} }} }}")
}

fn page(world: &World, arguments: &str) -> Value {
    world.api.graphql(&query(arguments))["discreteOrders"].take()
}

fn uids(page: &Value) -> Vec<Value> {
    list(&each(&page["items"], "orderUid")).to_vec()
}

fn flags(page: &Value) -> [&Value; 2] {
    [&page["pageInfo"]["hasPreviousPage"], &page["pageInfo"]["hasNextPage"]]
}

#[test]
fn cursors_walk_every_order_both_ways_and_through_nulls() {
    let world = World::shared();
    let keys = [
        ("null", "chain_id"),
        ("\"status\"", "status"),
        ("\"sellAmount\"", "sell_amount"),
        ("\"executedSellAmount\"", "executed_sell_amount"),
        ("\"statusReason\"", "status_reason"),
    ];
    for ((field, column), way) in keys.into_iter().flat_map(|key| [(key, "ASC"), (key, "desc")]) {
        let sql = format!("select order_uid from discrete_order order by {column} {way}, chain_id {way}, 1 {way}");
        let expected = world.stage.db.rows(&sql);
        let chunks: Vec<_> = expected.chunks(2).collect();
        let order = format!("orderBy: {field}, orderDirection: \"{way}\", limit: 2");
        let check = |index: usize, page: &Value| {
            assert_eq!(uids(page), chunks[index], "{order}, page {index}");
            assert_eq!(flags(page), [index > 0, index + 1 < chunks.len()], "{order}, page {index}");
            assert_eq!(page["totalCount"], expected.len());
        };
        let mut current = page(&world, &order);
        check(0, &current);
        for index in 1..chunks.len() {
            current = page(&world, &format!("{order}, after: {}", current["pageInfo"]["endCursor"]));
            check(index, &current);
        }
        for index in (0..chunks.len() - 1).rev() {
            current = page(&world, &format!("{order}, before: {}", current["pageInfo"]["startCursor"]));
            check(index, &current);
        }
    }
}

#[test]
fn a_cursor_of_the_reference_works_even_when_its_row_is_gone() {
    let world = World::shared();
    let cursor = BASE64_STANDARD.encode(
        r#"{"json":{"creationDate":"1","chainId":1,"orderUid":"0x00"},"meta":{"values":{"creationDate":["bigint"]},"v":1}}"#,
    );
    let after = page(&world, &format!("orderBy: \"creationDate\", limit: 9, after: \"{cursor}\""));
    assert_eq!(uids(&after), uids(&page(&world, "orderBy: \"creationDate\"")));
    assert_eq!(flags(&after), [true, false]);
}

#[test]
fn an_offset_skips_rows_and_gives_no_cursors() {
    let world = World::shared();
    let (all, middle) = (page(&world, "limit: null"), page(&world, "offset: 3, limit: 2"));
    assert_eq!(uids(&middle), uids(&all)[3..5]);
    assert_eq!(
        middle["pageInfo"],
        json!({ "hasNextPage": true, "hasPreviousPage": true, "startCursor": null, "endCursor": null })
    );
    assert_eq!(flags(&page(&world, "offset: 100")), [true, false]);

    let empty = page(&world, "limit: 0");
    assert_eq!((uids(&empty).len(), &empty["totalCount"]), (0, &json!(9)));
    assert_eq!(flags(&empty), [false, true]);
}

#[test]
fn a_nested_page_is_counted_and_cut_for_each_parent() {
    let query = "{ conditionalOrderGenerators(where: { chainId: 100 }) { items {
        discreteOrders(limit: 1, orderBy: \"validTo\", orderDirection: \"desc\") { totalCount items { status } }
    } } }";
    let pages = each(&World::shared().api.graphql(query)["conditionalOrderGenerators"]["items"], "discreteOrders");
    assert_eq!(each(&pages, "totalCount"), json!([4, 2, 1, 0]));
    let (open, cancelled) = (json!([{ "status": "open" }]), json!([{ "status": "cancelled" }]));
    assert_eq!(each(&pages, "items"), json!([open, cancelled, open, []]));
}

#[test]
fn a_bad_paging_argument_is_named() {
    let world = World::shared();
    let cursor = page(&world, "limit: 1")["pageInfo"]["endCursor"].take();
    for (arguments, words) in [
        ("orderDirection: \"up\"", "\"asc\" or \"desc\""),
        ("orderBy: \"sell_amount\"", "cannot be ordered by \"sell_amount\""),
        ("limit: -1", "\"limit\" must not be negative"),
        ("limit: -2", "\"limit\" must not be negative"),
        ("offset: -1", "\"offset\" must not be negative"),
        ("after: \"\"", "cursor cannot be read"),
        (&format!("after: {cursor}, orderBy: \"validTo\""), "another order"),
        (&format!("after: {cursor}, before: {cursor}"), "only one of"),
        (&format!("after: {cursor}, offset: 1"), "only one of"),
    ] {
        let answer = ask(&world.api, &query(arguments), Value::Null);
        assert_refused(&answer, words);
        assert_eq!(answer["errors"][0]["path"], json!(["discreteOrders"]), "{arguments}");
    }
}
