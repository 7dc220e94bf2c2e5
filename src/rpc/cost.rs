//! The number of RPC calls that following a chain costs, both estimated from its settings and measured.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{config::ChainConfig, domain::ids::ChainId};

const MONTH: Duration = Duration::from_hours(30 * 24);
/// Without a socket we poll for each block, and about one poll in four comes before the block exists.
const POLLS_PER_BLOCK: f64 = 1.3;
const BLOCKS_PER_FINAL_LOOK: u32 = 24;
const STEPS_PER_FINAL_LOOK: u32 = 150;
const SHORTEST_FINAL_LOOK_INTERVAL: Duration = Duration::from_secs(2);
const LONGEST_FINAL_LOOK_INTERVAL: Duration = Duration::from_secs(300);
const MEASURED_OVER: Duration = Duration::from_secs(300);

/// How often the blocks that have become final are read a second time. That takes three calls, and a chain is followed in
/// steps to save calls, so there it is rarer.
pub fn final_look_interval(block_interval: Duration, step: Duration) -> Duration {
    let interval = if step.is_zero() { block_interval * BLOCKS_PER_FINAL_LOOK } else { step * STEPS_PER_FINAL_LOOK };
    interval.clamp(SHORTEST_FINAL_LOOK_INTERVAL, LONGEST_FINAL_LOOK_INTERVAL)
}

/// The estimated calls per month for a synced chain, assuming that its active orders fit into one turn of a handler.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MonthlyCalls {
    /// `eth_getBlockByNumber`
    pub headers: u64,
    /// `eth_getLogs`
    pub logs: u64,
    /// `eth_call`
    pub calls: u64,
}

impl MonthlyCalls {
    pub fn expected(config: &ChainConfig, has_socket: bool) -> Self {
        let steps = MONTH.div_duration_f64(config.head_interval());
        let final_looks = MONTH.div_duration_f64(final_look_interval(config.block_interval(), config.step()));
        let headers_per_step = match (has_socket, config.step().is_zero()) {
            (true, _) => 0.0,
            (false, true) => POLLS_PER_BLOCK,
            (false, false) => 1.0,
        };
        // Each step has one request for logs, and one multicall that all handlers share.
        Self {
            headers: (steps * headers_per_step + 2.0 * final_looks) as u64,
            logs: (steps + final_looks) as u64,
            calls: steps as u64,
        }
    }

    pub fn total(self) -> u64 {
        self.headers + self.logs + self.calls
    }
}

/// Counts one chain's calls, second by second.
struct Meter {
    since: Instant,
    seconds: VecDeque<(Instant, usize)>,
}

impl Meter {
    fn add(&mut self, calls: usize) {
        match self.seconds.back_mut() {
            Some((start, count)) if start.elapsed() < Duration::from_secs(1) => *count += calls,
            _ => self.seconds.push_back((Instant::now(), calls)),
        }
        while self.seconds.pop_front_if(|(start, _)| start.elapsed() > MEASURED_OVER).is_some() {}
    }

    fn per_minute(&mut self) -> u64 {
        self.add(0);
        let calls: usize = self.seconds.iter().map(|(_, count)| count).sum();
        let time = self.since.elapsed().clamp(Duration::from_secs(1), MEASURED_OVER);
        (calls as f64 * 60.0 / time.as_secs_f64()).round() as u64
    }
}

/// The meters outlive a chain's restarts, as the metrics do.
static METERS: Mutex<BTreeMap<ChainId, Meter>> = Mutex::new(BTreeMap::new());

pub(super) fn count_calls(chain: ChainId, calls: usize) {
    METERS.lock().entry(chain).or_insert_with(|| Meter { since: Instant::now(), seconds: VecDeque::new() }).add(calls);
}

/// The calls per minute that this process made for the chain over the last five minutes. Each member of a batch counts.
/// `None` if it has made no call.
pub fn calls_per_minute(chain: ChainId) -> Option<u64> {
    METERS.lock().get_mut(&chain).map(Meter::per_minute)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_measured_rate_forgets_a_backfill() {
        let mut meter = Meter { since: Instant::now(), seconds: VecDeque::new() };
        meter.add(100_000);
        for _ in 0..100 {
            tokio::time::advance(Duration::from_secs(7)).await;
            meter.add(7);
        }
        assert_eq!(meter.per_minute(), 60);
    }
}
