//! Fetches the logs of single blocks by hash. Falls back to receipts when `eth_getLogs` is refused or may be truncated.

use alloy::primitives::B256;

use super::ranges::in_order;
use crate::{
    domain::{
        chain::{
            blocks::{Block, BlockRange},
            contracts::is_corrupt,
            events::Log,
        },
        ids::BlockNumber,
    },
    net::Lane,
    rpc::{
        Call, Cause, Endpoint, Filter, Header, Routing, Rpc, RpcError,
        transport::{
            limits::ListLengths,
            wire::{GET_LOGS, Logs, Receipt},
        },
    },
};

/// The widths of the unfiltered requests that test whether an endpoint can return a longer list.
const WIDER_SAMPLES: [u64; 2] = [1, 10];

#[derive(Clone, Copy)]
pub enum ListKind {
    ByRange,
    ByHash,
}

impl Endpoint {
    pub fn lists<T>(&self, asked: ListKind, with: impl FnOnce(&mut ListLengths) -> T) -> T {
        let limits = &mut self.state().limits;
        with(match asked {
            ListKind::ByRange => &mut limits.lists_by_range,
            ListKind::ByHash => &mut limits.lists_by_hash,
        })
    }

    /// Keeps the logs that were asked for, and fails if one of them cannot be decoded.
    pub fn readable(&self, filter: &Filter, mut logs: Vec<Log>) -> Result<Vec<Log>, RpcError> {
        logs.retain(|log| filter.addresses.contains(&log.address));
        match logs.iter().find(|log| is_corrupt(&log.topics, &log.data)) {
            Some(log) => {
                let message = format!("log {} of block {} is unreadable", log.log_index, log.block_number);
                Err(self.error(GET_LOGS, Cause::Unreadable, &message))
            }
            None => Ok(logs),
        }
    }
}

impl Rpc {
    /// Fetches logs by block hash, which is the only way to be sure that the node has exactly these blocks.
    pub async fn logs_of_blocks(
        &self,
        lane: Lane,
        filter: &Filter,
        blocks: &[Block],
        head: BlockNumber,
    ) -> Result<Vec<Log>, RpcError> {
        let history = blocks.iter().map(|block| block.number).min().and_then(|first| BlockRange::new(first, head));
        let route = Routing { history, ..Routing::new(lane) };
        let (endpoint, _) = self.pick(false, history).await?;
        let calls: Vec<_> = blocks.iter().map(|block| filter.in_block(block.hash)).collect();
        let lists = match self.many::<Logs>(route, &calls).await {
            Ok(lists) => lists.into_iter().map(Some).collect(),
            Err(error) if may_be_about_size(error.cause) => Vec::from_iter(blocks.iter().map(|_| None)),
            Err(error) => return Err(error),
        };
        lists.iter().flatten().for_each(|list| endpoint.lists(ListKind::ByHash, |lists| lists.saw(list.sent)));

        let mut logs = Vec::new();
        for (block, list) in blocks.iter().zip(lists) {
            let list = list.filter(|list| !endpoint.lists(ListKind::ByHash, |lists| lists.may_be_cut(list.sent)));
            logs.extend(match list.map(|list| endpoint.readable(filter, list.logs)) {
                Some(Ok(list)) => list,
                _ => {
                    self.send(route, 1, async |endpoint, _| {
                        self.complete_logs_of_block(endpoint, lane, filter, *block).await
                    })
                    .await?
                }
            });
        }
        Ok(in_order(logs))
    }

    async fn complete_logs_of_block(
        &self,
        endpoint: &Endpoint,
        lane: Lane,
        filter: &Filter,
        block: Block,
    ) -> Result<Vec<Log>, RpcError> {
        let logs = match self.ask::<Logs>(endpoint, lane, &filter.in_block(block.hash), 0).await {
            Ok(list) if endpoint.lists(ListKind::ByHash, |lists| lists.may_be_cut(list.sent)) => {
                self.complete(endpoint, ListKind::ByHash, filter, list).await?
            }
            Ok(list) => list.logs,
            Err(error) if may_be_about_size(error.cause) => {
                self.logs_of_busy_block(endpoint, filter, block.number, Some(block.hash), error).await?
            }
            Err(error) => return Err(error),
        };
        endpoint.readable(filter, logs)
    }

    /// Reads a block's logs from its receipts, after `eth_getLogs` failed with `refusal`. If a filter that matches
    /// nothing fails too, the number of logs was not the problem, and `refusal` is returned.
    pub(in crate::rpc) async fn logs_of_busy_block(
        &self,
        endpoint: &Endpoint,
        filter: &Filter,
        number: BlockNumber,
        hash: Option<B256>,
        refusal: RpcError,
    ) -> Result<Vec<Log>, RpcError> {
        let from_receipts = async {
            self.ask::<Logs>(endpoint, Lane::Live, &filter.matching_nothing().in_range(BlockRange::single(number)), 0)
                .await?;
            let header =
                self.ask_with_retries(endpoint, &hash.map_or(Call::header_at(number), Call::header_of)).await?;
            self.receipt_logs(endpoint, &header).await
        };
        let logs = from_receipts.await.map_err(|_| refusal)?;
        Ok(logs.into_iter().filter(|log| filter.matches(log)).collect())
    }

