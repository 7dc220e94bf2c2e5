//! Fetches every log of a filter, however the provider makes us split the request.

use alloy::primitives::{Address, B256};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Call, Header, Refusal, Route, Rpc, RpcError,
    wire::{WireLog, quantity},
};
use crate::{
    domain::{
        blocks::{Block, BlockRange},
        events::Log,
    },
    net::Lane,
};

/// A request this wide says something of an endpoint's cap.
const WIDE_RANGE: u64 = 1_000;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub addresses: Vec<Address>,
    pub events: Vec<B256>,
    /// Allowed values of the first indexed argument. Empty allows all.
    pub subjects: Vec<B256>,
}

impl Filter {
    fn call(&self, subjects: &[B256], mut blocks: Value) -> Call {
        blocks["address"] = json!(self.addresses);
        blocks["topics"] = if subjects.is_empty() { json!([self.events]) } else { json!([self.events, subjects]) };
        Call { method: "eth_getLogs", params: json!([blocks]) }
    }

    pub(super) fn range_call(&self, subjects: &[B256], range: BlockRange) -> Call {
        self.call(subjects, json!({ "fromBlock": quantity(range.first), "toBlock": quantity(range.last) }))
    }
}

#[derive(Clone, Copy)]
pub struct Scan {
    pub lane: Lane,
    /// Prefer another endpoint than the one that was most likely asked before.
    pub second_opinion: bool,
}

impl Rpc {
    /// The widest range that one request is known to get through with.
    pub fn span(&self) -> u64 {
        self.pick(false).learnt().span
    }

    /// Asking by hash is the one way to be sure that the node has the block, and the right one.
    pub async fn logs_of_blocks(&self, lane: Lane, filter: &Filter, hashes: &[B256]) -> Result<Vec<Log>, RpcError> {
        let calls: Vec<_> =
            hashes.iter().map(|hash| filter.call(&filter.subjects, json!({ "blockHash": hash }))).collect();
        let answers: Vec<Vec<WireLog>> = self.many(Route::new(lane, Default::default()), &calls).await?;
        Ok(in_order(answers.into_iter().flatten().filter_map(WireLog::into_log).collect()))
    }

    /// The logs of a range that ends at `head`, if the node that gave them showed in the same
    /// request that it has that block. Behind a balancer, two requests may reach two nodes.
    pub async fn proven_logs(&self, filter: &Filter, range: BlockRange, head: Block) -> Option<Vec<Log>> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Either {
            Logs(Vec<WireLog>),
            Header(Header),
        }
        let usual = self.pick(false);
        if usual.learnt().batch < 2 || usual.learnt().span < range.count() {
            return None;
        }
        let calls = [Call::header_at(head.number), filter.range_call(&filter.subjects, range)];
        let route = Route { attempts: 2, ..Route::new(Lane::Live, head.number) };
        let answers =
            self.send(route, &calls).await.map_err(|(error, endpoint)| endpoint.note_batch_refusal(&error, 2)).ok()?;
        match <[Either; 2]>::try_from(answers).ok()? {
            [Either::Header(header), Either::Logs(logs)] if header.block() == head => {
                Some(in_order(logs.into_iter().filter_map(WireLog::into_log).collect()))
            }
            _ => None,
        }
    }

    pub async fn logs(&self, scan: Scan, filter: &Filter, range: BlockRange) -> Result<Vec<Log>, RpcError> {
        let mut logs = Vec::new();
        // What is left to fetch, the next piece last.
        let mut pieces = vec![(range, filter.subjects.as_slice())];
        while let Some((range, subjects)) = pieces.pop() {
            let usual = self.pick(scan.second_opinion);
            let mut testing = None;
            if range.count() > WIDE_RANGE {
                testing = Some(crate::net::pulse::waiting(usual.span_tested.lock()).await).filter(|tested| !**tested);
            }
            let (span, topics) = {
                let learnt = usual.learnt();
                (learnt.span, learnt.topics)
            };
            let (range, rest) = range.split(span);
            pieces.extend(rest.map(|rest| (rest, subjects)));
            let (subjects, others) = subjects.split_at(subjects.len().min(topics));
            pieces.extend((!others.is_empty()).then_some((range, others)));

            // An unknown error or a timeout may well be about size, so it is not insisted on.
            let attempts = if range.count() > 1 { 2 } else { super::ATTEMPTS };
            let route = Route { second_opinion: scan.second_opinion, attempts, ..Route::new(scan.lane, range.last) };
            let (error, endpoint) = match self.send::<Vec<WireLog>>(route, &[filter.range_call(subjects, range)]).await
            {
                Ok(answers) => {
                    logs.extend(
                        answers
                            .into_iter()
                            .flatten()
                            .filter_map(WireLog::into_log)
                            .filter(|log| range.contains(log.block_number)),
                    );
                    usual.learnt().span_answered();
                    testing.iter_mut().for_each(|tested| **tested = true);
                    continue;
                }
                Err(failure) => failure,
            };

            let half = range.count() / 2;
            let narrower = match &error {
                RpcError::Refused(Refusal::TooManyTopics, _) if subjects.len() > 1 => {
                    endpoint.learnt().topics = subjects.len() / 2;
                    range.count()
                }
                RpcError::Refused(Refusal::RangeTooWide(stated), _) if half > 0 => {
                    let mut learnt = endpoint.learnt();
                    learnt.span_refused(range.count(), *stated);
                    learnt.span
                }
                RpcError::Refused(Refusal::TooManyResults(hint), _) if half > 0 => {
                    hint.filter(|hint| *hint < range.count()).unwrap_or(half)
                }
                RpcError::Refused(Refusal::Other | Refusal::Exhausted, _) | RpcError::Timeout if half > 0 => half,
                // The block is never skipped. The caller comes back to it, by then through another endpoint.
                _ => {
                    endpoint.failed(false);
                    return Err(error);
                }
            };
            let (first, rest) = range.split(narrower);
            pieces.extend(rest.into_iter().chain([first]).map(|piece| (piece, subjects)));
        }
        Ok(in_order(logs))
    }
}

fn in_order(mut logs: Vec<Log>) -> Vec<Log> {
    logs.sort();
    logs.dedup();
    logs
}
