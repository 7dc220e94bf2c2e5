//! Fetches a chain's logs: at the tip, in history, and a second time once they are final.

mod history;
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
    keeper::{Slot, kept},
    link::{Link, Setback},
    streams::{Batch, Read, STREAMS, StreamActor},
    vitals::Vitals,
};
use crate::{
    domain::{
        blocks::{BlockRange, Source},
        facts::{Covered, Facts},
        ids::BlockNumber,
    },
    net::{Lane, pulse},
    rpc,
};

/// A stream that needs longer than this at the tip is left behind, to be caught up as history.
const LIVE_STREAM_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Follower(Rc<Following>);

/// What the follower's loops share.
struct Following {
    link: Arc<Link>,
    streams: [Slot<StreamActor>; STREAMS.len()],
    vitals: Arc<Vitals>,
    /// The measured time between blocks.
    block_interval: Cell<Duration>,
    /// A stored block that a second look found to be off the chain.
    orphan: Cell<Option<BlockNumber>>,
    socket: Notify,
}

kept!(Follower);

impl Follower {
    pub fn new(link: Arc<Link>, streams: [Slot<StreamActor>; STREAMS.len()], vitals: Arc<Vitals>) -> Self {
        let block_interval = link.config.block_time.min(Duration::from_secs(1)).into();
        Self(Rc::new(Following { link, streams, vitals, block_interval, orphan: None.into(), socket: Notify::new() }))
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
                Box::pin(following.keep_up()),
                Box::pin(rpc::wake_on_heads(&following.link.config, &following.socket)),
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
    /// the second value is the trouble of one that did not.
    async fn read(
        &self,
        mut batch: Batch,
        sources: &[Source],
        range: BlockRange,
    ) -> Result<(Facts, Option<Setback>), Setback> {
        self.link.reader.add_times(batch.lane, &mut batch.logs).await?;
        let batch = Arc::new(batch);
        let reads = STREAMS.iter().zip(&self.streams).map(async |(stream, actor)| {
            let own: Vec<_> = sources.iter().filter(|source| stream.interest(**source).is_some()).collect();
            let mut facts = Facts::default();
            if !own.is_empty() && !batch.logs.is_empty() {
                let limit = if batch.lane == Lane::Live { LIVE_STREAM_TIMEOUT } else { Duration::MAX };
                let read = tokio::time::timeout(limit, actor.ask(Read(batch.clone()))).await;
                facts = read.unwrap_or(Ok(Err(rpc::RpcError::Timeout)))??;
            }
            facts.covered.extend(own.into_iter().map(|source| Covered { source: *source, range, owners: None }));
            Ok(facts)
        });
        let (mut facts, mut trouble) = (Facts::default(), None);
        for read in join_all(reads).await {
            match read {
                Ok(more) => facts.append(more),
                Err(setback) => trouble = Some(setback),
            }
        }
        Ok((facts, trouble))
    }

    fn all_sources(&self) -> Vec<Source> {
        self.link.config.sources.keys().copied().collect()
    }

    /// Counts a piece of work, and notes its failure. `None` if it failed.
    async fn attempt<T>(&self, work: impl Future<Output = Result<T, Setback>>) -> Option<T> {
        let counted = self.vitals.work();
        match work.await {
            Ok(value) => {
                counted.done();
                return Some(value);
            }
            Err(Setback::Stale) => {}
            Err(setback) => self.vitals.failed(setback),
        }
        None
    }
}

async fn rest(duration: Duration) {
    pulse::waiting(tokio::time::sleep(duration)).await;
}
