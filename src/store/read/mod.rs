//! Read-only queries for the API and the commands.

pub mod labels;
pub mod parts;
pub mod status;
pub mod stored;
pub mod timeline;
