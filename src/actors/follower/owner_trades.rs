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
        chain::blocks::{BlockRange, Source},
        facts::OwnerScan,
    },
    net::Lane,
    rpc::Scan,
    store::work,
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

        let mut filter = Reader::filter([Source::Trades]);
        filter.subjects =
            Vec::from_iter(BTreeSet::from_iter(waiting.iter().map(|generator| generator.owner.into_word())));
        let logs = context.rpc().logs(Scan { lane, anchor, second_opinion: false }, &filter, range).await?;
        let batch = Batch { logs, lane, has_all_trades: false };
        if view.unverified.overlaps(range) {
            self.check_branch(&batch, range).await?;
        }
        let (mut facts, failure) = self.read(batch, &[Source::Trades], range).await?;
        failure.map_or(Ok(()), Err)?;
        facts.covered.clear();
        facts
            .owner_scans
            .push(OwnerScan { generators: waiting.into_iter().map(|generator| generator.event_id).collect(), range });
        context.write(view.epoch, lane, facts).await?;
        Ok(true)
    }
}
