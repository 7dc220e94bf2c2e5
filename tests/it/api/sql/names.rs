//! A name means a published table or column, or something that the statement defines. Constants fit their columns.

use cow_indexer::devnet::account;
use serde_json::{Value, json};

use super::{assert_refused, post, rows};
use crate::api::{
    client::get_json,
    world::{World, hex},
};

#[test]
fn a_name_that_is_not_a_published_column_is_refused() {
    let world = World::shared();
    for sql in [
        "select t.array_agg from token t",
        "select t.to_jsonb from token t",
        "select count(*) from token t order by t.jsonb_agg",
        "select xmin from transaction",
        "select 1 as tableoid from transaction group by tableoid",
        "select named_block from token",
        "select 1 from token a join token b using (failed_reads)",
        // The inner `t` hides the outer one, which has such a column.
        "select (select t.to_jsonb from token t limit 1) from (select 1 as to_jsonb) t",
        "select (select * from ((select 1 from token t) order by t.to_jsonb limit 1) s) from (select 1 as to_jsonb) t",
        // Here the `t` with such a column is out of sight.
        "select (select 1 from (select 1 as to_jsonb) t, (select t.to_jsonb) s) from token t",
        "select (select 1 from (select 1 as to_jsonb) t, token a join token b on t.to_jsonb is null) from token t",
        "select t.to_jsonb from (select 1 as to_jsonb) t(renamed)",
    ] {
        assert_refused(&post(&world.api, "/sql", sql), "GET /sql/tables lists");
    }
}

