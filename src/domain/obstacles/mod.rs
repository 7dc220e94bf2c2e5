//! What keeps a generator from trading.

pub mod check_history;
pub mod diagnosis;
pub mod expiry;
pub mod flaw;
pub mod funding;
pub mod market;
pub mod obstacle;
pub mod posting;
