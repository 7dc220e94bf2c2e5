//! How much of a chain's backfill is left, and when it should end.

use std::{collections::HashMap, fmt, time::Duration};

use indicatif::{HumanCount, HumanDuration};
use parking_lot::Mutex;
use serde::Serialize;

use super::State;
use crate::{
    clock,
    domain::{forecast::Forecast, ids::ChainId},
    store::{
        Db, DbError,
        status::{self, ChainStatus},
    },
};

/// For each chain, that of its blocks and that of its orders.
pub type Forecasts = Mutex<HashMap<ChainId, [Forecast; 2]>>;

/// What is left of a chain's history.
#[derive(Serialize, utoipa::ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    pub total_blocks: u64,
    pub blocks_left: u64,
    /// Orders that await the orderbook's first answer. More turn up while blocks are left.
    pub orders_left: u64,
    /// At the pace of the last minute. Null until there is one.
    pub seconds_left: Option<u64>,
}

impl Progress {
    /// `None` if nothing is left.
    pub async fn of(state: &State, db: &Db, chain: &ChainStatus) -> Result<Option<Self>, DbError> {
        let ((done, total_blocks), orders_left) = (chain.progress(), status::unasked_orders(db, chain.chain_id).await?);
        let (blocks_left, mut forecasts) = (total_blocks - done, state.forecasts.lock());
        let [blocks, orders] = forecasts.entry(chain.chain_id).or_default();
        let times = [blocks.time_left(clock::now(), blocks_left), orders.time_left(clock::now(), orders_left)];
        let seconds_left = times.into_iter().flatten().max().filter(|time| !time.is_zero()).map(|time| time.as_secs());
        Ok((blocks_left + orders_left > 0).then_some(Self { total_blocks, blocks_left, orders_left, seconds_left }))
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} blocks and {} orders left", HumanCount(self.blocks_left), HumanCount(self.orders_left))?;
        self.seconds_left.iter().try_for_each(|left| write!(f, ", about {}", HumanDuration(Duration::from_secs(*left))))
    }
}
