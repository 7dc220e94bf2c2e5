//! Reads recent blocks again, because a provider can leave logs out and report no error.

use std::time::Duration;

use tokio::time::Instant;

use super::following::Following;
use crate::{
    actors::{retry::RetryReason, streams::Batch},
    domain::{
        chain::blocks::{Block, BlockRange, BlockSet},
        facts::{Facts, Recheck},
    },
    metrics::METRICS,
    net::Lane,
    rpc::{Portion, Query, Scan, final_look_interval},
    store::chain::ChainView,
};

/// A round lasts this many block times. Doubtful blocks wait at least one round, so that lagging nodes can get them.
const BLOCKS_PER_ROUND: u32 = 6;
const LONGEST_ROUND: Duration = Duration::from_secs(30);
/// The most blocks in one query. It is small because every trade in the range is fetched.
const LONGEST_RANGE: u64 = 1_000;

impl Following {
    pub(super) async fn look_again(&self) {
        let mut doubtful = BlockSet::default();
        let (early_look, final_look) = (self.context.rpc().reporter(), self.context.rpc().reporter());
        let mut looked_at = Instant::now();
        loop {
            let pause = self.block_interval.get().max(self.context.config.step()) * BLOCKS_PER_ROUND;
            tokio::time::sleep(pause.clamp(Duration::from_millis(500), LONGEST_ROUND)).await;
            let view = self.context.view();
            let Some(head) = view.indexed_head() else {
                // History is still being scanned, and that scan reports its own failures.
                early_look.clear();
                final_look.clear();
                continue;
            };

            let ripe = std::mem::replace(&mut doubtful, view.doubtful.clone());
            if let Some(range) = ripe.hull().and_then(|hull| {
                BlockRange::new(hull.first.max(view.doubtful.hull()?.first), hull.last.min(head.number))
            }) {
                self.attempt_or_report(&early_look, self.reread(&view, head, range, Recheck::Rechecked)).await;
            } else {
                early_look.clear();
            }
            // After a failure, retry in every round, so that the fault ends as soon as its cause does.
            let interval = final_look_interval(self.block_interval.get(), self.context.config.step());
            if looked_at.elapsed() < interval && !final_look.is_failing() {
                continue;
            }
            looked_at = Instant::now();
            if let Some(unverified) = view.unverified.ranges().next()
                && let Some(range) = BlockRange::new(
                    unverified.first,
                    unverified.last.min(self.context.rpc().finalized(head.number).await),
                )
            {
                self.attempt_or_report(&final_look, self.reread(&view, head, range, Recheck::Verified)).await;
            } else {
                final_look.clear();
            }
        }
    }

    /// Reads a range again and adds what was missed. Nothing is removed: a log that this provider lacks was on the
    /// chain when the first provider returned it.
    async fn reread(
        &self,
        view: &ChainView,
        anchor: Block,
        range: BlockRange,
        done: fn(BlockRange) -> Recheck,
    ) -> Result<(), RetryReason> {
        let (context, lane) = (&self.context, Lane::Backlog);
        let (filter, mut left) = (context.reader.everything(), Some(range));
        while let Some((range, rest)) = left.map(|left| left.split(LONGEST_RANGE)) {
            left = rest;
            let queries = [Query { filter: &filter, range }];
            let mut fetch = context.rpc().fetch_logs(Scan { lane, anchor, second_opinion: true }, &queries);
            while let Some(Portion { range, logs, .. }) = fetch.next().await {
                let batch = Batch { logs: logs?, lane, has_all_trades: true };
                self.check_branch(&batch, range).await?;
                let finish = |facts: &mut Facts| facts.rechecks.push(done(range));
                let missed = self.write_logs(view.epoch, batch, &self.all_sources(), range, finish).await?;
                if missed > 0 {
                    tracing::warn!(chain = context.config.name, blocks = %range, missed, "a second look found events that the first had missed");
                    METRICS.mended_facts.add(&[("chain", &context.config.name)], missed as usize);
                }
            }
        }
        Ok(())
    }
}
