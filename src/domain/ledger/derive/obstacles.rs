//! What follows from obstacles: the cause of each expired part, and whether a generator is blocked.

use std::collections::BTreeSet;

use crate::domain::{
    ids::EventId,
    ledger::{ObstacleFilter, Store, rows::Rows},
    obstacles::{expiry, obstacle::Obstacle},
    orderbook::listing::OrderStatus,
    part::{
        Part,
        cause::{self, Cause},
    },
};

/// Derives the cause of each due part. Obstacles are loaded only if its window was watched, so history costs no query.
pub async fn derive_causes<S: Store>(store: &S, rows: &mut Rows<'_>) -> Result<(), S::Error> {
    let (head, mut watched) = (rows.chain.head(), Vec::new());
    for uid in rows.parts.edited_keys() {
        rows.parts.update_from_stored(&uid, |part, stored| {
            let spans = &mut rows.generators.edit(&part.generator_id).expect("a part has a generator").state.watched;
            let is_over = part.valid_to() < head.timestamp || part.state.status == Some(OrderStatus::Expired);
            if is_over && spans.last().is_some_and(|span| span.until <= part.valid_to()) {
                cause::reach_to(spans, head);
            }
            let window = expiry::window_of(&part, spans, head.timestamp);
            let cause = if part.state.status != Some(OrderStatus::Expired) {
                None
            } else if let Some(cause) = part.facts.kept_cause {
                Some(cause)
            } else if let Some(stored) = stored.filter(|stored| expiry::stands(&part, stored)) {
                stored.cause
            } else {
                if cause::seconds_watched(spans, &window) > 0 {
                    watched.push((uid, part.generator_id.clone(), window));
                }
                Some(Cause::Unobserved.or_keep(&part, stored))
            };
            Part { cause: cause.map(|cause| cause.or_the_market(&part)), ..part }
        });
    }

    rows.load_obstacles(store, ObstacleFilter::Of, watched.iter().map(|(_, id, _)| id.clone()).collect()).await?;
    for (uid, id, window) in watched {
        let spans = &rows.generators.get(&id).expect("a part has a generator").state.watched;
        let part = rows.parts.get(&uid).expect("it has just been derived");
        // An obstacle of the market can be that of another part, whose window overlaps this one's.
        let own_shortfall = part.shortfall().map(|shortfall| shortfall.kind);
        let obstacles = rows.obstacles_of(&id).filter(|it| !it.kind.is_the_markets() || Some(it.kind) == own_shortfall);
        let cause = Cause::of(&window, part.is_posted(), spans, &Vec::from_iter(obstacles));
        rows.parts.update_from_stored(&uid, |part, stored| Part {
            cause: Some(cause.or_keep(&part, stored).or_the_market(&part)),
            ..part
        });
    }
    Ok(())
}

/// Updates `is_obstructed` and `is_blocked` for each generator whose obstacles have been edited.
pub async fn note_open<S: Store>(store: &S, rows: &mut Rows<'_>) -> Result<(), S::Error> {
    let edited = rows.obstacles.edits().filter_map(|(before, after)| Some(after.or(before)?.generator_id.clone()));
    let ids = BTreeSet::from_iter(edited);
    rows.generators.load(store, ids.iter().cloned()).await?;
    rows.load_obstacles(store, ObstacleFilter::OpenOf, ids.clone()).await?;
    for id in &ids {
        let open = Vec::from_iter(rows.obstacles_of(id).filter(|known| known.is_open()).map(|open| open.kind));
        // During a reindex, an obstacle can be without its generator.
        if let Some(generator) = rows.generators.edit(id) {
            generator.state.is_obstructed = !open.is_empty();
            generator.state.is_blocked = open.iter().any(|kind| !kind.only_waits());
        }
    }
    Ok(())
}

pub async fn close_those_of_ended<S: Store>(store: &S, rows: &mut Rows<'_>, ids: &[EventId]) -> Result<(), S::Error> {
    let has_some = |id: &&EventId| rows.generators.get(id).is_some_and(|it| it.state.is_obstructed && !it.is_running());
    let mut ended = BTreeSet::from_iter(ids.iter().filter(has_some).cloned());
    // Work that is still due can undo an end, as after a reorg. Such a generator is looked at again at the next head.
    let (chain, now) = (&rows.chain, rows.chain.head().timestamp);
    let is_busy = chain.removal.is_some() || chain.replan_after.is_some() || chain.is_rebuilding;
    ended.retain(|id| {
        let state = &mut rows.generators.edit(id).expect("it was chosen from those that exist").state;
        let may_be_undone = is_busy || state.has_due_work();
        if may_be_undone {
            state.due.wake_at = Some(now);
        }
        !may_be_undone
    });
    rows.load_obstacles(store, ObstacleFilter::OpenOf, ended.clone()).await?;
    for id in &ended {
        for key in Vec::from_iter(rows.obstacles_of(id).filter(|known| known.is_open()).map(Obstacle::key)) {
            rows.close_obstacle(&key, rows.chain.head(), None);
        }
        let state = &mut rows.generators.edit(id).expect("it was chosen from those that exist").state;
        (state.is_obstructed, state.is_blocked) = (false, false);
    }
    Ok(())
}
