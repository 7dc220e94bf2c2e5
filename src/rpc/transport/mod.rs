//! Sends requests to the endpoints: failover, learnt limits, and the classification of errors.

pub mod announcements;
pub mod endpoint;
pub mod error;
pub mod failures;
pub mod limits;
pub mod refusal;
pub mod reply;
pub mod send;
pub mod socket;
pub mod wire;
