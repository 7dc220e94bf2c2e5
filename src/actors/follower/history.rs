//! Indexes the blocks that are not covered yet, as after a cold start, downtime, or the addition of a factory.

use std::{collections::BTreeSet, time::Duration};

use alloy::primitives::Address;
use futures_util::{
    StreamExt,
    future::try_join_all,
    stream::{self, FuturesUnordered},
};
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

use super::following::{COMMIT_WEIGHT, Following, rest};
use crate::{
    actors::{
        retry::{LONGEST_RETRY, RetryReason, backoff},
        streams::{Batch, Reader},
    },
    domain::{
        chain::{
            blocks::{Block, BlockRange, BlockSet, Source},
            contracts::FLASH_LOAN_ROUTER,
            events::Log,
        },
        facts::Facts,
        ids::{BlockNumber, Epoch},
    },
    net::{Lane, heartbeat},
    rpc::{Cause, Filter, PRUNED_LIFETIME, Portion, Query, RpcError, Scan, weight},
    store::chain::ChainView,
};

/// Another run is started while either the runs or the chunks in progress are fewer than these.
const RUNS_AT_ONCE: usize = 3;
const CHUNKS_AT_ONCE: usize = 10;
/// The concurrent commits of one run. The writer merges queued commits, and a long transaction would delay the tip.
const COMMITS_AT_ONCE: usize = 4;
/// After a chunk whose logs weigh more than this, the next chunks are narrower. They grow again after light ones.
const BUSY_CHUNK_WEIGHT: usize = 3_000;
const LONG_BACKFILL: Duration = Duration::from_secs(3_600);

/// Sources whose logs one filter can fetch.
#[derive(Clone, Copy, PartialEq)]
pub enum Group {
    Registry,
    /// Trades and flash loans. Both are logs of the settlement contract, filtered by their first argument.
    Settlement,
}

impl Group {
    fn of(source: Source) -> Self {
        match source {
            Source::ComposableCow | Source::ShedFactory(_) | Source::Poller(_) => Self::Registry,
            Source::Trades | Source::AdapterFactory(_) => Self::Settlement,
        }
    }
}

/// Blocks that are committed together.
struct Chunk {
    range: BlockRange,
    sources: Vec<Source>,
}

/// Chunks that are fetched in one batch, so that they share the witness which proves that the node has them.
struct Run {
    epoch: Epoch,
    anchor: Block,
    chunks: Vec<Chunk>,
}

impl Following {
    pub(super) async fn scan(&self, group: Group) {
        let waits = || backoff(Duration::from_millis(250), LONGEST_RETRY);
        let (mut views, mut retries, reporter) = (self.context.views(), waits(), self.context.rpc().reporter());
        // Limits the weight of the logs that are decoded and committed at once. A log's calls, facts and rows take many
        // times its own size.
        let weight_permits = &Semaphore::new(COMMIT_WEIGHT);
        let (mut running, mut taken, mut chunks, mut max_width) =
            (FuturesUnordered::new(), BlockSet::default(), 0, u64::MAX);
        // The blocks whose scan failed. The failure is cleared once none of them is missing any more.
        let mut failed = BlockSet::default();
        // Blocks that no endpoint has are skipped for a while, so that they do not hold up later ones.
        let mut pruned = None::<(BlockRange, Instant)>;
        // After a failure, each new run waits this long before it starts, until one succeeds.
        let mut delay = Duration::ZERO;
        // Each run holds logs in memory, so fewer are started where blocks have many logs.
        let mut is_busy = false;
        loop {
            let view = views.borrow_and_update().clone();
            let missing = self.missing(group, &view);
            if !failed.ranges().any(|range| missing.overlaps(range)) {
                failed = BlockSet::default();
                reporter.clear();
            }
            pruned.take_if(|(_, since)| since.elapsed() > PRUNED_LIFETIME);
            let mut free = missing;
            taken.ranges().chain(pruned.map(|(range, _)| range)).for_each(|range| free.remove(range));
            while (running.len() < RUNS_AT_ONCE || chunks < CHUNKS_AT_ONCE && !is_busy)
                && let Some(run) = self.next_run(group, &view, &mut free, max_width)
            {
                run.chunks.iter().for_each(|chunk| taken.insert(chunk.range));
                chunks += run.chunks.len();
                running.push(async move {
                    rest(delay).await;
                    let results = heartbeat::isolated(self.index_run(group, &run, weight_permits)).await;
                    run.chunks.into_iter().map(|chunk| chunk.range).zip(results)
                });
            }

            let results = tokio::select! {
                Some(results) = running.next() => results,
                _ = timeout(PRUNED_LIFETIME, views.changed()) => continue,
            };
            let mut all_done = true;
            for (range, result) in results {
                taken.remove(range);
                chunks -= 1;
                match result {
                    Ok(weight) => {
                        is_busy = weight > BUSY_CHUNK_WEIGHT;
                        failed.remove(range);
                        max_width = if is_busy { range.count() / 2 } else { max_width.saturating_mul(2).max(1) };
                    }
                    Err(Some(error)) => {
                        reporter.failed(&error);
                        failed.insert(range);
                        match error.cause {
                            Cause::Pruned(Some(from)) => {
                                pruned =
                                    Some((BlockRange { first: BlockNumber(0), last: from.minus(1) }, Instant::now()));
                            }
                            _ => all_done = false,
                        }
                    }
                    Err(None) => all_done = false,
                }
            }
            if all_done {
                (delay, retries) = (Duration::ZERO, waits());
                self.announce_a_long_backfill(&view);
            } else {
                delay = retries.next().unwrap_or_default();
            }
        }
    }

