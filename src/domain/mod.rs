//! The rules of programmatic orders. Nothing here does I/O.

pub mod blocks;
pub mod contracts;
pub mod events;
pub mod facts;
pub mod generator;
pub mod ids;
pub mod lifecycle;
pub mod listing;
pub mod merkle;
pub mod order;
pub mod order_types;
pub mod plan;
pub mod poll;
pub mod signature;
pub mod trust;

#[cfg(test)]
mod properties;
#[cfg(test)]
mod vectors;
