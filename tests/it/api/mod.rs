//! The HTTP API, as clients see it.

mod browser;
pub mod client;
mod dashboard;
mod graphql;
mod http;
mod limits;
mod lookup;
mod manual;
mod paging;
mod preflight;
mod public;
mod rest;
mod schema;
mod sentences;
pub mod socket;
mod sql;
mod startup;
mod statement;
mod subscriptions;
mod tokens;
mod wallets;
mod world;
