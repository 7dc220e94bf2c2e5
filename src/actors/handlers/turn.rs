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

/// The spacing for a handler whose every turn goes through all active generators.
pub const SWEEP_SPACING: Duration = Duration::from_secs(1);

const BLOCKS_PER_SWEEP_IN_A_BACKFILL: u64 = 10;

pub trait BlockHandler: Default + Unpin + 'static {
    const NAME: &'static str;
    /// Commits come far faster than blocks during a backfill. Having found nothing to do, it lets them pass this long.
    const IDLE_SPACING: Duration = Duration::from_millis(150);

    /// Does a bounded amount of work.
    async fn turn(&mut self, turn: &Turn) -> Result<Next, RetryReason>;
}

#[derive(Clone, Copy, PartialEq)]
pub enum Next {
    /// There may be more to do right now.
    Again,
    /// Until the next tick.
    Wait,
    /// Until the next block, or a commit that makes work: the wall's clock means nothing to it.
    AwaitBlock,
    /// Its queue has nothing before this time, so only a commit that makes work need wake it.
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
        // An ending is seldom read again, so the second look must check that the block it was read at stayed on the chain.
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

    /// ComposableCoW's state speaks of the newest creation of an order. That is known to be ours
    /// only for generators from these blocks.
    pub(super) fn known_creations(&self) -> Option<BlockRange> {
        BlockRange::new(self.view.coverage.unbroken_from(Source::ComposableCow, self.head.number), self.head.number)
    }

    /// Of the `created` generators, those that a sweep takes in this block. While history is being scanned, its own
    /// are taken only now and then. `swept_in` is the block of the last sweep that took them all.
    pub(super) fn due_for_a_sweep(&self, created: BlockRange, swept_in: &mut BlockNumber) -> Option<BlockRange> {
        if self.view.has_history_of(|_| true)
            || self.head.number.0.abs_diff(swept_in.0) >= BLOCKS_PER_SWEEP_IN_A_BACKFILL
        {
            *swept_in = self.head.number;
            return Some(created);
        }
        BlockRange::new(created.first.max(self.view.history_end().number.plus(1)), created.last)
    }

    /// A turn stays short under a low rate limit, so that new work never waits behind a long backlog.
    pub(super) fn room(&self, cap: u32, per_request: usize) -> usize {
        (cap as usize).min(self.context.orderbook.requests_per_turn().saturating_mul(per_request))
    }
}

/// Every result is awaited, so that one failure wastes none of the other requests.
pub async fn all(
    work: impl IntoIterator<Item = impl Future<Output = Result<(), RetryReason>>>,
) -> Result<(), RetryReason> {
    futures_util::future::join_all(work).await.into_iter().collect()
}
