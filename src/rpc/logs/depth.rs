//! Finds out how far back an endpoint's logs go.
//!
//! For older blocks a pruned node returns an empty list of logs, and some also return null for the header. Neither is
//! an error, so without this check we would take pruned history for empty history.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use alloy::primitives::{Address, B256};
use futures_util::{StreamExt, future::join_all, stream};
use tokio::time::Instant;

use crate::{
    domain::{
        chain::{blocks::BlockRange, events::Log},
        ids::BlockNumber,
    },
    net::{Lane, heartbeat},
    rpc::{
        Call, Cause, Endpoint, Filter, Header, Rpc, RpcError,
        transport::wire::{GET_LOGS, Logs},
    },
};

/// Every node has the logs of at least this many recent blocks.
const RECENT_BLOCKS: u64 = 64;
/// A block without logs proves nothing about pruning, so we also try the blocks at these offsets after it.
const SAMPLE_OFFSETS: [u64; 5] = [0, 1, 4, 16, 64];
/// If those blocks are all empty, this many more samples are spread evenly over the whole history.
const WIDE_SAMPLES: u64 = 24;
/// If half of all requests reach a stale node, the chance that all ten do is one in a thousand.
const HEADER_TRIALS: usize = 10;
const SAMPLES_AT_ONCE: usize = 8;
/// The search for the oldest logs stops once its uncertainty is under 1/32 of the distance to the head.
const PRECISION: u64 = 32;
/// How long we believe that an endpoint is pruned. It is short, because the node behind a URL can be replaced.
pub const PRUNED_LIFETIME: Duration = Duration::from_secs(5);
const QUIET_LIFETIME: Duration = Duration::from_secs(600);
/// How often in a row the old log must be missing before the history is checked again. Behind a load balancer, a single
/// miss may only mean that one of the nodes is pruned.
const MISSES_TO_DOUBT: u32 = 4;

/// An old log that the endpoint has returned. Any node that returns it again has history from that block on.
#[derive(Clone, Copy)]
pub struct OldLog {
    pub number: BlockNumber,
    block: B256,
    address: Address,
}

impl OldLog {
    /// Picks the contract with the fewest logs, so that asking for them again is cheap.
    fn among(logs: &[Log]) -> Option<Self> {
        let mut counts = BTreeMap::new();
        logs.iter().for_each(|log| *counts.entry(log.address).or_insert(0) += 1);
        let log = logs.iter().min_by_key(|log| counts[&log.address])?;
        Some(Self { number: log.block_number, block: log.block_hash, address: log.address })
    }

    pub fn call(self) -> Call {
        Filter { addresses: vec![self.address], ..Filter::default() }.in_block(self.block)
    }
}

pub enum Sample {
    VerifiedHistory(OldLog),
    /// The endpoint lacks the logs of this block.
    Lacks(BlockNumber),
    /// None of the sampled blocks has any log.
    Quiet,
}

#[derive(Default)]
pub struct Depth {
    has: Option<VerifiedHistory>,
    /// If the endpoint is pruned: the block where its logs begin, and when that was last checked.
    pruned: Option<(BlockNumber, Instant)>,
}

struct VerifiedHistory {
    from: BlockNumber,
    proof: Option<OldLog>,
    since: Instant,
    misses: u32,
}

impl Depth {
    /// Records whether the old log was returned again. Pruning advances with the chain, so it may disappear.
    pub fn note_old_log(&mut self, shown: bool) {
        if let Some(has) = &mut self.has {
            has.misses = if shown { 0 } else { has.misses + 1 };
        }
        self.has.take_if(|has| has.misses >= MISSES_TO_DOUBT);
    }
}

impl Rpc {
    /// Picks the best endpoint that has the logs of `history`, which ends at the head. Also returns the old log that
    /// proves it.
    pub(in crate::rpc) async fn pick(
        &self,
        second_opinion: bool,
        history: Option<BlockRange>,
    ) -> Result<(&Endpoint, Option<OldLog>), RpcError> {
        let ranked = self.ranked(second_opinion);
        let Some(history) = history.filter(|history| history.count() > RECENT_BLOCKS) else {
            return Ok((ranked[0], None));
        };
        let mut errors = Vec::new();
        for endpoint in ranked {
            match self.require_history(endpoint, history).await {
                Ok(proof) => return Ok((endpoint, proof)),
                Err(error) => {
                    // A pruned node can still serve the tip, so it is not marked as failing.
                    if !matches!(error.cause, Cause::Pruned(_)) {
                        endpoint.failed(&error);
                    }
                    errors.push(error);
                }
            }
        }
        // Report an endpoint that is merely failing first, since it may have the history. Otherwise report the one
        // whose history reaches back furthest.
        errors.sort_by_key(|error| if let Cause::Pruned(from) = error.cause { from } else { None });
        Err(errors.swap_remove(0))
    }

