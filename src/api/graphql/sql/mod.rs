//! Writes a plan as one SQL expression that yields nested JSON arrays, and gives the shape to read them by.

mod lookup;
mod select;
mod shape;
mod statement;
mod summary;

pub use shape::{Fields, PageShape, Shape, Slots, SummaryShape, type_name};
pub use statement::{Statement, bounded};
