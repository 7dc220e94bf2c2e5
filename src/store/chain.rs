//! A chain's own row, and the block hashes that we keep.

use super::{
    DbError, Sql,
    binary::{params, select},
    cursors::NOTHING_IS_LOST,
};
pub use crate::domain::chain::blocks::KeptBlock;
use crate::domain::{
    chain::blocks::{Block, BlockRange, BlockSet, Coverage, Source},
    ids::{BlockNumber, ChainId, Epoch},
    ledger::ChainRecord,
};

/// Selects each chain's [`ChainRecord`] from `chain_state c`.
pub(super) const CHAINS: &str =
    "select c.*, array(select v from coverage v where chain_id = c.chain_id) as coverage from chain_state c";

/// Where a chain stands, as of one commit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChainView {
    pub epoch: Epoch,
    pub head: Option<Block>,
    pub history_end: Option<Block>,
    pub coverage: Coverage,
    pub doubtful: BlockSet,
    pub unverified: BlockSet,
    /// Counts this process's commits that may have created work for a handler.
    pub work_made: u64,
    /// The error, while the work that earlier commits left over keeps failing.
    pub background_failure: Option<String>,
}

impl From<ChainRecord> for ChainView {
    fn from(ChainRecord { epoch, head, history_end, coverage, doubtful, unverified, .. }: ChainRecord) -> Self {
        Self { epoch, head, history_end, coverage, doubtful, unverified, work_made: 0, background_failure: None }
    }
}

impl ChainView {
    /// The head, if every source has been read up to it.
    pub fn indexed_head(&self) -> Option<Block> {
        self.head.filter(|head| self.coverage.is_complete(head.number, |_| true))
    }

    pub fn has_history_of(&self, sources: impl Fn(Source) -> bool) -> bool {
        self.coverage.is_complete(self.history_end().number, sources)
    }

    /// Whether there may be new work since the view `earlier`. A new head alone does not count, once history is
    /// complete.
    pub fn has_work_since(&self, earlier: &Self) -> bool {
        !earlier.has_history_of(|_| true)
            || (self.epoch, self.work_made, self.history_end) != (earlier.epoch, earlier.work_made, earlier.history_end)
    }

    pub fn history_end(&self) -> Block {
        self.history_end.unwrap_or_default()
    }
}

pub(super) async fn record(sql: &impl Sql, chain: ChainId) -> Result<Option<ChainRecord>, DbError> {
    Ok(select(sql, &format!("{CHAINS} where chain_id = $1"), params![chain]).await?.pop())
}

pub async fn view(sql: &impl Sql, chain: ChainId) -> Result<Option<ChainView>, DbError> {
    Ok(record(sql, chain).await?.map(Into::into))
}

/// Locks the chain's row, and reads its record. Returns `None` if there is no such chain, if a newer version has
/// migrated the schema, or if the database has lost commits and `cursors::resume` has not run since.
///
/// The record is read by a second statement, because one that has waited for a lock sees other tables as they were
/// before.
pub(super) async fn lock(sql: &impl Sql, chain: ChainId) -> Result<Option<ChainRecord>, DbError> {
    let lock = format!(
        "select from chain_state
         where chain_id = $1 and (select version from cow_indexer_schema) = $2 and {NOTHING_IS_LOST} for update"
    );
    if sql.execute(&lock, params![chain, super::schema::version()]).await? == 0 {
        return Ok(None);
    }
    record(sql, chain).await
}

/// The highest stored block that is not above `number`.
pub async fn block_at_or_below(sql: &impl Sql, chain: ChainId, number: BlockNumber) -> Result<Option<Block>, DbError> {
    let query = "select * from block where chain_id = $1 and number <= $2 order by number desc limit 1";
    Ok(select(sql, query, params![chain, number]).await?.pop())
}

pub async fn kept_blocks(sql: &impl Sql, chain: ChainId, range: BlockRange) -> Result<Vec<KeptBlock>, DbError> {
    let query = "select * from block where chain_id = $1 and number between $2 and $3 order by number";
    select(sql, query, params![chain, range.first, range.last]).await
}

/// An operator's command, left for whichever process leads the chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Pause,
    Resume,
    Restart,
    Reindex,
    Retire,
}

/// Stores the command. Returns false if the database has never seen the chain.
pub async fn command(sql: &impl Sql, chain: ChainId, command: Command) -> Result<bool, DbError> {
    let change = match command {
        Command::Pause => "paused = true",
        Command::Resume => "paused = false",
        Command::Restart => "command = coalesce(command, 'restart')",
        Command::Reindex => "command = 'reindex'",
        Command::Retire => "retired = true, posting_mode = 'off'",
    };
    Ok(sql.execute(&format!("update chain_state set {change} where chain_id = $1"), &[&chain]).await? > 0)
}
