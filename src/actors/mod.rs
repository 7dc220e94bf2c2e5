//! The actor tree. Actors are thin: the rules are in `domain`, and the SQL is in `store`.

mod cache;
mod chain;
mod context;
mod fault_report;
mod follower;
mod handlers;
mod keeper;
pub mod streams;
mod supervisor;
mod vitals;
mod webhook_sender;
mod writer;

#[cfg(debug_assertions)]
pub use keeper::Drill;
pub use supervisor::{ReloadReport, Supervision};
pub use vitals::{ActorReport, Roster};
