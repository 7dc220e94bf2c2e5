//! A JSON-RPC endpoint that serves one simulated chain. A script can give it the limits and faults of a real provider.

use std::borrow::Cow;

use actix_web::http::StatusCode;
use alloy::{
    primitives::{B256, Bytes, U64},
    rpc::types::Filter,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    FINALITY_BLOCKS, RPC_KEY,
    blocks::{Block, Log},
    creation,
    ledger::{CallResult, Ledger},
};

/// How one RPC endpoint behaves. By default it has no limits and no faults.
#[derive(Clone, Debug, Default)]
pub struct Provider {
    /// The most blocks that one `eth_getLogs` may span.
    pub max_range: Option<u64>,
    /// Refuses batches.
    pub no_batches: bool,
    /// Refuses an `eth_call` that has no `to`.
    pub no_creations: bool,
    /// Leaves `blockTimestamp` out of logs.
    pub no_log_timestamps: bool,
    /// Responds to every nth request with a 429.
    pub rate_limits_every: Option<u64>,
    /// Responds to every nth request with a 503.
    pub fails_every: Option<u64>,
    /// Responds to every request with a 503. The body contains the API key, which the indexer must not reveal.
    pub down: bool,
    /// Treats this block as the head, like a node that has stopped syncing.
    pub frozen_at: Option<u64>,
    /// Acts as a load balancer that sends every second request to a stale node, whose head is this block. Asked for
    /// later blocks' logs, that node returns none and reports no error.
    pub stale_node_at: Option<u64>,
    /// Has no logs or receipts below this block, and reports no error.
    pub pruned_below: u64,
    /// Cuts each list of logs to this length, and reports no error.
    pub cuts_logs_at: Option<usize>,
    /// Leaves out these blocks' logs, and reports no error.
    pub omits_logs_of: Vec<u64>,
}

/// A script's function that is given a call and may change the response to it.
type Tamper = Box<dyn Fn(&Value, &mut Value) + Send>;

#[derive(Default)]
pub struct Node {
    pub provider: Provider,
    pub tamper: Option<Tamper>,
    requests: u64,
    pub calls_answered: u64,
}

impl Node {
    pub fn serve(&mut self, ledger: &Ledger, body: &Value) -> (StatusCode, Value) {
        self.requests += 1;
        let is_due = |every: Option<u64>| every.is_some_and(|every| self.requests.is_multiple_of(every));
        if self.provider.down || is_due(self.provider.fails_every) {
            return (StatusCode::SERVICE_UNAVAILABLE, json!(format!("no backend for {RPC_KEY}")));
        }
        if is_due(self.provider.rate_limits_every) {
            return (StatusCode::TOO_MANY_REQUESTS, reply(&Value::Null, Err(fault(429, "Too Many Requests"))));
        }
        let head = self.provider.stale_node_at.filter(|_| is_due(Some(2))).or(self.provider.frozen_at);
        let view = View { ledger, provider: &self.provider, head: head.unwrap_or(u64::MAX).min(ledger.head().number) };
        let answer = |call: &Value| {
            let mut reply = reply(&call["id"], view.answer(call["method"].as_str(), &call["params"]));
            self.tamper.iter().for_each(|tamper| tamper(call, &mut reply));
            reply
        };
        let (answer, calls) = match body {
            Value::Array(_) if self.provider.no_batches => {
                (reply(&Value::Null, Err(fault(-32600, "batch requests are not supported"))), 0)
            }
            // JSON-RPC allows a batch's responses in any order. Reverse them, to catch a client that relies on the
            // order.
            Value::Array(calls) => (calls.iter().rev().map(answer).collect(), calls.len() as u64),
            call => (answer(call), 1),
        };
        self.calls_answered += calls;
        (StatusCode::OK, answer)
    }
}

/// The `error` member of a JSON-RPC response.
type Fault = Value;

fn fault(code: i32, message: &str) -> Fault {
    json!({ "code": code, "message": message })
}

fn reply(id: &Value, outcome: Result<Value, Fault>) -> Value {
    match outcome {
        Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
        Err(error) => json!({ "jsonrpc": "2.0", "id": id, "error": error }),
    }
}

fn parse<T: DeserializeOwned>(value: &Value) -> Result<T, Fault> {
    T::deserialize(value).map_err(|error| fault(-32602, &format!("invalid argument: {error}")))
}

pub fn header(block: &Block) -> Value {
    json!({
        "number": U64::from(block.number),
        "hash": block.hash,
        "parentHash": block.parent_hash,
        "timestamp": U64::from(block.time),
        "transactions": transactions(block).map(|logs| logs[0].tx_hash).collect::<Vec<_>>(),
    })
}

/// Groups the block's logs by transaction. A transaction without logs is not stored, so it does not appear.
fn transactions(block: &Block) -> impl Iterator<Item = &[Log]> {
    block.logs.chunk_by(|a, b| a.tx_index == b.tx_index)
}

