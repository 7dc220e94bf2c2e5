//! The actor that gives a block handler its turns.

use std::{sync::Arc, time::Duration};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, SpawnHandle, WrapFuture};
use tokio::time::Instant;

use super::turn::{BlockHandler, Next, Turn};
use crate::{
    actors::{
        context::ChainContext,
        health::ActorHealth,
        restarter::restartable,
        retry::{LONGEST_RETRY, RetryReason, backoff},
    },
    clock,
    domain::{chain::blocks::Block, ids::WallTime},
    store::chain::ChainView,
};

const LONGEST_REST: Duration = Duration::from_secs(10);

/// There is a new head, or a commit that may have made work.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Tick;

pub struct Worker<H> {
    /// `None` during a turn, and during the wait after a failed one. Ticks that arrive meanwhile count as one.
    handler: Option<H>,
    ticked: bool,
    last_head: Option<Block>,
    idle_since: Option<Instant>,
    /// Set while the handler has nothing to do: until when it rests, the view that it last saw, and what it asked for.
    resting: Option<(WallTime, Arc<ChainView>, Next)>,
    put_off: Option<SpawnHandle>,
    retries: Box<dyn Iterator<Item = Duration>>,
    context: Arc<ChainContext>,
    health: Arc<ActorHealth>,
}

restartable!(Worker<H> where H: BlockHandler);

fn retries() -> Box<dyn Iterator<Item = Duration>> {
    Box::new(backoff(Duration::from_millis(200), LONGEST_RETRY))
}

impl<H: BlockHandler> Worker<H> {
    pub fn new(context: Arc<ChainContext>, health: Arc<ActorHealth>) -> Self {
        Self {
            handler: Some(H::default()),
            ticked: false,
            last_head: None,
            idle_since: None,
            resting: None,
            put_off: None,
            retries: retries(),
            context,
            health,
        }
    }

    fn take_turn(&mut self, ctx: &mut Context<Self>) {
        let view = self.context.view();
        let Some(head) = view.head else { return };
        if let Some((until, seen, next)) = &self.resting
            && clock::now() < *until
            // Also bound the rest by the monotonic clock, in case the other was set back.
            && self.idle_since.is_some_and(|since| since.elapsed() < LONGEST_REST)
            && !view.has_work_since(seen)
            && (*next != Next::AwaitBlock || view.head == seen.head)
        {
            return;
        }
        let too_soon = self.idle_since.map(|since| H::IDLE_SPACING.saturating_sub(since.elapsed()));
        if let Some(wait) = too_soon.filter(|wait| !wait.is_zero() && self.last_head == Some(head)) {
            // Delay the turn until the spacing has passed. A new head does not take this path.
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
            (Turn { context: self.context.clone(), chain: self.context.config.id, view, head }, self.health.work());
        let run = async move {
            let mut views = turn.context.views();
            let result = tokio::select! {
                result = handler.turn(&turn) => result,
                // Abandon the turn when the epoch changes. It could no longer write, and may be waiting for a block
                // that is gone.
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
                worker.health.failed(reason);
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
