//! The second step of a commit: schedules, then parts, then generators are computed from their facts.
//!
//! Whatever is over the commit's limits, or is found to be due only on the way, stays marked for the next commit.
//!
//! *Twins* are generators of one owner that yield the same orders. Only one of them, the *holder*, has the part, and the
//! words below describe how it is chosen:
//!
//! - A generator *offers* a part when its schedule, a poll or the orderbook shows that it yields that order. The best
//!   offer wins, also against the present holder.
//! - A *pass* offers all the parts of a generator's schedule, a slice in each commit.
//! - A *revisit* derives the parts that a generator holds again, a slice in each commit, and offers nothing.
//! - A generator *adopts* an order that no known schedule has, but that it would yield after an unseen restart.
//! - An order is *spent* once it is filled or invalidated, so that no later generator can trade it.

mod assignment;
mod generators;
mod obstacles;
mod parts;
mod placement;
mod schedules;
mod slices;

pub use parts::is_unfounded;
pub use placement::adopt;

use super::{GeneratorFilter, PartFilter, Store, rows::Rows};
use crate::domain::token::Token;

pub async fn derive<S: Store>(store: &S, rows: &mut Rows<'_>, is_continuing: bool) -> Result<(), S::Error> {
    if rows.chain.removal.is_none() {
        load_due_work(store, rows, is_continuing).await?;
    }
    schedules::derive(store, rows).await?;
    let slice = slices::take(store, rows, is_continuing).await?;
    placement::place(store, rows, slice.scheduled).await?;
    // An order that has just found its generator can be new evidence of activity or of another start, so derive again.
    schedules::derive(store, rows).await?;
    slices::note_twin_orders(rows, &slice.passes);
    parts::derive(store, rows).await?;
    generators::derive(store, rows).await?;
    add_named_tokens(store, rows).await
}

/// Adds to what this commit's facts have made due: work that earlier commits left, and what the clock has reached.
async fn load_due_work<S: Store>(store: &S, rows: &mut Rows<'_>, is_continuing: bool) -> Result<(), S::Error> {
    let (clock, most_generators) = (rows.chain.clock(), rows.policy.generators_per_commit());
    let mut ids = Vec::new();
    if is_continuing {
        ids = rows.generators.select(store, &GeneratorFilter::Due, most_generators).await?;
    }
    if is_continuing || rows.clock_has_moved {
        let filter = GeneratorFilter::WakingBy(clock.head_time);
        let woken = rows.generators.select(store, &filter, most_generators).await?;
        // A generator that waits for its outcome sets its wake time to the head's again. That is no work left over, or the
        // writer would go on committing for ever.
        let is_overdue = |id| rows.generators.stored(id).is_some_and(|it| it.state.due.wake_at < Some(clock.head_time));
        rows.has_more_to_do |= woken.len() == most_generators && woken.iter().all(is_overdue);
        ids.extend(woken);

        let (filter, most_parts) =
            (PartFilter::WakingBy(clock.head_time, clock.trades_from), rows.policy.parts_per_commit.div_ceil(3));
        let uids = rows.parts.select(store, &filter, most_parts).await?;
        rows.has_more_to_do |= uids.len() == most_parts;
        uids.iter().for_each(|uid| rows.parts.mark_due(uid));
    }
    ids.iter().for_each(|id| rows.generators.mark_due(id));
    Ok(())
}

async fn add_named_tokens<S: Store>(store: &S, rows: &mut Rows<'_>) -> Result<(), S::Error> {
    rows.tokens.load(store, rows.named_tokens.keys().copied()).await?;
    for (&address, &named_block) in &rows.named_tokens {
        let unread = || Token { address, named_block, failed_reads: Some(0), ..Token::default() };
        let token = rows.tokens.edit_or(&address, unread);
        token.named_block = token.named_block.min(named_block);
    }
    Ok(())
}
