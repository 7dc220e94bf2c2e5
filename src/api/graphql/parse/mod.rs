//! The language that clients speak: the schema, and a request's text, variables and values.

mod document;
mod event_types;
mod operators;
mod schema;
mod selection;
mod values;
mod wallet_types;

pub use document::{Document, Engine};
pub use operators::{Family, Operator, operators};
pub use selection::{Operation, Selected};
pub use values::{integer, parameter};
