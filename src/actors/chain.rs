//! The actor for one chain. It takes the chain's lock, and then runs its follower, streams and block handlers.

use std::{sync::Arc, time::Duration};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, WrapFuture};
use anyhow::{anyhow, bail};
use futures_util::{FutureExt, future::LocalBoxFuture, future::select_all};
use tokio::time::{sleep, timeout};

use super::{
    context::{ChainContext, Shared},
    event_upkeep,
    fault_report::FaultReport,
    follower::Follower,
    handlers::{self, BlockHandler, Tick, Worker},
    health::{ActorHealth, ActorState},
    restarter::{Placement, Restartable, Slot, restartable},
    retry::backoff,
    stream_actor::StreamActor,
    streams::STREAMS,
};
use crate::{
    clock,
    config::ChainConfig,
    net::Lane,
    store::{
        DbError,
        commit::Change,
        cursors,
        lease::{HEARTBEAT, Lease},
    },
};

/// When a child dies this many times in a row, the whole chain is restarted.
const CHILD_TOLERANCE: usize = 5;
/// After a restore we wait this long for a node to give the head, and then estimate it.
const HEAD_WAIT: Duration = Duration::from_secs(3);
const STANDBY_INTERVAL: Duration = Duration::from_millis(300);
/// Handlers are ticked at least this often, because orderbook requests also become due between blocks.
const QUIET_TICK: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct ChainActor {
    config: Arc<ChainConfig>,
    shared: Shared,
    health: Arc<ActorHealth>,
}

restartable!(ChainActor);

impl Actor for ChainActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let chain = self.clone();
        ctx.spawn(async move { chain.run().await }.into_actor(self).map(|outcome, chain, ctx| {
            match outcome {
                Ok(RestartRequested) => chain.health.stopping_on_request(),
                Err(cause) => chain.health.stopping(cause),
            }
            chain.shared.registry.set_children(&chain.config.name, ActorState::Stopped);
            ctx.stop();
        }));
    }
}

/// Moves the cursors forward if the database was restored. The chain's real head shows how much was lost.
async fn resume_cursors(context: &ChainContext) -> Result<(), DbError> {
    let head = async { Some(timeout(HEAD_WAIT, context.rpc().latest(true)).await.ok()?.ok()?.block()) };
    cursors::resume(&context.db, &context.config, clock::system_time(), head).await
}

struct RestartRequested;

#[derive(Default)]
struct Children {
    restarters: Vec<LocalBoxFuture<'static, String>>,
    tickers: Vec<Box<dyn Fn()>>,
}

impl ChainActor {
    pub fn new(config: Arc<ChainConfig>, shared: Shared, health: Arc<ActorHealth>) -> Self {
        Self { config, shared, health }
    }

    /// Leads the chain. It returns only when the actor has to be rebuilt.
    async fn run(&self) -> anyhow::Result<RestartRequested> {
        self.shared.registry.set_children(&self.config.name, ActorState::Stopped);
        let context = Arc::new(ChainContext::new(self.config.clone(), self.shared.clone(), self.lease().await)?);
        let mut faults = FaultReport::new(&context, &self.shared.registry, &self.health);
        context.lease.hold_during(resume_cursors(&context)).await?.inspect_err(|error| faults.cannot_start(error))?;
        let posting_mode = handlers::record_posting_mode(&context);
        context.lease.hold_during(posting_mode).await?.inspect_err(|error| faults.cannot_start(error))?;
        loop {
            let epoch = context.lease.raise_epoch().await.inspect_err(|error| faults.cannot_start(error))?;
            let requests = context.lease.requests().await?;
            let change = if requests.reindex { Change::Reset } else { Change::Start };
            if let Err(error) = context.lease.hold_during(context.write(epoch, Lane::Live, change)).await? {
                faults.cannot_start(&error);
                context.lease.hold_during(faults.store(epoch)).await?;
                return Err(error.into());
            }
            if requests.reindex {
                tracing::info!(chain = self.config.name, "the chain starts afresh");
                continue;
            }
            context.lease.hold_during(faults.start_afresh(epoch)).await??;
            let state = if requests.paused { ActorState::Paused } else { ActorState::Running };
            self.health.set_state(state);
            self.shared
                .registry
                .set_children(&self.config.name, if requests.paused { state } else { ActorState::Stopped });
            tracing::info!(chain = self.config.name, paused = requests.paused, "this process leads the chain");

            let new_requests = async {
                let mut commands = self.shared.new_commands.subscribe();
                while context.lease.requests().await? == requests {
                    let _ = timeout(HEARTBEAT, commands.changed()).await;
                }
                context.lease.requests().await
            };
            tokio::select! {
                cause = self.lead(&context), if !requests.paused => bail!(cause),
                never = faults.keep_current(), if !requests.paused => match never {},
                new_requests = new_requests => match new_requests {
                    Ok(requests) if requests.restart => return Ok(RestartRequested),
                    Ok(_) => {}
                    Err(error) => return Err(anyhow!(error).context("the chain's lock may be lost")),
                },
            }
        }
    }

