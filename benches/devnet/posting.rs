//! Measures the backup poster when many parts open in one block and the orderbook has a rate limit.

use std::{
    thread,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use cow_indexer::devnet::{Start, Twap, account};

use crate::{
    Scale,
    scene::{Scene, TWAPS_PER_OWNER},
    usage,
};

const GNOSIS_BLOCK_TIME: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(600);

pub fn run(scale: Scale) {
    // The public orderbook allows 5 requests a second.
    let (parts, requests_a_minute) = scale.pick((1_000, 300), (20, 1_200));
    let scene = Scene::new();
    let chain = &scene.chain;
    // The poster does not post while a chain lags behind the real time, so move the chain's clock an hour ahead.
    chain.mine_at(SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as u32 + 3_600);
    let launch = scene.launch().env("POST_ORDERS", "backup").env("POSTING_DELAY_SECONDS", "0");
    let indexer = launch.env("ORDERBOOK_RATE_LIMIT", &requests_a_minute.to_string()).ready();

    let (opens_at, mut random) = (chain.now() + 600, fastrand::Rng::with_seed(1));
    chain.in_one_block(|| {
        for number in 0..parts {
            let twap = Twap { start: Start::At(opens_at), span: random.u32(600..3_600), ..Twap::new(2, 3_600) };
            chain.create(account(&(number / TWAPS_PER_OWNER).to_string()), twap);
        }
    });
    scene.db.shows("select count(*) from part", &[&(2 * parts).to_string()]);
    chain.take_orderbook_requests();

    let (started, mut posts) = (Instant::now(), Vec::new());
    chain.mine_at(opens_at);
    let _mining = chain.mine_every(GNOSIS_BLOCK_TIME);
    while posts.len() < parts {
        assert!(started.elapsed() < TIMEOUT, "only {} were posted", posts.len());
        thread::sleep(Duration::from_millis(20));
        posts.extend(chain.take_posts());
    }
    let (first, took) = (posts[0].at - started, posts[parts - 1].at - started);
    let others = chain.take_orderbook_requests().len();
    assert!(posts.iter().all(|post| post.status == 201), "a part was refused, or posted twice");

    let allowed = f64::from(requests_a_minute) / 60.0 * took.as_secs_f64();
    let share = |requests: usize| 100.0 * requests as f64 / allowed;
    let overtaken = posts.windows(2).filter(|pair| pair[1].valid_to < pair[0].valid_to).count();
    println!("{parts} parts were posted in {took:.1?}, the first after {first:.1?}");
    println!(
        "of a limit of {requests_a_minute} requests a minute, posts took {:.0}% and {others} other requests {:.0}%",
        share(parts),
        share(others)
    );
    println!(
        "{overtaken} arrived after one with a later deadline, with the indexer at {} MB",
        usage::memory_of_indexer()
    );
    indexer.stop();
}
