//! Chooses whose orderbook history to read next.

use std::{collections::HashMap, time::Duration};

use alloy::primitives::Address;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout};

use super::{
    owner_history,
    turn::{BlockHandler, Next, Turn},
};
use crate::{
    actors::retry::RetryReason,
    clock,
    domain::{
        chain::blocks::Source,
        orderbook::listing::UIDS_PER_REQUEST,
        part::job::Queue,
        scheduling::priority::{Reason, WantedOwner, rank_owners},
    },
    net::Lane,
    store::work,
};

/// After a request for an owner's page fails, that owner is skipped for this long, so that it holds up nobody else.
const SKIP_AFTER_FAILURE: Duration = Duration::from_secs(5);
const ROTATION_INTERVAL: Duration = Duration::from_secs(10);
/// The rotation skips an owner whose history was requested within this time.
const ROTATION_REST: Duration = Duration::from_secs(60);
const MOST_LARGE_OWNERS: usize = 1_000;
/// The time limit on idle work. The rate limiter can keep it waiting for ever, and urgent work must not wait behind it.
const IDLE_PATIENCE: Duration = Duration::from_secs(30);

pub struct OwnerBackfill {
    failed_at: HashMap<Address, Instant>,
    rotated_at: Instant,
}

impl Default for OwnerBackfill {
    fn default() -> Self {
        Self { failed_at: HashMap::new(), rotated_at: Instant::now() }
    }
}

fn lane(owner: &WantedOwner) -> Lane {
    match owner.reason {
        Reason::UnknownTrade => Lane::Live,
        Reason::Generator | Reason::ManyOrders | Reason::Search => Lane::Backlog,
        Reason::Gap => Lane::Bulk,
        Reason::LastLook | Reason::Rotation => Lane::Idle,
    }
}

impl BlockHandler for OwnerBackfill {
    const NAME: &'static str = "OwnerBackfill";

    async fn turn(&mut self, turn: &Turn) -> Result<Next, RetryReason> {
        let owners = self.choose(turn).await?;
        if owners.is_empty() && self.failed_at.is_empty() && !turn.context.orderbook.is_busy() {
            return Ok(Next::Rest(None));
        }
        let reads = stream::iter(&owners).map(async |owner| {
            let patience = if lane(owner) == Lane::Idle { IDLE_PATIENCE } else { Duration::MAX };
            (owner.owner(), timeout(patience, owner_history::advance(turn, lane(owner), owner)).await.unwrap_or(Ok(())))
        });
        let results: Vec<_> = reads.buffer_unordered(turn.context.config.caps.owners_at_once as usize).collect().await;

        let any_worked = results.iter().any(|(_, result)| result.is_ok());
        let mut failure = None;
        for (owner, result) in results {
            if matches!(result, Err(RetryReason::Orderbook(_))) {
                self.failed_at.insert(owner, Instant::now());
            }
            failure = result.err().or(failure);
        }
        failure.filter(|_| !any_worked).map_or(Ok(Next::again_if(any_worked)), Err)
    }
}

impl OwnerBackfill {
    async fn choose(&mut self, turn: &Turn) -> Result<Vec<WantedOwner>, RetryReason> {
        let (context, db, chain) = (&turn.context, &turn.context.db, turn.chain);
        self.failed_at.retain(|_, at| at.elapsed() < SKIP_AFTER_FAILURE);
        let room = turn.room(context.config.caps.owners, 1);
        let limit = room + self.failed_at.len();
        let because = |reason| move |record| WantedOwner { reason, record };
        let best = |mut wanted: Vec<WantedOwner>, room| {
            wanted.retain(|owner| !self.failed_at.contains_key(&owner.owner()));
            rank_owners(wanted).into_iter().take(room).collect::<Vec<_>>()
        };

        let stale = work::stale_owners(db, chain).await?.into_iter().filter(|record| record.is_read_due(clock::now()));
        let mut wanted = Vec::from_iter(stale.map(WantedOwner::stale));
        let for_generators = work::owners_wanting_history(db, chain, limit).await?;
        // Wait until every generator in history is known, because only then are the counts of orders final.
        if for_generators.len() < limit && turn.view.has_history_of(|source| source == Source::ComposableCow) {
            let large = work::unasked_owners(db, chain, None, UIDS_PER_REQUEST, MOST_LARGE_OWNERS).await?;
            let cheaper = large.into_iter().filter(|owner| owner.is_cheaper_by_account());
            wanted.extend(cheaper.map(|owner| owner.record).map(because(Reason::ManyOrders)));
        }
        wanted.extend(for_generators.into_iter().map(because(Reason::Generator)));
        wanted.extend(
            work::owners_in_queue(db, chain, Queue::Search, limit).await?.into_iter().map(because(Reason::Search)),
        );
        let urgent = best(wanted, room);
        if !urgent.is_empty() || context.orderbook.is_busy() || !turn.view.has_history_of(|_| true) {
            return Ok(urgent);
        }

        let last_looks = work::owners_in_queue(db, chain, Queue::LastLook, limit).await?;
        let mut idle = best(last_looks.into_iter().map(because(Reason::LastLook)).collect(), room.div_ceil(2));
        if self.rotated_at.elapsed() >= ROTATION_INTERVAL {
            self.rotated_at = Instant::now();
            idle.extend(
                work::next_in_rotation(db, chain, clock::now().minus(ROTATION_REST))
                    .await?
                    .map(because(Reason::Rotation)),
            );
        }
        Ok(rank_owners(idle))
    }
}
