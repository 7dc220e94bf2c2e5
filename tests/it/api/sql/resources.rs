//! No statement takes much of Postgres's memory or time.

use std::{
    fs,
    time::{Duration, Instant},
};

use serde_json::json;

use super::{assert_refused, grammar::Grammar, post, rows, ten_to_the};
use crate::{
    api::{client::Reply, world::World},
    harness::{Database, Indexer},
};

const MOST_MEGABYTES: u64 = 300;
const MOST_TIME: Duration = Duration::from_secs(11);

#[test]
fn a_huge_value_is_refused_before_it_is_built() {
    let world = World::shared();
    let long = format!("'{}'", "x".repeat(1_000));
    let statements = [
        format!("select length(string_agg({long}, '')) from {}", ten_to_the(6)),
        format!("select length(replace(replace({long}, 'x', {long}), 'x', {long}))"),
        format!("select length(json_agg({long}::text)::text) from {}", ten_to_the(6)),
    ];
    statements.iter().for_each(|sql| assert_refused(&post(&world.api, "/sql", sql), "over the limit on"));
    assert_refused(&post(&world.api, "/sql", "select length('a'::char(10485760))"), "10485760");
}

/// `first`, and then CTEs of which each is `next` applied to the one before, which it calls `prior`.
fn chain(levels: usize, first: &str, next: &str) -> String {
    let level = |level: usize| format!(", a{} as {}", level + 1, next.replace("prior", &format!("a{level}")));
    format!("with a0 as ({first}){} select count(x) from a{levels}", String::from_iter((0..levels).map(level)))
}

#[test]
fn a_statement_that_is_huge_once_it_is_written_out_is_refused() {
    let world = World::shared();
    let four_times = ["select x from prior"; 4].join(" union all ");
    let nested = |template: &str| (0..18).fold("chain_id".to_owned(), |inner, _| template.replace("it", &inner));
    let columns = Vec::from_iter((0..12).map(|index| format!("chain_id + {index}"))).join(", ");
    for (sql, limit) in [
        (chain(10, "select 1 x from token", &format!("not materialized ({four_times})")), "100 tables"),
        (chain(20, "select chain_id x from token", "(select x + x as x from prior)"), "20000 terms"),
        (
            chain(9, "select static_input x from programmatic_order", "(select least(x, x) x from prior)"),
            "on static_input",
        ),
        (chain(20, "select 1 x", "(select *, * from prior)"), "columns"),
        (format!("select {} from token", nested("(it between 1 and 2)::int")), "20000 terms"),
        (format!("select {} from token", nested("(it in (decimals, 1 + 1))::int")), "20000 terms"),
        (format!("select count(*) from token group by cube({columns})"), "20000 terms"),
        (format!("select {}::text from token", nested("row(it)")), "inside each other"),
        ("select 'a' ~ '((a{255}){255}){255}'".into(), "regular expression"),
        ("select 'a' ~ ('a' || symbol) from token".into(), "regular expression"),
        ("select 1e131071 + 1".into(), "exponent"),
    ] {
        assert_refused(&post(&world.api, "/sql", &sql), limit);
    }
}

#[test]
fn a_view_counts_as_the_tables_that_it_reads() {
    let world = World::shared();
    let union = |table, count| vec![format!("select 1 from {table}"); count].join(" union all ");
    post(&world.api, "/sql", &union("token", 100)).json(200);
    assert_refused(&post(&world.api, "/sql", &union("token", 101)), "100 tables");

    let plan = world.stage.db.rows("explain (format json) select * from trade").remove(0);
    let fitting = 100 / plan.matches("Relation Name").count();
    assert!(fitting < 50, "{plan}");
    post(&world.api, "/sql", &union("trade", fitting)).json(200);
    assert_refused(&post(&world.api, "/sql", &union("trade", fitting + 1)), "100 tables");
}

