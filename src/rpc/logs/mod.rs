//! Fetches logs, with evidence that the node had them all.

pub mod depth;
pub mod estimate;
pub mod filter;
pub mod ranges;
pub mod single_blocks;
pub mod span;
pub mod weight;
pub mod witness;
