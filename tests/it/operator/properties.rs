//! What a database's owner can choose is either handled, or refused at the first start and by `doctor`.

use cow_indexer::devnet::{Twap, account};
use reqwest::Method;
use serde_json::json;

use super::server::Server;
use crate::{
    activity::history,
    api::client::send,
    harness::{Database, Stage, same_rows},
};

const ODD_DEFAULTS: [&str; 16] = [
    "default_transaction_isolation = serializable",
    "default_transaction_deferrable = on",
    "search_path = elsewhere",
    "statement_timeout = 500",
    "lock_timeout = 1",
    "idle_session_timeout = 2000",
    "idle_in_transaction_session_timeout = 1",
    "standard_conforming_strings = off",
    "array_nulls = off",
    "transform_null_equals = on",
    "quote_all_identifiers = on",
    "datestyle = German",
    "intervalstyle = iso_8601",
    "timezone = 'Asia/Tokyo'",
    "extra_float_digits = -10",
    "bytea_output = escape",
];

#[test]
fn odd_defaults_a_collation_and_a_publication_change_no_row_and_no_answer() {
    let (stage, server) = (Stage::new(), Server::start(""));
    history(&stage.gnosis, 3, 15).finish();
    // This collation sorts 9 before 10, and has no dot on the lower case of I. Choosing it takes Postgres 15.
    let has_icu = server.db.number("show server_version_num") >= 150_000;
    let collation = if has_icu { "locale_provider icu icu_locale 'tr-u-kn'" } else { "" };
    server.db.rows(&format!("create database odd template template0 {collation}"));
    let odd = Database::connect(&format!("postgres://postgres@127.0.0.1:{}/odd", server.port));
    odd.rows("create publication capture for all tables; revoke temporary on database odd from public");
    ODD_DEFAULTS.iter().for_each(|setting| drop(odd.rows(&format!("alter database odd set {setting}"))));

    let (_usual, indexer) = (stage.index(), stage.launch().env("DATABASE_URL", &odd.url).ready());
    stage.gnosis.create(account("alice"), Twap::new(2, 600));
    odd.reaches(&stage.gnosis);
    stage.gnosis.rewind(1);
    stage.gnosis.mine(200);

    stage.caught_up();
    odd.reaches(&stage.gnosis);
    assert!(same_rows(&stage.db, &odd) > 5);
    let sql = r"select to_timestamp(0) as time, interval '1 day' as span, '\x00'::bytea as bytes, 1::float8 / 3 as third,
                       ('{NULL}'::text[])[1] as item, 1 = null as unknown";
    let expected = json!([{
        "time": "1970-01-01 00:00:00+00", "span": "1 day", "bytes": r"\x00", "third": 1.0 / 3.0, "item": null, "unknown": null,
    }]);
    assert_eq!(send(indexer.request(Method::POST, "/sql").body(sql)).json(200)["rows"], expected);
    let without_identity = "select relname from pg_class c join pg_publication_tables on tablename = relname
                            where relreplident <> 'f' and not exists (select from pg_index where indrelid = c.oid and indisprimary)";
    assert_eq!(odd.rows(without_identity), [""; 0]);
}

#[test]
fn what_would_stop_us_later_is_refused_before_a_table_is_made_and_by_doctor() {
    let (stage, server) = (Stage::new(), Server::start(""));
    for (name, options, script, words) in [
        ("latin", "encoding 'LATIN1'", "", "encoding is LATIN1"),
        ("ascii", "encoding 'SQL_ASCII'", "", "encoding is SQL_ASCII"),
        ("crowded", "connection limit 10", "", "lower DATABASE_MAX_CONNECTIONS"),
        ("bare", "", "drop extension plpgsql", "create extension"),
        ("frozen", "", "alter database frozen set default_transaction_read_only = on", "accepts only reads"),
    ] {
        server.db.rows(&format!("create database {name} template template0 {options}"));
        let db = Database::connect(&format!("postgres://postgres@127.0.0.1:{}/{name}", server.port));
        db.rows(script);
        let run = |args| stage.launch().env("DATABASE_URL", &db.url).args(args).run();

        let (start, doctor) = (run(&[]), run(&["doctor"]));

        assert!(start.code == Some(2) && start.stderr.contains(words), "{start:?}");
        assert!(doctor.code == Some(1) && doctor.stdout.contains(words), "{doctor:?}");
        assert_eq!(db.number("select count(*) from pg_tables where schemaname = 'public'"), 0);
    }
}
