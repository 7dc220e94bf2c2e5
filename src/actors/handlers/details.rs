//! The handler that completes stored orders when there is nothing else to do.

use std::time::Duration;

use super::{
    asking::{ask, ask_by_uid},
    turn::{BlockHandler, Next, SWEEP_SPACING, Turn},
};
use crate::{
    actors::retry::RetryReason,
    clock,
    domain::{
        ids::{OrderUid, WallTime},
        orderbook::listing::UIDS_PER_REQUEST,
        part::job::Queue,
    },
    net::Lane,
    store::{
        read::status,
        work::{self, QueueEnd},
    },
};

/// An order that the orderbook cannot show lacks its quote after every pass, and must not be asked about without end.
const PAUSE_BETWEEN_PASSES: Duration = Duration::from_secs(60);

/// Asks once more about orders whose stored answer lacks the fee's token, the app or the quote.
///
/// Every order that came from its owner's history lacks the quote. Those are too many to give each a job without slowing
/// a cold start, so they are found in passes over the parts.
#[derive(Default)]
pub struct OrderDetailsBackfiller {
    /// The last order of the present pass that was asked about.
    passed: Option<OrderUid>,
    next_pass_at: WallTime,
}

impl BlockHandler for OrderDetailsBackfiller {
    const NAME: &'static str = "OrderDetailsBackfiller";
    const IDLE_SPACING: Duration = SWEEP_SPACING;

    async fn turn(&mut self, turn: &Turn) -> Result<Next, RetryReason> {
        if !turn.view.has_history_of(|_| true) {
            return Ok(Next::Wait);
        }
        let (db, now) = (&turn.context.db, clock::now());
        let due = WallTime(0)..=now;
        let orders = work::due_jobs(db, turn.chain, &[Queue::Details], due, QueueEnd::Oldest, UIDS_PER_REQUEST).await?;
        if !orders.is_empty() {
            return ask(turn, Lane::Idle, &orders).await.map(|()| Next::Again);
        }
        if now < self.next_pass_at {
            return Ok(Next::Rest(Some(self.next_pass_at)));
        }
        let uids = work::lacking_quotes(db, turn.chain, self.passed, UIDS_PER_REQUEST).await?;
        if uids.is_empty() {
            if self.passed.take().is_some() {
                self.next_pass_at = now.plus(PAUSE_BETWEEN_PASSES);
            }
            return Ok(Next::Rest(None));
        }
        if turn.context.orderbook.is_busy() || readiness_waits(turn).await? {
            return Ok(Next::Wait);
        }
        ask_by_uid(turn, Lane::Idle, &uids).await?;
        self.passed = uids.last().copied();
        Ok(Next::Again)
    }
}

/// Whether the chain has work left that `/readyz` waits for.
async fn readiness_waits(turn: &Turn) -> Result<bool, RetryReason> {
    let history_end = turn.context.view().history_end();
    Ok(status::has_waiting_work(&turn.context.db, turn.chain, history_end).await?)
}
