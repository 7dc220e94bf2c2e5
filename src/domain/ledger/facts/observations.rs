//! What checks for obstacles found: each opens or closes obstacles, and adds to the time that a generator was watched.

use super::kind::{FactKind, Removed};
use crate::domain::{
    chain::blocks::Block,
    facts::Facts,
    generator::{Generator, budgets},
    ids::EventId,
    ledger::{ObstacleFilter, Removal, RemovalCause, Store, rows::Rows},
    obstacle_kind::ObstacleKind,
    obstacles::{
        expiry,
        obstacle::{Observation, Obstacle, ObstacleKey, Particulars},
    },
    part::{cause, job::Queue},
};

/// A generator opens at most this many obstacles in a day, since a token or a handler can change its answer in every
/// block at no cost.
const MOST_IN_A_DAY: usize = 200;
/// `price` and `too_small` are counted apart, so that they leave room for the other kinds. Each part of a TWAP can open
/// one, and parts of five minutes make 288 a day.
const MOST_OF_THE_MARKET_IN_A_DAY: usize = 300;
/// A generator keeps only this many obstacles.
const MOST_KEPT: usize = MOST_IN_A_DAY + MOST_OF_THE_MARKET_IN_A_DAY;

pub struct Observations;

impl FactKind for Observations {
    async fn record<S: Store>(store: &S, facts: &Facts, rows: &mut Rows<'_>) -> Result<(), S::Error> {
        let observations = &facts.observations;
        let ids = || observations.iter().map(|seen| seen.event_id.clone());
        rows.generators.load(store, ids()).await?;
        rows.parts.load(store, observations.iter().filter_map(|seen| seen.ask_about)).await?;
        let obstructed = ids().filter(|id| rows.generators.get(id).is_some_and(|it| it.state.is_obstructed));
        rows.load_obstacles(store, ObstacleFilter::OpenOf, obstructed.collect()).await?;
        // Opening an obstacle needs the closed ones too, to keep to the limits.
        let opens =
            |seen: &&Observation| seen.findings.holding().any(|kind| open_one(rows, &seen.event_id, kind).is_none());
        let opening = observations.iter().filter(opens).map(|seen| seen.event_id.clone());
        rows.load_obstacles(store, ObstacleFilter::Of, opening.collect()).await?;

        let head = rows.chain.head();
        for seen in observations {
            let Some(generator) = rows.generators.get(&seen.event_id) else { continue };
            let is_on_record = record_findings(rows, seen, generator.is_running());
            rows.generators.update(&seen.event_id, |mut generator| {
                generator.state.is_unchecked = seen.is_unchecked || !is_on_record;
                generator.state.obstacles_are_known = seen.obstacles_are_known;
                if let Some(since) = seen.watched_since.filter(|_| is_on_record) {
                    record_watching(&mut generator, since, seen.block, head);
                }
                generator
            });
            let job = seen.ask_about.and_then(|uid| rows.parts.edit(&uid)?.job.as_mut());
            if let Some(job) = job.filter(|job| job.queue == Some(Queue::Confirm)) {
                job.hurry();
            }
        }
        Ok(())
    }

    /// A repair or a reindex keeps obstacles, because nobody could observe them again.
    async fn remove<S: Store>(store: &S, removal: &Removal, rows: &mut Rows<'_>) -> Result<Removed, S::Error> {
        match removal.cause {
            RemovalCause::Reorg => rewind(store, rows.chain.head(), rows).await,
            RemovalCause::Repair | RemovalCause::Reindex => Ok(Removed::All),
        }
    }
}

/// Undoes every opening and closing of an obstacle above `ancestor`.
pub(super) async fn rewind<S: Store>(store: &S, ancestor: Block, rows: &mut Rows<'_>) -> Result<Removed, S::Error> {
    let limit = rows.policy.parts_per_commit;
    let keys = rows.obstacles.select(store, &ObstacleFilter::SeenAfter(ancestor.number), limit).await?;
    for key in &keys {
        match rows.obstacles.edit(key).filter(|obstacle| obstacle.since_block <= ancestor.number) {
            Some(obstacle) => obstacle.reopen(),
            None => rows.obstacles.delete(key),
        }
    }
    Ok(Removed::up_to(keys.len(), limit))
}

