//! SQL over HTTP, as `@ponder/client` sends it.

mod grammar;
mod names;
mod resources;

use cow_indexer::devnet::{Twap, account};
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};

use super::{
    client::{Reply, allow_many_connections, hundreds_of, send},
    world::{World, hex},
};
use crate::harness::{Indexer, Stage, block_on, eventually, wait_until};

fn request(api: &Indexer, route: &str, sql: &str, params: Value) -> RequestBuilder {
    let envelope = json!({ "json": { "sql": sql, "params": params } });
    api.request(Method::GET, &format!("/sql/{route}")).query(&[("sql", envelope.to_string())])
}

fn run(api: &Indexer, sql: &str) -> Reply {
    send(request(api, "db", sql, json!([])))
}

#[track_caller]
fn rows(api: &Indexer, sql: &str, params: Value) -> Value {
    send(request(api, "db", sql, params)).json(200)["rows"].take()
}

#[track_caller]
fn assert_refused(reply: &Reply, words: &str) {
    assert!(reply.status >= 400 && reply.body.contains(words), "no {words:?} in {} {:.300}", reply.status, reply.body);
}

/// A `from` list with this many rows, since no function may make any.
fn ten_to_the(power: usize) -> String {
    let digits = |index| format!("(select 1 from part_order limit 10) d{index}");
    Vec::from_iter((0..power).map(digits)).join(", ")
}

struct Events {
    response: Response,
    received: String,
}

impl Events {
    fn open(api: &Indexer, sql: &str) -> Self {
        let response = block_on(async { request(api, "live", sql, json!([])).send().await }).unwrap();
        Self { response, received: String::new() }
    }

    fn next_rows(&mut self) -> Value {
        loop {
            while let Some((event, rest)) = self.received.clone().split_once("\n\n") {
                self.received = rest.into();
                if let Some(data) = event.strip_prefix("data: ") {
                    return serde_json::from_str::<Value>(data).unwrap()["rows"].take();
                }
            }
            self.received += str::from_utf8(&block_on(self.response.chunk()).unwrap().unwrap()).unwrap();
        }
    }
}

#[test]
fn values_have_the_types_and_the_order_that_the_client_expects() {
    let world = World::shared();
    let sql = r#"select "order_type", "chain_id", "all_candidates_known", "updated_at_block" * 0 as zero, "decode_error",
                        "additional_data" -> 'executedFee' as fee, count(*) over () as total, 0.5::float8 as half
                 from "conditional_order_generator" where "owner" = $1 and "order_status" = $2 and "chain_id" > $3 limit $4;"#;
    let expected = json!([{
        "order_type": "TWAP", "chain_id": 100, "all_candidates_known": true, "zero": "0", "decode_error": null,
        "fee": "7", "total": "1", "half": 0.5,
    }]);
    assert_eq!(rows(&world.api, sql, json!([hex("alice"), "Active", "1", 5])).to_string(), expected.to_string());
}

#[test]
fn columns_of_one_name_stay_apart_and_big_numbers_keep_their_digits() {
    let world = World::shared();
    let joined = "select o.chain_id, o.sell_amount, t.sell_amount from discrete_order o
                  join trade t using (chain_id, order_uid) where o.status = 'open'";
    let row = rows(&world.api, joined, json!([]))[0].take();
    assert_eq!(Value::from_iter(row.as_object().unwrap().values().cloned()), json!([100, "1000", "400"]));

    let digits = "123456789012345678901234567890";
    assert!(run(&world.api, &format!("select json_build_array({digits}) as list")).body.contains(digits));
}

#[test]
fn the_clients_relational_queries_and_other_plain_selects_run() {
    let world = World::shared();
    for (sql, expected) in [
        (
            r#"select "parts"."data" as n from "conditional_order_generator" "g" left join lateral (
                   select coalesce(json_agg(json_build_array("p"."status") order by "p"."row"), '[]'::json) as "data"
                   from (select *, row_number() over (order by valid_to) as "row" from "discrete_order" "o"
                         where "o"."conditional_order_generator_id" = "g"."event_id") "p") "parts" on true
               where "g"."order_type" = 'StopLoss'"#,
            json!([["open"]]),
        ),
        ("with o as (select distinct chain_id from part_order) select count(*) as n from o", json!("2")),
        (
            "select max(part_orders_count) as n from programmatic_order where tx_hash in (select hash from transaction)",
            json!(6),
        ),
        ("select exists (select 1 from owner_mapping union select 1 from flash_loan_order) as n", json!(true)),
        (
            "select case when count(*) > 3 then upper(trim(' many ')) end as n from candidate_discrete_order",
            json!("MANY"),
        ),
    ] {
        assert_eq!(rows(&world.api, sql, json!([]))[0]["n"], expected, "{sql}");
    }
}

