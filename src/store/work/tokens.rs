//! The tokens whose symbol, name and decimals are to be read again.

use alloy::primitives::Address;

use crate::{
    domain::{
        ids::{BlockNumber, ChainId},
        token::Token,
    },
    store::{
        DbError, Sql,
        binary::{params, select},
    },
};

/// The tokens that a new generator, a trade or a flash loan has named after the block `after`.
pub async fn tokens_used_after(
    sql: &impl Sql,
    chain: ChainId,
    after: BlockNumber,
    limit: usize,
) -> Result<Vec<Token>, DbError> {
    let query = "
        select * from token where chain_id = $1 and address = any(array(
            select unnest(array[sell_token, buy_token])
            from transaction t join conditional_order_generator g on (g.chain_id, g.tx_hash) = (t.chain_id, t.hash)
            where t.chain_id = $1 and t.block_number > $2::bigint
            union select unnest(array[sell_token, buy_token]) from trade where chain_id = $1 and block_number > $2
            union select unnest(array[sell_token, buy_token]) from flash_loan_order where chain_id = $1 and block_number > $2
        ))
        limit $3";
    select(sql, query, params![chain, after, limit]).await
}

/// A page of all the chain's tokens, in the order of their addresses.
pub async fn tokens_after(
    sql: &impl Sql,
    chain: ChainId,
    after: Option<Address>,
    limit: usize,
) -> Result<Vec<Token>, DbError> {
    let query = "select * from token where chain_id = $1 and address > coalesce($2, '') order by address limit $3";
    select(sql, query, params![chain, after, limit]).await
}
