//! Starting against the wrong things, and against unusual databases.

use std::net::TcpListener;

use cow_indexer::devnet::{RPC_KEY, Twap, account};

use super::{socket::Socket, world::World};
use crate::{
    harness::{Database, Launch, Stage},
    operator::server::{Server, Standby},
};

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
    stage.db.rows("update cow_indexer_schema set version = 1000");
    let before = stage.db.rows("select * from chain_state");
    for command in [&[][..], &["serve"]] {
        assert_fails(stage.launch().args(command), &["at version 1000", "upgrade"]);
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

#[test]
fn serve_answers_and_pushes_changes_from_a_streaming_standby_and_after_its_promotion() {
    let (stage, primary) = (Stage::new(), Server::start(""));
    stage.gnosis.create(account("alice"), Twap::new(2, 600));
    let indexer = stage.launch().env("DATABASE_URL", &primary.db.url).ready();
    let standby = Standby::of(&primary);
    assert_eq!(Database::connect(&standby.url).rows("select pg_is_in_recovery()"), ["t"]);

    let serve = Launch::new(stage.folder.path()).args(&["serve"]).env("DATABASE_URL", &standby.url);
    let server = serve.env("READINESS_MAX_LAG_SECONDS", "100000").ready();
    let query = "{ partOrders { items { orderUid status } } }";
    assert_eq!(server.graphql(query), indexer.graphql(query));
    let mut socket = Socket::open(&server);
    socket.subscribe(
        "subscription { conditionalOrderGenerators(where: { chainId: 100 }, since: \"0\") { item { hash } } }",
    );
    let mut pushes = |parts| {
        let twap = stage.gnosis.create(account("bob"), Twap::new(parts, 600));
        while socket.change()["item"]["hash"] != twap.hash.to_string() {}
    };
    pushes(3);

    indexer.stop();
    primary.run("pg_ctl promote -w -D ../standby");
    let _indexer = stage.launch().env("DATABASE_URL", &standby.url).ready();
    pushes(4);
    assert_eq!(server.graphql("{ partOrders { totalCount } }")["partOrders"]["totalCount"], 9);
}

#[test]
fn a_query_that_a_standbys_replay_cancels_is_worth_another_try() {
    let (stage, primary) = (Stage::new(), Server::start(""));
    stage.launch().env("DATABASE_URL", &primary.db.url).ready().stop();
    // A query of the parts now holds its lock for long enough to be in the way of the replay.
    primary.db.rows(
        "alter view part_order rename to quick;
         create view part_order as select quick.* from pg_sleep(8) left join quick on true",
    );
    primary.set("max_standby_streaming_delay", "0");
    let standby = Standby::of(&primary);
    let server = Launch::new(stage.folder.path()).args(&["serve"]).env("DATABASE_URL", &standby.url).start();

    let client = *server;
    let query = std::thread::spawn(move || client.post_graphql("{ partOrders { totalCount } }").unwrap());
    Database::connect(&standby.url).shows("select count(*) from pg_stat_activity where wait_event = 'PgSleep'", &["1"]);
    primary.db.rows("begin; lock part_order; select txid_current(); commit");

    assert_eq!(query.join().unwrap().0, 503);
}
