//! Estimates how long a backfill takes, given an endpoint's limit on the range of `eth_getLogs`.

use std::{fmt, time::Duration};

use crate::{
    config::ChainConfig,
    domain::{chain::blocks::Source, ids::BlockNumber},
};

/// The rate of providers' small plans, which we assume until the endpoint has rate-limited us.
const USUAL_CALLS_PER_SECOND: f64 = 25.0;

/// The cost of scanning for logs. Headers, contract calls and orderbook requests are not included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub requests: u64,
    pub time: Duration,
}

impl Estimate {
    pub fn of_blocks(blocks: u64, range_limit: u64, calls_per_second: Option<f64>) -> Self {
        let requests = blocks.div_ceil(range_limit.max(1));
        let seconds = requests as f64 / calls_per_second.unwrap_or(USUAL_CALLS_PER_SECOND);
        Self { requests, time: Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX) }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, unit) = match self.time.as_secs() {
            seconds @ ..120 => (seconds.max(2), "seconds"),
            seconds @ ..7_200 => (seconds / 60, "minutes"),
            seconds @ ..172_800 => (seconds / 3_600, "hours"),
            seconds => (seconds / 86_400, "days"),
        };
        write!(f, "about {} requests and {count} {unit}", self.requests)
    }
}

/// A cold start up to `head`: one scan for generators and sheds, and one for trades and flash loans.
pub fn estimate_backfill(
    config: &ChainConfig,
    head: BlockNumber,
    range_limit: u64,
    calls_per_second: Option<f64>,
) -> Estimate {
    let scan = |wanted: fn(&Source) -> bool| {
        let firsts = config.sources.iter().filter(|(source, _)| wanted(source));
        firsts.map(|(_, first)| head.plus(1).since(*first)).max().unwrap_or(0)
    };
    let blocks = scan(|source| source.is_registry()) + scan(|source| !source.is_registry());
    Estimate::of_blocks(blocks, range_limit, calls_per_second)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_blocks_a_request_make_a_backfill_take_days() {
        assert_eq!(Estimate::of_blocks(200_000_000, 10, None).to_string(), "about 20000000 requests and 9 days");
        assert_eq!(
            Estimate::of_blocks(20_000_000, 10_000, Some(10.0)).to_string(),
            "about 2000 requests and 3 minutes"
        );
    }
}
