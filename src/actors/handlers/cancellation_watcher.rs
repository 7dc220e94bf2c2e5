//! `remove()` emits no event, so every active generator's authorisation is read, block by block.

use std::time::Duration;

use alloy::primitives::{B256, U256};

use super::{BlockHandler, Next, SWEEP_SPACING, Turn};
use crate::{
    actors::link::Setback,
    domain::{
        blocks::Block,
        contracts::{COMPOSABLE_COW, cabinetCall, rootsCall, singleOrdersCall},
        facts::{Authorisation, Facts},
        ids::{Amount, BlockNumber, Epoch, EventId},
    },
    net::Lane,
    rpc::ContractCall,
    store::work::{self, WatchList, Watched},
};

/// With more generators than one turn takes, a whole round is fitted into this many blocks.
/// The promise is 100; the rest is for turns that run late.
const ROUND_BLOCKS: u64 = 80;

#[derive(Default)]
pub struct CancellationWatcher {
    /// What the last round of checks was about.
    checked: Option<(Epoch, Block, BlockNumber)>,
    /// Where the rotation stands, while there is one.
    rotation: Option<EventId>,
}

impl BlockHandler for CancellationWatcher {
    const NAME: &'static str = "CancellationWatcher";
    const IDLE_SPACING: Duration = SWEEP_SPACING;

    async fn turn(&mut self, turn: &Turn) -> Result<Next, Setback> {
        let (db, from, cap) = (&turn.link.db, turn.creations_known_from(), u64::from(turn.link.config.caps.generators));
        let now = (turn.view.epoch, turn.head, from);
        if self.checked == Some(now) {
            let unchecked = work::watched(db, turn.chain, turn.head, from, WatchList::NeverChecked, cap).await?;
            return Ok(Next::again_if(check(turn, &unchecked).await? > 0));
        }

        let mut limit = cap;
        if let (Some(_), Some((_, last, _))) = (&self.rotation, self.checked) {
            let blocks = turn.head.number.since(last.number).min(ROUND_BLOCKS);
            limit = limit.max((work::active_count(db, turn.chain).await? * blocks).div_ceil(ROUND_BLOCKS));
        }
        let watched =
            work::watched(db, turn.chain, turn.head, from, WatchList::After(self.rotation.as_ref()), limit).await?;
        check(turn, &watched).await?;
        self.checked = Some(now);
        self.rotation = watched.last().filter(|_| watched.len() as u64 == limit).map(|last| last.event_id.clone());
        Ok(Next::again_if(self.rotation.is_some()))
    }
}

/// Gives the number of facts reported.
async fn check(turn: &Turn, watched: &[Watched]) -> Result<usize, Setback> {
    let mut calls = Vec::new();
    for &Watched { owner, hash, merkle_root, read_cabinet, .. } in watched {
        calls.push(match merkle_root {
            None => ContractCall::new(COMPOSABLE_COW, &singleOrdersCall { owner, hash }),
            Some(_) => ContractCall::new(COMPOSABLE_COW, &rootsCall { owner }),
        });
        let key = if merkle_root.is_some() { B256::ZERO } else { hash };
        calls.extend(read_cabinet.then(|| ContractCall::new(COMPOSABLE_COW, &cabinetCall { owner, key })));
    }
    let outcomes = turn.link.rpc().shared_multicall(turn.head, &calls).await?;

    let (mut outcomes, mut authorisations) = (outcomes.iter(), Vec::new());
    for generator in watched {
        let authorised = outcomes.next().and_then(|outcome| match generator.merkle_root {
            None => outcome.value::<singleOrdersCall>(),
            Some(root) => outcome.value::<rootsCall>().map(|current| current == root),
        });
        let cabinet = generator.read_cabinet.then(|| outcomes.next()?.value::<cabinetCall>()).flatten();
        // A call that failed or came back empty says nothing.
        let Some(authorised) = authorised.filter(|authorised| !authorised || generator.worth_recording) else {
            continue;
        };
        authorisations.push(Authorisation {
            event_id: generator.event_id.clone(),
            authorised,
            // A removal clears the cabinet.
            cabinet: cabinet.filter(|_| authorised).map(|word| Amount(U256::from_be_bytes(word.0))),
            block_number: turn.head.number,
            block_timestamp: turn.head.timestamp,
        });
    }
    let count = authorisations.len();
    turn.report(Lane::Live, Facts { authorisations, ..Facts::default() }).await?;
    Ok(count)
}
