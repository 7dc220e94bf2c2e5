//! How much of a chain's backfill is left, and when it should end.

use std::{collections::HashMap, fmt, time::Duration};

use indicatif::{HumanCount, HumanDuration};
use parking_lot::Mutex;
use serde::Serialize;

use super::State;
use crate::{
    clock,
    domain::{
        ids::ChainId,
        scheduling::forecast::{Backlog, Forecast},
    },
    store::{
        Db, DbError,
        read::status::{self, ChainStatus},
    },
};

/// Each chain's two forecasts: one for its blocks and one for its orders.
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
        let ((done, total_blocks), orders) = (chain.progress(), status::order_backlog(db, chain.chain_id).await?);
        let (blocks_left, orders_left, mut forecasts) = (total_blocks - done, orders.left, state.forecasts.lock());
        let backlogs = [Backlog { done, left: blocks_left }, orders];
        let times = forecasts.entry(chain.chain_id).or_default().iter_mut().zip(backlogs);
        let times = times.filter_map(|(forecast, backlog)| forecast.time_left(clock::now(), backlog));
        let seconds_left = times.max().filter(|time| !time.is_zero()).map(|time| time.as_secs());
        Ok((blocks_left + orders_left > 0).then_some(Self { total_blocks, blocks_left, orders_left, seconds_left }))
    }
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.seconds_left
            .iter()
            .try_for_each(|left| write!(f, "about {}, ", HumanDuration(Duration::from_secs(*left))))?;
        write!(f, "{} blocks and {} orders left", HumanCount(self.blocks_left), HumanCount(self.orders_left))
    }
}
