//! Tells a node that lags from a stored tip that never was on the chain. Either way, the node's head is below our tip.

use std::time::Duration;

use tokio::time::Instant;

use crate::{domain::chain::blocks::Block, rpc};

/// How long every head must stay below a tip that is dated in the future.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct FalseTip {
    /// The first of an unbroken row of heads below the tip.
    first_below: Option<(Block, Instant)>,
}

impl FalseTip {
    /// Takes every head that the node shows.
    pub fn is_shown_by(&mut self, head: Block, tip: Block) -> bool {
        if head.number >= tip.number {
            self.first_below = None;
            return false;
        }
        let (first, since) = *self.first_below.get_or_insert((head, Instant::now()));
        // No block is older than its ancestors.
        let is_younger = head.timestamp > tip.timestamp;
        // A node whose blocks keep coming, dated now, does not lag.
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
