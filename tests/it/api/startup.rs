//! Starting against the wrong things, and against unusual databases.

use std::{
    fs,
    net::TcpListener,
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::Path,
    process::Command,
};

use cow_indexer::{PrivatePostgres, devnet::RPC_KEY};

use super::world::World;
use crate::harness::{Database, Launch, Stage, open_folder};

const TABLES: &str = "select schemaname, tablename from pg_tables where schemaname in ('public', 'cow_cache')";

#[track_caller]
fn assert_fails(launch: Launch, words: &[&str]) {
    let finished = launch.run();
    let said = &finished.stderr;
    assert!(finished.code.is_some_and(|code| code != 0), "{finished:?}");
    assert!(words.iter().all(|word| said.contains(word)), "no {words:?} in {said}");
    assert!(["panicked", RPC_KEY, "hunter2"].iter().all(|word| !said.contains(word)), "{said}");
}

#[test]
fn a_bad_start_says_what_to_change_and_writes_nothing() {
    let stage = Stage::new();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let wrong_password = stage.db.url.replace("://postgres:", "://postgres:hunter2");
    let no_chain = Launch::new(stage.folder.path()).env("DATABASE_URL", &stage.db.url);

    assert_fails(no_chain, &["no chain is set", "GNOSIS_RPC_URL", "demo"]);
    assert_fails(stage.launch().env("LOG_FORMAT", "xml"), &["LOG_FORMAT must be text or json"]);
    assert_fails(stage.launch().env("GNOSIS_RPC_URL", &stage.mainnet.rpc_url(0)), &["GNOSIS_RPC_URL", "100"]);
    assert_fails(stage.launch().env("DATABASE_URL", "postgres://cow:hunter2@%2Fnowhere/cow"), &["DATABASE_URL"]);
    assert_fails(stage.launch().env("DATABASE_URL", &wrong_password), &["DATABASE_URL", "password"]);
    assert_fails(stage.launch().port(taken.local_addr().unwrap().port()), &["PORT", "in use"]);
    assert_fails(stage.launch().args(&["serve"]), &["has no tables yet", "DATABASE_SCHEMA"]);
    assert_eq!(stage.db.rows(TABLES), [""; 0]);
}

#[test]
fn tables_that_are_not_ours_are_left_alone() {
    let stage = Stage::new();
    stage.db.rows("create table discrete_order (note text); insert into discrete_order values ('theirs')");
    assert_fails(stage.launch(), &["not cow-indexer's", "discrete_order", "DATABASE_SCHEMA"]);
    assert_eq!(stage.db.rows(TABLES), ["public discrete_order"]);

    let beside = stage.launch().env("DATABASE_SCHEMA", "Programmatic-Orders").ready();
    assert_eq!(beside.graphql("{ discreteOrders { totalCount } }")["discreteOrders"]["totalCount"], 0);
    assert_eq!(stage.db.rows("select * from discrete_order"), ["theirs"]);
}

#[test]
fn a_schema_from_a_newer_version_is_refused() {
    let stage = Stage::new();
    stage.index().stop();
    stage.db.rows("update cow_indexer_schema set version = 2");
    let before = stage.db.rows("select * from chain_state");
    for command in [&[][..], &["serve"]] {
        assert_fails(stage.launch().args(command), &["at version 2", "upgrade"]);
    }
    assert_eq!(stage.db.rows("select * from chain_state"), before);
}

#[test]
fn serve_needs_no_chain_and_no_right_to_write() {
    let world = World::shared();
    world.stage.db.rows(
        "create role reader login password 'reader';
         alter role reader set default_transaction_read_only = on;
         grant select on all tables in schema public to reader",
    );
    let url = format!("postgres://reader:reader@{}", world.stage.db.url.split_once('@').unwrap().1);
    let launch = Launch::new(world.stage.folder.path()).args(&["serve"]).env("DATABASE_URL", &url);
    let server = launch.env("READINESS_MAX_LAG_SECONDS", "100000").ready();
    let query = "{ _meta { status } partOrders { items { orderUid status } } }";
    assert_eq!(server.graphql(query), world.api.graphql(query));
    assert_eq!(server.get("/api/actors"), (200, "[]".into()));
    server.stop();
}

/// A certificate for `localhost` and its key, and the authority that signed it.
fn issue_certificate(folder: &Path) {
    let script = "new='openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1'
        $new -subj /CN=authority -keyout authority.key -out authority.crt &&
        $new -subj /CN=stranger -keyout stranger.key -out stranger.crt &&
        $new -subj /CN=localhost -keyout server.key -out server.crt -CA authority.crt -CAkey authority.key \
            -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
    let output = Command::new("sh").args(["-c", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "this test needs OpenSSL 3: {output:?}");
}

#[test]
fn postgres_is_reached_over_tls_with_the_checks_that_sslmode_asks_for() {
    let (stage, folder) = (Stage::new(), open_folder());
    let postgres = PrivatePostgres::open(folder.path()).unwrap();
    let data = folder.path().join("postgres/data");
    issue_certificate(&data);
    chown(data.join("server.key"), Some(data.metadata().unwrap().uid()), None).unwrap();
    fs::set_permissions(data.join("server.key"), fs::Permissions::from_mode(0o600)).unwrap();
    let db = Database::connect(&postgres.url());
    db.rows("alter system set ssl = on");
    db.rows("select pg_reload_conf()");
    db.shows("show ssl", &["on"]);

    let launch = |host: &str, mode: &str, root: &str| {
        let root = if root.is_empty() { String::new() } else { format!("&sslrootcert={}/{root}.crt", data.display()) };
        stage
            .launch()
            .env("DATABASE_URL", &format!("{}?sslmode={mode}{root}", postgres.url().replace("127.0.0.1", host)))
    };
    let indexer = launch("localhost", "verify-full", "authority").ready();
    db.shows(
        "select distinct ssl from pg_stat_ssl join pg_stat_activity using (pid) where application_name = 'cow-indexer'",
        &["t"],
    );
    indexer.stop();
    for (mode, root) in [("require", ""), ("verify-ca", "authority")] {
        launch("127.0.0.1", mode, root).args(&["serve"]).ready().stop();
    }
    assert_fails(launch("127.0.0.1", "verify-full", "authority"), &["certificate"]);
    assert_fails(launch("localhost", "verify-full", "stranger"), &["certificate"]);
}
