//! Chooses whose orderbook history to read next.

use std::{collections::HashMap, time::Duration};

use alloy::primitives::Address;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout};

use super::{BlockHandler, Next, Turn, owner_history};
use crate::{
    actors::link::Setback,
    domain::blocks::Source,
    net::Lane,
    store::work::{self, Reason, WantedOwner},
};

/// An owner whose page could not be had sits out this long, so that it holds up nobody else.
const SIT_OUT: Duration = Duration::from_secs(5);
const ROTATION_INTERVAL: Duration = Duration::from_secs(10);
/// Idle work can be kept waiting without end, and urgent work must not wait behind it.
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
        Reason::PolledGenerator | Reason::ManyOrders | Reason::Search => Lane::Backlog,
        Reason::Gap => Lane::Bulk,
        Reason::LastLook | Reason::Rotation => Lane::Idle,
    }
}

impl BlockHandler for OwnerBackfill {
    const NAME: &'static str = "OwnerBackfill";

    async fn turn(&mut self, turn: &Turn) -> Result<Next, Setback> {
        let owners = self.choose(turn).await?;
        let reads = stream::iter(&owners).map(async |owner| {
            let patience = if lane(owner) == Lane::Idle { IDLE_PATIENCE } else { Duration::MAX };
            (
                owner.read.owner,
                timeout(patience, owner_history::advance(turn, lane(owner), owner)).await.unwrap_or(Ok(())),
            )
        });
        let results: Vec<_> = reads.buffer_unordered(turn.link.config.caps.owners_at_once as usize).collect().await;

        let any_worked = results.iter().any(|(_, result)| result.is_ok());
        let mut trouble = None;
        for (owner, result) in results {
            if matches!(result, Err(Setback::Orderbook(_))) {
                self.failed_at.insert(owner, Instant::now());
            }
            trouble = result.err().or(trouble);
        }
        trouble.filter(|_| !any_worked).map_or(Ok(Next::again_if(any_worked)), Err)
    }
}

impl OwnerBackfill {
    async fn choose(&mut self, turn: &Turn) -> Result<Vec<WantedOwner>, Setback> {
        let link = &turn.link;
        self.failed_at.retain(|_, at| at.elapsed() < SIT_OUT);
        let except: Vec<_> = self.failed_at.keys().copied().collect();
        let all_known = turn.history_is_in(|source| source == Source::ComposableCow);
        let room = turn.room(link.config.caps.owners, 1);
        let mut owners = work::wanted_owners(&link.db, turn.chain, all_known, &except, room).await?;

        if owners.iter().any(|owner| lane(owner) != Lane::Idle) {
            owners.retain(|owner| lane(owner) != Lane::Idle);
            return Ok(owners);
        }
        if link.orderbook.is_busy() || !turn.history_is_in(|_| true) {
            return Ok(Vec::new());
        }
        owners.truncate(room.div_ceil(2));
        if self.rotated_at.elapsed() >= ROTATION_INTERVAL {
            self.rotated_at = Instant::now();
            let next = work::next_in_rotation(&link.db, turn.chain).await?;
            owners.extend(next.filter(|next| owners.iter().all(|owner| owner.read.owner != next.read.owner)));
        }
        Ok(owners)
    }
}
