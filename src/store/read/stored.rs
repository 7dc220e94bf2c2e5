//! Reads stored events back, to compare them with the chain.

use std::collections::BTreeMap;

use alloy::primitives::Address;

use crate::{
    domain::{
        chain::{blocks::BlockRange, events::Trade},
        facts::Facts,
        ids::{BlockNumber, ChainId, OrderUid},
    },
    store::{
        DbError, Sql,
        binary::{Columns, params, select, select_column, select_with},
        db::Params,
        work::CREATIONS,
    },
};

pub async fn events(sql: &impl Sql, chain: ChainId, range: BlockRange) -> Result<Facts, DbError> {
    const WITHIN: &str = "where chain_id = $1 and block_number between $2 and $3";
    let rows = |table| format!("select * from {table} {WITHIN}");
    let within: Params<'_> = params![chain, range.first, range.last];
    let mut trades = select(sql, &rows("matched_trade"), within).await?;
    trades.extend(select::<Trade>(sql, &rows("unmatched_trade"), within).await?);
    Ok(Facts {
        creations: select(sql, &format!("{CREATIONS} {WITHIN}"), within).await?,
        roots: select(sql, &rows("root_set"), within).await?,
        mappings: select(sql, &rows("owner_mapping"), within).await?,
        flash_loans: select(sql, &rows("flash_loan_order"), within).await?,
        trades,
        invalidations: select(sql, &rows("invalidation"), within).await?,
        registrations: select(sql, &rows("funding_registration"), within).await?,
        funding_events: select(sql, &rows("funding_event"), within).await?,
        ..Facts::default()
    })
}

/// Those of these mappings and flash-loan orders that are already stored from an earlier block, each as `key:block`.
pub async fn settled_before(sql: &impl Sql, chain: ChainId, found: &Facts) -> Result<Vec<String>, DbError> {
    let query = "select address as key, block_number from owner_mapping where chain_id = $1 and address = any($2)
                 union all select order_uid, block_number from flash_loan_order where chain_id = $1 and order_uid = any($3)";
    let mappings = found.mappings.iter().map(|mapping| (format!("{:#x}", mapping.address), mapping.block_number));
    let loans = found.flash_loans.iter().map(|loan| (loan.order_uid.to_string(), loan.block_number));
    let [addresses, uids] = [Vec::from_iter(mappings.clone().map(|m| m.0)), Vec::from_iter(loans.clone().map(|f| f.0))];
    let read = |row: &Columns<'_>| Ok((row.get::<String>("key")?, row.get::<BlockNumber>("block_number")?));
    let stored = BTreeMap::from_iter(select_with(sql, query, params![chain, addresses, uids], read).await?);
    let later = mappings.chain(loans).filter(|(key, block)| stored.get(key).is_some_and(|first| first < block));
    Ok(later.map(|(key, block)| format!("{key}:{block}")).collect())
}

/// The owners of the stored trades and invalidations in `range`.
pub async fn traders(sql: &impl Sql, chain: ChainId, range: BlockRange) -> Result<Vec<Address>, DbError> {
    let query = "select order_uid from (select chain_id, order_uid, block_number from matched_trade union all select chain_id, order_uid, block_number from invalidation) e
                 where block_number between $2 and $3 and chain_id = $1";
    let uids: Vec<OrderUid> = select_column(sql, query, params![chain, range.first, range.last]).await?;
    Ok(uids.iter().map(OrderUid::owner).collect())
}
