//! Servers that accept only reads for a while.

use cow_indexer::devnet::{Twap, account};

use super::server::Server;
use crate::harness::{Stage, rows::generator, wait_until};

const CUT_OFF: &str = "select pg_terminate_backend(pid) from pg_stat_activity
                       where application_name = 'cow-indexer' and datname = current_database()";

#[test]
fn connections_that_a_failover_left_read_only_are_dropped() {
    let stage = Stage::new();
    let (indexer, name) = (stage.index(), &stage.db.rows("select current_database()")[0]);

    stage.db.rows(&format!("alter database {name} set default_transaction_read_only = on"));
    stage.db.rows(CUT_OFF);
    wait_until("it says why it waits", || indexer.log().contains("accepts only reads"));
    let twap = stage.gnosis.create(account("alice"), Twap::new(2, 600));
    stage.db.rows(&format!("alter database {name} reset default_transaction_read_only"));

    stage.db.shows(&generator(&twap, "part_orders_count"), &["2"]);
    indexer.answers("/readyz", 200, "");
}

#[test]
fn a_server_that_turns_read_only_under_open_connections_is_waited_out() {
    let (stage, server) = (Stage::new(), Server::start(""));
    let indexer = stage.launch().env("DATABASE_URL", &server.db.url).ready();

    server.set("default_transaction_read_only", "on");
    let twap = stage.gnosis.create(account("alice"), Twap::new(2, 600));
    wait_until("it says why it waits", || indexer.log().contains("accepts only reads"));
    assert_eq!(indexer.graphql("{ partOrders { totalCount } }")["partOrders"]["totalCount"], 0);
    server.set("default_transaction_read_only", "off");

    server.db.shows(&generator(&twap, "part_orders_count"), &["2"]);
}
