//! Whether each chain's orderbook answers both of the routes that we use.

use std::{sync::Arc, time::Duration};

use alloy::primitives::Address;
use futures_util::future::join_all;

use super::Report;
use crate::{
    config::{ChainConfig, Settings},
    domain::ids::OrderUid,
    net::{Lane, Limiter},
    orderbook::{self, Orderbook},
};

const PATIENCE: Duration = Duration::from_secs(8);

/// An outcome for each active chain.
pub async fn ask(settings: &Settings) -> Vec<anyhow::Result<()>> {
    let limiter = Arc::new(Limiter::new(orderbook::IN_FLIGHT));
    limiter.set_ceiling(settings.orderbook_rate_limit);
    let requests = 2 * settings.active_chains().count() as u32;
    let pacing = settings.orderbook_rate_limit.map_or(Duration::ZERO, |rate| Duration::from_secs(60) * requests / rate);
    let ask_one = async |config: &Arc<ChainConfig>| {
        let orderbook = Orderbook::new(config.clone(), limiter.clone())?;
        let both = async {
            orderbook.by_uids(Lane::Live, OrderUid::from_bytes(&[0; 56]).as_slice()).await?;
            orderbook.account(Lane::Live, Address::ZERO, 0, 1).await
        };
        let answer = tokio::time::timeout(PATIENCE + pacing, both).await;
        answer.map_err(|_| anyhow::anyhow!("the orderbook gave no usable answer in time"))??;
        Ok(())
    };
    join_all(settings.active_chains().map(ask_one)).await
}

pub fn describe(settings: &Settings, outcomes: &[anyhow::Result<()>], report: &mut Report) {
    let row = |(config, outcome): (&Arc<ChainConfig>, &anyhow::Result<()>)| {
        if let Err(error) = outcome {
            report.stop(format!("{}: {error:#}. Check ORDERBOOK_API_URL and ORDERBOOK_API_KEY", config.name));
        }
        let in_all = settings.orderbook_rate_limit.map(|rate| format!("{rate} a minute in all"));
        let rate = in_all.or(config.orderbook_allowance.map(|rate| format!("{rate} a minute")));
        let answers = if outcome.is_ok() { "yes" } else { "no" };
        [config.name.clone(), config.orderbook_url.host(), answers.into(), rate.unwrap_or("none".into())]
    };
    let rows = settings.active_chains().zip(outcomes).map(row).collect();
    report.table(["ORDERBOOK", "HOST", "ANSWERS", "OUR RATE LIMIT"], rows);
}
