//! Follows the head of the chain.

use std::time::Duration;

use alloy::primitives::BloomInput;
use tokio::time::Instant;

use super::{Following, pace::Pace, rest};
use crate::{
    actors::{keeper::backoff, link::Setback, streams::Batch},
    domain::{
        blocks::{Block, BlockRange},
        events::Log,
        facts::{Head, Scrutiny},
        ids::Epoch,
    },
    net::Lane,
    rpc::{Filter, Header, RpcError, Scan},
    store::chain::block_at_or_below,
};

/// The tip takes every trade, so a longer gap is left to the scans of history, which filter.
const LONGEST_CATCH_UP: u64 = 256;
/// Nodes behind a balancer may lack this many of the newest blocks.
const LAGGING_BLOCKS: u64 = 16;
/// Skipping this many blocks, over this long a time, is downtime.
const GAP_BLOCKS: u64 = 3;
const GAP_TIME: Duration = Duration::from_secs(10);

/// Why the stored head may be far behind.
#[derive(Clone, Copy, PartialEq)]
enum Since {
    Start,
    Head,
    Reorg,
}

impl Following {
    /// Returns only when the chain's epoch has passed to someone else.
    pub(super) async fn follow_tip(&self) -> Setback {
        let waits = || backoff(Duration::from_millis(100), Duration::from_secs(3));
        let (mut pace, mut since, mut retries) = (Pace::new(), Since::Start, waits());
        loop {
            let (work, asked_at) = (self.vitals.work(), Instant::now());
            match self.step(pace.suspects_freeze(self), &mut since).await {
                Ok(new_blocks) => {
                    work.done();
                    retries = waits();
                    pace.wait(self, asked_at, new_blocks).await;
                }
                Err(Setback::Stale) => return Setback::Stale,
                Err(setback) => {
                    self.vitals.failed(setback);
                    rest(retries.next().unwrap_or_default()).await;
                }
            }
        }
    }

    /// Gives the number of blocks by which the chain has grown, if we watched it grow.
    async fn step(&self, suspect_frozen: bool, since: &mut Since) -> Result<u64, Setback> {
        let header = self.link.rpc().latest(suspect_frozen).await?;
        let head = header.block();
        let stored = self.link.view().head;
        if let Some(tip) = stored
            && (self.orphan.get().is_some() || self.contradicts(&header, tip).await?)
        {
            if !self.unwind(tip, head.number).await? {
                return Ok(0);
            }
            *since = if *since == Since::Start { Since::Start } else { Since::Reorg };
        }

        let view = self.link.view();
        let new_blocks = view.head.map_or(u64::MAX, |tip| head.number.since(tip.number));
        // At a start the head is committed even if it is the stored one, which tells `/ready` that it is current.
        if new_blocks > 0 || *since == Since::Start && view.head == Some(head) {
            let long_ago = view.head.is_some_and(|tip| head.timestamp.since(tip.timestamp) >= GAP_TIME);
            let unwatched = *since == Since::Start || *since == Since::Head && long_ago;
            let after_gap = new_blocks > LONGEST_CATCH_UP || new_blocks >= GAP_BLOCKS && unwatched;
            self.advance(view.epoch, &header, new_blocks, after_gap).await?;
        }
        let watched = std::mem::replace(since, Since::Head) == Since::Head;
        Ok(if watched { new_blocks } else { 0 })
    }

    /// Whether `header` is on another branch than our `tip`. A lower head on our branch is a node that lags.
    async fn contradicts(&self, header: &Header, tip: Block) -> Result<bool, Setback> {
        let head = header.block();
        let stored = match head.number < tip.number {
            true => block_at_or_below(&self.link.db, self.link.config.id, head.number).await?,
            false => Some(tip),
        };
        Ok(match stored {
            None => false,
            Some(stored) if stored.number == head.number => stored.hash != head.hash,
            Some(stored) if stored.number.plus(1) == head.number => stored.hash != header.parent_hash,
            Some(stored) => self.link.rpc().block(Lane::Live, stored.number).await?.hash != stored.hash,
        })
    }

    async fn advance(&self, epoch: Epoch, header: &Header, new_blocks: u64, after_gap: bool) -> Result<(), Setback> {
        let (head, config) = (header.block(), &self.link.config);
        let last = |blocks: u64| BlockRange { first: head.number.plus(1).minus(blocks.max(1)), last: head.number };
        let jumps = new_blocks > LONGEST_CATCH_UP;
        let range = last(if jumps { 1 } else { new_blocks });
        let (mut logs, sure) = self.tip_logs(header, range).await?;
        if logs.iter().any(|log| log.block_number == head.number && log.block_hash != head.hash) {
            return Err(head_changed());
        }
        logs.iter_mut().filter(|log| log.block_hash == head.hash).for_each(|log| log.timestamp = Some(head.timestamp));

        let batch = Batch { logs, lane: Lane::Live, has_all_trades: true };
        let (mut facts, trouble) = self.read(batch, &self.all_sources(), range).await?;
        trouble.into_iter().for_each(|setback| self.vitals.failed(setback));
        facts.heads.push(Head { block: head, after_gap });
        let not_final = if jumps { last(new_blocks.min(config.finality_blocks)) } else { range };
        facts.scrutiny.push(Scrutiny::Unverified(not_final));
        if jumps {
            facts.scrutiny.push(Scrutiny::Doubtful(last(LAGGING_BLOCKS)));
            // Without a hash below the head, the smallest reorg would look bottomless.
            facts.blocks.push(self.link.rpc().block(Lane::Live, not_final.first).await?);
        } else if !sure {
            facts.scrutiny.push(Scrutiny::Doubtful(range));
        }
        self.link.write(epoch, Lane::Live, facts).await.map(drop)
    }

    /// The logs of `range`, which ends at `header`, and whether there is no reason to doubt that they are all.
    async fn tip_logs(&self, header: &Header, range: BlockRange) -> Result<(Vec<Log>, bool), Setback> {
        let (rpc, filter, head) = (self.link.rpc(), self.link.reader.everything(), header.block());
        if range.count() == 1 {
            let logs = rpc.logs_of_blocks(Lane::Live, &filter, &[head.hash]).await?;
            let sure = !logs.is_empty() || !bloom_promises(header, &filter);
            return Ok((logs, sure));
        }
        if let Some(logs) = rpc.proven_logs(&filter, range, head).await {
            return Ok((logs, true));
        }
        let logs = rpc.logs(Scan { lane: Lane::Live, second_opinion: false }, &filter, range).await?;
        // One block of a newer branch among the stored ones would hide the fork below it.
        if rpc.block(Lane::Live, head.number).await? != head {
            return Err(head_changed());
        }
        Ok((logs, false))
    }
}

fn head_changed() -> Setback {
    RpcError::not_yet("the head changed while its logs were fetched").into()
}

/// A bloom is never a reason to skip a block, but it can be one to ask again.
fn bloom_promises(header: &Header, filter: &Filter) -> bool {
    header.logs_bloom.as_ref().is_some_and(|bloom| {
        filter.addresses.iter().any(|address| bloom.contains_input(BloomInput::Raw(address.as_slice())))
            && filter.events.iter().any(|event| bloom.contains_input(BloomInput::Raw(event.as_slice())))
    })
}
