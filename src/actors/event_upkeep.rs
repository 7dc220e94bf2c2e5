//! The work on a chain's change log that its leader does beside the commits.

use std::{convert::Infallible, time::Duration};

use tokio::time::{sleep, timeout};

use super::{context::ChainContext, health::ActorHealth};
use crate::{
    clock,
    domain::ids::Timestamp,
    store::events::{self, Checked},
};

/// A backfill commits far more often than it is worth looking for events to readdress.
const SPACING: Duration = Duration::from_millis(500);
/// Not every commit changes the chain's view.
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
        // Both clocks must say that an entry is old, so a jump of either deletes nothing early.
        let chain_time = context.view().head.unwrap_or_default().timestamp;
        let cutoff = chain_time.min(Timestamp::from(clock::system_time())).minus(retention);
        match events::delete_old(&context.db, context.config.id, cutoff).await {
            Ok(true) => continue,
            Ok(false) => {}
            Err(error) => health.failed(error),
        }
        sleep(DELETION_INTERVAL).await;
    }
}
