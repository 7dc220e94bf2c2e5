//! Delivery while everything around it fails.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs,
    time::Duration,
};

use cow_indexer::{
    PrivatePostgres,
    devnet::{Twap, account},
};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::{Value, json};

use super::{
    id_of, launch,
    receiver::{Manner, Receiver, register},
};
use crate::harness::{Database, Stage, eventually, rows, wait_until};

const STATUSES: &str = "select event_id, order_status::text from conditional_order_generator
    union all select order_uid, status::text from discrete_order
    union all select order_uid, 'traded' from flash_loan_order";

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("-")
}

/// What a receiver makes of its events, in the form of [`STATUSES`].
fn replay(events: &[Value]) -> BTreeSet<String> {
    let mut standing = Vec::<&Value>::new();
    for event in events {
        if event["kind"] == "retracted" {
            let taken_back = standing.iter().position(|past| past["sequence"] == event["retracts"]);
            standing.remove(taken_back.unwrap_or_else(|| panic!("it retracts nothing that stands: {event}")));
        } else {
            standing.push(event);
        }
    }
    let mut statuses = BTreeMap::new();
    for event in standing {
        let (generator, order) = (text(&event["conditionalOrderGeneratorId"]), text(&event["orderUid"]));
        let (subject, status) = match text(&event["kind"]) {
            "created" => (generator, "Active"),
            "completed" => (generator, "Completed"),
            "cancelled" => (generator, "Cancelled"),
            "part_posted" => (order, "open"),
            "part_traded" => (order, text(&event["data"]["status"])),
            "part_expired" => (order, "expired"),
            "part_cancelled" => (order, "cancelled"),
            "flash_loan_traded" => (order, "traded"),
            _ => continue,
        };
        statuses.insert(subject, status);
    }
    statuses.into_iter().map(|(subject, status)| format!("{subject} {status}")).collect()
}

/// Waits until the receiver has the whole timeline in its order, and replaying that gives the tables' statuses.
#[track_caller]
fn agrees_with_the_tables(receiver: &Receiver, db: &Database) {
    eventually(|| {
        let events = receiver.events();
        let line = |event: &Value| ["sequence", "kind", "retracts"].map(|key| text(&event[key])).join(" ");
        let received = Vec::from_iter(events.iter().map(line));
        let written = db.try_rows("select sequence, kind, retracts from event order by sequence")?;
        if received != written {
            return Err(format!("it has {received:?}\n   not {written:?}"));
        }
        let (replayed, stored) = (replay(&events), BTreeSet::from_iter(db.try_rows(STATUSES)?));
        (replayed == stored).then_some(()).ok_or_else(|| format!("a replay gives {replayed:#?}, not {stored:#?}"))
    });
}

/// With no checkpoint, so that it must recover.
fn crash_and_revive(postgres: &PrivatePostgres, stage: &Stage) {
    let pid_file = stage.folder.path().join("postgres/data/postmaster.pid");
    let pid = fs::read_to_string(&pid_file).unwrap().lines().next().unwrap().parse().unwrap();
    kill(Pid::from_raw(pid), Signal::SIGQUIT).unwrap();
    wait_until("Postgres has stopped", || !pid_file.exists());
    postgres.revive().unwrap();
}

#[test]
fn through_kills_reorgs_and_refusals_a_receiver_gets_every_event_in_order() {
    let stage = Stage::new();
    let (chain, postgres) = (&stage.gnosis, PrivatePostgres::open(stage.folder.path()).unwrap());
    let start = || launch(&stage).env("DATABASE_URL", &postgres.url()).start();
    let (receiver, mut indexer) = (Receiver::start(Manner::FailsEveryThird), start());
    indexer.answers("/readyz", 200, "");
    register(&indexer, &receiver.url, json!({}));

    for (round, owner) in ["alice", "bob", "carol"].map(account).into_iter().enumerate() {
        let db = Database::connect(&postgres.url());
        let [filled, spared, removed] = chain.in_one_block(|| [(); 3].map(|()| chain.create(owner, Twap::new(2, 600))));
        chain.in_one_block(|| {
            chain.fill(&filled.part(0));
            chain.remove(&removed);
        });
        let doomed = chain.in_one_block(|| {
            chain.fill(&spared.part(0));
            chain.remove(&spared);
            chain.flash_loan(owner);
            chain.create(owner, Twap::new(2, 600))
        });
        db.shows(&rows::generator(&spared, "order_status"), &["Cancelled"]);
        let doomed_id = id_of(&db, &doomed);

        // The fault comes just after a delivery, and with a reorg still to be found.
        receiver.gets("created", &doomed_id);
        chain.rewind(1);
        chain.mine(2);
        if round == 1 {
            crash_and_revive(&postgres, &stage);
        } else {
            drop(indexer);
            indexer = start();
        }
        receiver.gets("retracted", &doomed_id);
        // Crash recovery can lose commits, as a failover can. A kill of the indexer cannot.
        assert_eq!(indexer.log().contains("its cursors skip ahead"), round == 1);
    }

    // The last of the events come about while no process runs.
    drop(indexer);
    chain.mine_at(chain.now() + 1_300);
    let (_indexer, _mining) = (start(), chain.mine_every(Duration::from_millis(200)));
    let db = Database::connect(&postgres.url());
    db.shows(
        "select order_status::text, count(*) from conditional_order_generator group by 1 order by 1",
        &["Cancelled 3", "Completed 6"],
    );
    agrees_with_the_tables(&receiver, &db);

    let mut sequences = HashMap::new();
    for attempt in receiver.attempts() {
        let sequence = attempt.json()["data"]["sequence"].take();
        assert_eq!(sequences.entry(attempt.id().to_owned()).or_insert_with(|| sequence.clone()), &sequence);
    }
    assert_eq!(sequences.len(), receiver.events().len(), "a retry has an id of its own");
}
