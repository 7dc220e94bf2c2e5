//! What a chain and its contracts give us: blocks, events and calls.

pub mod blocks;
pub mod call;
pub mod contracts;
pub mod events;
pub mod interval;
pub mod periphery;
pub mod setup;
