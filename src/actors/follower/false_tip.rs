//! Detects a stored tip that was never on the chain. A node that merely lags looks similar: both give a head below our
//! tip.

use std::time::Duration;

use tokio::time::Instant;

use crate::{domain::chain::blocks::Block, rpc};

/// If our tip is dated in the future, heads must stay below it for this long before we call it false.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct FalseTip {
    /// The first of the consecutive heads that were below the tip, and when it came.
    first_below: Option<(Block, Instant)>,
}

impl FalseTip {
    /// Whether this head shows the tip to be false. Call it with every head that the node returns.
    pub fn is_shown_by(&mut self, head: Block, tip: Block) -> bool {
        if head.number >= tip.number {
            self.first_below = None;
            return false;
        }
        let (first, since) = *self.first_below.get_or_insert((head, Instant::now()));
        // A lower block with a later time cannot be an ancestor of the tip.
        let is_younger = head.timestamp > tip.timestamp;
        // A node that keeps producing blocks with the current time is not lagging.
        let keeps_up = head.number > first.number && rpc::is_current(head) && since.elapsed() >= PATIENCE;
        is_younger || keeps_up && rpc::is_ahead_of_the_clock(tip)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::ids::{BlockNumber, Timestamp};

    fn block(number: u64, seconds_from_now: i64) -> Block {
        let time = crate::clock::now().0.saturating_add_signed(seconds_from_now);
        Block { number: BlockNumber(number), timestamp: Timestamp(time), ..Block::default() }
    }

    async fn verdict(tip: Block, heads: [Block; 2]) -> bool {
        let mut judge = FalseTip::default();
        judge.is_shown_by(heads[0], tip);
        tokio::time::sleep(PATIENCE).await;
        judge.is_shown_by(heads[1], tip)
    }

    #[tokio::test(start_paused = true)]
    async fn a_tip_is_false_if_a_lower_head_is_younger_or_keeps_up_with_the_clock() {
        assert!(verdict(block(900, -10), [block(100, -12), block(101, 0)]).await);
        assert!(verdict(block(900, 9_000), [block(100, -12), block(101, 0)]).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_node_that_lags_or_is_frozen_proves_nothing() {
        assert!(!verdict(block(103, 0), [block(100, -36), block(101, -24)]).await);
        assert!(!verdict(block(900, 9_000), [block(100, 0), block(100, 0)]).await);
        assert!(!verdict(block(900, 9_000), [block(100, -5_000), block(101, -4_990)]).await);
    }
}
