//! The leader's background work on a chain's change log: updating the users of events, and deleting old entries.

use std::{convert::Infallible, time::Duration};

use tokio::time::{sleep, timeout};

use super::{context::ChainContext, health::ActorHealth};
use crate::{
    clock,
    domain::ids::Timestamp,
    store::{
        DbError,
        events::{self, Checked},
        postings,
    },
};

/// The least time between two searches for events to readdress. A backfill commits much more often than this.
const SPACING: Duration = Duration::from_millis(500);
/// The most time between two searches, since not every commit changes the chain's view.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const DELETION_INTERVAL: Duration = Duration::from_mins(10);

pub async fn run(context: &ChainContext, health: &ActorHealth) -> Infallible {
    tokio::join!(readdress_events(context, health), delete_old_entries(context, health)).0
}

async fn readdress_events(context: &ChainContext, health: &ActorHealth) -> Infallible {
    let (mut views, mut checked) = (context.views(), Checked::default());
    loop {
        match events::readdress(&context.db, context.config.id, context.view().epoch, checked).await {
            Ok(newest) => checked = newest,
            Err(error) => health.failed(error),
        }
        sleep(SPACING).await;
        let _ = timeout(LONGEST_WAIT, views.changed()).await;
    }
}

async fn delete_old_entries(context: &ChainContext, health: &ActorHealth) {
    let Some(retention) = context.config.event_retention else { return };
    loop {
        // Use the earlier of the two clocks, so that a jump in either cannot delete entries early.
        let chain_time = context.view().head.unwrap_or_default().timestamp;
        let cutoff = chain_time.min(Timestamp::from(clock::system_time())).minus(retention);
        let (db, chain) = (&context.db, context.config.id);
        let deleted = async {
            Ok::<_, DbError>(
                events::delete_old(db, chain, cutoff).await? | postings::delete_old(db, chain, cutoff).await?,
            )
        };
        match deleted.await {
            Ok(true) => continue,
            Ok(false) => {}
            Err(error) => health.failed(error),
        }
        sleep(DELETION_INTERVAL).await;
    }
}
