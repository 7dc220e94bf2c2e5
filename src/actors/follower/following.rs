//! What the follower's loops share: their state, the decoding of logs, and the reporting of failures.

use std::{
    cell::{Cell, RefCell},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join_all;

use crate::{
    actors::{
        context::ChainContext,
        health::ActorHealth,
        restarter::Slot,
        retry::RetryReason,
        stream_actor::{Read, StreamActor},
        streams::{Batch, STREAMS},
    },
    domain::{
        chain::{
            blocks::{BlockRange, Source},
            interval::IntervalMeter,
        },
        facts::{Covered, Facts},
        ids::{BlockNumber, Epoch},
    },
    net::{Lane, heartbeat},
    rpc::{self, Announcements, Cause, Reporter, RpcError},
    store::chain::ChainView,
};

/// The time that a stream gets at the tip. If it needs longer, its blocks stay uncovered and are indexed later as
/// history.
const LIVE_STREAM_TIMEOUT: Duration = Duration::from_secs(2);

/// The most [`rpc::weight`] of logs in one commit: 3,000 ordinary logs, or 1.5 MB of data.
pub const COMMIT_WEIGHT: usize = 3_000;

const LONGEST_REST: Duration = Duration::from_secs(30);

pub struct Following {
    pub context: Arc<ChainContext>,
    pub streams: [Slot<StreamActor>; STREAMS.len()],
    pub health: Arc<ActorHealth>,
    pub interval_meter: RefCell<IntervalMeter>,
    /// The time between the arrivals of new blocks, by our own clock.
    pub block_interval: Cell<Duration>,
    /// A stored block that turned out not to be on the chain. The tip's loop unwinds it.
    pub orphan: Cell<Option<BlockNumber>>,
    /// A block by which the chain had more owners than one request for trades can name.
    pub crowded_from: Cell<Option<BlockNumber>>,
    pub announced_backfill: Cell<bool>,
    pub announcements: Announcements,
}

impl Following {
    /// Has the streams of `sources` turn the logs into facts. The facts mark `range` as covered for each stream that
    /// succeeded. The second value is the error of a stream that failed.
    pub async fn read(
        &self,
        mut batch: Batch,
        sources: &[Source],
        range: BlockRange,
    ) -> Result<(Facts, Option<RetryReason>), RetryReason> {
        self.context.reader.add_times(batch.lane, &mut batch.logs).await?;
        let batch = Arc::new(batch);
        let reads = STREAMS.iter().zip(&self.streams).map(async |(stream, actor)| {
            let own: Vec<_> = sources.iter().filter(|source| stream.interest(**source).is_some()).collect();
            let mut facts = Facts::default();
            if !own.is_empty() && !batch.logs.is_empty() {
                let limit = if batch.lane == Lane::Live { LIVE_STREAM_TIMEOUT } else { Duration::MAX };
                let read = tokio::time::timeout(limit, actor.ask(Read(batch.clone()))).await;
                facts = read.unwrap_or(Ok(Err(RpcError::new(
                    Cause::TimedOut,
                    "a stream is slow, and is left to catch up",
                ))))??;
            }
            facts.covered.extend(own.into_iter().map(|source| Covered { source: *source, range, owners: None }));
            Ok(facts)
        });
        let (mut facts, mut failure) = (Facts::default(), None);
        for read in join_all(reads).await {
            match read {
                Ok(more) => facts.append(more),
                Err(reason) => failure = Some(reason),
            }
        }
        Ok((facts, failure))
    }

    /// Decodes the logs of `range` and commits them in slices of bounded size. Only the last slice marks the range as
    /// covered, and `finish` may change its facts. Returns the number of new events.
    pub async fn write_logs(
        &self,
        epoch: Epoch,
        Batch { logs, lane, has_all_trades }: Batch,
        sources: &[Source],
        range: BlockRange,
        finish: impl FnOnce(&mut Facts),
    ) -> Result<u64, RetryReason> {
        let (mut slices, mut new_events) = (rpc::slices(logs, COMMIT_WEIGHT), 0);
        let last = slices.pop().unwrap_or_default();
        for logs in slices {
            let (mut facts, failure) = self.read(Batch { logs, lane, has_all_trades }, sources, range).await?;
            failure.map_or(Ok(()), Err)?;
            facts.covered.clear();
            new_events += self.context.write(epoch, lane, facts).await?;
        }
        // Commit the progress of the streams that succeeded, even if another one failed.
        let (mut facts, failure) = self.read(Batch { logs: last, lane, has_all_trades }, sources, range).await?;
        if failure.is_none() {
            finish(&mut facts);
        }
        new_events += self.context.write(epoch, lane, facts).await?;
        failure.map_or(Ok(new_events), Err)
    }

    /// Waits until there may be new work, for a loop that found none in the view `seen`.
    pub async fn await_work(&self, seen: &ChainView) {
        let mut views = self.context.views();
        let _ = tokio::time::timeout(LONGEST_REST, views.wait_for(|view| view.has_work_since(seen))).await;
    }

    pub fn all_sources(&self) -> Vec<Source> {
        self.context.config.sources.keys().copied().collect()
    }

    /// Runs a piece of work with its own heartbeat, and records the outcome in the actor's health. The error is `Some`
    /// if the node caused the failure.
    pub async fn attempt<T>(&self, work: impl Future<Output = Result<T, RetryReason>>) -> Result<T, Option<RpcError>> {
        let counted = self.health.work();
        let value = heartbeat::isolated(work).await.map_err(|reason| self.note_failure(reason))?;
        counted.done();
        Ok(value)
    }

    /// Like `attempt`, for work that the rows depend on. If the node keeps failing it, `reporter` raises a fault.
    pub async fn attempt_or_report<T>(
        &self,
        reporter: &Reporter,
        work: impl Future<Output = Result<T, RetryReason>>,
    ) -> Option<T> {
        let result = self.attempt(work).await;
        reporter.set(result.as_ref().err().and_then(Option::as_ref));
        result.ok()
    }

    pub fn note_failure(&self, reason: RetryReason) -> Option<RpcError> {
        let of_node = match &reason {
            RetryReason::Stale => return None,
            RetryReason::Rpc(error) => Some(error.clone()),
            _ => None,
        };
        self.health.failed(reason);
        of_node
    }
}

pub async fn rest(duration: Duration) {
    heartbeat::waiting(tokio::time::sleep(duration)).await;
}
