//! The commit path: what it derives, its bounds, its log, and the formats that it opens.

mod bounds;
mod change_log;
mod endings;
mod eventless;
mod format_7;
mod migration;
mod reindex;
mod roles;
