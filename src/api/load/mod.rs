//! Bounds what all requests can use together: memory for responses, and database connections.

mod body;
mod budget;
mod commits;
mod slots;

pub use body::{Observed, ResponseBody, paced};
pub use budget::{Budget, MemoryPermit};
pub use commits::{COMMITS, Commits};
pub use slots::{QUICK, QuerySlots, Weight};
