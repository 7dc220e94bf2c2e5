//! Reads the state and the code of contracts.

pub mod ancestry;
pub mod code;
pub mod gas_burners;
pub mod multicall;
mod on_request;
pub mod shared;
