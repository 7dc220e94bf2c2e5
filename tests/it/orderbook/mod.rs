//! The orderbook as it can be met, and what the probes say while something is wrong.

mod answers;
mod gateway;
mod limits;
mod readiness;
