//! The block handlers, and the actor that ticks any one of them.

mod asking;
mod cancellation_watcher;
mod discovery_poller;
mod flash_loans;
mod obstacles;
mod orders;
mod owner_backfill;
mod owner_history;
mod token_reader;

use std::{sync::Arc, time::Duration};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, SpawnHandle, WrapFuture};
pub use cancellation_watcher::CancellationWatcher;
pub use discovery_poller::OrderDiscoveryPoller;
pub use flash_loans::{FlashLoanOrderBackfiller, FlashLoanOrderEnricher};
pub use obstacles::{ObstacleProber, ObstacleWatcher};
pub use orders::{CandidateConfirmer, OrderDetailsBackfiller, OrderStatusTracker};
pub use owner_backfill::OwnerBackfill;
pub use token_reader::TokenReader;
use tokio::time::Instant;

use super::{
    context::{ChainContext, RetryReason},
    keeper::{backoff, kept},
    vitals::{LONGEST_RETRY, Vitals},
};
use crate::{
    clock,
    domain::{
        chain::blocks::{Block, BlockRange, Source},
        facts::Facts,
        ids::{BlockNumber, ChainId, WallTime},
    },
    net::Lane,
    store::chain::ChainView,
};

/// The spacing for a handler whose every turn goes through all active generators.
const SWEEP_SPACING: Duration = Duration::from_secs(1);

const LONGEST_REST: Duration = Duration::from_secs(10);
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
    fn again_if(more: bool) -> Self {
        if more { Self::Again } else { Self::Wait }
    }
}

/// The chain as it stood when a turn began.
pub struct Turn {
    context: Arc<ChainContext>,
    view: Arc<ChainView>,
    chain: ChainId,
    head: Block,
}

impl Turn {
    async fn report(&self, lane: Lane, mut facts: Facts) -> Result<(), RetryReason> {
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
    fn known_creations(&self) -> Option<BlockRange> {
        BlockRange::new(self.view.coverage.unbroken_from(Source::ComposableCow, self.head.number), self.head.number)
    }

    /// Of the `created` generators, those that a sweep takes in this block. While history is being scanned, its own
    /// are taken only now and then. `swept_in` is the block of the last sweep that took them all.
    fn due_for_a_sweep(&self, created: BlockRange, swept_in: &mut BlockNumber) -> Option<BlockRange> {
        if self.view.has_history_of(|_| true)
            || self.head.number.0.abs_diff(swept_in.0) >= BLOCKS_PER_SWEEP_IN_A_BACKFILL
        {
            *swept_in = self.head.number;
            return Some(created);
        }
        BlockRange::new(created.first.max(self.view.history_end().number.plus(1)), created.last)
    }

    /// A turn stays short under a low rate limit, so that new work never waits behind a long backlog.
    fn room(&self, cap: u32, per_request: usize) -> usize {
        (cap as usize).min(self.context.orderbook.requests_per_turn().saturating_mul(per_request))
    }
}

/// Every result is awaited, so that one failure wastes none of the other requests.
async fn all(work: impl IntoIterator<Item = impl Future<Output = Result<(), RetryReason>>>) -> Result<(), RetryReason> {
    futures_util::future::join_all(work).await.into_iter().collect()
}

/// There is a new head, or a commit that may have made work.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Tick;

pub struct Worker<H> {
    /// Away during a turn and the wait that follows it. Ticks that come meanwhile count as one.
    handler: Option<H>,
    ticked: bool,
    last_head: Option<Block>,
    idle_since: Option<Instant>,
    /// Until when, and the view from which it found nothing to do.
    resting: Option<(WallTime, Arc<ChainView>, Next)>,
    put_off: Option<SpawnHandle>,
    retries: Box<dyn Iterator<Item = Duration>>,
    context: Arc<ChainContext>,
    vitals: Arc<Vitals>,
}

kept!(Worker<H> where H: BlockHandler);

fn retries() -> Box<dyn Iterator<Item = Duration>> {
    Box::new(backoff(Duration::from_millis(200), LONGEST_RETRY))
}

impl<H: BlockHandler> Worker<H> {
    pub fn new(context: Arc<ChainContext>, vitals: Arc<Vitals>) -> Self {
        Self {
            handler: Some(H::default()),
            ticked: false,
            last_head: None,
            idle_since: None,
            resting: None,
            put_off: None,
            retries: retries(),
            context,
            vitals,
        }
    }

    fn take_turn(&mut self, ctx: &mut Context<Self>) {
        let view = self.context.view();
        let Some(head) = view.head else { return };
        if let Some((until, seen, next)) = &self.resting
            && clock::now() < *until
            && !view.has_news_since(seen)
            && (*next != Next::AwaitBlock || view.head == seen.head)
        {
            return;
        }
        let too_soon = self.idle_since.map(|since| H::IDLE_SPACING.saturating_sub(since.elapsed()));
        if let Some(wait) = too_soon.filter(|wait| !wait.is_zero() && self.last_head == Some(head)) {
            // A new head does not wait for this.
            self.put_off.get_or_insert_with(|| {
                ctx.run_later(wait, |worker, ctx| {
                    worker.put_off = None;
                    worker.take_turn(ctx);
                })
            });
            return;
        }
        let Some(mut handler) = self.handler.take() else { return };
        if let Some(put_off) = self.put_off.take() {
            ctx.cancel_future(put_off);
        }
        (self.ticked, self.last_head, self.idle_since, self.resting) = (false, Some(head), None, None);
        let seen = view.clone();
        let (turn, work) =
            (Turn { context: self.context.clone(), chain: self.context.config.id, view, head }, self.vitals.work());
        let run = async move {
            let mut views = turn.context.views();
            let result = tokio::select! {
                result = handler.turn(&turn) => result,
                // It could no longer write, and may be waiting for a block that is gone.
                _ = views.wait_for(|view| view.epoch != turn.view.epoch) => Err(RetryReason::Stale),
            };
            (result, handler)
        };
        ctx.spawn(run.into_actor(self).map(|(result, handler), worker, ctx| match result {
            Ok(next) => {
                work.done();
                (worker.handler, worker.retries) = (Some(handler), retries());
                worker.idle_since = (next != Next::Again).then(Instant::now);
                let latest = clock::now().plus(LONGEST_REST);
                worker.resting = match next {
                    Next::Rest(Some(until)) => Some((until.min(latest), seen, next)),
                    Next::Rest(None) | Next::AwaitBlock => Some((latest, seen, next)),
                    Next::Again | Next::Wait => None,
                };
                if worker.ticked || next == Next::Again {
                    worker.take_turn(ctx);
                }
            }
            Err(RetryReason::Stale) => worker.resume_after(Duration::from_millis(50), handler, ctx),
            Err(reason) => {
                worker.vitals.failed(reason);
                let wait = worker.retries.next().unwrap_or_default();
                worker.resume_after(wait, handler, ctx);
            }
        }));
    }

    fn resume_after(&mut self, wait: Duration, handler: H, ctx: &mut Context<Self>) {
        ctx.run_later(wait, |worker, ctx| {
            worker.handler = Some(handler);
            worker.take_turn(ctx);
        });
    }
}

impl<H: BlockHandler> Actor for Worker<H> {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.take_turn(ctx);
    }
}

impl<H: BlockHandler> Handler<Tick> for Worker<H> {
    type Result = ();

    fn handle(&mut self, _: Tick, ctx: &mut Context<Self>) {
        self.ticked = true;
        self.take_turn(ctx);
    }
}
