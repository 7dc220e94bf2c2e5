//! Writes a plan as one SQL expression that yields nested JSON arrays, and gives the shape to read them by.

mod planner;
mod select;
mod shape;
mod statement;

pub use planner::{Planner, Rows};
pub use shape::{Fields, PageShape, Shape, Slots, type_name};
pub use statement::{Statement, bounded};
