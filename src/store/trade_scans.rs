//! The blocks whose trades were fetched for only some of the owners.

use alloy::primitives::Address;

use super::{
    DbError, Sql,
    binary::{params, select_column},
};
use crate::domain::{
    chain::blocks::BlockRange,
    ids::{BlockNumber, ChainId},
};

/// Up to `limit` of the owners above `after` that had a generator by this block, sorted.
pub async fn owners_by(
    sql: &impl Sql,
    chain: ChainId,
    block: BlockNumber,
    after: Option<Address>,
    limit: usize,
) -> Result<Vec<Address>, DbError> {
    let query = "select distinct owner from generator_state
                 where chain_id = $1 and block_number <= $2 and owner > coalesce($3, '') order by owner limit $4";
    select_column(sql, query, params![chain, block, after, limit]).await
}

pub async fn add_partial(sql: &impl Sql, chain: ChainId, range: BlockRange) -> Result<(), DbError> {
    let statement = "insert into partial_trade_scan as scan values ($1, int8multirange(int8range($2, $3, '[]')))
                     on conflict (chain_id) do update set blocks = scan.blocks + excluded.blocks";
    sql.execute(statement, params![chain, range.first, range.last]).await.map(drop)
}

pub async fn remove_partial(sql: &impl Sql, chain: ChainId, range: BlockRange) -> Result<(), DbError> {
    let statement =
        "update partial_trade_scan set blocks = blocks - int8multirange(int8range($2, $3, '[]')) where chain_id = $1";
    sql.execute(statement, params![chain, range.first, range.last]).await.map(drop)
}

/// The newest range of blocks that was scanned for only some owners.
pub async fn newest_partial(sql: &impl Sql, chain: ChainId) -> Result<Option<BlockRange>, DbError> {
    let query = "select unnest(array[lower(run), upper(run) - 1]) from (
                     select unnest(blocks) as run from partial_trade_scan where chain_id = $1 order by 1 desc limit 1
                 ) newest";
    let ends: Vec<BlockNumber> = select_column(sql, query, params![chain]).await?;
    Ok(ends.first().zip(ends.last()).and_then(|(first, last)| BlockRange::new(*first, *last)))
}