    async fn require_history(&self, endpoint: &Endpoint, history: BlockRange) -> Result<Option<OldLog>, RpcError> {
        let BlockRange { first, last: head } = history;
        let mut depth = heartbeat::waiting(endpoint.depth.lock()).await;
        if let Some(has) = &depth.has
            && has.from <= first
            && (has.proof.is_some() || has.since.elapsed() < QUIET_LIFETIME)
        {
            return Ok(has.proof);
        }
        let lacks = |from: BlockNumber| {
            let message =
                format!("it is pruned: it lacks the logs of older history, and has them from about block {from}");
            endpoint.error(GET_LOGS, Cause::Pruned(Some(from)), &message)
        };
        let known = depth.pruned.filter(|(from, _)| first < *from);
        if let Some((from, _)) = known.filter(|(_, checked)| checked.elapsed() < PRUNED_LIFETIME) {
            return Err(lacks(from));
        }
        let (sample, sampled_from) = match self.sample(endpoint, first, head).await? {
            Sample::Quiet => (self.sample_widely(endpoint, head).await?, first.min(self.config.first_block())),
            sample => (sample, first),
        };
        let (from, proof) = match sample {
            Sample::VerifiedHistory(log) => (sampled_from, Some(log)),
            Sample::Quiet => (sampled_from, None),
            Sample::Lacks(block) => {
                let from = match known {
                    Some((from, _)) => from,
                    None => {
                        let from = self.oldest_logs(endpoint, block, head).await?;
                        tracing::warn!(
                            chain = self.config.name,
                            endpoint = endpoint.number,
                            logs_from = from.0,
                            "an RPC endpoint is pruned, so older history is not taken from it"
                        );
                        from
                    }
                };
                depth.pruned = Some((from, Instant::now()));
                if first < from {
                    return Err(lacks(from));
                }
                (from, None)
            }
        };
        depth.has = Some(VerifiedHistory { from, proof, since: Instant::now(), misses: 0 });
        depth.pruned.take_if(|(pruned_below, _)| from < *pruned_below);
        Ok(proof)
    }

    /// Looks for logs in a block at or soon after `first`.
    pub(in crate::rpc) async fn sample(
        &self,
        endpoint: &Endpoint,
        first: BlockNumber,
        head: BlockNumber,
    ) -> Result<Sample, RpcError> {
        for number in SAMPLE_OFFSETS.map(|offset| first.plus(offset)).into_iter().filter(|number| *number <= head) {
            match self.sample_block(endpoint, number, head).await? {
                Sample::Quiet => {}
                verdict => return Ok(verdict),
            }
        }
        Ok(Sample::Quiet)
    }

    /// Looks for logs all over the indexed history. Pruning takes the oldest blocks, so the oldest block that is not
    /// empty decides. The contracts' deployment blocks are among the samples, since each holds a transaction.
    pub(in crate::rpc) async fn sample_widely(
        &self,
        endpoint: &Endpoint,
        head: BlockNumber,
    ) -> Result<Sample, RpcError> {
        let first = self.config.first_block();
        let early = (4..12).map(|power| first.plus(4u64.pow(power)));
        let spread = (1..WIDE_SAMPLES).map(|step| first.plus(head.since(first) * step / WIDE_SAMPLES));
        let numbers: BTreeSet<_> = self.config.sources.values().copied().chain(early).chain(spread).collect();
        let mut samples = stream::iter(numbers.range(..=head.minus(RECENT_BLOCKS)))
            .map(|number| self.sample_block(endpoint, *number, head))
            .buffered(SAMPLES_AT_ONCE);
        while let Some(sample) = samples.next().await {
            if !matches!(sample, Ok(Sample::Quiet)) {
                return sample;
            }
        }
        Ok(Sample::Quiet)
    }

    async fn sample_block(
        &self,
        endpoint: &Endpoint,
        number: BlockNumber,
        head: BlockNumber,
    ) -> Result<Sample, RpcError> {
        let header = match self.ask_with_retries::<Header>(endpoint, &Call::header_at(number)).await {
            Err(error) if error.cause == Cause::NotYet && head.since(number) >= RECENT_BLOCKS => {
                self.find_old_header(endpoint, number, head, error).await
            }
            header => header.map(Some),
        };
        let sample = match header {
            Ok(Some(header)) => self.sample_logs(endpoint, &header).await,
            Ok(None) => Ok(Sample::Lacks(number)),
            Err(error) => Err(error),
        };
        match sample {
            Err(RpcError { cause: Cause::Pruned(_), .. }) => Ok(Sample::Lacks(number)),
            sample => sample,
        }
    }

