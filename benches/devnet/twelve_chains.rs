//! Measures the cost of indexing all twelve chains at their real heights and block times, first in the backfill and
//! then at the head.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant, SystemTime},
};

use cow_indexer::{
    PrivatePostgres,
    devnet::{Chain, Devnet, Network, Program, Provider, Ticker, Twap, account},
};
use serde_json::Value;

use crate::{
    Scale,
    harness::{Database, Indexer, Launch, open_folder},
    usage,
};

/// Each chain's height at the end of 2026, estimated from its block time.
const HEIGHTS: [(Network, u64); 12] = [
    (Network::Mainnet, 26_700_000),
    (Network::Gnosis, 50_000_000),
    (Network::Arbitrum, 540_000_000),
    (Network::Base, 56_000_000),
    (Network::Bnb, 140_000_000),
    (Network::Polygon, 97_000_000),
    (Network::Avalanche, 104_000_000),
    (Network::Linea, 44_000_000),
    (Network::Plasma, 43_000_000),
    (Network::Ink, 64_000_000),
    (Network::Robinhood, 153_000_000),
    (Network::Sepolia, 12_000_000),
];
const YEAR: u32 = 365 * 86_400;
const GENERATORS_PER_OWNER: u64 = 5;
const TIMEOUT: Duration = Duration::from_secs(1_800);

/// The number of RPC calls, by method.
type Calls = Arc<Mutex<BTreeMap<String, u64>>>;

struct Followed {
    name: &'static str,
    chain: Chain,
    height: u64,
    block_time: Duration,
    /// The block of ComposableCoW's deployment.
    first_block: u64,
}

pub fn run(scale: Scale) {
    // Final blocks are read again every five minutes, so a shorter watch would count all of that or none.
    let (generators, max_range, watch_for) = scale.pick((500, 10_000, 300), (5, 5_000_000, 1));
    let (devnet, folder) = (Devnet::start(20 * u64::from(YEAR)).unwrap(), open_folder());
    let postgres = PrivatePostgres::open(folder.path()).unwrap();
    let registry: toml::Table = include_str!("../../config/chains.toml").parse().unwrap();
    let calls = Calls::default();
    let chains = Arc::new(HEIGHTS.map(|(network, height)| {
        let (chain, facts) = (devnet.chain(network), &registry["chains"][network.name()]);
        let counted = calls.clone();
        chain.set_provider(0, Provider { max_range: Some(max_range), ..Provider::default() });
        chain.tamper_with_rpc(0, move |call, _| {
            *counted.lock().unwrap().entry(call["method"].as_str().unwrap().into()).or_default() += 1;
        });
        let block_time = Duration::from_secs_f64(facts["block_time_seconds"].as_float().unwrap());
        let first_block = facts["composable_cow_from"].as_integer().unwrap().cast_unsigned();
        Followed { name: network.name(), chain, height, block_time, first_block }
    }));
    let now = SystemTime::now();
    chains.iter().for_each(|followed| followed.make_history(generators, now));
    let mined = chains.clone();
    let _miner = Ticker::start(Duration::from_millis(100), move || mined.iter().for_each(|it| it.keep_up(now)));

    let launch = |with_sockets: bool| {
        let launch = Launch::new(folder.path()).env("DATABASE_URL", &postgres.url());
        chains.iter().fold(launch.env("ORDERBOOK_API_URL", &devnet.orderbook_url()), |launch, it| {
            let (name, socket) = (it.name.to_uppercase(), if with_sockets { it.chain.socket_url() } else { "".into() });
            launch.env(&format!("{name}_RPC_URL"), &it.chain.rpc_url(0)).env(&format!("{name}_WS_RPC_URL"), &socket)
        })
    };
    let take_calls = || std::mem::take(&mut *calls.lock().unwrap());

    let indexer = launch(false).start();
    let ready_after = time_until_live(&indexer);
    let (ranges, backfill) =
        (chains.iter().map(|it| it.blocks_to_scan().div_ceil(max_range)).sum::<u64>(), take_calls());
    let per_range = backfill["eth_getLogs"] as f64 / ranges as f64;
    println!(
        "backfill: {ranges} ranges, {per_range:.2} log requests for each, {} MB at most",
        usage::peak_memory_of_indexer()
    );
    println!("  calls {backfill:?}");
    for followed in chains.iter() {
        let millions = followed.blocks_to_scan() / 1_000_000;
        println!("  {:<10}{millions:>4} million blocks, ready after {:.0?}", followed.name, ready_after[followed.name]);
    }
    let active = "select count(*) from conditional_order_generator where order_status = 'Active'";
    assert_eq!(Database::connect(&postgres.url()).number(active), 12 * generators);

    let measure_at_head = |indexer: Indexer, manner: &str| {
        time_until_live(&indexer);
        // Wait before counting. After a start, the indexer checks every generator and reads the backfill's last blocks
        // again, and those calls are not part of the steady cost.
        thread::sleep(Duration::from_secs(watch_for / 10));
        take_calls();
        thread::sleep(Duration::from_secs(watch_for));
        let calls = take_calls();
        println!("tip, {manner}: {} calls a minute, {calls:?}", calls.values().sum::<u64>() * 60 / watch_for);
        indexer.stop();
    };
    measure_at_head(indexer, "polling");
    measure_at_head(launch(true).start(), "with sockets");
}

impl Followed {
    fn blocks_to_scan(&self) -> u64 {
        self.height - self.first_block
    }

    /// Creates generators that are still active, spread evenly over the chain's history. One in five is a stop-loss,
    /// and the rest are TWAPs.
    fn make_history(&self, generators: u64, now: SystemTime) {
        let time_of = |block: u64| unix_time(now - self.block_time.mul_f64((self.height - block) as f64));
        for number in 0..generators {
            let block = self.first_block + self.blocks_to_scan() * number / generators;
            self.chain.skip_to(block, time_of(block));
            let owner = account(&(number / GENERATORS_PER_OWNER).to_string());
            if number % 5 == 0 {
                self.chain.create(owner, Program::StopLoss(unix_time(now) + YEAR));
            } else {
                let twap = self.chain.create(owner, Twap::new(10, YEAR));
                self.chain.post(&twap.part((unix_time(now) - twap.created_at) / YEAR));
            }
        }
        self.chain.skip_to(self.height, unix_time(now));
    }

    /// Advances the chain to the height that it should have now, given that block `self.height` was mined at `since`.
    fn keep_up(&self, since: SystemTime) {
        let height = self.height + since.elapsed().unwrap().div_duration_f64(self.block_time) as u64;
        if height > self.chain.head() {
            self.chain.skip_to(height, unix_time(SystemTime::now()));
        }
    }
}

fn unix_time(time: SystemTime) -> u32 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs() as u32
}

/// Waits until `/api/chains` reports every chain as `live`, and returns how long each one took.
fn time_until_live(indexer: &Indexer) -> BTreeMap<String, Duration> {
    let (started, mut times) = (Instant::now(), BTreeMap::new());
    while times.len() < HEIGHTS.len() {
        let chains: Vec<Value> = serde_json::from_str(&indexer.get("/api/chains").1).unwrap_or_default();
        assert!(started.elapsed() < TIMEOUT, "not every chain became live: {chains:?}");
        for chain in chains.iter().filter(|chain| chain["health"] == "live") {
            times.entry(chain["name"].as_str().unwrap().into()).or_insert(started.elapsed());
        }
        thread::sleep(Duration::from_secs(1));
    }
    times
}
