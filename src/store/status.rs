//! How far each chain has got, read from the database so that every process can tell.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Deserialize;

use super::{
    DbError, Sql,
    chain::{ChainView, view_columns},
    work::ACTIVE,
};
use crate::domain::ids::{ChainId, Timestamp};

#[derive(Clone, Debug, Deserialize)]
pub struct ChainStatus {
    pub chain_id: ChainId,
    pub name: String,
    pub paused: bool,
    pub reorgs: u64,
    pub indexed_at: Option<Timestamp>,
    heard_at_ms: u64,
    #[serde(flatten)]
    pub view: ChainView,
}

impl ChainStatus {
    /// Blocks indexed, and blocks in all.
    pub fn progress(&self) -> (u64, u64) {
        self.view.head.map_or((0, 0), |head| self.view.coverage.progress(head.number))
    }

    pub fn heard_since(&self, time: SystemTime) -> bool {
        UNIX_EPOCH + Duration::from_millis(self.heard_at_ms) >= time
    }

    pub fn is_indexed(&self) -> bool {
        self.view.head.is_some_and(|head| self.view.coverage.is_complete(head.number, |_| true))
    }
}

/// The chains in `only`, or if that is empty all that are not retired, by id.
pub async fn chains(sql: &impl Sql, only: &[ChainId]) -> Result<Vec<ChainStatus>, DbError> {
    let query = format!(
        "select chain_id, name, paused, reorgs, indexed_at, heard_at_ms, {} from chain_state c
         where chain_id = any($1) or cardinality($1) = 0 and not retired order by chain_id",
        view_columns()
    );
    sql.rows(&query, &[&only]).await
}

/// What from history has had no first answer yet. Each count stops at [`Waiting::MANY`].
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Waiting {
    pub owners: u64,
    pub schedules: u64,
    pub orders: u64,
    pub checks: u64,
    pub flash_loans: u64,
}

impl Waiting {
    pub const MANY: u64 = 1_000;

    pub fn describe(&self) -> Option<String> {
        let counts = [
            (self.owners, "generators lack their owner's history"),
            (self.schedules, "generators have parts still to be written"),
            (self.orders, "orders await the orderbook's first answer"),
            (self.checks, "generators await their first cancellation check"),
            (self.flash_loans, "flash-loan orders await enrichment"),
        ];
        let line = |(count, what): &(u64, &str)| {
            format!("{count}{} {what}", if *count >= Self::MANY { " or more" } else { "" })
        };
        let lines: Vec<_> = counts.iter().filter(|(count, _)| *count > 0).map(line).collect();
        (!lines.is_empty()).then(|| lines.join(", "))
    }
}

pub async fn waiting(sql: &impl Sql, chain: &ChainStatus) -> Result<Waiting, DbError> {
    let count = |rows: &str| format!("(select count(*) from (select from {rows} limit {}) some_rows)", Waiting::MANY);
    let query = format!(
        "select {} as owners, {} as schedules, {} as orders, {} as checks, {} as flash_loans",
        count("conditional_order_generator where chain_id = $1 and not history_backfilled"),
        count("generator_state where chain_id = $1 and swept_parts < total_parts and block_number <= $2"),
        count("known_order where chain_id = $1 and look = 'first' and creation_date <= $3"),
        count(&format!("{ACTIVE} and authorised_block is null and block_number <= $2")),
        count("flash_loan_look where chain_id = $1 and from_history"),
    );
    let end = chain.view.history_end();
    sql.row(&query, &[&chain.chain_id, &end.number, &end.timestamp]).await
}
