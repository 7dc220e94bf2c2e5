//! When to ask again, and what to ask about first.

pub mod active;
pub mod checks;
pub mod forecast;
pub mod jobs;
pub mod priority;
pub mod visits;
