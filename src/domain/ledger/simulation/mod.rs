//! The ledger over a store in memory.

mod funding;
mod store;
