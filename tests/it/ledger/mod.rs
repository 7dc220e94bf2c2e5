//! The writer: orders that change without an event, its budgets, its log, and the formats that it opens.

mod change_log;
mod eventless;
mod migration;
mod roles;
