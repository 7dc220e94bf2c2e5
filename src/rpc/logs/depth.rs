//! How far back an endpoint's logs go. A pruned node answers for older blocks with an empty list.

use std::{collections::BTreeMap, time::Duration};

use alloy::primitives::{Address, B256};
use tokio::time::Instant;

use crate::{
    domain::{
        chain::{blocks::BlockRange, events::Log},
        ids::BlockNumber,
    },
    net::heartbeat,
    rpc::{
        Call, Cause, Endpoint, Filter, Header, Rpc, RpcError,
        transport::wire::{GET_LOGS, Logs},
    },
};

/// Every node keeps the logs of this many blocks.
const RECENT_BLOCKS: u64 = 64;
/// An empty block proves nothing, so these later ones stand in for it.
const SAMPLE_OFFSETS: [u64; 5] = [0, 1, 4, 16, 64];
/// The search for the oldest logs ends when it is this close, as a share of the depth.
const PRECISION: u64 = 32;
/// The node behind a URL can be replaced, so the verdict that it is pruned is soon checked again.
pub const PRUNED_LIFETIME: Duration = Duration::from_secs(5);
const QUIET_LIFETIME: Duration = Duration::from_secs(600);
/// Behind a balancer, only some requests may reach the pruned node.
const MISSES_TO_DOUBT: u32 = 4;

/// A log that the endpoint has shown. A node that shows it again still has history from there on.
#[derive(Clone, Copy)]
pub struct OldLog {
    pub number: BlockNumber,
    block: B256,
    address: Address,
}

impl OldLog {
    /// The contract with the fewest logs, so that the answer stays small.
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
    Has(OldLog),
    Lacks,
    /// No block that was tried has a log to show.
    Quiet,
}

#[derive(Default)]
pub struct Depth {
    has: Option<Has>,
    /// Where its logs begin, and when that was last checked.
    pruned: Option<(BlockNumber, Instant)>,
}

struct Has {
    from: BlockNumber,
    proof: Option<OldLog>,
    since: Instant,
    misses: u32,
}

impl Depth {
    /// Pruning moves on with the chain, and takes the old log with it.
    pub fn note_old_log(&mut self, shown: bool) {
        if let Some(has) = &mut self.has {
            has.misses = if shown { 0 } else { has.misses + 1 };
        }
        self.has.take_if(|has| has.misses >= MISSES_TO_DOUBT);
    }
}

impl Rpc {
    /// The first endpoint that has the logs of `history`, which ends at the head, and an old log that shows it.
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
                    // A pruned node keeps its place for the tip.
                    if !matches!(error.cause, Cause::Pruned(_)) {
                        endpoint.failed(&error);
                    }
                    errors.push(error);
                }
            }
        }
        // An endpoint that may have it and is failing is the one to mend. Otherwise it is the deepest.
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
            let said =
                format!("it is pruned: it lacks the logs of older history, and has them from about block {from}");
            endpoint.error(GET_LOGS, Cause::Pruned(Some(from)), &said)
        };
        let known = depth.pruned.filter(|(from, _)| first < *from);
        if let Some((from, _)) = known.filter(|(_, checked)| checked.elapsed() < PRUNED_LIFETIME) {
            return Err(lacks(from));
        }
        let from = match (self.sample(endpoint, first, head).await?, known) {
            (Sample::Lacks | Sample::Quiet, Some((from, _))) => from,
            (Sample::Lacks, None) => {
                let from = self.oldest_logs(endpoint, first, head).await?;
                let (chain, number) = (&self.config.name, endpoint.number);
                tracing::warn!(
                    chain,
                    endpoint = number,
                    logs_from = from.0,
                    "an RPC endpoint is pruned, so older history is not taken from it"
                );
                from
            }
            (sample, _) => {
                let proof = if let Sample::Has(log) = sample { Some(log) } else { None };
                depth.has = Some(Has { from: first, proof, since: Instant::now(), misses: 0 });
                depth.pruned.take_if(|_| known.is_some());
                return Ok(proof);
            }
        };
        depth.pruned = Some((from, Instant::now()));
        Err(lacks(from))
    }

    /// Looks for logs in a block at or soon after `first`.
    pub(in crate::rpc) async fn sample(
        &self,
        endpoint: &Endpoint,
        first: BlockNumber,
        head: BlockNumber,
    ) -> Result<Sample, RpcError> {
        for number in SAMPLE_OFFSETS.map(|offset| first.plus(offset)).into_iter().filter(|number| *number <= head) {
            match self.sample_block(endpoint, number).await {
                Ok(Sample::Quiet) => {}
                Err(RpcError { cause: Cause::Pruned(_), .. }) => return Ok(Sample::Lacks),
                verdict => return verdict,
            }
        }
        Ok(Sample::Quiet)
    }

    /// Headers and transactions outlast pruning, so the logs and receipts are held against them.
    async fn sample_block(&self, endpoint: &Endpoint, number: BlockNumber) -> Result<Sample, RpcError> {
        let header: Header = self.insist(endpoint, &Call::header_at(number)).await?;
        if header.transaction_count() == Some(0) {
            return Ok(Sample::Quiet);
        }
        // Some providers want an address in every filter. Then the receipts decide alone.
        let logs = match self.insist::<Logs>(endpoint, &Filter::default().in_block(header.block().hash)).await {
            Ok(answer) => Some(answer.logs),
            Err(error) if error.cause.is_lasting() || error.cause == Cause::RateLimited => return Err(error),
            Err(_) => None,
        };
        let has = |logs: &[Log]| OldLog::among(logs).map_or(Sample::Quiet, Sample::Has);
        // A pruned node may keep the logs of one chosen contract, as reth does for deposits.
        if let Some(logs @ [first, ..]) = logs.as_deref()
            && (logs.iter().any(|log| log.address != first.address) || header.bloom_exceeds(logs) != Some(true))
        {
            return Ok(has(logs));
        }
        let shows_none = logs.as_ref().is_some_and(Vec::is_empty);
        let bloom_has_some = header.bloom_exceeds(&[]) == Some(true);
        Ok(match self.receipt_logs(endpoint, &header).await {
            Ok(all) if shows_none && !all.is_empty() => Sample::Lacks,
            Ok(all) => has(&all),
            Err(error) => match error.cause {
                Cause::NotYet | Cause::Pruned(_) if header.transaction_count().is_some() => Sample::Lacks,
                Cause::RateLimited | Cause::TimedOut => return Err(error),
                _ if shows_none && bloom_has_some => Sample::Lacks,
                // Nothing was learnt, which must not pass for a quiet block if the endpoint is simply failing.
                Cause::Unreachable if logs.is_none() => return Err(error),
                _ => has(&logs.unwrap_or_default()),
            },
        })
    }

    /// A block from which the endpoint has logs, not far above the first such one.
    pub(in crate::rpc) async fn oldest_logs(
        &self,
        endpoint: &Endpoint,
        mut lacks: BlockNumber,
        head: BlockNumber,
    ) -> Result<BlockNumber, RpcError> {
        let mut has = head;
        while has.since(lacks) > (head.since(has) / PRECISION).max(1) {
            let middle = lacks.plus(has.since(lacks) / 2);
            match self.sample(endpoint, middle, head).await {
                Ok(Sample::Has(_)) => has = middle,
                Ok(Sample::Lacks | Sample::Quiet) | Err(RpcError { cause: Cause::NotYet, .. }) => lacks = middle,
                Err(error) => return Err(error),
            }
        }
        Ok(has.max(lacks.plus(1)))
    }
}
