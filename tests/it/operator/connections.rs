//! The bound on a process's connections.

use std::thread;

use cow_indexer::devnet::{Network::*, Twap, account};

use crate::{
    activity::history,
    harness::{Stage, rows::generator},
};

#[test]
fn the_fewest_connections_that_are_accepted_index_and_serve_within_their_bound() {
    let stage = Stage::new();
    stage.configure(&[Mainnet, Gnosis], "");
    history(&stage.gnosis, 5, 20).finish();
    let launch = |most| stage.launch().env("DATABASE_MAX_CONNECTIONS", most);
    let refused = launch("8").run();
    assert!(refused.stderr.contains("DATABASE_MAX_CONNECTIONS is 8, and this process needs at least 9"), "{refused:?}");

    let indexer = launch("9").ready();
    let client = *indexer;
    thread::scope(|scope| {
        for _ in 0..12 {
            scope.spawn(|| (0..5).for_each(|_| drop(client.graphql("{ partOrders { items { orderUid } } }"))));
        }
    });
    let twap = stage.mainnet.create(account("alice"), Twap::new(2, 600));
    stage.db.shows(&generator(&twap, "part_orders_count"), &["2"]);

    let ours = "from pg_stat_activity where datname = current_database() and application_name = 'cow-indexer'";
    assert!((6..=9).contains(&stage.db.number(&format!("select count(*) {ours}"))));
}

#[test]
fn a_reload_that_adds_a_chain_too_many_is_refused() {
    let stage = Stage::new();
    let indexer = stage.launch().env("DATABASE_MAX_CONNECTIONS", "8").ready();

    stage.configure(&[Mainnet, Gnosis], "");
    let (status, body) = indexer.admin("reload");

    assert!(status == 400 && body.contains("needs at least 9"), "{status} {body}");
    let twap = stage.gnosis.create(account("alice"), Twap::new(2, 600));
    stage.db.shows(&generator(&twap, "part_orders_count"), &["2"]);
}
