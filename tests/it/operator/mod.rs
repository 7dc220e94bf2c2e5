//! Postgres as it is hosted, and the commands as a new operator meets them.

mod commands;
mod connections;
mod deployments;
mod doctor;
mod failover;
mod pooler;
mod seeding;
pub mod server;
mod tls;