    fn sources(&self, group: Group) -> impl Iterator<Item = Source> {
        self.context.config.sources.keys().copied().filter(move |source| Group::of(*source) == group)
    }

    fn missing(&self, group: Group, view: &ChainView) -> BlockSet {
        let Some(head) = view.head else { return BlockSet::default() };
        let gaps = self.sources(group).map(|source| view.coverage.missing(source, head.number));
        BlockSet::from(gaps.flat_map(|gaps| Vec::from_iter(gaps.ranges())).collect::<Vec<_>>())
    }

    /// Takes the run's blocks out of `free`. The newest go first, since they hold the orders that people look for.
    fn next_run(&self, group: Group, view: &ChainView, free: &mut BlockSet, max_width: u64) -> Option<Run> {
        let head = view.head?;
        let widths = Vec::from_iter(self.context.rpc().next_widths().into_iter().map(|width| width.min(max_width)));
        let mut newest = free.highest(widths.iter().fold(0, |sum, width| sum.saturating_add(*width)), widths.len());
        // Trades are fetched by owner, and an owner is known only once every earlier generator is.
        if group == Group::Settlement
            && newest.hull()?.last > view.coverage.complete_up_to(Source::ComposableCow, head.number)
        {
            return None;
        }
        let mut chunks = Vec::new();
        for width in widths {
            let Some((range, _)) = newest.ranges().next().map(|gap| gap.split(width)) else { break };
            newest.remove(range);
            free.remove(range);
            let sources =
                self.sources(group).filter(|source| view.coverage.missing(*source, head.number).overlaps(range));
            chunks.push(Chunk { range, sources: sources.collect() });
        }
        // Prefer the end of history as the witness, since a node that lags a little may lack the head.
        let last = chunks.last()?.range.last;
        Some(Run {
            epoch: view.epoch,
            anchor: view.history_end.filter(|end| end.number >= last).unwrap_or(head),
            chunks,
        })
    }

    /// Indexes a run. For each chunk it returns the weight of its logs, or an error that is `Some` if the node caused
    /// it.
    async fn index_run(
        &self,
        group: Group,
        run: &Run,
        weight_permits: &Semaphore,
    ) -> Vec<Result<usize, Option<RpcError>>> {
        let fetching = self.health.work();
        let filters = match self.filters(group, run).await {
            Ok(filters) => filters,
            Err(reason) => return vec![Err(self.note_failure(reason)); run.chunks.len()],
        };
        // Skip a chunk with no owners to filter by, because an empty filter would match every log.
        let (asked, unasked): (Vec<usize>, Vec<usize>) = (0..filters.len())
            .partition(|chunk| filters[*chunk].1.as_ref().is_none_or(|subjects| !subjects.is_empty()));
        let query = |chunk: &usize| Query { filter: &filters[*chunk].0, range: run.chunks[*chunk].range };
        let queries = Vec::from_iter(asked.iter().map(query));
        let scan = Scan { lane: Lane::Backlog, anchor: run.anchor, second_opinion: false };
        let mut fetch = self.context.rpc().fetch_logs(scan, &queries).dropping_wide_queries();
        drop(fetching);

        let mut portions =
            Vec::from_iter(unasked.into_iter().map(|chunk| (chunk, run.chunks[chunk].range, Ok(Vec::new()))));
        let mut outcomes: Vec<Result<usize, Option<RpcError>>> = vec![Ok(0); run.chunks.len()];
        let mut blocks_left = Vec::from_iter(run.chunks.iter().map(|chunk| chunk.range.count()));
        // Stop after a failure that the node did not cause, such as a reorg, since the later portions would fail too.
        while !outcomes.iter().any(|outcome| matches!(outcome, Err(None))) {
            let fetching = self.health.work();
            let fetched = fetch.next_of_each().await.into_iter();
            portions.extend(fetched.map(|Portion { query, range, logs }| (asked[query], range, logs)));
            drop(fetching);
            if portions.is_empty() {
                break;
            }
            let commits = portions.drain(..).map(|(chunk, range, logs)| {
                let owners = filters[chunk].1.clone();
                let commit = self.attempt(async move {
                    let logs = logs?;
                    let weight = weight(&logs);
                    let _permit =
                        heartbeat::waiting(weight_permits.acquire_many(weight.min(COMMIT_WEIGHT) as u32)).await;
                    self.index(run.epoch, &run.chunks[chunk].sources, range, logs, owners).await?;
                    Ok(weight)
                });
                async move { (chunk, range, commit.await) }
            });
            for (chunk, range, result) in stream::iter(commits).buffered(COMMITS_AT_ONCE).collect::<Vec<_>>().await {
                blocks_left[chunk] -= range.count();
                outcomes[chunk] = outcomes[chunk].clone().and_then(|before| Ok(before + result?));
            }
        }
        let whole = |(outcome, left): (Result<usize, Option<RpcError>>, u64)| {
            if left > 0 { outcome.and(Err(None)) } else { outcome }
        };
        outcomes.into_iter().zip(blocks_left).map(whole).collect()
    }

