//! What CoW's orderbook says of an order, and how far we trust it.

pub mod listing;
pub mod quote;
pub mod signature;
pub mod trust;
