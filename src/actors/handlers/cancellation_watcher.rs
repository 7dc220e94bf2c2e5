//! An order can be removed, brought back and restarted with no event, so the contract is read, block by block.

use std::time::Duration;

use alloy::primitives::{B256, U256};

use super::turn::{BlockHandler, Next, SWEEP_SPACING, Turn};
use crate::{
    actors::retry::RetryReason,
    domain::{
        chain::{
            blocks::{Block, BlockRange},
            contracts::{COMPOSABLE_COW, cabinetCall, rootsCall, singleOrdersCall},
        },
        facts::{Authorisation, Facts},
        generator::Watch,
        ids::{Amount, BlockNumber, Epoch, EventId},
    },
    net::Lane,
    rpc::ContractCall,
    store::work::{self, Watched},
};

/// With more active generators than one turn takes, a whole round is fitted into this many blocks.
/// The promise is 100; the rest is for turns that run late.
const ROUND_BLOCKS: u64 = 80;
/// Of removed generators, and of finished ones, this many ride along in each block. A trade of theirs does not wait.
const ENDED_PER_BLOCK: usize = 25;

#[derive(Default)]
pub struct CancellationWatcher {
    /// What the last round of checks was about.
    checked: Option<(Epoch, Block, BlockRange)>,
    swept_in: BlockNumber,
    active: Rotation,
    removed: Rotation,
    finished: Rotation,
}

/// The last one that was checked, while a round is under way.
#[derive(Clone, Default)]
struct Rotation(Option<EventId>);

impl Rotation {
    async fn next(
        &mut self,
        turn: &Turn,
        created: BlockRange,
        watch: Watch,
        limit: usize,
    ) -> Result<Vec<Watched>, RetryReason> {
        let after = self.0.clone().unwrap_or_default();
        let watched = work::watched(&turn.context.db, turn.chain, created, watch, &after, limit).await?;
        self.0 = watched.last().filter(|_| watched.len() == limit).map(|last| last.event_id.clone());
        Ok(watched)
    }
}

impl BlockHandler for CancellationWatcher {
    const NAME: &'static str = "CancellationWatcher";
    const IDLE_SPACING: Duration = SWEEP_SPACING;

    async fn turn(&mut self, turn: &Turn) -> Result<Next, RetryReason> {
        let Some(created) = turn.known_creations() else { return Ok(Next::Wait) };
        let (cap, round) = (turn.context.config.caps.generators as usize, (turn.view.epoch, turn.head, created));
        let mut watched = Rotation::default().next(turn, created, Watch::First, cap).await?;
        let more_unchecked = watched.len() == cap;

        // A failed request must not make the rotation skip anyone.
        let mut active = self.active.clone();
        if self.checked != Some(round)
            && let Some(created) = turn.due_for_a_sweep(created, &mut self.swept_in)
        {
            let mut limit = cap;
            if let (Some(_), Some((_, last, _))) = (&active.0, self.checked) {
                let blocks = turn.head.number.since(last.number).min(ROUND_BLOCKS);
                let count = work::watched_count(&turn.context.db, turn.chain, Watch::Often).await?;
                limit = limit.max((count * blocks).div_ceil(ROUND_BLOCKS) as usize);
            }
            watched.extend(active.next(turn, created, Watch::Often, limit).await?);
            watched.extend(self.removed.next(turn, created, Watch::Removed, ENDED_PER_BLOCK).await?);
            watched.extend(self.finished.next(turn, created, Watch::Finished, ENDED_PER_BLOCK).await?);
        }
        let reported = check(turn, &watched).await?;
        (self.checked, self.active) = (Some(round), active);
        Ok(if more_unchecked && reported > 0 { Next::Again } else { Next::AwaitBlock })
    }
}

/// Gives the number of facts reported.
async fn check(turn: &Turn, watched: &[Watched]) -> Result<usize, RetryReason> {
    let mut calls = Vec::new();
    for &Watched { owner, hash, merkle_root, uses_cabinet, .. } in watched {
        calls.push(match merkle_root {
            None => ContractCall::new(COMPOSABLE_COW, &singleOrdersCall { owner, hash }),
            Some(_) => ContractCall::new(COMPOSABLE_COW, &rootsCall { owner }),
        });
        let key = if merkle_root.is_some() { B256::ZERO } else { hash };
        calls.extend(uses_cabinet.then(|| ContractCall::new(COMPOSABLE_COW, &cabinetCall { owner, key })));
    }
    let outcomes = turn.context.rpc().shared_multicall(turn.head, &calls).await?;

    let (mut outcomes, mut authorisations) = (outcomes.iter(), Vec::new());
    for generator in watched {
        let authorised = outcomes.next().and_then(|outcome| match generator.merkle_root {
            None => outcome.value::<singleOrdersCall>(),
            Some(root) => outcome.value::<rootsCall>().map(|current| current == root),
        });
        let cabinet = generator.uses_cabinet.then(|| outcomes.next()?.value::<cabinetCall>());
        // A call that failed or came back empty says nothing.
        let Some(authorised) = authorised.filter(|_| cabinet != Some(None)) else { continue };
        let read = Authorisation {
            event_id: generator.event_id.clone(),
            authorised,
            // A removal clears the cabinet.
            cabinet: cabinet.flatten().filter(|_| authorised).map(|word| Amount(U256::from_be_bytes(word.0))),
            block_number: turn.head.number,
            block_timestamp: turn.head.timestamp,
        };
        if generator.last_check.is_outdated_by(&read, generator.is_active) {
            authorisations.push(read);
        }
    }
    let count = authorisations.len();
    turn.report(Lane::Live, Facts { authorisations, ..Facts::default() }).await?;
    Ok(count)
}
