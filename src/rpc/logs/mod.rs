//! Fetches logs, with evidence that the node had them all.

pub mod depth;
pub mod estimate;
pub mod filter;
pub mod range_limit;
pub mod ranges;
pub mod single_blocks;
pub mod weight;
pub mod witness;
