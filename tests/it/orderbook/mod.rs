//! The orderbook's limits and odd answers, and what the probes say of a lasting fault.
