//! Measures a backfill, three common queries, a fill and UID computation, on the devnet: `cargo bench`.
//!
//! `cargo test --bench devnet` runs it at a tiny size, only to show that it works.

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../tests/it/harness/mod.rs"]
mod harness;

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use cow_indexer::{
    PrivatePostgres,
    devnet::{Chain, Devnet, Generator, Network, Twap, account},
};
use futures_util::future::join_all;
use harness::{Database, Launch, block_on, open_folder, rows};
use reqwest::{Client, RequestBuilder};
use serde_json::json;

const TWAPS_PER_OWNER: usize = 5;
const PARTS: u32 = 10;
const CLIENTS: usize = 16;

struct Size {
    owners: usize,
    uids: u32,
    long_twap: u32,
    fills: u32,
    load_time: Duration,
}

fn main() {
    let size = match std::env::args().any(|arg| arg == "--bench") {
        true => Size { owners: 400, uids: 500_000, long_twap: 100_000, fills: 41, load_time: Duration::from_secs(5) },
        false => Size { owners: 4, uids: 100, long_twap: 50, fills: 1, load_time: Duration::from_millis(200) },
    };
    let (devnet, folder) = (Devnet::start(30 * 86_400).unwrap(), open_folder());
    let twaps = make_history(&devnet.chain(Network::Gnosis), size.owners);
    let config = folder.path().join("indexer.toml");
    std::fs::write(&config, devnet.config_toml(&[Network::Gnosis])).unwrap();
    // The tests' server skips fsync, which would flatter the backfill.
    let postgres = PrivatePostgres::open(folder.path()).unwrap();

    let started = Instant::now();
    let indexer = Launch::new(folder.path()).config(&config).env("DATABASE_URL", &postgres.url());
    let indexer = indexer.env("GNOSIS_WS_RPC_URL", &devnet.chain(Network::Gnosis).socket_url()).ready();
    let (seconds, db) = (started.elapsed().as_secs_f64(), Database::connect(&postgres.url()));
    let parts = db.number("select count(*) from discrete_order");
    assert_eq!(parts, twaps.len() as u64 * u64::from(PARTS));
    println!("{:<22}{seconds:>10.2} s for {} TWAPs with {parts} parts", "backfill", twaps.len());

    let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let base = format!("http://127.0.0.1:{}", indexer.port);
    let graphql = |query: String| client.post(format!("{base}/graphql")).json(&json!({ "query": query }));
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
    fills(&devnet.chain(Network::Gnosis), &db, &size);
    indexer.stop();

    let started = Instant::now();
    (0..size.uids).for_each(|index| drop(black_box(twaps[0].part(index))));
    println!("{:<22}{:>10.0} a second", "UIDs computed", f64::from(size.uids) / started.elapsed().as_secs_f64());
}

/// TWAPs that have run their course, with seven parts in ten filled.
fn make_history(chain: &Chain, owners: usize) -> Vec<Generator> {
    let mut twaps = Vec::new();
    for owner in (0..owners).map(|number| account(&number.to_string())) {
        let own = chain.in_one_block(|| [(); TWAPS_PER_OWNER].map(|()| chain.create(owner, Twap::new(PARTS, 300))));
        for index in 0..PARTS {
            chain.mine_at(own[0].part(index).opens_at);
            let act = if index < 7 { Chain::fill } else { Chain::post };
            chain.in_one_block(|| own.iter().for_each(|twap| act(chain, &twap.part(index))));
        }
        twaps.extend(own);
    }
    chain.mine(1_000);
    twaps
}

/// The time from a fill's block to its TWAP's new totals, for a short TWAP and a long one in turn.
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
    for (parts, mut times) in times {
        times.sort();
        println!("{:<22}{:>10.1?} until it shows", format!("a fill of {parts} parts"), times[times.len() / 2]);
    }
}

/// Each client asks about a random key, again and again.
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
