//! The Postgres server: connections, locks, migrations, backups, and a private server to run.

pub mod backup;
pub(super) mod connect;
pub mod inspect;
pub mod lease;
pub(super) mod private;
mod programs;
pub mod schema;
pub mod scratch;
mod tls;
