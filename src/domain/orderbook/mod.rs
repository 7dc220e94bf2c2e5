//! What CoW's orderbook says of an order, and how far we trust it.

pub mod answers;
pub mod listing;
pub mod owner_history;
pub mod quote;
pub mod signature;
pub mod trust;
