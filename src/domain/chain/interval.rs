//! Measures the time between a chain's blocks from their timestamps.

use std::time::Duration;

use super::blocks::Block;

/// Timestamps are whole seconds, so a shorter sample could be wrong by more than a tenth.
const SHORTEST_SAMPLE: Duration = Duration::from_secs(10);
const FEWEST_BLOCKS: u64 = 20;

/// The mean time between the blocks from `earlier` to `later`, if they are far enough apart to tell.
pub fn mean_interval(earlier: Block, later: Block) -> Option<Duration> {
    let (blocks, time) = (later.number.since(earlier.number), later.timestamp.since(earlier.timestamp));
    (blocks >= FEWEST_BLOCKS && time >= SHORTEST_SAMPLE).then(|| time.div_f64(blocks as f64))
}

/// Is given every new head, and returns a measurement whenever enough of them have passed.
#[derive(Default)]
pub struct IntervalMeter {
    sample_start: Option<Block>,
}

impl IntervalMeter {
    pub fn observe(&mut self, head: Block) -> Option<Duration> {
        // A head below the start of the sample means that the start was replaced, or never was on the chain.
        self.sample_start.take_if(|start| start.number > head.number || start.timestamp > head.timestamp);
        let interval = mean_interval(*self.sample_start.get_or_insert(head), head)?;
        self.sample_start = Some(head);
        Some(interval)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::ids::{BlockNumber, Timestamp};

    fn block(number: u64, milliseconds: u64) -> Block {
        Block { number: BlockNumber(number), timestamp: Timestamp(milliseconds / 1_000), ..Block::default() }
    }

    #[test]
    fn it_follows_an_upgrade_and_recovers_from_a_false_head() {
        let mut meter = IntervalMeter::default();
        meter.observe(block(1_000_000, 9_000_000));
        let slow = (0..=40).map(|number| block(number, number * 2_000));
        let fast = (1..=100).map(|number| block(40 + number, 80_000 + number * 200));

        let measured = slow.chain(fast).filter_map(|head| meter.observe(head));

        assert_eq!(Vec::from_iter(measured.map(|interval| interval.as_millis())), [2_000, 2_000, 200, 200]);
    }
}
