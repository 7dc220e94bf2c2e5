//! Whatever happens on the way, the rows end up as those of a clean cold index.
//!
//! `SIMULATION_SEEDS=1..200` runs those seeds, both ends included. `SIMULATION_SEEDS=17` runs one.

use std::{ops::RangeInclusive, panic::catch_unwind, sync::Mutex, thread, time::Duration};

use cow_indexer::devnet::Provider;

use crate::{
    activity::history,
    harness::{Database, Stage, same_rows, wait_until},
    supervision::CHILDREN,
};

const STEPS: usize = 70;
const SEEDS_AT_ONCE: usize = 4;

fn seeds() -> RangeInclusive<u64> {
    let text = std::env::var("SIMULATION_SEEDS").unwrap_or_else(|_| "1..4".into());
    let (first, last) = text.split_once("..").unwrap_or((&text, &text));
    let seed = |text: &str| text.parse().expect("SIMULATION_SEEDS is a seed, or a range such as 1..200");
    seed(first)..=seed(last)
}

#[test]
fn random_activity_reorgs_faults_and_restarts_leave_the_rows_of_a_cold_index() {
    for_each_seed(simulate);
}

/// Runs a few seeds at a time, and names those that fail.
pub fn for_each_seed(simulate: fn(u64)) {
    let (left, failed) = (Mutex::new(seeds()), Mutex::new(Vec::new()));
    let next = || left.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..SEEDS_AT_ONCE {
            scope.spawn(|| {
                while let Some(seed) = next() {
                    let passed = catch_unwind(|| simulate(seed)).is_ok();
                    eprintln!("seed {seed} {}", if passed { "passed" } else { "FAILED" });
                    failed.lock().unwrap().extend((!passed).then_some(seed));
                }
            });
        }
    });
    let failed = failed.into_inner().unwrap();
    assert!(failed.is_empty(), "seeds {failed:?} failed: run one again with SIMULATION_SEEDS={}", failed[0]);
}

fn simulate(seed: u64) {
    let stage = Stage::new();
    let chain = &stage.gnosis;
    let mut activity = history(chain, seed, 15);
    let start = || stage.launch_with_two_endpoints().start();
    let mut indexer = start();

    for _ in 0..STEPS {
        activity.step();
        let random = &mut activity.random;
        // The pause lets the indexer see some states and miss others.
        thread::sleep(Duration::from_millis(random.u64(..50)));
        match random.u8(..60) {
            0..=4 => activity.reorg(),
            5..=7 => chain.set_provider(0, faulty_provider(random, chain.head())),
            8..=10 => chain.set_provider(0, Provider::default()),
            11..=13 => chain.set_orderbook_down(random.u8(..3) == 0),
            14 => {
                drop(indexer);
                (0..random.u8(..8)).for_each(|_| activity.step());
                if activity.random.bool() {
                    activity.reorg();
                }
                indexer = start();
            }
            15 => drop(indexer.admin("chains/gnosis/restart")),
            16 => {
                drop(indexer.admin(&format!(
                    "drill?kind=panic&chain=gnosis&actor={}",
                    CHILDREN[random.usize(..CHILDREN.len())]
                )))
            }
            17 => drop(indexer.admin(&format!("drill?kind=panic&actor={}", ["DbWriter", "Cache"][random.usize(..2)]))),
            18 => drop(stage.db.rows(
                "select pg_terminate_backend(pid) from pg_stat_activity
                 where datname = current_database() and pid <> pg_backend_pid()",
            )),
            19..=24 => {
                chain.set_provider(0, Provider::default());
                stage.caught_up();
            }
            _ => {}
        }
    }

    chain.set_provider(0, Provider::default());
    chain.set_orderbook_down(false);
    // A drill above may find its actor restarting. This one shows that drills are taken at all.
    wait_until("a drill is taken", || indexer.admin("drill?kind=panic&actor=Cache").0 == 200);
    activity.finish();
    stage.caught_up();
    // An obstacle can take a few blocks to show, so both indexes need blocks to come to the same state.
    let _mining = chain.mine_every(Duration::from_secs(2));
    assert!(stage.matches_a_cold_index() > 0);
    assert!(indexer.is_running());
}

fn faulty_provider(random: &mut fastrand::Rng, head: u64) -> Provider {
    match random.u8(..5) {
        0 => Provider { down: true, ..Provider::default() },
        1 => Provider { frozen_at: Some(head), ..Provider::default() },
        2 => Provider { fails_every: Some(3), ..Provider::default() },
        3 => Provider { rate_limits_every: Some(5), ..Provider::default() },
        _ => Provider { max_range: Some(3), no_batches: true, no_log_timestamps: true, ..Provider::default() },
    }
}

#[test]
fn the_same_facts_in_another_order_or_repeated_give_the_same_rows() {
    for seed in [101, 102] {
        let stage = Stage::new();
        let mut activity = history(&stage.gnosis, seed, 120);
        // Far from the head, blocks are read as history: in slices, side by side, each stream at its own pace.
        stage.gnosis.mine(300);
        let _in_one_piece = stage.index();

        let sliced = Database::create();
        let range = activity.random.u32(3..20).to_string();
        let launch = || stage.launch().env("DATABASE_URL", &sliced.url).env("ETH_GET_LOGS_BLOCK_RANGE_100", &range);
        stage.gnosis.set_provider(0, Provider { fails_every: Some(17), ..Provider::default() });
        let first_reading = launch().ready();
        let rows = same_rows(&stage.db, &sliced);
        assert!(rows > 100, "seed {seed} made only {rows} rows");

        // With its progress forgotten, it stores every fact a second time.
        first_reading.stop();
        sliced.rows("update coverage set blocks = '{}'");
        stage.gnosis.set_provider(0, Provider::default());
        let _second_reading = launch().ready();
        assert_eq!(same_rows(&stage.db, &sliced), rows, "seed {seed}");
    }
}
