//! Tests of the real binary, against the devnet and a real Postgres.

mod activity;
mod api;
mod backfill;
mod cache;
mod control;
mod crowds;
mod faults;
mod guides;
mod hard_cases;
mod harness;
mod hostile;
mod ledger;
mod nodes;
mod obstacles;
mod operator;
mod orderbook;
mod posting;
mod promise;
mod providers;
mod quotes;
mod regressions;
mod reorgs;
mod simulation;
mod supervision;
mod tip;
mod webhooks;
