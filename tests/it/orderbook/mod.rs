//! The orderbook as it can be met, and what the probes say while something is wrong.

mod readiness;
