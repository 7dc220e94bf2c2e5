//! What a block handler is given for one turn, and what it says about the next.

use std::{sync::Arc, time::Duration};

use crate::{
    actors::{context::ChainContext, retry::RetryReason},
    domain::{
        chain::blocks::{Block, BlockRange, Source},
        facts::Facts,
        ids::{BlockNumber, ChainId, WallTime},
    },
    net::Lane,
    store::chain::ChainView,
};

/// The `IDLE_SPACING` of a handler that goes through all active generators in every turn.
pub const SWEEP_SPACING: Duration = Duration::from_secs(1);

const BLOCKS_PER_SWEEP_IN_A_BACKFILL: u64 = 10;

pub trait BlockHandler: Default + Unpin + 'static {
    const NAME: &'static str;
    /// After a turn that found nothing to do, the handler waits at least this long unless a new head arrives. During a
    /// backfill, commits come far faster than blocks.
    const IDLE_SPACING: Duration = Duration::from_millis(150);

    /// Does a bounded amount of work.
    async fn turn(&mut self, turn: &Turn) -> Result<Next, RetryReason>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Next {
    /// Take another turn at once, because there may be more to do.
    Again,
    /// Wait for the next tick.
    Wait,
    /// Wait for the next block, or for a commit that creates work. Time alone makes nothing due.
    AwaitBlock,
    /// Nothing is due before this time, so wait for it or for a commit that creates work.
    Rest(Option<WallTime>),
}

impl Next {
    pub(super) fn again_if(more: bool) -> Self {
        if more { Self::Again } else { Self::Wait }
    }
}

/// The chain as it stood when a turn began.
pub struct Turn {
    pub(super) context: Arc<ChainContext>,
    pub(super) view: Arc<ChainView>,
    pub(super) chain: ChainId,
    pub(super) head: Block,
}

impl Turn {
    pub(super) async fn report(&self, lane: Lane, mut facts: Facts) -> Result<(), RetryReason> {
        // Store the block in which an end was seen. Ended generators are seldom read again, so the second look must
        // notice if that block is reorged.
        if facts.authorisations.iter().any(|check| !check.authorised)
            || facts.polls.iter().any(|poll| poll.never.is_some())
        {
            facts.blocks.push(self.head);
        }
        if facts.count() > 0 {
            self.context.write(self.view.epoch, lane, facts).await?;
        }
        Ok(())
    }

    /// The blocks whose generators can safely be checked. ComposableCoW's state describes the newest creation of an
    /// order, and only in these blocks do we know that no later creation is still unindexed.
    pub(super) fn known_creations(&self) -> Option<BlockRange> {
        BlockRange::new(self.view.coverage.unbroken_from(Source::ComposableCow, self.head.number), self.head.number)
    }

    /// The part of `created` whose generators are swept in this block. During a backfill, those from history are
    /// included only every few blocks. `swept_in` is the block of the last sweep that included them.
    pub(super) fn due_for_a_sweep(&self, created: BlockRange, swept_in: &mut BlockNumber) -> Option<BlockRange> {
        if self.view.has_history_of(|_| true)
            || self.head.number.0.abs_diff(swept_in.0) >= BLOCKS_PER_SWEEP_IN_A_BACKFILL
        {
            *swept_in = self.head.number;
            return Some(created);
        }
        BlockRange::new(created.first.max(self.view.history_end().number.plus(1)), created.last)
    }

    /// How many items one turn may take. Under a low rate limit it is fewer, so that new work never waits behind a long
    /// turn.
    pub(super) fn room(&self, cap: u32, per_request: usize) -> usize {
        (cap as usize).min(self.context.orderbook.requests_per_turn().saturating_mul(per_request))
    }
}

/// Awaits all of `work` before returning any error, so that one failure does not waste the other requests.
pub async fn all(
    work: impl IntoIterator<Item = impl Future<Output = Result<(), RetryReason>>>,
) -> Result<(), RetryReason> {
    futures_util::future::join_all(work).await.into_iter().collect()
}
