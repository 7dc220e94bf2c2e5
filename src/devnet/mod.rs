//! The devnet: simulated chains and an orderbook, served over real HTTP on the loopback address.
//!
//! The demo, the tests and the benchmarks all index the devnet. They control it through [`Chain`], and the code that
//! does so is called the *script*. The devnet is not a full node: it implements only the contracts and RPC methods that
//! the indexer uses.

mod blocks;
mod book;
mod chain;
mod creation;
mod demo;
mod journal;
mod ledger;
mod node;
mod posts;
mod program;
mod server;
mod ticker;
mod wallets;

use alloy::primitives::{Address, keccak256};
pub use book::{BookRequest, Entry, Quote};
pub use chain::{Chain, ProofLayout};
pub(crate) use demo::Demo;
pub use ledger::PollAnswer;
pub use node::Provider;
pub use posts::Post;
pub use program::{Generator, Order, Program, Start, TWAP_HANDLER, Twap, UNKNOWN_HANDLER};
use server::Server;
use strum::VariantArray;
pub use ticker::Ticker;
pub use wallets::{FundingSchedule, Reply, SafeSetup};

use crate::domain::ids::ChainId;

/// The API key in every RPC URL. It lets tests check that the indexer never reveals a key.
pub const RPC_KEY: &str = "devnet-key-5f1c9a7e3b";
/// Blocks this far below the head are final.
pub const FINALITY_BLOCKS: u64 = 16;

/// A chain that the devnet can simulate. The discriminant is the chain id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Network {
    Mainnet = 1,
    Gnosis = 100,
    Arbitrum = 42_161,
    Base = 8_453,
    Bnb = 56,
    Polygon = 137,
    Avalanche = 43_114,
    Linea = 59_144,
    Plasma = 9_745,
    Ink = 57_073,
    Robinhood = 4_663,
    Sepolia = 11_155_111,
}

impl Network {
    /// The chain's name in the indexer's settings.
    pub fn name(self) -> &'static str {
        self.into()
    }

    fn id(self) -> ChainId {
        ChainId(self as u32)
    }

    fn orderbook_path(self) -> &'static str {
        match self {
            Self::Gnosis => "xdai",
            Self::Arbitrum => "arbitrum_one",
            _ => self.name(),
        }
    }
}

/// Derives an address from a name such as "alice". The same name always gives the same address.
pub fn account(name: &str) -> Address {
    Address::from_word(keccak256(name))
}

/// A chain and an orderbook for every [`Network`]. The HTTP server stops when this value is dropped.
pub struct Devnet {
    chains: Vec<Chain>,
    server: Server,
}

impl Devnet {
    /// Starts the server. Each chain's clock begins `seconds_ago` in the past, which leaves room for a history. It
    /// advances only when a block is mined.
    pub fn start(seconds_ago: u64) -> anyhow::Result<Self> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        let (address, genesis) = (listener.local_addr()?, crate::clock::now().0 - seconds_ago);
        let chains = Vec::from_iter(Network::VARIANTS.iter().map(|network| Chain::new(*network, address, genesis)));
        Ok(Self { server: Server::start(listener, chains.clone())?, chains })
    }

    /// Returns the handle that controls one chain and its orderbook.
    pub fn chain(&self, network: Network) -> Chain {
        self.chains.iter().find(|chain| chain.network == network).expect("every network has a chain").clone()
    }

    /// The value for `ORDERBOOK_API_URL`.
    pub fn orderbook_url(&self) -> String {
        format!("http://{}/book", self.server.address)
    }

    /// Returns a complete config file that makes the indexer follow these chains.
    pub fn config_toml(&self, networks: &[Network]) -> String {
        // The script sets a chain's clock, which can be far behind the real time. Allow a huge lag, so that the indexer
        // still becomes ready.
        let mut toml =
            format!("orderbook_api_url = \"{}\"\nreadiness_max_lag_seconds = 100000000\n", self.orderbook_url());
        for network in networks {
            let chain = self.chain(*network);
            toml += &format!(
                "\n[chains.{}]\nrpc_url = \"{}\"\nws_rpc_url = \"{}\"\ncomposable_cow_from = 1\nsheds_from = 1\n\
                 flash_loans_from = 1\nblock_time_seconds = 1.0\nfinality_blocks = {FINALITY_BLOCKS}\n\
                 reorg_window_seconds = 300\n",
                network.name(),
                chain.rpc_url(0),
                chain.socket_url(),
            );
        }
        toml
    }
}
