//! Postgres as it is hosted, and the commands as a new operator meets them.

mod backup;
mod commands;
mod compare;
mod connections;
mod deployments;
mod doctor;
mod failover;
mod pooler;
mod private;
mod properties;
pub mod server;
mod tls;
