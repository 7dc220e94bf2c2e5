//! Reads stored events back, to compare them with the chain.

use super::{DbError, Param, Sql, work::CREATION_COLUMNS};
use crate::domain::{blocks::BlockRange, facts::Facts, ids::ChainId};

pub async fn events(sql: &impl Sql, chain: ChainId, range: BlockRange) -> Result<Facts, DbError> {
    const WITHIN: &str = "block_number between $2 and $3 and e.chain_id = $1";
    const TRADE: &str = "order_uid, tx_hash, block_number, block_timestamp, log_index, sell_amount::text, buy_amount::text, fee_amount::text";
    let params: [&dyn Param; 3] = [&chain, &range.first, &range.last];
    let creations = format!(
        "select {CREATION_COLUMNS} from generator_state s join conditional_order_generator e using (event_id) where {WITHIN}"
    );
    let mappings = format!("select *, 0 as block_timestamp from owner_mapping e where {WITHIN}");
    let trades = format!(
        "select {TRADE} from trade e where {WITHIN} union all select {TRADE} from unmatched_trade e where {WITHIN}"
    );
    Ok(Facts {
        creations: sql.rows(&creations, &params).await?,
        roots: sql.rows(&format!("select * from root_set e where {WITHIN}"), &params).await?,
        mappings: sql.rows(&mappings, &params).await?,
        flash_loans: sql.rows(&format!("select * from flash_loan_order e where {WITHIN}"), &params).await?,
        trades: sql.rows(&trades, &params).await?,
        invalidations: sql.rows(&format!("select * from invalidation e where {WITHIN}"), &params).await?,
        ..Facts::default()
    })
}

/// Of these mappings and flash-loan orders, those that an earlier event has already settled.
pub async fn settled_before(sql: &impl Sql, chain: ChainId, found: &Facts) -> Result<Vec<String>, DbError> {
    let query = "select m.address || ':' || f.block_number from json_populate_recordset(null::owner_mapping, $2) f
                 join owner_mapping m on m.chain_id = $1 and m.address = f.address and m.block_number < f.block_number
                 union all
                 select o.order_uid || ':' || f.block_number from json_populate_recordset(null::flash_loan_order, $3) f
                 join flash_loan_order o on o.chain_id = $1 and o.order_uid = f.order_uid and o.block_number < f.block_number";
    sql.column(query, &[&chain, &found.mappings, &found.flash_loans]).await
}

/// The owners of the stored trades and invalidations in `range`.
pub async fn traders(
    sql: &impl Sql,
    chain: ChainId,
    range: BlockRange,
) -> Result<Vec<alloy::primitives::Address>, DbError> {
    let query = "select distinct '0x' || substr(order_uid, 67, 40)
                 from (select chain_id, order_uid, block_number from trade union all select * from invalidation) e
                 where block_number between $2 and $3 and chain_id = $1";
    sql.column(query, &[&chain, &range.first, &range.last]).await
}
