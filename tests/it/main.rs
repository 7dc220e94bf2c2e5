//! Tests of the real binary, against the devnet and a real Postgres.

mod api;
mod harness;
