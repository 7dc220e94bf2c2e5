//! The two handlers that keep discrete orders in step with the orderbook.

use super::{
    BlockHandler, Next, Turn, all,
    asking::{ask, serve_cached},
};
use crate::{
    actors::link::Setback,
    domain::{blocks::Source, lifecycle::Look, listing::UIDS_PER_REQUEST},
    net::Lane,
    store::work::{self, Pending},
};

/// Asks about orders that are not listed yet.
#[derive(Default)]
pub struct CandidateConfirmer;

impl BlockHandler for CandidateConfirmer {
    const NAME: &'static str = "CandidateConfirmer";

    async fn turn(&mut self, turn: &Turn) -> Result<Next, Setback> {
        let (db, room) = (&turn.link.db, room(turn));
        let (mut orders, early) = due_and_early(work::pending(db, turn.chain, &[Look::Confirm], room).await?);
        // Until every generator is known, it cannot be told which owners are cheaper to read whole.
        if orders.len() < room && turn.history_is_in(|source| source == Source::ComposableCow) {
            orders.extend(work::unasked(db, turn.chain, room - orders.len()).await?);
        }
        ask_all(turn, orders, early).await
    }
}

/// Asks about listed orders until their answer is trusted, open ones first.
#[derive(Default)]
pub struct OrderStatusTracker;

impl BlockHandler for OrderStatusTracker {
    const NAME: &'static str = "OrderStatusTracker";

    async fn turn(&mut self, turn: &Turn) -> Result<Next, Setback> {
        let (due, early) =
            due_and_early(work::pending(&turn.link.db, turn.chain, &[Look::Track, Look::Verify], room(turn)).await?);
        ask_all(turn, due, early).await
    }
}

fn room(turn: &Turn) -> usize {
    turn.room(turn.link.config.caps.orders, UIDS_PER_REQUEST)
}

fn due_and_early(orders: Vec<Pending>) -> (Vec<Pending>, Vec<Pending>) {
    orders.into_iter().partition(|order| order.due)
}

async fn ask_all(turn: &Turn, due: Vec<Pending>, early: Vec<Pending>) -> Result<Next, Setback> {
    if due.is_empty() {
        return Ok(Next::Wait);
    }
    let lane = if due.iter().any(|order| order.fresh) { Lane::Live } else { Lane::Backlog };
    let mut orders = serve_cached(turn, lane, due).await?;
    // A request costs the same whether it is full or not.
    let spare = orders.len().next_multiple_of(UIDS_PER_REQUEST) - orders.len();
    orders.extend(serve_cached(turn, lane, early.into_iter().take(spare).collect()).await?);
    let batches = orders.chunks(UIDS_PER_REQUEST).enumerate();
    all(batches.map(|(index, batch)| ask(turn, if index == 0 { lane } else { Lane::Backlog }, batch))).await?;
    Ok(Next::Again)
}
