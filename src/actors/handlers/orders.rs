//! The handlers that keep discrete orders in step with the orderbook.

use std::time::Duration;

use super::{
    asking::{ask, serve_cached},
    turn::{BlockHandler, Next, Turn, all},
};
use crate::{
    actors::retry::RetryReason,
    clock,
    domain::{
        chain::blocks::Source,
        ids::WallTime,
        orderbook::listing::UIDS_PER_REQUEST,
        part::job::{Job, Queue},
        scheduling::priority::rank_jobs,
    },
    net::Lane,
    store::work::{self, QueueEnd},
};

/// Orders that are due this soon may fill the spare room of a request.
const EARLY: Duration = Duration::from_secs(45);
const OWNERS_AT_ONCE: usize = 300;
/// Orders that have long been quiet get one request in this time, which is 15 a minute and covers about 1,800 orders.
/// Any more take turns, so that a flood of orders that nobody posts cannot use up the orderbook's rate limit.
const QUIET_SPACING: Duration = Duration::from_secs(4);

/// Asks about orders that are not listed yet.
#[derive(Default)]
pub struct CandidateConfirmer(DueOrders);

impl BlockHandler for CandidateConfirmer {
    const NAME: &'static str = "CandidateConfirmer";

    async fn turn(&mut self, turn: &Turn) -> Result<Next, RetryReason> {
        let mut orders = self.0.take(turn, &[Queue::Confirm]).await?;
        let is_live = orders.iter().any(|order| order.is_fresh(clock::now()));
        // Orders from history may use half of each turn, however much else is due.
        let room_for_history = room(turn) - orders.len().min(room(turn) / 2);
        // Until every generator is known, we cannot tell whose whole history is cheaper to read than their UIDs.
        // Meanwhile, ask only about the parts of orders that are still running.
        let from_history = match turn.view.has_history_of(|source| source == Source::ComposableCow) {
            true => unasked(turn, room_for_history).await?,
            false => {
                work::unasked_of_running(&turn.context.db, turn.chain, turn.head.timestamp, room_for_history).await?
            }
        };
        orders.truncate(room(turn) - from_history.len());
        orders.extend(from_history);
        self.0.ask_all(turn, orders, is_live, &[Queue::Confirm]).await
    }
}

/// Asks about listed orders until their answer is trusted, open ones first.
#[derive(Default)]
pub struct OrderStatusTracker(DueOrders);

impl BlockHandler for OrderStatusTracker {
    const NAME: &'static str = "OrderStatusTracker";

    async fn turn(&mut self, turn: &Turn) -> Result<Next, RetryReason> {
        let queues = [Queue::Track, Queue::Verify, Queue::Behind];
        let orders = self.0.take(turn, &queues).await?;
        let is_live = orders.iter().any(|order| order.is_fresh(clock::now()));
        self.0.ask_all(turn, orders, is_live, &queues).await
    }
}

fn room(turn: &Turn) -> usize {
    turn.room(turn.context.config.caps.orders, UIDS_PER_REQUEST)
}

/// Hands out the orders that are due, and paces those that have long been quiet.
#[derive(Default)]
struct DueOrders {
    quiet_rest_until: WallTime,
}

impl DueOrders {
    async fn take(&mut self, turn: &Turn, queues: &[Queue]) -> Result<Vec<Job>, RetryReason> {
        let (room, now) = (room(turn), clock::now());
        let from = async |end| work::due_jobs(&turn.context.db, turn.chain, queues, WallTime(0)..=now, end, room).await;
        let mut jobs = from(QueueEnd::Oldest).await?;
        // In a long queue, read the newest jobs too, so that new orders do not wait behind a backlog.
        if jobs.len() >= room {
            jobs.extend(from(QueueEnd::Newest).await?);
        }
        let (mut jobs, mut quiet): (Vec<_>, Vec<_>) = rank_jobs(jobs).into_iter().partition(|job| !job.is_quiet(now));
        if now >= self.quiet_rest_until && !quiet.is_empty() {
            self.quiet_rest_until = now.plus(QUIET_SPACING);
            quiet.truncate(UIDS_PER_REQUEST);
            jobs.truncate(room - quiet.len().min(room / 2));
            jobs.extend(quiet);
        }
        jobs.truncate(room);
        Ok(jobs)
    }

    async fn ask_all(&self, turn: &Turn, due: Vec<Job>, is_live: bool, queues: &[Queue]) -> Result<Next, RetryReason> {
        let (db, now) = (&turn.context.db, clock::now());
        if due.is_empty() {
            let later = now.next()..=WallTime(i64::MAX.unsigned_abs());
            let next = work::due_jobs(db, turn.chain, queues, later, QueueEnd::Oldest, 1).await?;
            let quiet = Some(self.quiet_rest_until).filter(|time| *time > now);
            return Ok(Next::Rest(next.iter().filter_map(|job| job.due_at).chain(quiet).min()));
        }
        let lane = if is_live { Lane::Live } else { Lane::Backlog };
        let mut orders = serve_cached(turn, lane, due).await?;
        // A request costs the same whether it is full or not, so fill it with orders that are due soon.
        let spare = orders.len().next_multiple_of(UIDS_PER_REQUEST) - orders.len();
        if spare > 0 {
            let mut early =
                work::due_jobs(db, turn.chain, queues, now.next()..=now.plus(EARLY), QueueEnd::Oldest, spare).await?;
            early.retain(|job| orders.iter().all(|order| order.order_uid != job.order_uid));
            early.truncate(spare);
            orders.extend(serve_cached(turn, lane, early).await?);
        }
        let batches = orders.chunks(UIDS_PER_REQUEST).enumerate();
        all(batches.map(|(index, batch)| ask(turn, if index == 0 { lane } else { Lane::Backlog }, batch))).await?;
        Ok(Next::Again)
    }
}

/// Orders from history that were never asked about, unless their owner's history will answer for them.
async fn unasked(turn: &Turn, room: usize) -> Result<Vec<Job>, RetryReason> {
    let (db, mut owners, mut orders, mut after) = (&turn.context.db, Vec::new(), 0, None);
    while orders < room {
        let page = work::unasked_owners(db, turn.chain, after, 0, OWNERS_AT_ONCE).await?;
        for owner in page.iter().filter(|owner| owner.is_asked_by_uid()) {
            owners.push(owner.record.read.owner);
            orders += owner.orders as usize;
        }
        let Some(last) = page.get(OWNERS_AT_ONCE - 1) else { break };
        after = Some(last.record.read.owner);
    }
    Ok(if owners.is_empty() { Vec::new() } else { work::unasked_of(db, turn.chain, &owners, room).await? })
}