    async fn filters(&self, group: Group, run: &Run) -> Result<Vec<(Filter, Option<Vec<Address>>)>, RetryReason> {
        // Where all owners fit into a request, those of the newest chunk serve for the whole run.
        let everyone = match run.chunks.iter().rfind(|chunk| chunk.sources.contains(&Source::Trades)) {
            Some(newest) => self.all_owners_by(newest.range.last).await?,
            None => None,
        };
        try_join_all(run.chunks.iter().map(|chunk| self.filter(group, chunk, everyone.as_deref()))).await
    }

    /// The chunk's filter, and the addresses that its first argument is limited to, if any.
    async fn filter(
        &self,
        group: Group,
        chunk: &Chunk,
        everyone: Option<&[Address]>,
    ) -> Result<(Filter, Option<Vec<Address>>), RetryReason> {
        let mut filter = Reader::filter(chunk.sources.iter().copied());
        let mut subjects = (group == Group::Settlement).then(BTreeSet::new);
        if let Some(subjects) = &mut subjects {
            if chunk.sources.contains(&Source::Trades) {
                subjects.extend(match everyone {
                    Some(everyone) => everyone.to_vec(),
                    None => self.owners_to_scan(chunk.range).await?,
                });
            }
            subjects.extend(chunk.sources.iter().any(|source| *source != Source::Trades).then_some(FLASH_LOAN_ROUTER));
        }
        let subjects = subjects.map(Vec::from_iter);
        filter.subjects = subjects.iter().flatten().map(|address| address.into_word()).collect();
        Ok((filter, subjects))
    }

    /// `owners` is set if the logs were filtered by owner.
    async fn index(
        &self,
        epoch: Epoch,
        sources: &[Source],
        range: BlockRange,
        logs: Vec<Log>,
        owners: Option<Vec<Address>>,
    ) -> Result<(), RetryReason> {
        let batch = Batch { logs, lane: Lane::Backlog, has_all_trades: false };
        if !batch.logs.is_empty() && self.context.view().unverified.overlaps(range) {
            self.check_branch(&batch, range).await?;
        }
        let name_owners = |facts: &mut Facts| {
            let trades = facts.covered.iter_mut().find(|covered| covered.source == Source::Trades);
            trades.into_iter().for_each(|covered| covered.owners.clone_from(&owners));
        };
        self.write_logs(epoch, batch, sources, range, name_owners).await.map(drop)
    }

    fn announce_a_long_backfill(&self, view: &ChainView) {
        if self.announced_backfill.get() {
            return;
        }
        let gaps = [Group::Registry, Group::Settlement].map(|group| self.missing(group, view));
        let blocks = gaps.iter().flat_map(BlockSet::ranges).map(BlockRange::count).sum();
        if let Some((limit, estimate)) = self.context.rpc().estimate(blocks)
            && estimate.time > LONG_BACKFILL
        {
            self.announced_backfill.set(true);
            tracing::warn!(
                chain = self.context.config.name,
                "at {limit} blocks a request, the backfill is estimated to take {estimate}; \
                 an endpoint that allows wider ranges of eth_getLogs shortens it"
            );
        }
    }
}
