//! Bounds what all requests together can take: memory for answers, and turns at the database.

mod body;
mod budget;
mod commits;
mod turns;

pub use body::{Held, Observed, paced};
pub use budget::{Budget, Room};
pub use commits::{COMMITS, Commits};
pub use turns::{QUICK, Turns, Weight};
