//! Chooses whose past trades to fetch.
//!
//! An order can be restarted without an event, so anyone who ever had a generator could have traded. But one request
//! can name only about 1,000 owners, and so rare a case should not make a cold start several times slower. So:
//!
//! 1. The scan of history asks for the owners known to have had an active order, and for as many others as fit.
//! 2. When an order turns out to have been active after all, its owner's trades are fetched at once.
//! 3. Once the chain is ready, the ranges in which owners were left out are fetched again for all owners.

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
        ids::BlockNumber,
    },
    net::Lane,
    rpc::{Portion, Query, Scan},
    store::{chain::ChainView, read::status, trade_scans, work},
};

/// The least time between two searches for work, since commits come far more often than such work does.
const PAUSE: Duration = Duration::from_secs(1);

const BACKGROUND_PAUSE: Duration = Duration::from_secs(2);
const OWNERS_AT_ONCE: usize = 5_000;

enum PartialScans {
    Progressed,
    /// There is still work that readiness depends on, which goes first.
    MustWait,
    NoneLeft,
}

impl Following {
    /// Everyone who had a generator by this block, sorted, if they fit into one request.
    pub(super) async fn all_owners_by(&self, block: BlockNumber) -> Result<Option<Vec<Address>>, RetryReason> {
        if self.crowded_from.get().is_some_and(|crowded_from| crowded_from <= block) {
            return Ok(None);
        }
        let (db, most) = (&self.context.db, self.owners_per_request());
        let everyone = trade_scans::owners_by(db, self.context.config.id, block, None, most + 1).await?;
        if everyone.len() > most {
            self.crowded_from.set(Some(block));
            return Ok(None);
        }
        Ok(Some(everyone))
    }

    /// One place in a request is kept for the flash-loan router.
    fn owners_per_request(&self) -> usize {
        (self.context.rpc().subjects_per_request() - 1).max(1)
    }

    /// The sorted owners whose trades the scan of history fetches. If some are left out, the range is stored for a
    /// later scan.
    pub(super) async fn owners_to_scan(&self, range: BlockRange) -> Result<Vec<Address>, RetryReason> {
        if let Some(everyone) = self.all_owners_by(range.last).await? {
            return Ok(everyone);
        }
        let (db, chain, per_request) = (&self.context.db, self.context.config.id, self.owners_per_request());
        trade_scans::add_partial(db, chain, range).await?;
        let mut owners = BTreeSet::from_iter(work::owners_alive(db, chain, range).await?);
        // A request costs the same whether it is full or not, so fill it with the most recent owners.
        let room = owners.len().max(1).next_multiple_of(per_request);
        for owner in work::latest_owners(db, chain, range.last, room).await? {
            if owners.len() < room {
                owners.insert(owner);
            }
        }
        Ok(Vec::from_iter(owners))
    }

    pub(super) async fn complete_partial_scans(&self) {
        loop {
            let seen = self.context.view();
            match self.attempt(self.complete_next_partial_scan()).await {
                Ok(PartialScans::Progressed) => {}
                Ok(PartialScans::NoneLeft) => drop(tokio::join!(self.await_work(&seen), rest(BACKGROUND_PAUSE))),
                Ok(PartialScans::MustWait) | Err(_) => rest(BACKGROUND_PAUSE).await,
            }
        }
    }

    async fn complete_next_partial_scan(&self) -> Result<PartialScans, RetryReason> {
        let (db, chain, view) = (&self.context.db, self.context.config.id, self.context.view());
        let Some(head) = view.indexed_head() else { return Ok(PartialScans::MustWait) };
        let Some(run) = trade_scans::newest_partial(db, chain).await? else { return Ok(PartialScans::NoneLeft) };
        if status::has_waiting_work(db, chain, view.history_end()).await? {
            return Ok(PartialScans::MustWait);
        }
        let width = self.context.rpc().next_widths().into_iter().fold(0, u64::saturating_add).max(1);
        let newest = BlockRange { first: run.first.max(run.last.plus(1).minus(width)), ..run };
        // Skip blocks above the head. They were lost in a reorg, and their replacements are scanned anyway.
        if let Some(range) = BlockRange::new(newest.first, newest.last.min(head.number)) {
            let mut after = None;
            loop {
                let owners = trade_scans::owners_by(db, chain, range.last, after, OWNERS_AT_ONCE).await?;
                let Some(last) = owners.last() else { break };
                after = Some(*last);
                self.write_trades_of(&view, head, Lane::Idle, owners, range).await?;
            }
        }
        trade_scans::remove_partial(db, chain, newest).await?;
        Ok(PartialScans::Progressed)
    }

    pub(super) async fn scan_owners(&self) {
        let reporter = self.context.rpc().reporter();
        loop {
            let seen = self.context.view();
            match self.attempt_or_report(&reporter, self.scan_next_owners()).await {
                Some(true) => {}
                Some(false) => drop(tokio::join!(self.await_work(&seen), rest(PAUSE))),
                None => rest(PAUSE).await,
            }
        }
    }

    /// Fetches past trades for the next generators that lack them. Returns false if there were none.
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

    /// Fetches and commits the trades and invalidations of these owners, without marking any blocks as covered.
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
