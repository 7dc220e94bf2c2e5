//! Every process tells what keeps a chain from being ready, and stops telling when it is over.

use cow_indexer::devnet::{Network::*, Twap, account};

use crate::{
    harness::{Indexer, Stage, rows::generator, wait_until},
    supervision::wait_for_report,
};

const REFUSE_GENERATORS: &str = "
    create function refuse() returns trigger language plpgsql as $$ begin raise 'no room at the inn'; end $$;
    create trigger refuse before insert on transaction for each row execute function refuse()";

fn standby_of(stage: &Stage) -> Indexer {
    let standby = stage.index();
    wait_for_report(&standby, Some("gnosis"), "ChainActor", |report| report["state"] == "standby");
    standby
}

#[test]
fn a_write_that_keeps_failing_is_named_by_every_process_and_logged_once() {
    let stage = Stage::new();
    let (leader, standby, server) = (stage.index(), standby_of(&stage), stage.launch().args(&["serve"]).ready());
    stage.db.rows(REFUSE_GENERATORS);
    let twap = stage.gnosis.create(account("alice"), Twap::new(2, 600));

    for process in [&leader, &standby, &server] {
        process.answers("/readyz", 503, "gnosis: the database keeps failing Follower: no room at the inn");
        assert_eq!(process.get("/ready").0, 200);
    }
    assert!(stage.launch().port(standby.port).args(&["status"]).run().stdout.contains("no room at the inn"));

    stage.db.rows("drop function refuse cascade");
    stage.db.shows(&generator(&twap, "order_status"), &["Active"]);
    [&leader, &standby, &server].iter().for_each(|process| process.answers("/readyz", 200, ""));
    assert_eq!(["not ready: ", "a fault is over"].map(|words| leader.log().matches(words).count()), [1, 1]);
}

#[test]
fn a_new_leader_drops_the_faults_of_the_last() {
    let stage = Stage::new();
    let (leader, standby) = (stage.index(), standby_of(&stage));
    stage.db.rows("insert into chain_fault values (100, 'an old complaint')");
    standby.answers("/readyz", 503, "gnosis: an old complaint");

    drop(leader);

    standby.answers("/readyz", 200, "");
    assert_eq!(stage.db.number("select count(*) from chain_fault"), 0);
}

#[test]
fn ready_is_refused_from_a_reindex_until_the_chain_is_back() {
    let stage = Stage::new();
    stage.configure(&[Mainnet, Gnosis], "");
    let twap = stage.gnosis.create(account("alice"), Twap::new(2, 600));
    stage.gnosis.mine(50);
    let (leader, server) = (stage.index(), stage.launch().args(&["serve"]).ready());
    stage.db.rows(REFUSE_GENERATORS);

    stage.db.rows("update chain_state set command = 'reindex' where chain_id = 100");
    // Neither process is probed until the chain has a head again, and looks like one that is catching up.
    stage.db.shows("select count(*) from conditional_order_generator", &["0"]);
    stage.caught_up();

    for process in [&leader, &server] {
        process.answers("/ready", 503, "gnosis: history is being indexed");
        assert!(!process.get("/ready").1.contains("mainnet"));
        process.graphql("{ discreteOrders { totalCount } }");
    }
    server.answers("/ready", 503, "no room at the inn");
    stage.db.rows("drop function refuse cascade");
    server.answers("/ready", 200, "");
    assert_eq!(stage.db.rows(&generator(&twap, "order_status")), ["Active"]);
    leader.answers("/ready", 200, "");
    stage.db.shows("select count(*) from chain_fault", &["0"]);
}

#[test]
fn a_standby_tells_of_a_pause_and_of_a_reindex_during_it() {
    let stage = Stage::new();
    let (leader, standby) = (stage.index(), standby_of(&stage));

    assert_eq!(leader.admin("chains/gnosis/pause").0, 200);
    standby.answers("/readyz", 503, "gnosis: it is paused");
    assert_eq!(standby.get("/ready").0, 200);

    stage.db.rows("update chain_state set command = 'reindex'");
    standby.answers(
        "/ready",
        503,
        "gnosis: it is paused: `cow-indexer chain resume gnosis` lets it go on\ngnosis: it has no rows",
    );

    assert_eq!(standby.admin("chains/gnosis/resume").0, 200);
    ["/ready", "/readyz"].iter().for_each(|path| standby.answers(path, 200, ""));
}

#[test]
fn an_operators_restart_is_no_error() {
    let stage = Stage::new();
    let (leader, standby) = (stage.index(), standby_of(&stage));

    assert_eq!(standby.admin("chains/gnosis/restart").0, 200);

    wait_until("the leader restarts", || leader.log().contains("as an operator asked"));
    wait_for_report(&leader, Some("gnosis"), "ChainActor", |report| {
        report["restarts"] == 1 && report["lastError"].is_null()
    });
    assert!(!leader.log().contains("ERROR"), "{}", leader.log());
}
