//! What keeps a generator from trading.

pub mod diagnosis;
pub mod funding;
pub mod obstacle;
