//! Stores what keeps each chain from being ready, as its leader last reported it.

use serde::Deserialize;

use super::{DbError, Sql};
use crate::domain::ids::{ChainId, Epoch};

/// The message of a marker row, which exists from a reindex until history is complete again. Coverage alone cannot tell
/// a reindex from catching up after downtime, during which the rows are still worth serving.
const REINDEXED: &str = "reindexed";
/// The condition for a chain that a reindex has just emptied: it has no head, although it has given out cursors or is
/// marked as rebuilding. A new chain has neither.
const EMPTIED: &str = "head is null and (stamp > 0 or is_rebuilding)";

#[derive(Deserialize)]
struct Row {
    chain_id: ChainId,
    messages: Vec<String>,
    emptied: bool,
    reindex_requested: bool,
}

impl Row {
    fn is_reindexed(&self) -> bool {
        self.reindex_requested || self.emptied || self.messages.iter().any(|message| message == REINDEXED)
    }
}

/// Every chain's stored faults.
pub struct ChainFaults(Vec<Row>);

impl ChainFaults {
    pub fn messages(&self, chain: ChainId) -> Vec<String> {
        let all = self.of(chain).into_iter().flat_map(|row| &row.messages);
        all.filter(|message| *message != REINDEXED).cloned().collect()
    }

    /// Whether a reindex was requested and the chain's history has not been complete since.
    pub fn is_reindexed(&self, chain: ChainId) -> bool {
        self.of(chain).is_some_and(Row::is_reindexed)
    }

    pub fn any_reindexed(&self) -> bool {
        self.0.iter().any(Row::is_reindexed)
    }

    /// Whether a reindex was requested and the old rows have not been deleted yet.
    pub fn awaits_reindex(&self, chain: ChainId) -> bool {
        self.of(chain).is_some_and(|row| row.reindex_requested)
    }

    fn of(&self, chain: ChainId) -> Option<&Row> {
        self.0.iter().find(|row| row.chain_id == chain)
    }
}

pub async fn read(sql: &impl Sql) -> Result<ChainFaults, DbError> {
    let query = format!(
        "select chain_id, {EMPTIED} as emptied, command is not distinct from 'reindex' as reindex_requested,
                array(select message from chain_fault f where f.chain_id = c.chain_id order by message) as messages
         from chain_state c"
    );
    sql.rows(&query, &[]).await.map(ChainFaults)
}

/// Replaces the chain's faults. Returns false, and writes nothing, if `epoch` is no longer current.
pub async fn replace(sql: &impl Sql, chain: ChainId, epoch: Epoch, messages: &[String]) -> Result<bool, DbError> {
    let statement = "with leader as (select from chain_state where chain_id = $1 and epoch = $2),
                     ended as (delete from chain_fault
                               where chain_id = $1 and message <> all($3) and message <> $4 and exists (select from leader)),
                     begun as (insert into chain_fault select $1, unnest($3::text[]) from leader
                               except select chain_id, message from chain_fault)
                     select from leader";
    Ok(sql.execute(statement, &[&chain, &epoch, &messages, &REINDEXED]).await? > 0)
}

/// Stores the reindex marker if the chain has just been emptied. Call it before the first new head is stored, which
/// would hide that. Returns whether a reindex is under way.
pub async fn note_reindex(sql: &impl Sql, chain: ChainId) -> Result<bool, DbError> {
    let statement = format!(
        "insert into chain_fault select chain_id, $2::text from chain_state where chain_id = $1 and {EMPTIED}
         except select chain_id, message from chain_fault"
    );
    sql.execute(&statement, &[&chain, &REINDEXED]).await?;
    Ok(read(sql).await?.is_reindexed(chain))
}

/// Removes the reindex marker. Returns false, and writes nothing, if `epoch` is no longer current.
pub async fn end_reindex(sql: &impl Sql, chain: ChainId, epoch: Epoch) -> Result<bool, DbError> {
    let statement = "with leader as (select from chain_state where chain_id = $1 and epoch = $2),
                     ended as (delete from chain_fault where chain_id = $1 and message = $3 and exists (select from leader))
                     select from leader";
    Ok(sql.execute(statement, &[&chain, &epoch, &REINDEXED]).await? > 0)
}
