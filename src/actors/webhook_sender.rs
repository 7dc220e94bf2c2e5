//! Delivers events to webhooks. One process does at a time, with a queue for each webhook and chain, so that a slow
//! receiver delays no other.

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
    retry::backoff,
};
use crate::{
    clock,
    metrics::METRICS,
    net::heartbeat,
    store::{
        Database, Db, DbError, Role,
        lease::{HEARTBEAT, Lease},
        webhooks::{self, Delivery, Undelivered},
    },
    webhook::{Courier, DeliveryError},
};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(300);
const EVENTS_AT_ONCE: usize = 100;
/// One statement looks through this many entries of the change log, however few of them are wanted.
const ENTRIES_AT_ONCE: u64 = 20_000;
/// A backfill commits far more often than it is worth looking.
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

    /// Holds a connection of its own only from when there is a webhook.
    async fn run(&self) -> anyhow::Result<()> {
        if !webhooks::any_is_active(&self.db).await? {
            return Ok(());
        }
        let (lease, courier) = (Lease::for_webhooks(&self.database).await?, Courier::new(self.allows_private)?);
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
            Err(error) = self.deliver_all(&lease, &courier) => Err(error.into()),
            never = self.report_backlog() => match never {},
        }
    }

    async fn deliver_all(&self, lease: &Lease, courier: &Courier) -> Result<Infallible, DbError> {
        let (mut queues, mut handles) = (FuturesUnordered::new(), HashMap::<_, AbortHandle>::new());
        loop {
            // The queues go on during the look, since they may hold the connections that it needs.
            let mut look = std::pin::pin!(async {
                sleep(SPACING).await;
                webhooks::undelivered(&self.db).await
            });
            let mut ended = Vec::new();
            let undelivered = loop {
                tokio::select! {
                    undelivered = &mut look => break undelivered?,
                    Some(key) = queues.next() => ended.push(key),
                }
            };
            let mut wanted =
                HashMap::<_, _>::from_iter(undelivered.into_iter().map(|it| ((it.id.clone(), it.chain_id), it)));
            handles.iter().filter(|(key, _)| wanted.remove(*key).is_none()).for_each(|(_, unwanted)| unwanted.abort());
            for (key, undelivered) in wanted {
                let (queue, handle) = abortable(async move { self.deliver(courier, &undelivered).await });
                handles.insert(key.clone(), handle);
                queues.push(async move {
                    if let Ok(Err(error)) = queue.await {
                        self.health.failed(error);
                        sleep(HEARTBEAT).await;
                    }
                    key
                });
            }
            if ended.is_empty() {
                tokio::select! {
                    _ = timeout(HEARTBEAT, lease.commit_is_announced()) => {}
                    Some(key) = queues.next() => ended.push(key),
                }
            }
            ended.iter().for_each(|key| drop(handles.remove(key)));
        }
    }

    /// The position is stored after each event, so a crash repeats one at most. After a failure the events are read
    /// again, since the operator may have stopped following the owner whose event the receiver cannot take.
    async fn deliver(&self, courier: &Courier, to: &Undelivered) -> Result<(), DbError> {
        let (mut position, mut waits) = (to.delivered, backoff(FIRST_RETRY, LONGEST_RETRY));
        'reading: while position < to.newest {
            let up_to = to.newest.min(position + ENTRIES_AT_ONCE);
            let events = webhooks::next_events(&self.db, to, position, up_to, EVENTS_AT_ONCE).await?;
            for event in &events {
                if let Err(error) = self.post(courier, to, event).await {
                    let is_gone = matches!(error, DeliveryError::Gone);
                    self.health.failed(format!("webhook {}: {error}", to.id));
                    webhooks::note_failure(&self.db, &to.id, &error.to_string(), is_gone, clock::now()).await?;
                    if is_gone {
                        return Ok(());
                    }
                    sleep(waits.next().unwrap_or(LONGEST_RETRY)).await;
                    continue 'reading;
                }
                (position, waits) = (event.sequence, backoff(FIRST_RETRY, LONGEST_RETRY));
                webhooks::advance(&self.db, to, position).await?;
            }
            if events.len() < EVENTS_AT_ONCE && position < up_to {
                position = up_to;
                webhooks::advance(&self.db, to, position).await?;
            }
        }
        Ok(())
    }

    async fn post(&self, courier: &Courier, to: &Undelivered, event: &Delivery) -> Result<(), DeliveryError> {
        let (work, started) = (self.health.work(), Instant::now());
        let outcome = heartbeat::waiting(courier.deliver(to, event)).await;
        METRICS.webhook_request_seconds.observe(&[], started.elapsed());
        METRICS.webhook_deliveries.add(&[("outcome", if outcome.is_ok() { "delivered" } else { "failed" })], 1);
        outcome.map(|()| work.done())
    }

    async fn report_backlog(&self) -> Infallible {
        loop {
            let started = Instant::now();
            if let Ok(backlog) = webhooks::total_backlog(&self.db).await {
                self.set_backlog(backlog);
            }
            // A long backlog is slow to count.
            sleep(BACKLOG_INTERVAL.max(20 * started.elapsed())).await;
        }
    }

    fn set_backlog(&self, events: u64) {
        self.health.set_backlog(events);
        METRICS.webhook_backlog.set(&[], events.cast_signed());
    }
}
