//! What a request asks of the tables, checked against the limits. There is no SQL here.

mod event;
mod fields;
mod filter;
mod size;
mod summary;
mod usage;
mod window;

pub use event::DetailPart;
pub use fields::{Fields, Page, PagePart, Planned, Planning, Row, RowChoice};
pub use filter::{Condition, conditions};
pub use size::{ORDINARY_VALUE_BYTES, Size};
pub use summary::SummaryPart;
pub use usage::LimitUsage;
pub use window::{Start, Window, encode_cursor};
