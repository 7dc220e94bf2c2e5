#![allow(dead_code, unused_imports)]
mod actors;
mod config;
pub mod devnet;
mod domain;
mod metrics;
mod net;
mod orderbook;
mod rpc;
mod store;
pub use store::PrivatePostgres;