/// The chain as one endpoint sees it. `head` is below the real head if the endpoint is stale or frozen.
struct View<'a> {
    ledger: &'a Ledger,
    provider: &'a Provider,
    head: u64,
}

impl View<'_> {
    fn by_hash(&self, hash: B256) -> Result<Cow<'_, Block>, Fault> {
        let known = self.ledger.blocks.by_hash(hash).filter(|block| block.number <= self.head);
        known.ok_or_else(|| fault(-32000, "header not found"))
    }

    fn answer(&self, method: Option<&str>, params: &Value) -> Result<Value, Fault> {
        let pinned = || self.by_hash(parse(&params[1]["blockHash"])?);
        Ok(match method.unwrap_or_default() {
            "eth_chainId" => json!(U64::from(self.ledger.chain.0)),
            "eth_blockNumber" => json!(U64::from(self.head)),
            "eth_getBlockByHash" => self.by_hash(parse(&params[0])?).map_or(Value::Null, |block| header(&block)),
            "eth_getBlockByNumber" => {
                let number = match params[0].as_str() {
                    Some("latest") => self.head,
                    Some("finalized") => self.head.saturating_sub(FINALITY_BLOCKS),
                    _ => parse::<U64>(&params[0])?.to(),
                };
                let known = self.ledger.blocks.by_number(number).filter(|_| number <= self.head);
                known.map_or(Value::Null, |block| header(&block))
            }
            "eth_getLogs" => self.logs(&parse(&params[0])?)?,
            "eth_getBlockReceipts" => {
                let block = &*self.by_hash(parse(&params[0])?)?;
                let receipt =
                    |logs: &[Log]| json!({ "logs": Value::from_iter(logs.iter().map(|log| self.log(block, log))) });
                json!(
                    (block.number >= self.provider.pruned_below)
                        .then(|| Value::from_iter(transactions(block).map(receipt)))
                )
            }
            "eth_getCode" => json!(self.ledger.code(parse(&params[0])?, &*pinned()?)),
            "eth_call" if params[0]["to"].is_null() => {
                let at = &*pinned()?;
                let output =
                    creation::run(&parse::<Bytes>(&params[0]["data"])?, |address| self.ledger.code(address, at));
                json!(output.filter(|_| !self.provider.no_creations).ok_or_else(|| fault(-32000, "invalid call"))?)
            }
            "eth_call" => {
                match self.ledger.call(parse(&params[0]["to"])?, &parse::<Bytes>(&params[0]["data"])?, &*pinned()?) {
                    CallResult::Returned(data) => json!(Bytes::from(data)),
                    CallResult::Reverted(_) => return Err(fault(3, "execution reverted")),
                    CallResult::OutOfGas => return Err(fault(-32000, "out of gas")),
                }
            }
            _ => return Err(fault(-32601, "the method does not exist")),
        })
    }

    fn logs(&self, filter: &Filter) -> Result<Value, Fault> {
        let (first, last) = match filter.get_block_hash() {
            Some(hash) => self.by_hash(hash).map(|block| (block.number, block.number))?,
            None => (filter.get_from_block().unwrap_or(self.head), filter.get_to_block().unwrap_or(self.head)),
        };
        if last > self.head && self.provider.stale_node_at.is_none() {
            return Err(fault(-32602, "block range extends beyond current head block"));
        }
        let last = last.min(self.head);
        let blocks = self.ledger.blocks.stored_in(first..=last);
        if let Some(cap) = self.provider.max_range.filter(|cap| (last + 1).saturating_sub(first) > *cap) {
            return Err(fault(-32602, &format!("exceed maximum block range: {cap}")));
        }
        let kept = blocks.iter().filter(|block| block.number >= self.provider.pruned_below);
        let shown = kept.filter(|block| !self.provider.omits_logs_of.contains(&block.number));
        let logs = shown.flat_map(|block| block.logs.iter().map(move |log| (block, log)));
        let wanted =
            logs.filter(|(_, log)| filter.matches_address(log.address) && filter.matches_topics(log.content.topics()));
        Ok(wanted
            .take(self.provider.cuts_logs_at.unwrap_or(usize::MAX))
            .map(|(block, log)| self.log(block, log))
            .collect())
    }

    fn log(&self, block: &Block, log: &Log) -> Value {
        json!({
            "address": log.address,
            "topics": log.content.topics(),
            "data": log.content.data,
            "blockNumber": U64::from(block.number),
            "blockHash": block.hash,
            "blockTimestamp": (!self.provider.no_log_timestamps).then_some(U64::from(block.time)),
            "transactionHash": log.tx_hash,
            "transactionIndex": U64::from(log.tx_index),
            "logIndex": U64::from(log.index),
        })
    }
}
