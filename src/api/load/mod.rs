//! Bounds what all requests together can take: memory for answers, and turns at the database.

mod body;
mod budget;
mod commits;
mod slots;

pub use body::{Observed, ResponseBody, paced};
pub use budget::{Budget, MemoryPermit};
pub use commits::{COMMITS, Commits};
pub use slots::{QUICK, QuerySlots, Weight};
