//! Queries for each block handler's next work. They only read.

mod generators;
mod obstacles;
mod orders;
mod owners;
mod tokens;

pub use generators::*;
pub use obstacles::*;
pub use orders::*;
pub use owners::*;
pub use tokens::*;
