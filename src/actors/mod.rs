//! The actor tree. Actors are thin: the rules are in `domain`, and the SQL is in `store`.

mod app_hooks;
mod cache;
mod chain;
mod clients;
mod context;
#[cfg(debug_assertions)]
mod drill;
mod event_upkeep;
mod fault_report;
mod follower;
mod handlers;
mod health;
mod registry;
mod restarter;
mod retry;
mod stream_actor;
pub mod streams;
mod supervisor;
mod webhook_queue;
mod webhook_sender;
mod writer;

#[cfg(debug_assertions)]
pub use drill::Drill;
pub use health::ActorReport;
pub use registry::ActorRegistry;
pub use supervisor::{ReloadReport, Supervision};
