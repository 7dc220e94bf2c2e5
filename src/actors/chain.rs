//! One chain: wins its lock, then runs its follower, streams and block handlers.

use std::{sync::Arc, time::Duration};

use actix::{Actor, ActorContext, ActorFutureExt, AsyncContext, Context, WrapFuture};
use anyhow::{anyhow, bail};
use futures_util::{FutureExt, future::LocalBoxFuture, future::select_all};
use tokio::time::{sleep, timeout};

use super::{
    fault_report::FaultReport,
    follower::Follower,
    handlers::{self, BlockHandler, Tick, Worker},
    keeper::{Kept, Place, Slot, backoff, kept},
    link::{Link, Shared},
    streams::{STREAMS, StreamActor},
    vitals::{ActorState, Vitals},
};
use crate::{
    config::ChainConfig,
    net::Lane,
    store::{
        DbError,
        lease::{HEARTBEAT, Lease},
        write::Change,
    },
};

/// A child that dies this often in a row takes its chain with it.
const CHILD_TOLERANCE: usize = 5;
const STANDBY_INTERVAL: Duration = Duration::from_millis(300);
/// Looks at the orderbook fall due between blocks too.
const QUIET_TICK: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct ChainActor {
    config: Arc<ChainConfig>,
    shared: Shared,
    vitals: Arc<Vitals>,
}

kept!(ChainActor);

impl Actor for ChainActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let chain = self.clone();
        ctx.spawn(async move { chain.run().await }.into_actor(self).map(|outcome, chain, ctx| {
            match outcome {
                Ok(RestartRequested) => chain.vitals.stopping_on_request(),
                Err(cause) => chain.vitals.stopping(cause),
            }
            chain.shared.roster.set_children(&chain.config.name, ActorState::Stopped);
            ctx.stop();
        }));
    }
}

struct RestartRequested;

#[derive(Default)]
struct Children {
    keepers: Vec<LocalBoxFuture<'static, String>>,
    tickers: Vec<Box<dyn Fn()>>,
}

impl ChainActor {
    pub fn new(config: Arc<ChainConfig>, shared: Shared, vitals: Arc<Vitals>) -> Self {
        Self { config, shared, vitals }
    }

    /// Ends only when the chain has to be rebuilt.
    async fn run(&self) -> anyhow::Result<RestartRequested> {
        self.shared.roster.set_children(&self.config.name, ActorState::Stopped);
        let link = Arc::new(Link::new(self.config.clone(), self.shared.clone(), self.lease().await)?);
        let mut faults = FaultReport::new(&link, &self.shared.roster, &self.vitals);
        loop {
            let epoch = link.lease.raise_epoch().await.inspect_err(|error| faults.cannot_start(error))?;
            let orders = link.lease.orders().await?;
            let change = if orders.reindex { Change::Reset } else { Change::Start };
            if let Err(error) = link.lease.hold_during(link.write(epoch, Lane::Live, change)).await? {
                faults.cannot_start(&error);
                link.lease.hold_during(faults.store(epoch)).await?;
                return Err(error.into());
            }
            if orders.reindex {
                tracing::info!(chain = self.config.name, "the chain starts afresh");
                continue;
            }
            link.lease.hold_during(faults.start_afresh(epoch)).await??;
            let state = if orders.paused { ActorState::Paused } else { ActorState::Running };
            self.vitals.set_state(state);
            self.shared.roster.set_children(&self.config.name, if orders.paused { state } else { ActorState::Stopped });
            tracing::info!(chain = self.config.name, paused = orders.paused, "this process leads the chain");

            let new_orders = async {
                let mut wishes = self.shared.new_wishes.subscribe();
                while link.lease.orders().await? == orders {
                    let _ = timeout(HEARTBEAT, wishes.changed()).await;
                }
                link.lease.orders().await
            };
            tokio::select! {
                cause = self.lead(&link), if !orders.paused => bail!(cause),
                never = faults.keep_current(), if !orders.paused => match never {},
                new_orders = new_orders => match new_orders {
                    Ok(orders) if orders.restart => return Ok(RestartRequested),
                    Ok(_) => {}
                    Err(error) => return Err(anyhow!(error).context("the chain's lock may be lost")),
                },
            }
        }
    }

    /// Waits for the database, and then for the chain to have no other leader.
    async fn lease(&self) -> Lease {
        let attempt = async || -> Result<Lease, DbError> {
            let lease = Lease::connect(&self.shared.database, self.config.id).await?;
            while !lease.try_lead(&self.config).await? {
                self.vitals.set_state(ActorState::Standby);
                self.vitals.faults.lock().clear();
                sleep(STANDBY_INTERVAL).await;
            }
            Ok(lease)
        };
        let mut waits = backoff(Duration::from_millis(200), Duration::from_secs(2));
        loop {
            match attempt().await {
                Ok(lease) => return lease,
                Err(error) => self.vitals.failed(error),
            }
            sleep(waits.next().unwrap_or_default()).await;
        }
    }

    /// Runs the children until one of them is past saving, and says why.
    async fn lead(&self, link: &Arc<Link>) -> String {
        let mut children = Children::default();
        let follower = self.slot("Follower");
        let streams = STREAMS.map(|stream| {
            let (slot, link) = (self.slot(stream.name()), link.clone());
            self.keep(&mut children, &slot, move || StreamActor { stream, link: link.clone() });
            slot
        });
        let (vitals, for_follower) = (follower.vitals.clone(), link.clone());
        self.keep(&mut children, &follower, move || {
            Follower::new(for_follower.clone(), streams.clone(), vitals.clone())
        });
        self.handler::<handlers::OrderDiscoveryPoller>(&mut children, link);
        self.handler::<handlers::CandidateConfirmer>(&mut children, link);
        self.handler::<handlers::OrderStatusTracker>(&mut children, link);
        self.handler::<handlers::CancellationWatcher>(&mut children, link);
        self.handler::<handlers::OwnerBackfill>(&mut children, link);
        self.handler::<handlers::FlashLoanOrderBackfiller>(&mut children, link);
        self.handler::<handlers::FlashLoanOrderEnricher>(&mut children, link);

        let ticking = async {
            let mut views = link.views();
            loop {
                let _ = timeout(QUIET_TICK, views.changed()).await;
                let work = self.vitals.work();
                children.tickers.iter().for_each(|tick| tick());
                work.done();
            }
        };
        tokio::select! {
            (cause, ..) = select_all(children.keepers) => cause,
            never = ticking => never,
        }
    }

    fn slot<A: Kept>(&self, name: &'static str) -> Slot<A> {
        Slot::new(self.shared.roster.enrol(Some(&self.config.name), name))
    }

    fn keep<A: Kept>(&self, children: &mut Children, slot: &Slot<A>, build: impl Fn() -> A + Clone + Send + 'static) {
        children
            .keepers
            .push(slot.clone().keep(Place::Here, self.shared.hang_timeout, CHILD_TOLERANCE, build).boxed_local());
    }

    fn handler<H: BlockHandler>(&self, children: &mut Children, link: &Arc<Link>) {
        let slot = self.slot(H::NAME);
        let (link, vitals) = (link.clone(), slot.vitals.clone());
        self.keep(children, &slot, move || Worker::<H>::new(link.clone(), vitals.clone()));
        children.tickers.push(Box::new(move || slot.hint(Tick)));
    }
}
