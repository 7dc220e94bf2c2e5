//! Indexes CoW Protocol's programmatic orders into Postgres, and serves them over GraphQL, REST and SQL.
//!
//! The product is the `cow-indexer` binary. The library exposes only what that binary, the tests and the
//! benchmarks need.

mod actors;
mod api;
mod cli;
mod clock;
mod config;
pub mod devnet;
mod domain;
mod metrics;
mod net;
mod orderbook;
mod rpc;
mod store;
mod webhook;

pub use cli::main;
pub use store::PrivatePostgres;

const VERSION: &str = env!("CARGO_PKG_VERSION");
