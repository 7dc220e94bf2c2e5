//! What follows from the time between a chain's blocks. Upgrades shorten that time, so it is measured.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::ChainConfig;

/// Healthy nodes behind one balancer are within this many blocks of each other, or within this time.
const LAGGING_BLOCKS: u64 = 16;
const LAGGING_TIME: Duration = Duration::from_secs(8);

/// The step on a chain with more than one block a second. It keeps the number of calls from growing with the block
/// rate.
const FAST_CHAIN_STEP: Duration = Duration::from_secs(2);
/// Just under a second, so that the error of a measurement cannot make a chain with one-second blocks count as fast.
const FAST_CHAIN: Duration = Duration::from_millis(900);

/// The last measured time between blocks. The follower sets it, and every holder of the chain's config reads it.
#[derive(Clone, Debug, Default)]
pub struct MeasuredInterval(Arc<Mutex<Option<Duration>>>);

impl MeasuredInterval {
    pub fn set(&self, interval: Duration) {
        *self.0.lock() = Some(interval.max(Duration::from_millis(1)));
    }
}

/// A measurement is not a setting, so it never makes a reload restart the chain.
impl PartialEq for MeasuredInterval {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl ChainConfig {
    /// The measured time between blocks, but at most the configured one: a chain that pauses or makes blocks only on
    /// demand can return to its full speed at any moment.
    pub fn block_interval(&self) -> Duration {
        self.measured_interval.0.lock().map_or(self.block_time, |measured| measured.min(self.block_time))
    }

    /// The number of blocks that the chain makes in `time`.
    pub fn blocks_in(&self, time: Duration) -> u64 {
        time.div_duration_f64(self.block_interval()).round() as u64
    }

    /// How deep a block must be to count as final. Finality takes a time, so a chain whose blocks come ten times as
    /// fast as configured needs ten times `finality_blocks`.
    pub fn finality_depth(&self) -> u64 {
        self.blocks_in(self.block_time.mul_f64(self.finality_blocks as f64))
    }

    /// The time between two steps at the tip, each of which takes all the new blocks. Zero where every block is taken
    /// as it comes.
    pub fn step(&self) -> Duration {
        match (self.poll_interval, self.block_interval()) {
            // Steps that are shorter than a block would only ask more often.
            (Some(poll), block) if poll >= block => poll,
            (_, block) if block < FAST_CHAIN => FAST_CHAIN_STEP,
            _ => Duration::ZERO,
        }
    }

    /// The usual time between two new heads.
    pub fn head_interval(&self) -> Duration {
        self.step().max(self.block_interval())
    }

    /// How old the newest block may be for readiness. A long step adds the time in which we chose not to poll.
    pub fn allowed_lag(&self) -> Duration {
        self.max_lag + self.step().saturating_sub(FAST_CHAIN_STEP)
    }

    /// How far a healthy node may be behind another.
    pub fn lagging_blocks(&self) -> u64 {
        self.blocks_in(LAGGING_TIME).max(LAGGING_BLOCKS)
    }
}
