//! Fetches a chain's logs: at the tip, in history, and a second time once they are final.

mod false_tip;
mod history;
mod owner_trades;
mod pace;
mod reorg;
mod second_look;
mod tip;
mod upkeep;

use std::{cell::Cell, rc::Rc, sync::Arc, time::Duration};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, WrapFuture};
use futures_util::future::join_all;
use tokio::sync::Notify;

use super::{
    context::{ChainContext, RetryReason},
    keeper::{Slot, kept},
    streams::{Batch, Read, STREAMS, StreamActor},
    vitals::Vitals,
};
use crate::{
    domain::{
        chain::blocks::{BlockRange, Source},
        facts::{Covered, Facts},
        ids::BlockNumber,
    },
    net::{Lane, pulse},
    rpc::{self, Cause, Reporter, RpcError},
    store::chain::ChainView,
};

/// A stream that needs longer than this at the tip is left behind, to be caught up as history.
const LIVE_STREAM_TIMEOUT: Duration = Duration::from_secs(2);

const LONGEST_REST: Duration = Duration::from_secs(30);

pub struct Follower(Rc<Following>);

/// What the follower's loops share.
struct Following {
    context: Arc<ChainContext>,
    streams: [Slot<StreamActor>; STREAMS.len()],
    vitals: Arc<Vitals>,
    /// The measured time between blocks.
    block_interval: Cell<Duration>,
    /// A stored block that a second look found to be off the chain.
    orphan: Cell<Option<BlockNumber>>,
    announced_backfill: Cell<bool>,
    socket: Notify,
}

kept!(Follower);

impl Follower {
    pub fn new(context: Arc<ChainContext>, streams: [Slot<StreamActor>; STREAMS.len()], vitals: Arc<Vitals>) -> Self {
        let block_interval = context.config.block_time.min(Duration::from_secs(1)).into();
        Self(Rc::new(Following {
            context,
            streams,
            vitals,
            block_interval,
            orphan: None.into(),
            announced_backfill: false.into(),
            socket: Notify::new(),
        }))
    }
}

impl Actor for Follower {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let following = self.0.clone();
        let run = async move {
            let background = join_all([
                Box::pin(following.scan(history::Group::Registry)) as futures_util::future::LocalBoxFuture<'_, ()>,
                Box::pin(following.scan(history::Group::Trades)),
                Box::pin(following.scan(history::Group::FlashLoans)),
                Box::pin(following.look_again()),
                Box::pin(following.scan_owners()),
                Box::pin(following.complete_stored_events()),
                Box::pin(following.listen_for_heads()),
            ]);
            tokio::select! {
                biased;
                deposed = following.follow_tip() => following.vitals.stopping(deposed),
                _ = background => {}
            }
        };
        ctx.spawn(run.into_actor(self).map(|(), _, ctx| ctx.stop()));
    }
}

impl Following {
    /// Hands the logs to the streams of `sources`. The facts claim `range` for each stream that got through;
    /// the second value is the failure of one that did not.
    async fn read(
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

    /// A chain that goes by the clock has no use for word of each block, and providers charge for that too.
    async fn listen_for_heads(&self) {
        if self.shortest_step().is_zero() {
            rpc::wake_on_heads(&self.context.config, &self.socket).await;
        }
    }

    /// For a loop that found nothing to do at the view `seen`.
    async fn await_news(&self, seen: &ChainView) {
        let mut views = self.context.views();
        let _ = tokio::time::timeout(LONGEST_REST, views.wait_for(|view| view.has_news_since(seen))).await;
    }

    fn all_sources(&self) -> Vec<Source> {
        self.context.config.sources.keys().copied().collect()
    }

    /// Counts a piece of work, watches it for a hang, and notes its failure. The error is the node's, if it was that.
    async fn attempt<T>(&self, work: impl Future<Output = Result<T, RetryReason>>) -> Result<T, Option<RpcError>> {
        let counted = self.vitals.work();
        let value = pulse::apart(work).await.map_err(|reason| self.note_failure(reason))?;
        counted.done();
        Ok(value)
    }

    /// The same for work that the rows wait for, so that a node that keeps it failing is a fault.
    async fn attempt_or_report<T>(
        &self,
        reporter: &Reporter,
        work: impl Future<Output = Result<T, RetryReason>>,
    ) -> Option<T> {
        let result = self.attempt(work).await;
        reporter.set(result.as_ref().err().and_then(Option::as_ref));
        result.ok()
    }

    fn note_failure(&self, reason: RetryReason) -> Option<RpcError> {
        let of_node = match &reason {
            RetryReason::Stale => return None,
            RetryReason::Rpc(error) => Some(error.clone()),
            _ => None,
        };
        self.vitals.failed(reason);
        of_node
    }
}

async fn rest(duration: Duration) {
    pulse::waiting(tokio::time::sleep(duration)).await;
}
