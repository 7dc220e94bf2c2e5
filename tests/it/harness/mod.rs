//! Sets the scene for a test: a devnet, an empty database, and the binary to run against them.
//!
//! Everything here blocks, so that a test reads as a script.

mod database;
mod indexer;
pub mod rows;
mod snapshot;
pub mod tamper;

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use cow_indexer::devnet::{Chain, Devnet, Network};
pub use database::Database;
pub use indexer::{ADMIN_TOKEN, Finished, Indexer, Launch, free_port};
pub use snapshot::same_rows;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

/// Long enough for a busy machine. Only a failing test waits it out.
const DEADLINE: Duration = Duration::from_secs(60);

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());
    RUNTIME.block_on(work)
}

/// Tries until it gets a value. At the deadline, the last complaint is the test's failure.
#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(complaint) => assert!(started.elapsed() < DEADLINE, "still after {DEADLINE:?}: {complaint}"),
        }
        thread::sleep((started.elapsed() / 10).clamp(Duration::from_millis(15), Duration::from_millis(250)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(|| holds().then_some(()).ok_or_else(|| format!("waiting until {what}")));
}

/// Under root, Postgres runs as another user, who must be able to enter its folder.
pub fn open_folder() -> TempDir {
    let folder = TempDir::with_prefix("cow-indexer-test-").unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    folder
}

pub struct Stage {
    pub devnet: Devnet,
    pub gnosis: Chain,
    /// Indexed only after `configure` has named it.
    pub mainnet: Chain,
    pub db: Database,
    pub folder: TempDir,
}

impl Stage {
    /// The chains' clocks start at the wall's, so no order is old enough to be trusted.
    pub fn new() -> Self {
        Self::starting_ago(0)
    }

    pub fn starting_ago(seconds: u64) -> Self {
        let devnet = Devnet::start(seconds).unwrap();
        let (gnosis, mainnet) = (devnet.chain(Network::Gnosis), devnet.chain(Network::Mainnet));
        let stage = Self { devnet, gnosis, mainnet, db: Database::create(), folder: open_folder() };
        stage.configure(&[Network::Gnosis], "");
        stage
    }

    /// Writes the config file, with `more` after the last chain's table.
    pub fn configure(&self, networks: &[Network], more: &str) {
        fs::write(self.config_file(), self.devnet.config_toml(networks) + more).unwrap();
    }

    /// Takes the sockets out of the config file, so that every header comes from a call that a test can tamper with.
    pub fn forget_sockets(&self) {
        let config = fs::read_to_string(self.config_file()).unwrap();
        let kept = Vec::from_iter(config.lines().filter(|line| !line.starts_with("ws_rpc_url")));
        fs::write(self.config_file(), kept.join("\n")).unwrap();
    }

    pub fn config_file(&self) -> PathBuf {
        self.folder.path().join("indexer.toml")
    }

    /// The binary with this stage's config file and database, not started yet.
    pub fn launch(&self) -> Launch {
        Launch::new(self.folder.path()).config(&self.config_file()).env("DATABASE_URL", &self.db.url)
    }

    /// The same, with Gnosis's second endpoint to fall back on.
    pub fn launch_with_two_endpoints(&self) -> Launch {
        self.launch().env("GNOSIS_RPC_URL", &format!("{},{}", self.gnosis.rpc_url(0), self.gnosis.rpc_url(1)))
    }

    /// An indexer that has finished with the history.
    pub fn index(&self) -> Indexer {
        self.launch().ready()
    }

    /// Waits until the indexer has stored Gnosis's newest block.
    #[track_caller]
    pub fn caught_up(&self) {
        self.db.reaches(&self.gnosis);
    }
}
