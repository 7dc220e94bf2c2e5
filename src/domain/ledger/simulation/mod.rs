//! The ledger over a store in memory, fed seeded histories and judged by a model that shares none of its rules.
//!
//! `LEDGER_SEEDS=1..10000` runs those seeds, both ends included, and `LEDGER_SEEDS=17` one.

mod actors;
mod funding;
mod model;
mod replay;
mod store;
mod world;

use std::panic::catch_unwind;

use actors::Indexer;
use world::World;

const STEPS: usize = 45;

fn simulate(seed: u64) -> Indexer {
    let mut world = World::new(seed);
    (0..world.random.usize(..STEPS)).for_each(|_| world.step());
    let mut indexer = Indexer::start(seed, &world);
    for _ in 0..STEPS {
        if world.random.u8(..14) == 0 {
            world.reorg();
            indexer.unwind(&world);
        }
        world.step();
        indexer.follow(&world);
    }
    indexer.catch_up(&mut world);
    model::judge(&world, &indexer);
    replay::judge(&indexer.store);
    indexer
}

#[test]
fn shuffled_repeated_and_unwound_facts_give_the_rows_of_the_model() {
    let seeds = std::env::var("LEDGER_SEEDS").unwrap_or_else(|_| "1..200".into());
    let (first, last) = seeds.split_once("..").unwrap_or((&seeds, &seeds));
    let seed = |text: &str| text.parse::<u64>().expect("LEDGER_SEEDS is a seed, or a range such as 1..200");
    let failed: Vec<_> =
        (seed(first)..=seed(last)).filter(|seed| catch_unwind(|| drop(simulate(*seed))).is_err()).collect();
    assert!(failed.is_empty(), "{} seeds failed: {failed:?}", failed.len());
}

/// An invalidation after or against the orderbook's word, a return that a reorg takes back, and a restart in step with
/// the start before it.
#[test]
fn rare_histories_give_the_rows_of_the_model() {
    [498, 3346, 682, 919, 3410, 784, 939, 2142].into_iter().for_each(|seed| drop(simulate(seed)));
}

#[test]
fn a_seed_always_gives_the_same_run() {
    let [first, second] = [7, 7].map(|seed| simulate(seed).store);
    assert!(first.log.len() > 10 && first.log == second.log && first.rows.parts == second.rows.parts);
}