    /// Takes a list of one block's logs that may be truncated, and returns all of its logs that match `filter`.
    pub(in crate::rpc) async fn complete(
        &self,
        endpoint: &Endpoint,
        asked: ListKind,
        filter: &Filter,
        list: Logs,
    ) -> Result<Vec<Log>, RpcError> {
        let Some(&Log { block_hash, block_number, .. }) = list.logs.first() else { return Ok(Vec::new()) };
        let header = self.ask_with_retries(endpoint, &Call::header_of(block_hash)).await?;
        if let Ok(all) = self.receipt_logs(endpoint, &header).await {
            let all: Vec<_> = all.into_iter().filter(|log| filter.matches(log)).collect();
            if all.len() <= list.logs.len() {
                return Ok(list.logs);
            }
            self.note_cut(endpoint, asked, list.sent);
            return Ok(all);
        }

        // Without receipts, the only proof that this list is complete is that the endpoint can return a longer one.
        let mut looks_cut = endpoint.lists(asked, |lists| lists.looks_cut(list.sent));
        for width in WIDER_SAMPLES {
            let blocks = BlockRange { first: block_number.plus(1).minus(width), last: block_number };
            let call = match (asked, width) {
                (ListKind::ByHash, 1) => Filter::default().in_block(block_hash),
                _ => Filter::default().in_range(blocks),
            };
            match self.ask_with_retries::<Logs>(endpoint, &call).await {
                Ok(wider) if wider.sent > list.sent => {
                    let own = wider.logs.into_iter().filter(|log| log.block_hash == block_hash && filter.matches(log));
                    return Ok(std::cmp::max_by_key(own.collect(), list.logs, Vec::len));
                }
                // A wider filter gave a different list of the same length, so that length is a cap.
                Ok(wider) => looks_cut |= wider.sent == list.sent && wider.logs != list.logs,
                // An endpoint that refuses long lists does not truncate them.
                Err(RpcError { cause: Cause::TooManyResults { .. }, .. }) => return Ok(list.logs),
                Err(_) => {}
            }
        }
        if !looks_cut {
            return Ok(list.logs);
        }
        let message = format!("its list of the logs of block {block_number} seems cut short at {}", list.sent);
        Err(endpoint.error(GET_LOGS, Cause::CutShort, &message))
    }

    pub(in crate::rpc) fn note_cut(&self, endpoint: &Endpoint, asked: ListKind, length: usize) {
        if endpoint.lists(asked, |lists| lists.was_cut(length)) {
            let (chain, endpoint) = (&self.config.name, endpoint.number);
            tracing::warn!(
                chain,
                endpoint,
                length,
                "an RPC endpoint's lists of logs are cut short without an error, so they are fetched in pieces"
            );
        }
    }

    /// Every log of a block. Fails unless there is a receipt for each of its transactions.
    pub(in crate::rpc) async fn receipt_logs(
        &self,
        endpoint: &Endpoint,
        header: &Header,
    ) -> Result<Vec<Log>, RpcError> {
        let (block, call) = (header.block(), Call::receipts(header.block().hash));
        let receipts: Vec<Receipt> = self.ask_with_retries(endpoint, &call).await?;
        if receipts.len() < header.transaction_count().unwrap_or(1) {
            let message = format!("it lacks receipts of block {}", block.number);
            return Err(endpoint.error(call.method, Cause::Pruned(None), &message));
        }
        let logs = receipts.into_iter().flat_map(|receipt| receipt.logs.logs);
        Ok(logs.map(|log| Log { timestamp: Some(block.timestamp), ..log }).collect())
    }

    /// Every log of a block, from an endpoint that can prove the list complete. Use this before concluding that a log
    /// does not exist.
    pub async fn whole_block(&self, number: BlockNumber) -> Result<Vec<Log>, RpcError> {
        let hash = self.proven_block(number).await?.hash;
        let request = async |endpoint: &Endpoint, _| {
            let header: Header = self.ask_with_retries(endpoint, &Call::header_of(hash)).await?;
            if header.transaction_count() == Some(0) && header.bloom_exceeds(&[]) != Some(true) {
                return Ok(Vec::new());
            }
            let no_receipts = match self.receipt_logs(endpoint, &header).await {
                Ok(logs) if !logs.is_empty() || header.bloom_exceeds(&[]) != Some(true) => return Ok(logs),
                Ok(_) => "its receipts hold no logs".into(),
                Err(error) => error.message,
            };
            let list: Logs = self.ask_with_retries(endpoint, &Filter::default().in_block(hash)).await?;
            let may_be_cut = endpoint.lists(ListKind::ByHash, |lists| lists.looks_cut(list.sent));
            if !list.logs.is_empty() && !may_be_cut && header.bloom_exceeds(&list.logs) == Some(false) {
                return Ok(list.logs);
            }
            let message = format!(
                "it cannot show that it has all the logs of block {number}, so it may be pruned ({no_receipts})"
            );
            Err(endpoint.error(GET_LOGS, Cause::Pruned(None), &message))
        };
        Ok(in_order(self.send(Routing { attempts: 1, ..Routing::new(Lane::Backlog) }, 1, request).await?))
    }
}

fn may_be_about_size(cause: Cause) -> bool {
    cause.is_vague() || matches!(cause, Cause::TooManyResults { .. })
}
