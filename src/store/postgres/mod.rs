//! The server itself: connections to it, locks, migrations, and a private one to run. Nothing here knows about orders.

pub mod backup;
pub(super) mod connect;
pub mod inspect;
pub mod lease;
pub(super) mod private;
mod programs;
pub mod schema;
pub mod scratch;
mod tls;
