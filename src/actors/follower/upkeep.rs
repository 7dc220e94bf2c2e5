//! Completes stored events: generators of a newly configured handler, and trades that lack a time.

use std::time::Duration;

use super::following::Following;
use crate::{
    actors::{retry::RetryReason, streams::add_constants},
    domain::{facts::Facts, generator::order_types::type_of},
    net::Lane,
    store::work,
};

const BLOCKS_AT_ONCE: usize = 20;
const PAUSE: Duration = Duration::from_secs(2);

impl Following {
    pub(super) async fn complete_stored_events(&self) {
        let _ = self.context.views().wait_for(|view| view.head.is_some()).await;
        let (mut retyped, reporter) = (false, self.context.rpc().reporter());
        loop {
            let seen = self.context.view();
            let more = if retyped {
                self.attempt(self.time_trades()).await.ok()
            } else {
                self.attempt_or_report(&reporter, self.retype()).await
            };
            retyped |= more == Some(false);
            if more != Some(true) {
                tokio::time::sleep(PAUSE).await;
                if more.is_some() {
                    self.await_work(&seen).await;
                }
            }
        }
    }

    /// Decodes again some generators whose handler has been configured since. Returns true if there may be more.
    async fn retype(&self) -> Result<bool, RetryReason> {
        let (context, view) = (&self.context, self.context.view());
        let mut creations = work::mistyped(&context.db, context.config.id, &context.config.handlers).await?;
        if creations.is_empty() {
            return Ok(false);
        }
        for creation in &mut creations {
            (creation.order_type, creation.constants) =
                (type_of(&context.config.handlers, creation.handler), Vec::new());
        }
        add_constants(&context.reader, Lane::Backlog, view.head.unwrap_or_default(), &mut creations).await?;
        context.write(view.epoch, Lane::Backlog, Facts { creations, ..Facts::default() }).await?;
        Ok(true)
    }

    /// Fetches the block times of some trades that lack them. Returns true if there may be more.
    async fn time_trades(&self) -> Result<bool, RetryReason> {
        let (context, view) = (&self.context, self.context.view());
        if view.indexed_head().is_none() {
            return Ok(false);
        }
        let numbers = work::untimed_trade_blocks(&context.db, context.config.id, BLOCKS_AT_ONCE).await?;
        if numbers.is_empty() {
            return Ok(false);
        }
        let trade_times = context.rpc().blocks(Lane::Idle, &numbers).await?;
        context.write(view.epoch, Lane::Idle, Facts { trade_times, ..Facts::default() }).await?;
        Ok(true)
    }
}
