//! GraphQL. async-graphql holds the schema, validates and introspects. A query itself becomes one SQL statement.

mod document;
mod error;
mod execute;
mod filter;
mod http;
mod page;
mod plan;
mod render;
mod schema;
mod selection;
mod socket;
mod subscription;

pub use document::Engine;
pub use http::{get, post};
