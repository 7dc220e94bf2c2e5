//! What keeps each chain from being ready, as its leader last said it.

use serde::Deserialize;

use super::{DbError, Sql};
use crate::domain::ids::{ChainId, Epoch};

/// The row that stands from a reindex until history is whole again. Coverage alone does not tell that from the
/// catching up after downtime, during which the rows are still worth serving.
const REINDEXED: &str = "reindexed";
/// Only a reindex leaves a chain that has issued stamps without a head.
const EMPTIED: &str = "head is null and stamp > 0";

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

    /// A reindex was asked for, and the chain's leader has not seen its history whole since.
    pub fn is_reindexed(&self, chain: ChainId) -> bool {
        self.of(chain).is_some_and(Row::is_reindexed)
    }

    pub fn any_reindexed(&self) -> bool {
        self.0.iter().any(Row::is_reindexed)
    }

    /// A reindex was asked for, and the old rows are still there.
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

/// Makes these the chain's faults. False, with nothing written, if `epoch` is over.
pub async fn replace(sql: &impl Sql, chain: ChainId, epoch: Epoch, messages: &[String]) -> Result<bool, DbError> {
    let statement = "with leader as (select from chain_state where chain_id = $1 and epoch = $2),
                     ended as (delete from chain_fault
                               where chain_id = $1 and message <> all($3) and message <> $4 and exists (select from leader)),
                     begun as (insert into chain_fault select $1, unnest($3::text[]) from leader
                               except select chain_id, message from chain_fault)
                     select from leader";
    Ok(sql.execute(statement, &[&chain, &epoch, &messages, &REINDEXED]).await? > 0)
}

/// Records a reindex before the chain's first new head hides it. True if one is on record, from now or earlier.
pub async fn note_reindex(sql: &impl Sql, chain: ChainId) -> Result<bool, DbError> {
    let statement = format!(
        "insert into chain_fault select chain_id, $2::text from chain_state where chain_id = $1 and {EMPTIED}
         except select chain_id, message from chain_fault"
    );
    sql.execute(&statement, &[&chain, &REINDEXED]).await?;
    Ok(read(sql).await?.is_reindexed(chain))
}

/// False, with nothing written, if `epoch` is over.
pub async fn end_reindex(sql: &impl Sql, chain: ChainId, epoch: Epoch) -> Result<bool, DbError> {
    let statement = "with leader as (select from chain_state where chain_id = $1 and epoch = $2),
                     ended as (delete from chain_fault where chain_id = $1 and message = $3 and exists (select from leader))
                     select from leader";
    Ok(sql.execute(statement, &[&chain, &epoch, &REINDEXED]).await? > 0)
}