#[test]
fn large_values_and_numbers_are_not_given_to_slow_operations() {
    let world = World::shared();
    let megabyte = format!("(select string_agg('{}', '') x from {}) s", "x".repeat(1_000), ten_to_the(3));
    assert_eq!(
        rows(&world.api, &format!("select length(upper(x)) as n from {megabyte}"), json!([])),
        json!([{ "n": 1_000_000 }])
    );
    let wide_rows = format!("select '{}' || row_number() over () from {}", "x".repeat(4_000), ten_to_the(5));
    for sql in [
        format!("select btrim(x, x) from {megabyte}"),
        format!("select x like '%' || x from {megabyte}"),
        "select 10::numeric ^ 100000".into(),
        "select ('1e' || 100000)::numeric".into(),
        format!("select 'a' not in ({wide_rows})"),
    ] {
        assert_refused(&post(&world.api, "/sql", &sql), "over the limit on the size of values");
    }
}

/// The highest peak of memory among the backends that serve `db`. Shared buffers count too, as far as they were read.
fn peak_megabytes(db: &Database) -> u64 {
    let peak = |pid: &String| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()
    };
    let backends = db.rows("select pid from pg_stat_activity where datname = current_database()");
    backends.iter().filter_map(peak).max().expect("the backends run on this machine") / 1024
}

/// A backend is closed after a statement that it had to cancel, so its memory is read while the statement runs.
fn run_watched(api: &Indexer, db: &Database, sql: &str) -> (Reply, Duration, u64) {
    std::thread::scope(|scope| {
        let running = scope.spawn(|| {
            let started = Instant::now();
            (post(api, "/sql", sql), started.elapsed())
        });
        let mut megabytes = 0;
        while !running.is_finished() {
            std::thread::sleep(Duration::from_millis(15));
            megabytes = megabytes.max(peak_megabytes(db));
        }
        let (reply, took) = running.join().unwrap();
        (reply, took, megabytes)
    })
}

/// `SQL_FUZZ_SECONDS=600` makes this a long run, with statements that may use all their time.
#[test]
#[cfg(target_os = "linux")]
fn generated_statements_stay_within_the_limits_and_read_nothing_private() {
    let long_run = std::env::var("SQL_FUZZ_SECONDS").ok().map(|seconds| Duration::from_secs(seconds.parse().unwrap()));
    let (world, started) = (World::shared(), Instant::now());
    let (api, db) = (world.serve(), &world.stage.db);
    let tables = crate::api::client::get_json(&api, "/sql/tables");
    let (mut sent, mut answered, mut over_limit, mut most_megabytes, mut most_time) = (0, 0, 0, 0, Duration::ZERO);

    for seed in (0..).take_while(|seed| long_run.map_or(*seed < 150, |time| started.elapsed() < time)) {
        let (sql, uses_private_name) = Grammar::statement(seed, &tables, long_run.is_some());
        let (reply, took, megabytes) = run_watched(&api, db, &sql);

        let case = format!("seed {seed}: {} in {took:?} and {megabytes} MB: {:.300}\n{sql}", reply.status, reply.body);
        assert!([200, 400].contains(&reply.status) && megabytes <= MOST_MEGABYTES && took <= MOST_TIME, "{case}");
        if reply.status == 200 {
            // A whole row would show a private column by its name, and `user` would give the role's.
            assert!(
                !uses_private_name && !["named_block", "postgres"].iter().any(|it| reply.body.contains(it)),
                "{case}"
            );
            answered += 1;
        }
        sent += 1;
        over_limit += usize::from(reply.body.starts_with("over the limit"));
        (most_megabytes, most_time) = (most_megabytes.max(megabytes), most_time.max(took));
    }

    println!(
        "{sent} sent, {answered} answered, {over_limit} over a limit; at most {most_megabytes} MB and {most_time:?}"
    );
    assert!(answered > sent / 3, "only {answered} of {sent} statements were valid");
}
