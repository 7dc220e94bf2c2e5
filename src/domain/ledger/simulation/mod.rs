//! Runs the ledger over a store in memory, through seeded histories, and judges every answer by the truth.
//!
//! - `world` is the truth: a chain, an orderbook, owners, a watch-tower and solvers.
//! - `indexer` stands in for the actors, and keeps a diary of what it saw.
//! - `adapter` reads the `store` as the product's SQL would, and gives plain `rows`.
//! - `judge` works out what those rows must be, and shares no rule with the ledger.
//!
//! `LEDGER_SEEDS=1..10000` runs those seeds, both ends included, and `LEDGER_SEEDS=17` runs one. With
//! `LEDGER_TRACE=1`, a run prints each commit and what it changed.

mod adapter;
mod funding;
mod indexer;
mod judge;
mod rows;
mod store;
mod trace;
mod world;

use std::{collections::BTreeMap, panic::catch_unwind};

use indexer::Indexer;
use judge::Verdict;
use world::World;

const SEEDS: &str = "1..60";
/// The number of blocks mined after the live index starts. Up to as many again are mined before it starts.
const STEPS: usize = 50;
/// In one of this many seeds, the cold index is then given an archive node, and judged again.
const SEEDS_PER_ARCHIVE: u64 = 4;
/// The largest share of generators that the judge may exempt, in percent. Only runs with many generators check it.
const MOST_EXEMPT: usize = 2;
const ENOUGH_GENERATORS: usize = 1_000;

/// Gives the world, an index that followed it, and one that was started when it had come to rest.
fn simulate(seed: u64) -> (World, Indexer, Indexer) {
    let mut world = World::new(seed);
    (0..world.random.usize(..STEPS)).for_each(|_| world.step());
    let mut live = Indexer::start(!seed, &world);
    let mut blocks_of_downtime = 0;
    for _ in 0..STEPS {
        if world.random.u8(..16) == 0 {
            world.reorg();
        }
        world.step();
        match blocks_of_downtime {
            0 => live.follow(&world),
            1 => live.restart(&world),
            _ => {}
        }
        blocks_of_downtime = match (blocks_of_downtime, world.random.u8(..200)) {
            (0, 0..=3) => world.random.usize(2..20),
            (0, 4) => {
                // A reindex forgets block hashes and would not notice a later reorg of these blocks, so they are made
                // final first.
                world.finalise();
                live.reindex(&world);
                world.random.usize(1..4)
            }
            (blocks, _) => blocks.saturating_sub(1),
        };
    }
    if blocks_of_downtime > 0 {
        live.restart(&world);
    }

    let mut cold = Indexer::start(seed.rotate_left(32), &world);
    if world.random.bool() {
        cold.copy_cache_of(&live);
    }
    // Long enough for every order that has closed to be asked about again, and for its answer to be trusted.
    for _ in 0..3 {
        live.finish_work(&world);
        cold.finish_work(&world);
        world.idle(70);
        live.follow(&world);
        cold.follow(&world);
    }
    for indexer in [&mut live, &mut cold] {
        indexer.finish_work(&world);
        indexer.wake_those_waiting(&world);
    }
    (world, live, cold)
}

fn verdict(seed: u64) -> Verdict {
    let judged = catch_unwind(|| {
        let (world, mut live, mut cold) = simulate(seed);
        let mut verdict = judge::judge(&world, &mut live, &mut cold);
        if seed.is_multiple_of(SEEDS_PER_ARCHIVE) && verdict.faults.0.is_empty() {
            cold.find_removals(&world);
            cold.finish_work(&world);
            verdict.faults = judge::judge(&world, &mut live, &mut cold).faults;
            judge::judge_with_an_archive(&world, &cold, &mut verdict.faults);
        }
        verdict
    });
    judged.unwrap_or_else(|_| {
        let mut verdict = Verdict::default();
        verdict.faults.add("panic", "see above".into());
        verdict
    })
}

/// Fails with each kind of fault, the seeds that have it, and the first examples.
fn run(seeds: impl IntoIterator<Item = u64>) {
    let mut faults = BTreeMap::<&str, Vec<(u64, String)>>::new();
    let (mut failed, mut generators, mut exempt) = (0, 0, 0);
    for seed in seeds {
        let verdict = verdict(seed);
        (generators, exempt) = (generators + verdict.generators, exempt + verdict.exempt);
        failed += usize::from(!verdict.faults.0.is_empty());
        for (kind, example) in verdict.faults.0 {
            faults.entry(kind).or_default().push((seed, example));
        }
    }
    for (kind, examples) in &faults {
        let seeds = Vec::from_iter(examples.iter().map(|(seed, _)| seed));
        println!("{kind}: {} seeds, from {seeds:?}", examples.len());
        examples.iter().take(3).for_each(|(_, example)| println!("    {example}"));
    }
    println!("{exempt} of {generators} generators were exempt");
    assert!(failed == 0, "{failed} seeds failed");
    assert!(generators < ENOUGH_GENERATORS || exempt * 100 <= generators * MOST_EXEMPT, "too many are exempt");
}

#[test]
fn live_and_cold_indexes_tell_the_truth() {
    let seeds = std::env::var("LEDGER_SEEDS").unwrap_or_else(|_| SEEDS.into());
    let (first, last) = seeds.split_once("..").unwrap_or((&seeds, &seeds));
    let seed = |text: &str| text.parse::<u64>().expect("LEDGER_SEEDS is a seed, or a range such as 1..200");
    run(seed(first)..=seed(last));
}

/// Each of these has found a fault that the usual seeds miss. A change to the world gives them other histories.
#[test]
fn rare_histories_are_told_truly() {
    run([
        71, 73, 82, 88, 98, 107, 126, 128, 161, 179, 253, 285, 303, 326, 387, 429, 498, 2321, 3161, 3229, 3724, 3815,
        4247, 4933, 4284, 9039, 375, 1019, 1669, 2533, 2640, 2784, 2798, 3701, 4051, 5356, 5762, 5849, 6798, 6868,
        7269, 7778, 8422, 9393, 9533, 9691, 10628, 12274, 14566, 15003, 15169, 15540, 15628, 16388, 19144, 19869,
        20506, 20807, 20982, 21037, 22018, 23639, 24096, 26681, 26787, 28101, 28433, 12579, 15236, 18908, 21694, 22325,
        24450, 26637,
    ]);
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let [first, second] = [7, 7].map(|seed| simulate(seed).1.client.events);
    assert!(first.len() > 10 && first == second);
}
