//! Postgres: visible SQL, a module for each subject.

mod binary;
pub mod cache;
pub mod chain;
pub mod commit;
pub mod cursors;
mod db;
pub mod events;
pub mod faults;
pub mod feed;
mod param;
mod postgres;
pub mod postings;
pub mod preflight;
pub mod read;
pub mod trade_scans;
pub mod webhooks;
pub mod work;

pub use db::{Db, DbError, Sql};
pub use param::Param;
pub use postgres::{
    backup,
    connect::{Database, Role, TooFewConnections},
    inspect, lease,
    private::PrivatePostgres,
    schema, scratch,
};