    /// Tells a node that has pruned an old header from a stale node behind a load balancer, since both return null.
    ///
    /// It asks for the old header and a recent one, many times and in random order. Returns `None` if the old one never
    /// comes while the recent one mostly does. Fails with the error `null` if neither comes.
    async fn find_old_header(
        &self,
        endpoint: &Endpoint,
        old: BlockNumber,
        head: BlockNumber,
        null: RpcError,
    ) -> Result<Option<Header>, RpcError> {
        let recent = head.minus(self.config.lagging_blocks()).max(old.plus(1));
        let mut numbers = [old, recent].repeat(HEADER_TRIALS);
        fastrand::shuffle(&mut numbers);
        let trials = numbers
            .into_iter()
            .map(async |number| (number, self.ask::<Header>(endpoint, Lane::Live, &Call::header_at(number), 0).await));
        let (mut old_nulls, mut recent_headers) = (0, 0);
        for (number, answer) in join_all(trials).await {
            match answer {
                Ok(header) if number == old => return Ok(Some(header)),
                Ok(_) => recent_headers += 1,
                Err(error) => old_nulls += usize::from(number == old && error.cause == Cause::NotYet),
            }
        }
        if old_nulls.min(recent_headers) > HEADER_TRIALS / 2 { Ok(None) } else { Err(null) }
    }

    /// Compares a block's logs and receipts with its header, which most nodes keep when they prune.
    async fn sample_logs(&self, endpoint: &Endpoint, header: &Header) -> Result<Sample, RpcError> {
        let lacks = Sample::Lacks(header.block().number);
        if header.transaction_count() == Some(0) {
            return Ok(Sample::Quiet);
        }
        // Some providers refuse a filter without an address. Then we judge by the receipts alone.
        let logs = match self.ask_with_retries::<Logs>(endpoint, &Filter::default().in_block(header.block().hash)).await
        {
            Ok(answer) => Some(answer.logs),
            Err(error) if error.cause.is_lasting() || error.cause == Cause::RateLimited => return Err(error),
            Err(_) => None,
        };
        let has = |logs: &[Log]| OldLog::among(logs).map_or(Sample::Quiet, Sample::VerifiedHistory);
        // A pruned node may keep the logs of one chosen contract, as reth does for deposits.
        if let Some(logs @ [first, ..]) = logs.as_deref()
            && (logs.iter().any(|log| log.address != first.address) || header.bloom_exceeds(logs) != Some(true))
        {
            return Ok(has(logs));
        }
        let shows_none = logs.as_ref().is_some_and(Vec::is_empty);
        let bloom_has_some = header.bloom_exceeds(&[]) == Some(true);
        Ok(match self.receipt_logs(endpoint, header).await {
            Ok(all) if shows_none && !all.is_empty() => lacks,
            Ok(all) => has(&all),
            Err(error) => match error.cause {
                Cause::NotYet | Cause::Pruned(_) if header.transaction_count().is_some() => lacks,
                Cause::RateLimited | Cause::TimedOut => return Err(error),
                _ if shows_none && bloom_has_some => lacks,
                // We learnt nothing. Don't report a quiet block when the endpoint may simply be down.
                Cause::Unreachable if logs.is_none() => return Err(error),
                _ => has(&logs.unwrap_or_default()),
            },
        })
    }

    /// Bisects for the block where the endpoint's logs begin. The result may be a little too high.
    pub(in crate::rpc) async fn oldest_logs(
        &self,
        endpoint: &Endpoint,
        mut lacks: BlockNumber,
        head: BlockNumber,
    ) -> Result<BlockNumber, RpcError> {
        let mut has = head;
        while has.since(lacks) > (head.since(has) / PRECISION).max(1) {
            let middle = lacks.plus(has.since(lacks) / 2);
            // Ask once here, because `sample` retries each null header and would make the search slow.
            if let Err(RpcError { cause: Cause::NotYet, .. }) =
                self.ask::<Header>(endpoint, Lane::Live, &Call::header_at(middle), 0).await
            {
                lacks = middle;
                continue;
            }
            match self.sample(endpoint, middle, head).await {
                Ok(Sample::VerifiedHistory(_)) => has = middle,
                Ok(Sample::Lacks(_) | Sample::Quiet) | Err(RpcError { cause: Cause::NotYet, .. }) => lacks = middle,
                Err(error) => return Err(error),
            }
        }
        Ok(has.max(lacks.plus(1)))
    }
}