#[test]
fn only_a_select_of_the_public_tables_is_let_through() {
    let world = World::shared();
    for sql in [
        "delete from trade",
        "select 1; delete from trade",
        "with gone as (delete from trade returning 1) select * from gone",
        "select * into copied from trade",
        "select * from (select * from trade for update) locked",
        "with recursive r as (select 1 union all select 1 from r) select * from r limit 1",
        "set statement_timeout = 0",
        "explain select 1",
        "select * from chain_state",
        "table chain_state",
        "select 1 union table cow_indexer_schema",
        "select * from cow_cache.order_uid_cache",
        "select * from public.trade",
        "select * from pg_class",
        "select * from information_schema.tables",
        "select (select count(*) from part_job)",
        "select 1 from trade order by (select max(epoch) from chain_state)",
        "select 1 from trade limit (select version from cow_indexer_schema)",
        "select count(*) filter (where exists (select 1 from coverage)) from trade",
        "with chain_state as (select * from chain_state) select * from chain_state",
        "with a as (select * from coverage), coverage as (select 1) select * from a",
        "select * from (with coverage as (select 1) select * from coverage) inner_one, coverage",
        "with \"Coverage\" as (select 1) select * from Coverage",
        "select current_setting('data_directory')",
        "select pg_catalog.lower('A')",
        "select lower(version())",
        "select current_user",
        "select t.pg_column_size from trade t",
        "select 'chain_state'::regclass",
        "select * from generate_series(1, 3)",
    ] {
        for route in ["db", "live"] {
            let response = block_on(async { request(&world.api, route, sql, json!([])).send().await }).unwrap();
            assert_eq!(response.status(), 400, "{route}: {sql}");
        }
    }
    assert_refused(&run(&world.api, "select * from chain_state"), "chain_state");
    assert_refused(&run(&world.api, "select nope from trade"), "\"nope\" does not exist");
    assert_eq!([world.api.get("/sql/db").0, world.api.get("/sql/db?sql=select").0], [400; 2]);
    assert_eq!(world.stage.db.number("select count(*) from trade"), 4);
}

#[test]
fn a_statement_has_limits_on_its_length_nesting_rows_and_size() {
    let world = World::shared();
    let mut api = world.serve();
    assert_eq!(run(&api, &format!("select '{}'", "x".repeat(4_991))).status, 200);
    assert_refused(&run(&api, &format!("select '{}'", "x".repeat(4_992))), "5000");
    assert_refused(&run(&api, &format!("select {}1{}", "(".repeat(2_000), ")".repeat(2_000))), "nesting");
    // These nest with no bracket in sight.
    let chains = ["+1", "||1", "::int", " is null", " union select 1"].map(|link| link.repeat(4_800 / link.len()));
    for chain in
        chains.iter().flat_map(|chain| [format!("select 1{chain}"), format!("select concat((select 1{chain}))")])
    {
        assert!([200, 400].contains(&run(&api, &chain).status));
    }

    let many = |limit| run(&api, &format!("select 1 as n from {} limit {limit}", ten_to_the(5)));
    assert_eq!(many(50_000).json(200)["rowCount"], 50_000);
    assert_refused(&many(50_001), "50000");
    assert_refused(&run(&api, &format!("select '{}' from {}", "x".repeat(4_000), ten_to_the(4))), "32 MiB");
    assert!(api.is_running());
}

