//! Gives a handler the generators to visit in a turn. `domain::scheduling::active` explains the choice.

use tokio::sync::MutexGuard;

use super::turn::Turn;
use crate::{
    actors::retry::RetryReason,
    domain::{
        chain::blocks::Block,
        ids::EventId,
        scheduling::{active::Rotation, visits::Visits},
    },
    store::work,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Among {
    Active,
    Polled,
}

#[derive(Clone)]
pub struct ToVisit {
    pub ids: Vec<EventId>,
    /// True if `ids` is only a selection, because there are too many generators to visit them all.
    pub is_crowded: bool,
}

/// One handler's position in a crowd. It advances once for each block, however many turns the handler takes.
#[derive(Default)]
pub struct Visitor {
    rotation: Rotation,
    chosen: Option<(Block, ToVisit)>,
}

impl Turn {
    /// Brings the list up to date with the changed rows. The lock is held during the queries, so that changes apply in
    /// order.
    pub(super) async fn updated_visits(&self) -> Result<MutexGuard<'_, Visits>, RetryReason> {
        let (db, mut visits) = (&self.context.db, self.context.visits().await);
        let (cursor, rows) = match visits.cursor {
            Some(cursor) => (cursor, work::changed_generators(db, self.chain, cursor).await?),
            // The cursor is read first, so that a change between the two queries is seen twice and not missed.
            None => (work::change_cursor(db, self.chain).await?, work::active_generators(db, self.chain).await?),
        };
        visits.cursor = Some(rows.iter().map(|row| row.cursor()).fold(cursor, Ord::max));
        visits.update(&rows);
        Ok(visits)
    }

    pub(super) async fn choose(&self, among: Among, visitor: &mut Visitor) -> Result<ToVisit, RetryReason> {
        let mut visits = self.updated_visits().await?;
        let group = if among == Among::Polled { &visits.polled } else { &visits.active };
        let Some(share) = group.share(self.context.config.caps.generators as usize) else {
            return Ok(ToVisit { ids: group.ids(), is_crowded: false });
        };
        if let Some((_, chosen)) = visitor.chosen.as_ref().filter(|(head, _)| *head == self.head) {
            return Ok(chosen.clone());
        }
        let rotation = &mut visitor.rotation;
        let mut ids = group.choose(share, rotation);

        let only_polled = among == Among::Polled;
        let mut next = work::next_generators(&self.context.db, self.chain, only_polled, &rotation.after, share).await?;
        rotation.after =
            next.last().filter(|_| next.len() == share).map(|row| row.event_id.clone()).unwrap_or_default();
        ids.extend(next.iter().map(|row| row.event_id.clone()));
        next.retain(|row| !visits.active.contains(&row.event_id));
        visits.update(&next);

        ids.sort();
        ids.dedup();
        Ok(visitor.chosen.insert((self.head, ToVisit { ids, is_crowded: true })).1.clone())
    }

    /// Takes generators whose rows the caller could not find, and forgets those that a reorg has deleted.
    pub(super) async fn forget_deleted(&self, missing: &[EventId]) -> Result<(), RetryReason> {
        if missing.is_empty() {
            return Ok(());
        }
        // Look again under the lock, because the new branch may have brought them back meanwhile.
        let mut visits = self.context.visits().await;
        for id in work::deleted_among(&self.context.db, self.chain, missing).await? {
            visits.remove(&id);
        }
        Ok(())
    }
}
