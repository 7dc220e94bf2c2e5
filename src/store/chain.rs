//! A chain's own row, and the block hashes that we keep.

use serde::{Deserialize, Serialize};

use super::{DbError, Sql};
use crate::domain::{
    blocks::{Block, BlockRange, BlockSet, Coverage},
    ids::{BlockNumber, ChainId, Epoch},
};

/// Where a chain stands, as of one commit.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct ChainView {
    pub epoch: Epoch,
    pub head: Option<Block>,
    pub history_end: Option<Block>,
    pub coverage: Coverage,
    pub doubtful: BlockSet,
    pub unverified: BlockSet,
}

impl ChainView {
    pub fn history_end(&self) -> Block {
        self.history_end.unwrap_or_default()
    }
}

/// The columns of a [`ChainView`], for a query on `chain_state c`.
pub(super) fn view_columns() -> String {
    let ranges = |column: &str| {
        format!("array(select json_build_object('first', lower(r), 'last', upper(r) - 1) from unnest({column}) r)")
    };
    format!(
        "c.epoch, c.head, c.history_end, {} as doubtful, {} as unverified,
         (select coalesce(json_object_agg(source, json_build_object('first_block', first_block, 'blocks', {})), '{{}}')
          from coverage where chain_id = c.chain_id) as coverage",
        ranges("c.doubtful"),
        ranges("c.unverified"),
        ranges("blocks"),
    )
}

pub async fn view(sql: &impl Sql, chain: ChainId) -> Result<Option<ChainView>, DbError> {
    Ok(sql.rows(&format!("select {} from chain_state c where chain_id = $1", view_columns()), &[&chain]).await?.pop())
}

/// The highest stored block that is not above `number`.
pub async fn block_at_or_below(sql: &impl Sql, chain: ChainId, number: BlockNumber) -> Result<Option<Block>, DbError> {
    let query =
        "select number, hash, timestamp from block where chain_id = $1 and number <= $2 order by number desc limit 1";
    Ok(sql.rows(query, &[&chain, &number]).await?.pop())
}

/// A row of `block`.
#[derive(Serialize, Deserialize)]
pub struct KeptBlock {
    #[serde(flatten)]
    pub block: Block,
    pub holds_facts: bool,
}

pub async fn kept_blocks(sql: &impl Sql, chain: ChainId, range: BlockRange) -> Result<Vec<KeptBlock>, DbError> {
    let query = "select number, hash, timestamp, holds_facts from block
                 where chain_id = $1 and number between $2 and $3 order by number";
    sql.rows(query, &[&chain, &range.first, &range.last]).await
}

/// An operator's wish, left for whichever process leads the chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wish {
    Pause,
    Resume,
    Restart,
    Reindex,
    Retire,
}

/// False if the database has never seen the chain.
pub async fn wish(sql: &impl Sql, chain: ChainId, wish: Wish) -> Result<bool, DbError> {
    let change = match wish {
        Wish::Pause => "paused = true",
        Wish::Resume => "paused = false",
        Wish::Restart => "requested = coalesce(requested, 'restart')",
        Wish::Reindex => "requested = 'reindex'",
        Wish::Retire => "retired = true",
    };
    Ok(sql.execute(&format!("update chain_state set {change} where chain_id = $1"), &[&chain]).await? > 0)
}
