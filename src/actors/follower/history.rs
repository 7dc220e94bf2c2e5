//! Indexes whatever blocks are not covered: a cold start, a gap, a new factory or a late generator's trades.

use std::time::Duration;

use futures_util::{StreamExt, stream::FuturesUnordered};

use super::{Following, rest};
use crate::{
    actors::{
        keeper::backoff,
        link::Setback,
        streams::{Batch, Reader},
    },
    domain::{
        blocks::{BlockRange, BlockSet, Source},
        contracts::FLASH_LOAN_ROUTER,
        ids::Epoch,
    },
    net::Lane,
    rpc::Scan,
    store::{chain::ChainView, work},
};

const CHUNKS_AT_ONCE: usize = 10;
/// Chunks shrink in a stretch with more logs than this, which bounds memory, and grow again after it.
const BUSY_CHUNK_LOGS: usize = 3_000;

/// Sources whose logs one filter can fetch.
#[derive(Clone, Copy, PartialEq)]
pub enum Group {
    Registry,
    Trades,
    FlashLoans,
}

impl Group {
    fn of(source: Source) -> Self {
        match source {
            Source::ComposableCow | Source::ShedFactory(_) => Self::Registry,
            Source::Trades => Self::Trades,
            Source::AdapterFactory(_) => Self::FlashLoans,
        }
    }

    /// The orderbook's work waits for generators, so flash loans go last.
    fn lane(self) -> Lane {
        if self == Self::FlashLoans { Lane::Bulk } else { Lane::Backlog }
    }
}

struct Chunk {
    epoch: Epoch,
    range: BlockRange,
    sources: Vec<Source>,
}

impl Following {
    pub(super) async fn scan(&self, group: Group) {
        let waits = || backoff(Duration::from_millis(250), Duration::from_secs(8));
        let (mut views, mut retries) = (self.link.views(), waits());
        let (mut running, mut taken, mut reach) = (FuturesUnordered::new(), BlockSet::default(), u64::MAX);
        // After a failure, each new chunk waits before it starts, until one gets through.
        let mut delay = Duration::ZERO;
        loop {
            let view = views.borrow_and_update().clone();
            while running.len() < CHUNKS_AT_ONCE
                && let Some(chunk) = self.next_chunk(group, &view, &taken, reach)
            {
                taken.insert(chunk.range);
                running.push(async move {
                    rest(delay).await;
                    (chunk.range, self.attempt(self.index(group, &chunk)).await)
                });
            }
            tokio::select! {
                Some((range, logs)) = running.next() => {
                    taken.remove(range);
                    match logs {
                        None => delay = retries.next().unwrap_or_default(),
                        Some(logs) => {
                            (delay, retries) = (Duration::ZERO, waits());
                            reach = if logs > BUSY_CHUNK_LOGS { range.count() / 2 } else { reach.saturating_mul(2).max(1) };
                        }
                    }
                }
                _ = views.changed() => {}
            }
        }
    }

    fn next_chunk(&self, group: Group, view: &ChainView, taken: &BlockSet, reach: u64) -> Option<Chunk> {
        let head = view.head?.number;
        // Trades are fetched by owner, and an owner is known only once every earlier generator is.
        let up_to =
            if group == Group::Trades { view.coverage.complete_up_to(Source::ComposableCow, head) } else { head };
        let sources = self.link.config.sources.keys().filter(|source| Group::of(**source) == group);
        let gaps: Vec<_> = sources.map(|source| (*source, view.coverage.missing(*source, up_to))).collect();
        let mut free = BlockSet::from(gaps.iter().flat_map(|(_, gaps)| gaps.ranges()).collect::<Vec<_>>());
        taken.ranges().for_each(|range| free.remove(range));
        let (range, _) = free.ranges().next()?.split(reach.min(self.link.rpc().span()));
        let sources = gaps.iter().filter(|(_, gaps)| gaps.overlaps(range)).map(|(source, _)| *source).collect();
        Some(Chunk { epoch: view.epoch, range, sources })
    }

    /// Gives the number of logs.
    async fn index(&self, group: Group, Chunk { epoch, range, sources }: &Chunk) -> Result<usize, Setback> {
        let (lane, mut filter) = (group.lane(), Reader::filter(sources.iter().copied()));
        let subjects = match group {
            Group::Registry => None,
            Group::FlashLoans => Some(vec![FLASH_LOAN_ROUTER]),
            Group::Trades => Some(work::owners_alive(&self.link.db, self.link.config.id, *range).await?),
        };
        filter.subjects = subjects.iter().flatten().map(|address| address.into_word()).collect();
        let logs = match subjects.as_deref() {
            Some([]) => Vec::new(),
            _ => self.link.rpc().logs(Scan { lane, second_opinion: false }, &filter, *range).await?,
        };
        let (count, batch) = (logs.len(), Batch { logs, lane, has_all_trades: false });
        if count > 0 && self.link.view().unverified.overlaps(*range) {
            self.check_branch(&batch, *range).await?;
        }
        let (mut facts, trouble) = self.read(batch, sources, *range).await?;
        if group == Group::Trades {
            facts.covered.iter_mut().for_each(|covered| covered.owners.clone_from(&subjects));
        }
        self.link.write(*epoch, lane, facts).await?;
        trouble.map_or(Ok(count), Err)
    }
}
