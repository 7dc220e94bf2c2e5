//! The setup that the benchmarks share: a devnet, a private Postgres and some helpers.

use std::{
    fs,
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering},
};

use cow_indexer::{
    PrivatePostgres,
    devnet::{Chain, Devnet, Generator, Network, Twap, account},
};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Database, Indexer, Launch, block_on, open_folder};

pub const TWAPS_PER_OWNER: usize = 5;
pub const PARTS: u32 = 10;

pub struct Scene {
    pub chain: Chain,
    pub db: Database,
    /// We start our own Postgres, because the tests' server skips fsync and would make the figures look too good.
    _postgres: PrivatePostgres,
    _devnet: Devnet,
    folder: TempDir,
}

impl Scene {
    pub fn new() -> Self {
        let (devnet, folder) = (Devnet::start(30 * 86_400).unwrap(), open_folder());
        fs::write(folder.path().join("indexer.toml"), devnet.config_toml(&[Network::Gnosis])).unwrap();
        let postgres = PrivatePostgres::open(folder.path()).unwrap();
        let (chain, db) = (devnet.chain(Network::Gnosis), Database::connect(&postgres.url()));
        Self { chain, db, _postgres: postgres, _devnet: devnet, folder }
    }

    pub fn launch(&self) -> Launch {
        let launch = Launch::new(self.folder.path()).config(&self.folder.path().join("indexer.toml"));
        launch.env("DATABASE_URL", &self.db.url).env("GNOSIS_WS_RPC_URL", &self.chain.socket_url())
    }

    pub fn postgres_file(&self, name: &str) -> PathBuf {
        self.folder.path().join("postgres").join(name)
    }
}

/// Creates `TWAPS_PER_OWNER` finished TWAPs for each owner. Seven of each TWAP's ten parts are filled, and the other
/// three are posted and expire.
pub fn make_history(chain: &Chain, owners: usize) -> Vec<Generator> {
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

/// Builds the body of a GraphQL request. An unused variable makes each body different, so that the server cannot
/// respond from its cache.
pub fn uncached_body(query: &str) -> Value {
    static ASKED: AtomicU64 = AtomicU64::new(0);
    json!({ "query": query, "variables": { "unused": ASKED.fetch_add(1, Ordering::Relaxed) } })
}

/// Sends a GraphQL query that bypasses the server's cache. Returns the response's body, as an `Err` if the query
/// failed.
pub fn query_uncached(api: &Indexer, query: &str) -> Result<String, String> {
    let request =
        api.request(Method::POST, "/graphql").header("accept-encoding", "identity").json(&uncached_body(query));
    let answer = block_on(async { request.send().await?.text().await }).map_err(|error| error.to_string())?;
    if answer.starts_with("{\"data\":{") && !answer.contains("\"errors\":") { Ok(answer) } else { Err(answer) }
}
