//! The rules of programmatic orders. Nothing here does I/O or reads a clock.

pub mod chain;
pub mod cursors;
pub mod decimal;
pub mod decode;
pub mod delivery;
pub mod facts;
pub mod format;
pub mod generator;
pub mod ids;
pub mod ledger;
pub mod lookup;
pub mod obstacle_kind;
pub mod obstacles;
pub mod order;
pub mod orderbook;
pub mod part;
pub mod posting;
pub mod preflight;
pub mod scheduling;
pub mod token;
pub mod unauthorised;
pub mod wording;

#[cfg(test)]
mod properties;
#[cfg(test)]
pub mod vectors;