#[test]
fn slow_statements_are_cut_off_and_do_not_keep_graphql_waiting() {
    // A lock makes a statement slow without costing the other tests any processor time.
    let stage = Stage::new();
    stage.index().stop();
    let api = stage.launch().args(&["serve"]).start();
    stage.db.rows("begin; lock table trade");
    std::thread::scope(|scope| {
        let slow: Vec<_> = (0..24).map(|_| scope.spawn(|| run(&api, "select * from trade"))).collect();
        wait_until("one has given up waiting", || slow.iter().any(|request| request.is_finished()));
        assert_eq!(api.graphql("{ transactions { totalCount } }")["transactions"]["totalCount"], 0);
        let replies: Vec<_> = slow.into_iter().map(|request| request.join().unwrap()).collect();
        assert!(replies.iter().any(|reply| reply.status == 503), "{replies:?}");
        assert!(replies.iter().any(|reply| reply.body.contains("time, which is 10 s")), "{replies:?}");
    });
    stage.db.rows("rollback");
    assert_eq!(run(&api, "select * from trade").status, 200);
}

#[test]
fn a_live_query_sends_its_rows_and_then_each_change_of_them() {
    let stage = Stage::new();
    let (_indexer, server) = (stage.index(), stage.launch().args(&["serve"]).start());
    let mut events = Events::open(&server, "select count(*) as parts from part_order");
    assert_eq!(events.response.headers()["content-type"], "text/event-stream");
    assert_eq!(events.next_rows(), json!([{ "parts": "0" }]));

    stage.gnosis.build_shed(account("alice"));
    stage.caught_up();
    stage.gnosis.create(account("alice"), Twap::new(3, 1_000));
    assert_eq!(events.next_rows(), json!([{ "parts": "3" }]));
    stage.gnosis.rewind(1);
    stage.gnosis.mine(2);
    assert_eq!(events.next_rows(), json!([{ "parts": "0" }]));
}

#[test]
fn there_is_a_limit_on_live_queries_and_a_refused_one_takes_no_place() {
    allow_many_connections();
    let world = World::shared();
    let api = world.serve();
    assert_eq!(Events::open(&api, "select nope").response.status(), 400);
    let streams = hundreds_of(10, || Events::open(&api, "select 1"));
    assert!(streams.iter().all(|events| events.response.status() == 200));
    assert_refused(&send(request(&api, "live", "select 1", json!([]))), "1000");

    drop(streams);
    eventually(|| Events::open(&api, "select 1").response.error_for_status().map_err(|error| error.to_string()));
}

fn post(api: &Indexer, path: &str, sql: &str) -> Reply {
    send(api.request(Method::POST, path).body(sql.to_owned()))
}

#[test]
fn an_analyst_posts_a_statement_and_gets_json_or_csv() {
    let world = World::shared();
    let sql = "select to_char(to_timestamp(0), 'YYYY') as year, date_part('day', to_timestamp(0)) as day,
                      current_date is not null as dated, date_bin('1 hour', to_timestamp(5), to_timestamp(0)) = to_timestamp(0) as binned,
                      percentile_cont(0.5) within group (order by sell_amount::numeric) as median,
                      stddev(chain_id) > 0 as spread, '=1+1' as formula
               from trade where conditional_order_generator_id in (select event_id from programmatic_order where order_type = 'TWAP');";

    let row = json!({ "year": "1970", "day": 1, "dated": true, "binned": true, "median": 1000, "spread": true, "formula": "=1+1" });
    assert_eq!(post(&world.api, "/sql", sql).json(200)["rows"], json!([row]));
    let csv = post(&world.api, "/sql?format=csv", sql).body;
    assert_eq!(csv, "year,day,dated,binned,median,spread,formula\r\n1970,1,true,true,1000,true,'=1+1\r\n");
}

#[test]
fn every_listed_table_and_column_can_be_read_and_webhooks_cannot() {
    let world = World::shared();
    let listed = super::client::get_json(&world.api, "/sql/tables");
    assert_eq!(listed["tables"].as_array().unwrap().len(), 17);
    for table in listed["tables"].as_array().unwrap() {
        let columns = Vec::from_iter(table["columns"].as_array().unwrap().iter().map(|it| it["name"].to_string()));
        let reply = post(&world.api, "/sql", &format!("select {} from {} limit 1", columns.join(","), table["name"]));
        assert_eq!(reply.json(200)["rowCount"], 1, "{}", table["name"]);
    }
    assert_refused(&post(&world.api, "/sql", "select secret from webhook"), "webhook");
}