    /// Waits until the database is reachable and no other process leads the chain.
    async fn lease(&self) -> Lease {
        let attempt = async || -> Result<Lease, DbError> {
            let lease = Lease::connect(&self.shared.database, self.config.id).await?;
            while !lease.try_lead(&self.config).await? {
                self.health.set_state(ActorState::Standby);
                self.health.faults.lock().clear();
                sleep(STANDBY_INTERVAL).await;
            }
            Ok(lease)
        };
        let mut waits = backoff(Duration::from_millis(200), Duration::from_secs(2));
        loop {
            match attempt().await {
                Ok(lease) => {
                    self.health.faults.lock().clear();
                    return lease;
                }
                Err(error) => {
                    // Only a leader stores faults in the database, so keep this one in memory for this process's
                    // probes.
                    *self.health.faults.lock() = vec![format!("this process cannot lead it: {error}")];
                    self.health.failed(error);
                }
            }
            sleep(waits.next().unwrap_or_default()).await;
        }
    }

    /// Runs the children until one of them keeps dying, and returns the cause.
    async fn lead(&self, context: &Arc<ChainContext>) -> String {
        let mut children = Children::default();
        let follower = self.slot("Follower");
        let streams = STREAMS.map(|stream| {
            let (slot, context) = (self.slot(stream.name()), context.clone());
            self.supervise(&mut children, &slot, move || StreamActor { stream, context: context.clone() });
            slot
        });
        let (health, for_follower) = (follower.health.clone(), context.clone());
        self.supervise(&mut children, &follower, move || {
            Follower::new(for_follower.clone(), streams.clone(), health.clone())
        });
        self.handler::<handlers::OrderDiscoveryPoller>(&mut children, context);
        self.handler::<handlers::CandidateConfirmer>(&mut children, context);
        self.handler::<handlers::OrderStatusTracker>(&mut children, context);
        self.handler::<handlers::CancellationWatcher>(&mut children, context);
        self.handler::<handlers::OwnerBackfill>(&mut children, context);
        self.handler::<handlers::FlashLoanOrderBackfiller>(&mut children, context);
        self.handler::<handlers::FlashLoanOrderEnricher>(&mut children, context);
        self.handler::<handlers::ObstacleWatcher>(&mut children, context);
        self.handler::<handlers::ObstacleProber>(&mut children, context);
        self.handler::<handlers::OrderDetailsBackfiller>(&mut children, context);
        self.handler::<handlers::TokenReader>(&mut children, context);
        self.handler::<handlers::BackupPoster>(&mut children, context);
        if context.archive.is_some() {
            self.handler::<handlers::RemovalFinder>(&mut children, context);
        }

        let ticking = async {
            let mut views = context.views();
            loop {
                let _ = timeout(QUIET_TICK, views.changed()).await;
                let work = self.health.work();
                children.tickers.iter().for_each(|tick| tick());
                work.done();
            }
        };
        tokio::select! {
            (cause, ..) = select_all(children.restarters) => cause,
            never = ticking => never,
            never = event_upkeep::run(context, &self.health) => match never {},
        }
    }

    fn slot<A: Restartable>(&self, name: &'static str) -> Slot<A> {
        Slot::new(self.shared.registry.register(Some(&self.config.name), name))
    }

    fn supervise<A: Restartable>(
        &self,
        children: &mut Children,
        slot: &Slot<A>,
        build: impl Fn() -> A + Clone + Send + 'static,
    ) {
        children.restarters.push(
            slot.clone().supervise(Placement::Here, self.shared.hang_timeout, CHILD_TOLERANCE, build).boxed_local(),
        );
    }

    fn handler<H: BlockHandler>(&self, children: &mut Children, context: &Arc<ChainContext>) {
        let slot = self.slot(H::NAME);
        let (context, health) = (context.clone(), slot.health.clone());
        self.supervise(children, &slot, move || Worker::<H>::new(context.clone(), health.clone()));
        children.tickers.push(Box::new(move || slot.try_send(Tick)));
    }
}
