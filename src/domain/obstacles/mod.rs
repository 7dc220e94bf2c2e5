//! What keeps a generator from trading.

pub mod check_history;
pub mod diagnosis;
pub mod flaw;
pub mod funding;
pub mod obstacle;
pub mod posting;
