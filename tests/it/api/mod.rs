//! The HTTP API, as clients see it.

pub mod client;
mod dashboard;
mod graphql;
mod http;
mod limits;
mod manual;
mod paging;
mod rest;
mod schema;
pub mod socket;
mod sql;
mod startup;
mod subscriptions;
mod world;
