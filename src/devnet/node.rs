//! A JSON-RPC endpoint in front of a ledger, with a provider's limits and faults.

use actix_web::http::StatusCode;
use alloy::primitives::{Address, B256, Bytes, U64};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    FINALITY_BLOCKS, RPC_KEY,
    ledger::{Block, CallResult, Ledger, Log},
};

/// How one RPC endpoint behaves. By default it has no limits and no faults.
#[derive(Clone, Debug, Default)]
pub struct Provider {
    /// The most blocks that one `eth_getLogs` may span.
    pub max_range: Option<u64>,
    /// Refuses batches.
    pub no_batches: bool,
    /// Leaves `blockTimestamp` out of logs.
    pub no_log_timestamps: bool,
    /// Answers one request in this many with a 429.
    pub rate_limits_every: Option<u64>,
    /// Answers one request in this many with a 503.
    pub fails_every: Option<u64>,
    /// Answers everything with a 503 that quotes the URL's key.
    pub down: bool,
    /// Knows of no block above this one.
    pub frozen_at: Option<u64>,
    /// Leaves out these blocks' logs, and reports no error.
    pub omits_logs_of: Vec<u64>,
}

/// Given a call, changes the reply to it.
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
        let known = self.provider.frozen_at.map_or(usize::MAX, |head| head as usize + 1).min(ledger.blocks.len());
        let view = View { ledger, provider: &self.provider, blocks: &ledger.blocks[..known] };
        let answer = |call: &Value| {
            let mut reply = reply(&call["id"], view.answer(call["method"].as_str(), &call["params"]));
            self.tamper.iter().for_each(|tamper| tamper(call, &mut reply));
            reply
        };
        let (answer, calls) = match body {
            Value::Array(_) if self.provider.no_batches => {
                (reply(&Value::Null, Err(fault(-32600, "batch requests are not supported"))), 0)
            }
            // Nothing obliges a node to keep the order.
            Value::Array(calls) => (calls.iter().rev().map(answer).collect(), calls.len() as u64),
            call => (answer(call), 1),
        };
        self.calls_answered += calls;
        (StatusCode::OK, answer)
    }
}

/// The `error` member of a reply.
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
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LogFilter {
    address: Vec<Address>,
    topics: Vec<Vec<B256>>,
    block_hash: Option<B256>,
    #[serde(default)]
    from_block: U64,
    #[serde(default)]
    to_block: U64,
}

impl LogFilter {
    fn matches(&self, log: &Log) -> bool {
        let has = |(position, allowed): (usize, &Vec<B256>)| {
            log.content.topics().get(position).is_some_and(|topic| allowed.contains(topic))
        };
        self.address.contains(&log.address) && self.topics.iter().enumerate().all(has)
    }
}

/// The chain as far as one provider knows it.
struct View<'a> {
    ledger: &'a Ledger,
    provider: &'a Provider,
    blocks: &'a [Block],
}

impl View<'_> {
    fn head(&self) -> u64 {
        self.blocks.len() as u64 - 1
    }

    fn by_hash(&self, hash: B256) -> Result<&Block, Fault> {
        let known = self.ledger.by_hash(hash).filter(|block| block.number <= self.head());
        known.ok_or_else(|| fault(-32000, "header not found"))
    }

    fn answer(&self, method: Option<&str>, params: &Value) -> Result<Value, Fault> {
        let pinned = || self.by_hash(parse(&params[1]["blockHash"])?);
        Ok(match method.unwrap_or_default() {
            "eth_chainId" => json!(U64::from(self.ledger.chain.0)),
            "eth_blockNumber" => json!(U64::from(self.head())),
            "eth_getBlockByHash" => self.by_hash(parse(&params[0])?).map_or(Value::Null, header),
            "eth_getBlockByNumber" => {
                let number = match params[0].as_str() {
                    Some("latest") => self.head(),
                    Some("finalized") => self.head().saturating_sub(FINALITY_BLOCKS),
                    _ => parse::<U64>(&params[0])?.to(),
                };
                self.blocks.get(number as usize).map_or(Value::Null, header)
            }
            "eth_getLogs" => self.logs(&parse(&params[0])?)?,
            "eth_getCode" => json!(self.ledger.code(parse(&params[0])?, pinned()?)),
            "eth_call" => {
                match self.ledger.call(parse(&params[0]["to"])?, &parse::<Bytes>(&params[0]["data"])?, pinned()?) {
                    CallResult::Returned(data) => json!(Bytes::from(data)),
                    CallResult::Reverted(_) => return Err(fault(3, "execution reverted")),
                    CallResult::OutOfGas => return Err(fault(-32000, "out of gas")),
                }
            }
            _ => return Err(fault(-32601, "the method does not exist")),
        })
    }

    fn logs(&self, filter: &LogFilter) -> Result<Value, Fault> {
        let blocks = match filter.block_hash {
            Some(hash) => std::slice::from_ref(self.by_hash(hash)?),
            None => (self.blocks.get(filter.from_block.to::<usize>()..=filter.to_block.to()))
                .ok_or_else(|| fault(-32602, "block range extends beyond current head block"))?,
        };
        if let Some(cap) = self.provider.max_range.filter(|cap| blocks.len() as u64 > *cap) {
            return Err(fault(-32602, &format!("exceed maximum block range: {cap}")));
        }
        let shown = blocks.iter().filter(|block| !self.provider.omits_logs_of.contains(&block.number));
        let logs = shown.flat_map(|block| block.logs.iter().map(move |log| (block, log)));
        let render = |(block, log): (&Block, &Log)| {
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
        };
        Ok(logs.filter(|(_, log)| filter.matches(log)).map(render).collect())
    }
}