#[test]
fn a_name_that_the_statement_defines_means_just_that() {
    let world = World::shared();
    let long = "x".repeat(63);
    for (sql, expected) in [
        (r#"with "user" as (select 1 as n) select * from user"#, json!(1)),
        (r#"select current_role as n from (select 1 as "current_role") s"#, json!(1)),
        ("select t.array_agg as n from (select array_agg(1)::text) t", json!("{1}")),
        ("select (select failed_reads from token limit 1) as n from (select 7 as failed_reads) s", json!(7)),
        (&format!("select {long}b.n from (select 1 as n) {long}a"), json!(1)),
        ("select b as n from (values (1, 2)) v(a, b) natural join (select 1 as a) s", json!(2)),
        ("select extract(day from make_interval(days => 2))::int as n", json!(2)),
        ("select t.decimals is not null as n from token t group by t.chain_id, address", json!(true)),
        ("select chain_id + 1 as n from token group by rollup(n) order by (n) limit 1", json!(2)),
        ("select 1 as n from trade t where exists (select from token where lower(address) = t.sell_token)", json!(1)),
        ("select (100 in (select chain_id from token) and 5 <> all (select chain_id from token)) as n", json!(true)),
    ] {
        assert_eq!(rows(&world.api, sql, json!([]))[0]["n"], expected, "{sql}");
    }
}

#[test]
fn a_star_and_a_whole_row_have_the_listed_columns_and_the_revision() {
    let world = World::shared();
    let sorted_keys = |row: &Value| {
        let mut keys = Vec::from_iter(row.as_object().unwrap().keys().filter(|key| *key != "revision").cloned());
        keys.sort();
        keys
    };
    for table in get_json(&world.api, "/sql/tables")["tables"].as_array().unwrap() {
        let columns = table["columns"].as_array().unwrap().iter();
        let listed = Value::from_iter(columns.map(|column| (column["name"].as_str().unwrap(), 0)));
        let mut row =
            rows(&world.api, &format!("select *, to_json(t) as whole from {} t limit 1", table["name"]), json!([]))[0]
                .take();
        let whole = row.as_object_mut().unwrap().remove("whole").unwrap();
        assert_eq!([sorted_keys(&row), sorted_keys(&whole)], [sorted_keys(&listed), sorted_keys(&listed)]);
    }
}

#[test]
fn a_checksummed_address_finds_what_the_lower_case_one_does() {
    let world = World::shared();
    let (lower, checksummed) = (hex("alice"), account("alice").to_checksum(None));
    assert_ne!(lower[..20], checksummed[..20]);
    let stored = world.stage.db.number(&format!("select count(*) from programmatic_order where owner = '{lower}'"));
    assert!(stored > 0);
    for (condition, params) in [
        (format!("owner = '{checksummed}'"), json!([])),
        (format!("'{}' = o.owner", checksummed.to_uppercase()), json!([])),
        (format!("owner like '{}%'", &checksummed[..20]), json!([])),
        (format!("owner = any('{{{checksummed}}}')"), json!([])),
        (format!("owner in (select address from (values ('{checksummed}')) list(address))"), json!([])),
        (format!("upper(owner) = '{}'", checksummed.to_uppercase()), json!([])),
        ("owner in ($1, $2)".into(), json!([checksummed, "0x"])),
        ("owner = any($1)".into(), json!([[checksummed]])),
    ] {
        let found = rows(&world.api, &format!("select count(*) from programmatic_order o where {condition}"), params);
        assert_eq!(found[0]["count"], stored.to_string(), "{condition}");
    }
    assert_eq!(rows(&world.api, &format!("select '{checksummed}' as a"), json!([]))[0]["a"], checksummed);
}

#[test]
fn amounts_are_numbers_that_arrive_as_strings_and_can_be_used_as_text() {
    let world = World::shared();
    // As text, 270 would be the larger.
    let on_mainnet = "from part_order p where chain_id = 1";
    for (sql, params, expected) in [
        (format!("select max(sell_amount) as n {on_mainnet}"), json!([]), json!("1250")),
        (format!("select sell_amount as n {on_mainnet} order by 1"), json!([]), json!("270")),
        (format!("select sum(sell_amount::numeric) as n {on_mainnet}"), json!([]), json!("3040")),
        (
            format!("select count(*) as n {on_mainnet} and sell_amount > $1 and fee_amount = '0'"),
            json!(["300"]),
            json!("2"),
        ),
        (format!("select count(*) as n {on_mainnet} and sell_amount like $1"), json!(["12%"]), json!("2")),
        (format!("select count(*) as n {on_mainnet} and sell_amount = $1::text"), json!(["270"]), json!("2")),
        (format!("select max(length(sell_amount || fee_amount)) as n {on_mainnet}"), json!([]), json!(5)),
        (
            format!(
                "select json_build_array(s.sell_amount, chain_id) as n from (select * {on_mainnet}) s order by sell_amount"
            ),
            json!([]),
            json!(["270", 1]),
        ),
        (format!("select to_json(p) -> 'sell_amount' as n {on_mainnet} order by sell_amount"), json!([]), json!("270")),
    ] {
        assert_eq!(rows(&world.api, &sql, params)[0]["n"], expected, "{sql}");
    }
}

#[test]
fn graphql_sorts_pages_and_filters_amounts_as_numbers() {
    let world = World::shared();
    let page = |arguments: &str| {
        let query = format!("{{ partOrders({arguments}) {{ items {{ sellAmount }} pageInfo {{ endCursor }} }} }}");
        let page = world.api.graphql(&query)["partOrders"].take();
        (
            Value::from_iter(page["items"].as_array().unwrap().iter().map(|item| item["sellAmount"].clone())),
            page["pageInfo"]["endCursor"].clone(),
        )
    };
    let sorted = r#"where: {chainId: 1}, orderBy: "sellAmount""#;
    let (first, cursor) = page(&format!("{sorted}, limit: 1"));
    assert_eq!(
        (first, page(&format!("{sorted}, after: {cursor}")).0),
        (json!(["270"]), json!(["270", "1250", "1250"]))
    );
    for filter in [r#"sellAmount_gt: "300""#, r#"sellAmount_starts_with: "12""#, r#"sellAmount_in: ["1250", "7"]"#] {
        assert_eq!(page(&format!("where: {{chainId: 1, {filter}}}")).0, json!(["1250", "1250"]), "{filter}");
    }
}
