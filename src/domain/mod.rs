//! The rules of programmatic orders. Nothing here does I/O or reads a clock.

pub mod blocks;
pub mod budgets;
pub mod cause;
pub mod contracts;
pub mod decimal;
pub mod diagnosis;
pub mod events;
pub mod facts;
pub mod forecast;
pub mod funding;
pub mod generator;
pub mod goal;
pub mod history;
pub mod ids;
pub mod ledger;
pub mod lifecycle;
pub mod listing;
pub mod lookup;
pub mod merkle;
pub mod obstacle;
pub mod order;
pub mod order_types;
pub mod part;
pub mod periphery;
pub mod plan;
pub mod poll;
pub mod priority;
pub mod rota;
pub mod signature;
pub mod summary;
pub mod tally;
pub mod token;
pub mod trust;

#[cfg(test)]
mod properties;
#[cfg(test)]
mod vectors;
