//! Times a backfill, three common queries, the indexing of a fill, and the computation of UIDs.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use cow_indexer::devnet::{Chain, Twap, account};
use futures_util::future::join_all;
use reqwest::{Client, RequestBuilder};

use crate::{
    Scale,
    harness::{Database, block_on, rows},
    scene::{PARTS, Scene, make_history, uncached_body},
    times::Times,
};

const CLIENTS: usize = 16;

struct Size {
    owners: usize,
    uids: u32,
    long_twap: u32,
    fills: u32,
    load_time: Duration,
}

pub fn run(scale: Scale) {
    let size = scale.pick(
        Size { owners: 400, uids: 500_000, long_twap: 100_000, fills: 41, load_time: Duration::from_secs(5) },
        Size { owners: 4, uids: 100, long_twap: 50, fills: 1, load_time: Duration::from_millis(200) },
    );
    let scene = Scene::new();
    let twaps = make_history(&scene.chain, size.owners);

    let started = Instant::now();
    let indexer = scene.launch().ready();
    let (seconds, db) = (started.elapsed().as_secs_f64(), &scene.db);
    let parts = db.number("select count(*) from discrete_order");
    assert_eq!(parts, twaps.len() as u64 * u64::from(PARTS));
    println!("{:<22}{seconds:>10.2} s for {} TWAPs with {parts} parts", "backfill", twaps.len());

    let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let base = format!("http://127.0.0.1:{}", indexer.port);
    let graphql = |query: String| client.post(format!("{base}/graphql")).json(&uncached_body(&query));
    let owners = db.rows("select distinct owner from conditional_order_generator");
    load("an owner's TWAP list", &size, &owners, |owner| {
        graphql(format!(
            "{{ programmaticOrders(where: {{ chainId: 100, orderType: TWAP, resolvedOwner: \"{owner}\" }},
                                   orderBy: \"eventId\", orderDirection: \"desc\", limit: 100)
                {{ totalCount items {{ eventId status decodedParams additionalData creationDate partOrdersCount }} }} }}"
        ))
    });
    load("a TWAP's parts", &size, &db.rows("select event_id from conditional_order_generator"), |id| {
        graphql(format!(
            "{{ partOrders(where: {{ chainId: 100, conditionalOrderGeneratorId: \"{id}\" }}, orderBy: \"sortKey\", limit: 10)
                {{ totalCount items {{ orderUid status validTo executedSellAmount executedBuyAmount executedFee }} }} }}"
        ))
    });
    load("REST by-owner", &size, &owners, |owner| client.get(format!("{base}/api/orders/by-owner/{owner}")));
    fills(&scene.chain, db, &size);
    indexer.stop();

    let started = Instant::now();
    (0..size.uids).for_each(|index| drop(black_box(twaps[0].part(index))));
    println!("{:<22}{:>10.0} a second", "UIDs computed", f64::from(size.uids) / started.elapsed().as_secs_f64());
}

/// Measures the time from mining a fill until its TWAP's totals show it. A short and a long TWAP take turns, to show
/// whether the time depends on the number of parts.
fn fills(chain: &Chain, db: &Database, size: &Size) {
    let mut times = [2, size.long_twap].map(|parts| (parts, Vec::new()));
    let long = chain.create(account("whale"), Twap::new(size.long_twap, 600));
    db.shows(&rows::generator(&long, "all_candidates_known"), &["t"]);
    for round in 0..size.fills {
        chain.mine_at(long.part(round).opens_at);
        let short = chain.create(account("minnow"), Twap::new(2, 600));
        for ((_, times), (twap, index)) in times.iter_mut().zip([(&short, 0), (&long, round)]) {
            db.reaches(chain);
            let (sold, started) = (rows::generator(twap, "additional_data->>'executedSellAmount'"), Instant::now());
            chain.fill(&twap.part(index));
            while db.number(&sold) < 1_000 * u64::from(index + 1) {}
            times.push(started.elapsed());
        }
    }
    for (parts, times) in times {
        println!("{:<22}{:>10.1?} until it shows", format!("a fill of {parts} parts"), Times::of(times).median);
    }
}

/// Has `CLIENTS` clients send requests for random keys without a pause, and prints the rate and the p99 latency.
fn load(name: &str, size: &Size, keys: &[String], request: impl Fn(&str) -> RequestBuilder) {
    let started = Instant::now();
    let client = async |_| {
        let mut latencies = Vec::new();
        while started.elapsed() < size.load_time {
            let sent = Instant::now();
            let response = request(&keys[fastrand::usize(..keys.len())]).send().await.unwrap();
            let body = response.error_for_status().unwrap().text().await.unwrap();
            assert!(body.contains("executedSellAmount"), "{name}: {body}");
            latencies.push(sent.elapsed());
        }
        latencies
    };
    let mut latencies = block_on(join_all((0..CLIENTS).map(client))).concat();
    latencies.sort();
    let rate = latencies.len() as f64 / started.elapsed().as_secs_f64();
    println!("{name:<22}{rate:>10.0} a second, p99 {:.1?}", latencies[latencies.len() * 99 / 100]);
}
