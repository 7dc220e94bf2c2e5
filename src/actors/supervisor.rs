//! The root of the tree: the writer, the cache, the sender of webhooks, and an actor for each active chain.

use std::{collections::BTreeMap, sync::Arc};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, MessageResult, SpawnHandle, WrapFuture};
use serde::Serialize;
use tokio::sync::watch;

use super::{
    cache::Cache,
    chain::ChainActor,
    clients::LeaderClients,
    context::Shared,
    registry::ActorRegistry,
    restarter::{Placement, Slot, restartable},
    retry::Rebuilding,
    webhook_sender::WebhookSender,
    writer::DbWriter,
};
use crate::{
    config::{ChainConfig, Settings},
    net::Limiter,
    orderbook,
    store::Database,
};

const FOR_EVER: usize = usize::MAX;

/// The handle through which the rest of the process controls the actors.
#[derive(Clone)]
pub struct Supervision {
    supervisor: Slot<Supervisor>,
    new_commands: watch::Sender<()>,
    pub clients: LeaderClients,
}

impl Supervision {
    /// Returns the handle, and a future that runs the actors until it is dropped. The future ends only if the
    /// Supervisor itself dies, and gives the cause.
    pub fn start(
        settings: Arc<Settings>,
        database: Database,
        registry: &ActorRegistry,
    ) -> (Self, impl Future<Output = String> + use<>) {
        let slot = Slot::new(registry.register(None, "Supervisor"));
        let shared = Shared {
            database,
            writer: Slot::new(registry.register(None, "DbWriter")),
            cache: Slot::new(registry.register(None, "Cache")),
            orderbook_limiter: Arc::new(Limiter::new(orderbook::IN_FLIGHT)),
            registry: registry.clone(),
            clients: LeaderClients::default(),
            hang_timeout: settings.hang_timeout,
            new_commands: watch::Sender::new(()),
        };
        let (hang_timeout, new_commands) = (settings.hang_timeout, shared.new_commands.clone());
        let clients = shared.clients.clone();
        let build = move || Supervisor { shared: shared.clone(), settings: settings.clone(), chains: BTreeMap::new() };
        (
            Self { supervisor: slot.clone(), new_commands, clients },
            slot.supervise(Placement::Here, hang_timeout, 1, build),
        )
    }

    /// Tells this process's chains that an operator's command has been stored.
    pub fn nudge(&self) {
        self.new_commands.send_replace(());
    }

    pub async fn restart(&self, chain: &str) -> Result<(), Rebuilding> {
        self.supervisor.ask(Restart(chain.into())).await
    }

    pub async fn reload(&self, settings: Arc<Settings>) -> Result<ReloadReport, Rebuilding> {
        self.supervisor.ask(Reload(settings)).await
    }
}

/// The chains by what a reload did to them.
#[derive(Debug, Default, Serialize, utoipa::ToSchema)]
pub struct ReloadReport {
    pub started: Vec<String>,
    pub stopped: Vec<String>,
    pub restarted: Vec<String>,
    pub unchanged: Vec<String>,
    /// Changes to the settings that had no effect, each with the reason.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignored: Vec<String>,
}

struct Supervisor {
    shared: Shared,
    settings: Arc<Settings>,
    /// The running chains by name. Cancelling a chain's restarter ends its thread.
    chains: BTreeMap<String, (Arc<ChainConfig>, SpawnHandle)>,
}

restartable!(Supervisor);

impl Actor for Supervisor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let Shared { database, writer, cache, hang_timeout, .. } = self.shared.clone();
        let (for_cache, for_webhooks) = (database.clone(), database.clone());
        let webhooks = Slot::new(self.shared.registry.register(None, "WebhookSender"));
        let (health, allows_private) = (webhooks.health.clone(), self.settings.webhooks_allow_private);
        let sender = move || WebhookSender::new(for_webhooks.clone(), allows_private, health.clone());
        self.supervise(ctx, webhooks.supervise(Placement::OwnThread, hang_timeout, FOR_EVER, sender));
        self.supervise(
            ctx,
            writer.supervise(Placement::OwnThread, hang_timeout, FOR_EVER, move || DbWriter::new(&database)),
        );
        self.supervise(
            ctx,
            cache.supervise(Placement::OwnThread, hang_timeout, FOR_EVER, move || Cache::new(&for_cache)),
        );
        self.apply_settings(ctx);
    }
}

impl Supervisor {
    fn supervise(&self, ctx: &mut Context<Self>, restarter: impl Future<Output = String> + 'static) -> SpawnHandle {
        ctx.spawn(restarter.into_actor(self).map(|_, _, _| ()))
    }

    /// Starts the chain's actor, after stopping any that is running.
    fn start_chain(&mut self, config: Arc<ChainConfig>, ctx: &mut Context<Self>) {
        self.stop_chain(&config.name, ctx);
        let shared = self.shared.clone();
        let slot = Slot::new(shared.registry.register(Some(&config.name), "ChainActor"));
        let (health, hang_timeout, for_actor) = (slot.health.clone(), shared.hang_timeout, config.clone());
        let build = move || ChainActor::new(for_actor.clone(), shared.clone(), health.clone());
        let restarter = self.supervise(ctx, slot.supervise(Placement::OwnThread, hang_timeout, FOR_EVER, build));
        self.chains.insert(config.name.clone(), (config, restarter));
    }

    fn stop_chain(&mut self, name: &str, ctx: &mut Context<Self>) {
        if let Some((_, restarter)) = self.chains.remove(name) {
            ctx.cancel_future(restarter);
        }
    }

    fn apply_settings(&mut self, ctx: &mut Context<Self>) -> ReloadReport {
        let (settings, mut report) = (self.settings.clone(), ReloadReport::default());
        self.shared.orderbook_limiter.set_ceiling(settings.orderbook_rate_limit);
        let dropped = self.chains.keys().filter(|name| settings.active_chains().all(|chain| chain.name != **name));
        report.stopped = dropped.cloned().collect();
        for name in &report.stopped {
            self.stop_chain(name, ctx);
            self.shared.registry.remove(name);
        }
        for config in settings.active_chains() {
            match self.chains.get(&config.name) {
                Some((running, _)) if running == config => {
                    report.unchanged.push(config.name.clone());
                    continue;
                }
                Some(_) => report.restarted.push(config.name.clone()),
                None => report.started.push(config.name.clone()),
            }
            self.start_chain(config.clone(), ctx);
        }
        report
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Restart(String);

impl Handler<Restart> for Supervisor {
    type Result = ();

    fn handle(&mut self, Restart(name): Restart, ctx: &mut Context<Self>) {
        if let Some((config, _)) = self.chains.get(&name) {
            self.start_chain(config.clone(), ctx);
        }
    }
}

#[derive(Message)]
#[rtype(result = "ReloadReport")]
struct Reload(Arc<Settings>);

impl Handler<Reload> for Supervisor {
    type Result = MessageResult<Reload>;

    fn handle(&mut self, Reload(settings): Reload, ctx: &mut Context<Self>) -> Self::Result {
        self.settings = settings;
        MessageResult(self.apply_settings(ctx))
    }
}
