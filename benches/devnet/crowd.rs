//! Measures what a block costs before and after a flood of worthless orders, and how soon a new order's obstacle shows.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    thread,
    time::Duration,
};

use cow_indexer::devnet::{Chain, Twap, account};

use crate::{Scale, scene::Scene, usage};

const BLOCK_TIME: Duration = Duration::from_secs(1);
const TWAPS_PER_OWNER: u64 = 10;
/// The least that a valid TWAP of the devnet can sell, since its limit is half of this.
const DUST_AMOUNT: u128 = 2;
const YEAR: u32 = 365 * 86_400;

pub fn run(scale: Scale) {
    let (ordinary, dust, blocks) = scale.pick((500, 50_000, 60), (10, 20, 1));
    let (scene, calls) = (Scene::new(), Arc::new(AtomicU32::new(0)));
    let (chain, db, counted) = (&scene.chain, &scene.db, calls.clone());
    chain.tamper_with_rpc(0, move |_, _| _ = counted.fetch_add(1, Ordering::Relaxed));
    let _indexer = scene.launch().ready();
    let _miner = chain.mine_every(BLOCK_TIME);

    for (numbers, part_amount) in [(0..ordinary, 10_u128.pow(18)), (ordinary..ordinary + dust, DUST_AMOUNT)] {
        let total = numbers.end;
        create_twaps(chain, numbers, part_amount);
        let created_in = chain.head();
        let checked =
            "select count(*) from conditional_order_generator where state <> 'invalid' and not state_is_estimate";
        while db.number(checked) < total {
            thread::sleep(BLOCK_TIME);
        }
        println!("{total} TWAPs: all have had a first check after {} blocks", chain.head() - created_in);
        // New orders are checked and asked about more often at first, which is not part of the steady cost.
        thread::sleep(BLOCK_TIME * blocks * if part_amount == DUST_AMOUNT { 5 } else { 1 });

        let (calls_before, cpu_before) = (calls.load(Ordering::Relaxed), usage::cpu_times(&scene));
        thread::sleep(BLOCK_TIME * blocks);
        let (calls, cpu) = (calls.load(Ordering::Relaxed) - calls_before, usage::cpu_times(&scene));
        let [indexer, postgres] = [0, 1].map(|process| cpu[process].saturating_sub(cpu_before[process]) / blocks);
        println!(
            "  a block then takes {:.1} calls, {indexer:.0?} in the indexer and {postgres:.0?} in Postgres",
            f64::from(calls) / f64::from(blocks)
        );
        println!("  a new order's obstacle shows {} blocks after its creation", blocks_until_obstacle(&scene, total));
    }
    println!("{} MB at most", usage::peak_memory_of_indexer());
}

fn create_twaps(chain: &Chain, numbers: Range<u64>, part_amount: u128) {
    for batch in Vec::from_iter(numbers).chunks(1_000) {
        chain.in_one_block(|| {
            for number in batch {
                let owner = account(&(number / TWAPS_PER_OWNER).to_string());
                chain.create(owner, Twap { part_amount, ..Twap::new(2, YEAR) });
            }
        });
    }
}

fn blocks_until_obstacle(Scene { chain, db, .. }: &Scene, name: u64) -> u64 {
    let owner = account(&format!("empty wallet {name}"));
    chain.set_balance(owner, 0);
    let (twap, created_in) = (chain.create(owner, Twap::new(2, YEAR)), chain.head());
    db.shows(&format!("select state from conditional_order_generator where hash = '{}'", twap.hash), &["blocked"]);
    chain.head() - created_in
}
