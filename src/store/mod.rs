//! Postgres: visible SQL, a module for each subject.

mod binary;
pub mod cache;
pub mod chain;
mod connect;
mod db;
pub mod faults;
pub mod feed;
pub mod inspect;
pub mod labels;
pub mod lease;
mod param;
pub mod parts;
mod private;
mod records;
pub mod schema;
pub mod scratch;
pub mod status;
pub mod stored;
pub mod timeline;
mod tls;
pub mod webhooks;
pub mod work;
pub mod write;

pub use connect::{Database, Role, TooFewConnections};
pub use db::{Db, DbError, Sql};
pub use param::Param;
pub use private::PrivatePostgres;