fn open_one(rows: &Rows<'_>, id: &EventId, kind: ObstacleKind) -> Option<ObstacleKey> {
    rows.obstacles_of(id).find(|known| known.kind == kind && known.is_open()).map(Obstacle::key)
}

/// Opens and closes obstacles to match a check. Returns false if one that was found could not be opened.
fn record_findings(rows: &mut Rows<'_>, seen: &Observation, is_running: bool) -> bool {
    let mut is_on_record = true;
    for (kind, found) in &seen.findings.0 {
        match (open_one(rows, &seen.event_id, *kind), found) {
            (Some((.., since)), _) if since > seen.block.number => {}
            (Some(key), None) => rows.close_obstacle(&key, seen.block, seen.previous),
            (Some(key), Some(found)) => {
                rows.obstacles.update(&key, |open| Obstacle { particulars: found.clone(), ..open })
            }
            (None, Some(found)) if is_running => is_on_record &= open(rows, seen, *kind, found),
            (None, _) => {}
        }
    }
    is_on_record
}

/// Opens an obstacle. Returns false if the generator is at its limit, or a later check has already been stored.
fn open(rows: &mut Rows<'_>, seen: &Observation, kind: ObstacleKind, particulars: &Particulars) -> bool {
    let (id, at) = (&seen.event_id, seen.block);
    let known = Vec::from_iter(rows.obstacles_of(id));
    let recent = known.iter().filter(|other| at.timestamp.since(other.since_timestamp) < budgets::WINDOW);
    let recent = recent.filter(|other| other.kind.is_the_markets() == kind.is_the_markets());
    let most = if kind.is_the_markets() { MOST_OF_THE_MARKET_IN_A_DAY } else { MOST_IN_A_DAY };
    let is_overtaken = known.iter().any(|other| other.kind == kind && other.last_block() > at.number);
    if recent.count() >= most || is_overtaken {
        return false;
    }
    // Reopen an obstacle that closed in this same block, rather than list it twice. That happens when a generator ends
    // and comes back within one block.
    let interrupted = known.iter().find(|other| other.kind == kind && other.until_block == Some(at.number));
    if let Some(key) = interrupted.map(|obstacle| obstacle.key()) {
        rows.obstacles.update(&key, |mut obstacle| {
            obstacle.reopen();
            Obstacle { particulars: particulars.clone(), ..obstacle }
        });
        return true;
    }
    let closed = known.iter().filter_map(|other| Some((other.until_timestamp?, other.key())));
    let forgotten = closed.min().filter(|_| known.len() >= MOST_KEPT);

    let state = &mut rows.generators.edit(id).expect("only a running generator has findings").state;
    if let Some((closed_at, key)) = forgotten {
        // Forget the time up to that obstacle's end too, or it would seem to have been watched and free of obstacles.
        state.watched.retain(|span| span.until > closed_at);
        state.watched.iter_mut().for_each(|span| span.since = span.since.max(closed_at));
        rows.obstacles.delete(&key);
        rows.forgotten_obstacles.insert(key);
    }
    let obstacle = Obstacle::opened(seen, kind, particulars.clone());
    rows.obstacles.note_absent([obstacle.key()]);
    rows.obstacles.insert(obstacle);
    true
}

/// Records that the generator was watched from `first` to `last`, and has the causes of its parts in that time derived
/// again.
fn record_watching(generator: &mut Generator, first: Block, last: Block, head: Block) {
    let (has_ended, state) = (!generator.is_running(), &mut generator.state);
    let from_creation = cause::covers_creation(state.block_number, state.block_timestamp, first);
    let since = if from_creation { state.block_timestamp } else { first.timestamp };
    let news_from = cause::add_span(&mut state.watched, since, last);
    cause::reach_to(&mut state.watched, head);
    if has_ended {
        // The orderbook can expire a generator's last order before the head reaches its `validTo`.
        state.due.revisit_between(news_from, head.timestamp.plus(expiry::LONGEST_HEAD_LAG));
    } else if news_from < head.timestamp {
        state.due.revisit_between(news_from, head.timestamp.previous());
    }
}
