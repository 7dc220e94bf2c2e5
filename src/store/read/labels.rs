//! What sentences need beside an order's own row: its tokens' names, its chain's time, and what it has traded.

use std::collections::BTreeMap;

use alloy::primitives::{Address, U512};

use crate::{
    domain::{
        format::{Pair, TokenLabel},
        ids::{ChainId, EventId, Timestamp},
    },
    store::{
        DbError, Sql,
        binary::{from_columns, params, select, select_with},
    },
};

pub struct TokenLabels(BTreeMap<(ChainId, Address), TokenLabel>);

impl TokenLabels {
    pub async fn load(sql: &impl Sql, tokens: impl IntoIterator<Item = (ChainId, Address)>) -> Result<Self, DbError> {
        let (chains, addresses): (Vec<_>, Vec<_>) = tokens.into_iter().unzip();
        let query = "select chain_id, address, symbol, decimals from token
                     where (chain_id, address) in (select * from unnest($1::integer[], $2::text[]))";
        let rows = select_with(sql, query, params![chains, addresses], |row| {
            let address = row.get("address")?;
            let label = TokenLabel { address, symbol: row.get("symbol")?, decimals: row.get("decimals")? };
            Ok(((row.get("chain_id")?, address), label))
        })
        .await?;
        Ok(Self(rows.into_iter().collect()))
    }

    /// The token's label. A token without a row has only its address.
    pub fn get(&self, chain: ChainId, address: Address) -> TokenLabel {
        self.0.get(&(chain, address)).cloned().unwrap_or(TokenLabel { address, ..TokenLabel::default() })
    }

    pub fn pair(&self, chain: ChainId, sell: Option<Address>, buy: Option<Address>) -> Pair {
        Pair { sell: sell.map(|token| self.get(chain, token)), buy: buy.map(|token| self.get(chain, token)) }
    }
}

/// The time of each chain's newest block.
pub async fn chain_times(sql: &impl Sql) -> Result<BTreeMap<ChainId, Timestamp>, DbError> {
    let query = "select chain_id, (head).timestamp from chain_state where (head).timestamp is not null";
    let rows = select_with(sql, query, &[], |row| Ok((row.get("chain_id")?, row.get("timestamp")?)));
    Ok(rows.await?.into_iter().collect())
}

/// What one generator's parts have traded in one direction.
pub struct TradedPair {
    pub event_id: EventId,
    pub chain_id: ChainId,
    pub sell_token: Option<Address>,
    pub buy_token: Option<Address>,
    pub sold: U512,
    pub bought: U512,
}

from_columns!(TradedPair { event_id chain_id sell_token buy_token sold bought });

/// Up to `most` pairs for each generator, in the order in which it first traded them.
pub async fn traded_pairs(sql: &impl Sql, ids: &[EventId], most: usize) -> Result<Vec<TradedPair>, DbError> {
    let query = "
        select event_id, pair.* from unnest($1::text[]) as event_id, lateral (
            select chain_id, sell_token, buy_token, sum(executed_sell_amount) as sold, sum(executed_buy_amount) as bought
            from part_order where conditional_order_generator_id = event_id and executed_sell_amount > 0
            group by 1, 2, 3 order by min(valid_to), 2, 3 limit $2
        ) pair";
    select(sql, query, params![ids, most]).await
}
