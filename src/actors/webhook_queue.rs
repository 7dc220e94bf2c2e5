//! Delivers one webhook's events of one chain, in their order.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use reqwest::StatusCode;
use tokio::time::{Instant, sleep, sleep_until};

use super::health::ActorHealth;
use crate::{
    clock,
    domain::delivery::{Decision, Finality, NextEvent, decide, retry_wait},
    metrics::METRICS,
    net::heartbeat,
    store::{
        Db, DbError,
        webhooks::{
            WebhookId,
            queue::{self, EVENTS_AT_ONCE, FailedAttempt, Queue, QueuedEvent},
        },
    },
    webhook::{DeliveryFailure, Message, WebhookClient},
};

const FINALITY_INTERVAL: Duration = Duration::from_secs(1);
/// How long an event waits for its tokens' symbols, which are read just after a token's first order is stored.
const TOKEN_WAIT: Duration = Duration::from_secs(3);
const TOKEN_INTERVAL: Duration = Duration::from_millis(50);

/// What all queues share.
pub struct Deliveries<'a> {
    pub db: &'a Db,
    pub client: WebhookClient,
    pub health: &'a Arc<ActorHealth>,
    /// When each receiver's `Retry-After` ends. It pauses the webhook's queues on every chain.
    pub pauses: Mutex<HashMap<WebhookId, Instant>>,
}

/// One pass through a queue, up to the entry that was newest when the pass began.
struct Run<'a> {
    deliveries: &'a Deliveries<'a>,
    queue: Queue,
    started: Instant,
}

enum Progress {
    /// More events may follow, so read on from the new position.
    More,
    EndOfSlice,
    /// Wait, and then read again. By then the next event may be ready, or no longer wanted.
    Wait(Duration),
    /// An operator has changed the queue, or the webhook is off.
    Stop,
}

impl Deliveries<'_> {
    pub async fn drain(&self, queue: Queue) -> Result<(), DbError> {
        let mut run = Run { deliveries: self, queue, started: Instant::now() };
        while run.queue.position < run.queue.newest {
            let up_to = queue::end_of_slice(self.db, &run.queue).await?;
            loop {
                match run.deliver_batch(up_to).await? {
                    Progress::More => {}
                    Progress::EndOfSlice => break,
                    Progress::Wait(wait) => sleep(wait).await,
                    Progress::Stop => return Ok(()),
                }
            }
        }
        Ok(())
    }

    /// The end of the receiver's `Retry-After`, if that is still in the future.
    fn paused_until(&self, id: &WebhookId) -> Option<Instant> {
        let mut pauses = self.pauses.lock();
        pauses.retain(|_, until| *until > Instant::now());
        pauses.get(id).copied()
    }
}

impl Run<'_> {
    /// Delivers the next events. The position is stored after each one, so a crash repeats at most one event.
    async fn deliver_batch(&mut self, up_to: u64) -> Result<Progress, DbError> {
        let db = self.deliveries.db;
        if let Some(until) = self.deliveries.paused_until(&self.queue.target.id) {
            sleep_until(until).await;
        }
        let batch = queue::next_events(db, &self.queue, up_to).await?;
        // The batch may hold both an event and its retraction, and the query could not know that we would send the
        // event.
        let mut just_sent = HashSet::new();
        for queued in &batch {
            let sequence = queued.event.sequence;
            let wait = match self.decide(queued, &just_sent) {
                Decision::Pass => continue,
                Decision::Wait => FINALITY_INTERVAL,
                Decision::Send if self.deliveries.paused_until(&self.queue.target.id).is_some() => Duration::ZERO,
                Decision::Send if queued.has_unread_token && self.started.elapsed() < TOKEN_WAIT => TOKEN_INTERVAL,
                Decision::Send => match self.post(queued).await {
                    Ok(()) if self.advance(sequence, true).await? => {
                        just_sent.insert(sequence);
                        continue;
                    }
                    Ok(()) => return Ok(Progress::Stop),
                    Err(failure) => return self.fail(sequence, failure).await,
                },
            };
            return Ok(if self.advance(sequence - 1, false).await? { Progress::Wait(wait) } else { Progress::Stop });
        }
        let (passed, progress) = match batch.last() {
            Some(last) if batch.len() == EVENTS_AT_ONCE => (last.event.sequence, Progress::More),
            _ => (up_to, Progress::EndOfSlice),
        };
        Ok(if self.advance(passed, false).await? { progress } else { Progress::Stop })
    }

    fn decide(&self, queued: &QueuedEvent, just_sent: &HashSet<u64>) -> Decision {
        let retracts = queued.event.retracts;
        let event = NextEvent {
            block: queued.event.block_number,
            matches_filter: queued.matches_filter,
            is_retraction: retracts.is_some(),
            retracts_a_sent_event: queued.retracts_a_sent_event || retracts.is_some_and(|it| just_sent.contains(&it)),
            is_retracted: queued.is_retracted,
        };
        let finality =
            if self.queue.finalized_only { Finality::Required(queued.final_block) } else { Finality::NotRequired };
        decide(event, finality)
    }

    async fn post(&self, queued: &QueuedEvent) -> Result<(), DeliveryFailure> {
        let (work, started, target) = (self.deliveries.health.work(), Instant::now(), &self.queue.target);
        let outcome =
            heartbeat::waiting(self.deliveries.client.post(target, Message::of_event(&target.id, queued))).await;
        METRICS.webhook_request_seconds.observe(&[], started.elapsed());
        METRICS.webhook_deliveries.add(&[("outcome", if outcome.is_ok() { "delivered" } else { "failed" })], 1);
        outcome.map(|_| work.done())
    }

    /// Stores the new position. Returns false if an operator has changed the queue meanwhile.
    async fn advance(&mut self, sequence: u64, was_delivered: bool) -> Result<bool, DbError> {
        if sequence <= self.queue.position {
            return Ok(true);
        }
        let is_ours = queue::advance(self.deliveries.db, &self.queue, sequence, was_delivered.then(clock::now)).await?;
        self.queue.position = sequence;
        self.queue.failing.take_if(|failing| failing.sequence <= sequence);
        Ok(is_ours)
    }

    async fn fail(&mut self, sequence: u64, failure: DeliveryFailure) -> Result<Progress, DbError> {
        let Deliveries { db, health, pauses, .. } = self.deliveries;
        let earlier = self.queue.failing.filter(|failing| failing.sequence == sequence);
        let attempts = earlier.map_or(1, |earlier| earlier.attempts + 1);
        self.queue.failing = Some(queue::Failing { sequence, attempts });
        let (target, wait) = (&self.queue.target, retry_wait(attempts, failure.retry_after, fastrand::f64()));
        if failure.retry_after.is_some() {
            pauses.lock().insert(target.id.clone(), Instant::now() + wait);
        }
        health.failed(format!("webhook {}: {}", target.id, failure.error));

        let (error, response, failed_at) = (&failure.error, failure.response.as_deref(), clock::now());
        let (next_try_at, turns_off) = (failed_at.plus(wait), failure.status == Some(StatusCode::GONE));
        let attempt = FailedAttempt { sequence, attempts, error, response, failed_at, next_try_at, turns_off };
        queue::note_failure(*db, &self.queue, &attempt).await?;
        Ok(if turns_off { Progress::Stop } else { Progress::Wait(wait) })
    }
}
