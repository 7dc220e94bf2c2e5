//! GraphQL. async-graphql holds the schema, validates and introspects. A query itself becomes one SQL statement.
//!
//! A request goes through four stages, and each imports only those before it:
//!
//! 1. `parse` bounds and validates its text.
//! 2. `plan` decides which rows and columns it asks for, within the limits.
//! 3. `sql` writes the plan as a statement, and gives the shape of its result.
//! 4. `render` writes that result out as the answer.
//!
//! `execute` and `subscription` run the stages, and `http` and `socket` carry requests to them. `dispatch` tells each
//! subscription when a commit may concern it.

mod dispatch;
mod error;
mod execute;
mod http;
mod parse;
mod plan;
mod recent;
mod render;
mod socket;
mod sql;
mod subscription;

pub use dispatch::Dispatcher;
pub(super) use execute::ask;
pub use http::{get, is_query, post, refuse};
pub use parse::Engine;
pub use recent::Recent;
pub use subscription::Fetches;
