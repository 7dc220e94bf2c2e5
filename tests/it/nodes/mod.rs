//! Nodes whose answers are incomplete, unreadable, or about another chain.

mod cost;
mod failing;
mod incomplete;
mod large_logs;
mod other_chains;
mod past_trades;

use cow_indexer::devnet::{Generator, Twap, account};

use crate::harness::{Stage, rows::parts};

const GENERATORS: &str = "select count(*) from conditional_order_generator";

/// A TWAP whose first part is filled.
fn filled_twap(stage: &Stage, owner: &str) -> Generator {
    let twap = stage.gnosis.create(account(owner), Twap::new(2, 60_000));
    stage.gnosis.fill(&twap.part(0));
    twap
}

#[track_caller]
fn is_indexed(stage: &Stage, twap: &Generator) {
    stage.db.shows(&parts(twap, "status"), &["fulfilled", "unconfirmed"]);
    stage.db.shows(&format!("select count(*) from trade where order_uid = '{}'", twap.part(0).uid()), &["1"]);
}
