//! Delivers events to webhooks. Only one process delivers at a time. Each webhook has a queue for each chain, so that a
//! slow receiver delays no other.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use actix::{Actor, AsyncContext, Context, WrapFuture};
use futures_util::{
    StreamExt,
    future::{AbortHandle, abortable},
    stream::FuturesUnordered,
};
use tokio::time::{sleep, timeout};

use super::{
    health::{ActorHealth, ActorState},
    restarter::restartable,
    webhook_queue::Deliveries,
};
use crate::{
    metrics::METRICS,
    store::{
        Database, Db, DbError, Role,
        lease::{HEARTBEAT, Lease},
        webhooks::{queue, status},
    },
    webhook::WebhookClient,
};

/// The least time between two searches for new events. A backfill commits more often than this.
const SPACING: Duration = Duration::from_millis(15);
const BACKLOG_INTERVAL: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct WebhookSender {
    database: Database,
    db: Db,
    allows_private: bool,
    health: Arc<ActorHealth>,
}

restartable!(WebhookSender);

impl Actor for WebhookSender {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let sender = self.clone();
        let run = async move {
            loop {
                sender.run().await.unwrap_or_else(|error| sender.health.failed(error));
                sender.set_backlog(0);
                sleep(HEARTBEAT / 2).await;
            }
        };
        ctx.spawn(run.into_actor(self));
    }
}

impl WebhookSender {
    pub fn new(database: Database, allows_private: bool, health: Arc<ActorHealth>) -> Self {
        Self { db: database.pool(Role::Indexer, 2), database, allows_private, health }
    }

    /// Takes the lock on webhooks, and delivers until it is lost. No connection is opened for the lock until a webhook
    /// exists.
    async fn run(&self) -> anyhow::Result<()> {
        if !queue::any_is_active(&self.db).await? {
            // Having nothing to send counts as success, or an earlier error would seem to last.
            self.health.work().done();
            return Ok(());
        }
        let (lease, client) = (Lease::for_webhooks(&self.database).await?, WebhookClient::new(self.allows_private)?);
        let deliveries = Deliveries { db: &self.db, client, health: &self.health, pauses: Default::default() };
        while !lease.try_lock().await? {
            self.health.set_state(ActorState::Standby);
            sleep(HEARTBEAT / 2).await;
        }
        self.health.set_state(ActorState::Running);
        lease.listen().await?;
        let hold = async {
            while lease.try_lock().await? {
                sleep(HEARTBEAT).await;
            }
            Ok(())
        };
        tokio::select! {
            lost = hold => lost,
            Err(error) = self.deliver_all(&lease, &deliveries) => Err(error.into()),
            never = self.report_backlog() => match never {},
        }
    }

    /// Starts a task for each queue that has events, and ends the tasks whose queue an operator has changed.
    async fn deliver_all(&self, lease: &Lease, deliveries: &Deliveries<'_>) -> Result<Infallible, DbError> {
        let (mut tasks, mut running) = (FuturesUnordered::new(), HashMap::<_, (u64, AbortHandle)>::new());
        loop {
            // Keep polling the tasks during the query, since they may hold the connections that it needs.
            let mut query = std::pin::pin!(async {
                sleep(SPACING).await;
                queue::waiting(&self.db).await
            });
            let mut ended = Vec::new();
            let waiting = loop {
                tokio::select! {
                    waiting = &mut query => break waiting?,
                    Some(key) = tasks.next() => ended.push(key),
                }
            };
            let mut waiting = HashMap::<_, _>::from_iter(
                waiting.into_iter().map(|queue| ((queue.target.id.clone(), queue.chain_id), queue)),
            );
            for (key, (version, task)) in &running {
                match waiting.remove(key) {
                    Some(queue) if queue.version == *version => continue,
                    Some(_) => drop(deliveries.pauses.lock().remove(&key.0)),
                    None => {}
                }
                task.abort();
            }
            for (key, queue) in waiting {
                let version = queue.version;
                let (task, handle) = abortable(deliveries.drain(queue));
                running.insert(key.clone(), (version, handle));
                tasks.push(async move {
                    if let Ok(Err(error)) = task.await {
                        self.health.failed(error);
                        sleep(HEARTBEAT).await;
                    }
                    key
                });
            }
            if ended.is_empty() {
                tokio::select! {
                    _ = timeout(HEARTBEAT, lease.commit_is_announced()) => {}
                    Some(key) = tasks.next() => ended.push(key),
                }
            }
            // A task that ended during the query may have moved its position since, so leave its restart to the next
            // query.
            ended.iter().for_each(|key| drop(running.remove(key)));
        }
    }

    async fn report_backlog(&self) -> Infallible {
        loop {
            let started = Instant::now();
            if let Ok(backlog) = status::total_backlog(&self.db).await {
                self.set_backlog(backlog);
            }
            // A long backlog is slow to count, so spend at most a twentieth of the time on it.
            sleep(BACKLOG_INTERVAL.max(20 * started.elapsed())).await;
        }
    }

    fn set_backlog(&self, events: u64) {
        self.health.set_backlog(events);
        METRICS.webhook_backlog.set(&[], events.cast_signed());
    }
}
