//! Chooses whose past trades to ask for, and fetches those of an owner whose order turns out to have been alive.

use std::{collections::BTreeSet, time::Duration};

use alloy::primitives::Address;

use super::following::{Following, rest};
use crate::{
    actors::{
        retry::RetryReason,
        streams::{Batch, Reader},
    },
    domain::{
        chain::blocks::{Block, BlockRange, Source},
        facts::{Facts, OwnerScan},
    },
    net::Lane,
    rpc::{Portion, Query, Scan},
    store::{chain::ChainView, work},
};

/// Commits come far faster than such work does.
const PAUSE: Duration = Duration::from_secs(1);

impl Following {
    /// Sorted. An order can be alive unknown to us, and a request costs the same whether it is full or not. So the
    /// owners of the newest generators take the room that those known to be alive leave.
    pub(super) async fn owners_to_scan(&self, range: BlockRange) -> Result<Vec<Address>, RetryReason> {
        let (db, chain) = (&self.context.db, self.context.config.id);
        let mut owners = BTreeSet::from_iter(work::owners_alive(db, chain, range).await?);
        let room = owners.len().max(1).next_multiple_of(self.context.rpc().subjects_per_request());
        for owner in work::latest_owners(db, chain, range.last, room).await? {
            if owners.len() < room {
                owners.insert(owner);
            }
        }
        Ok(Vec::from_iter(owners))
    }

    pub(super) async fn scan_owners(&self) {
        let reporter = self.context.rpc().reporter();
        loop {
            let seen = self.context.view();
            match self.attempt_or_report(&reporter, self.scan_next_owners()).await {
                Some(true) => {}
                Some(false) => drop(tokio::join!(self.await_news(&seen), rest(PAUSE))),
                None => rest(PAUSE).await,
            }
        }
    }

    /// False if there was nothing to do.
    async fn scan_next_owners(&self) -> Result<bool, RetryReason> {
        let (context, view, lane) = (&self.context, self.context.view(), Lane::Backlog);
        let mut waiting = work::unscanned(&context.db, context.config.id, context.rpc().subjects_per_request()).await?;
        let Some((anchor, first)) = view.head.zip(waiting.first()) else { return Ok(false) };
        let (range, _) = first.unscanned.split(context.rpc().next_widths().into_iter().min().unwrap_or(1));
        waiting.retain(|generator| range.contains(generator.unscanned.first));

        let owners = BTreeSet::from_iter(waiting.iter().map(|generator| generator.owner));
        self.write_trades_of(&view, anchor, lane, owners, range).await?;
        let generators = waiting.into_iter().map(|generator| generator.event_id).collect();
        let facts = Facts { owner_scans: vec![OwnerScan { generators, range }], ..Facts::default() };
        context.write(view.epoch, lane, facts).await?;
        Ok(true)
    }

    /// Fetches and commits the trades and invalidations of these owners. It claims no blocks as indexed.
    async fn write_trades_of(
        &self,
        view: &ChainView,
        anchor: Block,
        lane: Lane,
        owners: impl IntoIterator<Item = Address>,
        range: BlockRange,
    ) -> Result<(), RetryReason> {
        let mut filter = Reader::filter([Source::Trades]);
        filter.subjects = owners.into_iter().map(|owner| owner.into_word()).collect();
        let queries = [Query { filter: &filter, range }];
        let mut fetch = self.context.rpc().fetch_logs(Scan { lane, anchor, second_opinion: false }, &queries);
        while let Some(Portion { range, logs, .. }) = fetch.next().await {
            let batch = Batch { logs: logs?, lane, has_all_trades: false };
            if batch.logs.is_empty() {
                continue;
            }
            if view.unverified.overlaps(range) {
                self.check_branch(&batch, range).await?;
            }
            self.write_logs(view.epoch, batch, &[Source::Trades], range, |facts| facts.covered.clear()).await?;
        }
        Ok(())
    }
}
