//! Dates the removals that nobody watched, by reading ComposableCoW at past blocks. It runs only with an archive node.

use std::{slice, time::Duration};

use tokio::time::Instant;

use super::{
    authorisation_calls::{calls_for, reads_of},
    turn::{BlockHandler, Next, Turn},
};
use crate::{
    actors::retry::RetryReason,
    domain::{facts::Facts, generator::removal_search::RemovalSearch, ids::EventId},
    net::Lane,
    store::work::{self, UndatedRemoval},
};

/// The pause between two rounds. Each round scans all of the chain's generators.
const ROUND_PAUSE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct RemovalFinder {
    /// The last generator that this round has tried.
    after: EventId,
    last_round_ended: Option<Instant>,
}

impl BlockHandler for RemovalFinder {
    const NAME: &'static str = "RemovalFinder";

    async fn turn(&mut self, turn: &Turn) -> Result<Next, RetryReason> {
        let is_pausing = self.last_round_ended.is_some_and(|time| time.elapsed() < ROUND_PAUSE);
        // Until history is indexed, a later creation of the same order may be unknown.
        let Some(archive) = turn.context.archive.as_ref().filter(|_| !is_pausing && turn.view.has_history_of(|_| true))
        else {
            return Ok(Next::Wait);
        };
        let undated = work::undated_removal(&turn.context.db, turn.chain, &self.after).await?;
        let Some(UndatedRemoval { generator, first, last }) = undated else {
            *self = Self { last_round_ended: Some(Instant::now()), ..Self::default() };
            return Ok(Next::Wait);
        };
        // Move on first, so that a generator whose blocks the node lacks does not hold up the others.
        self.after = generator.event_id.clone();

        let (generator, mut search) = (slice::from_ref(&generator), RemovalSearch::between(first, last));
        let newest_final = turn.head.number.minus(turn.context.config.finality_depth());
        while let Some(number) = search.next_block(newest_final) {
            let block = archive.block(Lane::Idle, number).await?;
            let outcomes = archive.multicall(Lane::Idle, block, &calls_for(generator)).await?;
            let read = reads_of(generator, &outcomes, block).pop().filter(|_| block.number == number);
            search
                .note(read.ok_or_else(|| archive.blame_call("it gives no state of ComposableCoW at a past block"))?.1);
        }
        turn.report(Lane::Idle, Facts { authorisations: search.into_reads(), ..Facts::default() }).await?;
        Ok(Next::Again)
    }
}
