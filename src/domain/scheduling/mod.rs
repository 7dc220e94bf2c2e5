//! When to ask again, and what to ask about first.

pub mod forecast;
pub mod priority;
pub mod rota;
