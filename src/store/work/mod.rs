//! What each block handler has to do next. These only read.

mod generators;
mod orders;
mod owners;

pub use generators::*;
pub use orders::*;
pub use owners::*;
