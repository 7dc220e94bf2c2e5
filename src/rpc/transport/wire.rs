//! JSON-RPC as providers really send it.
//!
//! Requests are alloy's types. Its replies do not fit: `Response` rejects `"error": null` and an error without a code,
//! and `Header`, `Log` and `TransactionReceipt` reject a whole answer for one field that we never read or can do without.

use alloy::{
    primitives::{Address, B256, Bloom, BloomInput, Bytes, U64},
    rpc::{
        json_rpc::{Id, Request},
        types::{BlockId, BlockNumberOrTag, Filter, TransactionInput, TransactionRequest},
    },
};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::{Value, json, value::RawValue};

use crate::domain::{
    chain::{blocks::Block, events::Log},
    ids::{BlockNumber, Timestamp},
};

/// No real height, index or time is larger than this. The bound also keeps values within Postgres's integers.
const LARGEST_QUANTITY: u64 = 1 << 53;

pub const GET_LOGS: &str = "eth_getLogs";
pub const GET_BLOCK: &str = "eth_getBlockByNumber";
pub const CALL: &str = "eth_call";

#[derive(Clone, Debug)]
pub struct Call {
    pub method: &'static str,
    params: Value,
    /// The number of blocks that it spans, if it asks for logs by range. Otherwise 0.
    pub log_blocks: u64,
}

impl Call {
    fn new(method: &'static str, params: impl Serialize) -> Self {
        Self { method, params: json!(params), log_blocks: 0 }
    }

    pub fn chain_id() -> Self {
        Self::new("eth_chainId", [(); 0])
    }

    pub fn block_number() -> Self {
        Self::new("eth_blockNumber", [(); 0])
    }

    pub fn header(tag: BlockNumberOrTag) -> Self {
        Self::new(GET_BLOCK, (tag, false))
    }

    pub fn header_at(number: BlockNumber) -> Self {
        Self::header(number.0.into())
    }

    pub fn header_of(hash: B256) -> Self {
        Self::new("eth_getBlockByHash", (hash, false))
    }

    pub fn receipts(block: B256) -> Self {
        Self::new("eth_getBlockReceipts", [BlockId::hash(block)])
    }

    pub fn logs(filter: Filter) -> Self {
        Self::new(GET_LOGS, [filter])
    }

    pub fn code(address: Address, block: B256) -> Self {
        Self::new("eth_getCode", (address, state_at(block)))
    }

    pub fn contract(to: Address, data: Bytes, gas: Option<u64>, block: B256) -> Self {
        // Older nodes know `data` and not `input`.
        let input = TransactionInput { input: None, data: Some(data) };
        Self::new(CALL, (TransactionRequest { to: Some(to.into()), input, gas, ..Default::default() }, state_at(block)))
    }

    /// Like `contract`, but a node must refuse it if the block is on a branch that its chain has left.
    pub fn contract_on_chain(to: Address, data: Bytes, block: B256) -> Self {
        let mut call = Self::contract(to, data, None, block);
        call.params[1]["requireCanonical"] = true.into();
        call
    }

    pub fn creation(code: Bytes, block: B256) -> Self {
        let input = TransactionInput { input: None, data: Some(code) };
        Self::new(CALL, (TransactionRequest { input, ..Default::default() }, state_at(block)))
    }

    pub fn request(&self, id: usize) -> Request<&Value> {
        Request::new(self.method, Id::Number(id as u64), &self.params)
    }
}

/// alloy's `BlockId` writes a bare hash, where EIP-1898 promises only this form.
fn state_at(block: B256) -> Value {
    json!({ "blockHash": block })
}

#[derive(Deserialize)]
pub struct Response {
    #[serde(default, deserialize_with = "hint")]
    pub id: Option<Quantity>,
    pub result: Option<Box<RawValue>>,
    pub error: Option<Value>,
    #[serde(default, deserialize_with = "hint")]
    code: Option<i64>,
    #[serde(default, deserialize_with = "hint")]
    message: Option<String>,
}

impl Response {
    /// Infura answers a rate-limited member of a batch with the error object alone, without `id` or `error` around it.
    pub fn wrap_bare_error(&mut self) {
        if let (None, None, Some(code), Some(message)) = (&self.result, &self.error, self.code, &self.message) {
            self.error = Some(json!({ "code": code, "message": message }));
        }
    }
}

/// Reads an optional field, and treats a malformed value as absent.
fn hint<'de, D: Deserializer<'de>, T: DeserializeOwned>(field: D) -> Result<Option<T>, D::Error> {
    Ok(serde_json::from_str(<&RawValue>::deserialize(field)?.get()).ok())
}

/// A number, sent either as a hex string or as a JSON number.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(try_from = "U64")]
pub struct Quantity(pub u64);

impl TryFrom<U64> for Quantity {
    type Error = &'static str;

    fn try_from(value: U64) -> Result<Self, Self::Error> {
        Some(value.to()).filter(|value| *value <= LARGEST_QUANTITY).map(Self).ok_or("a quantity is out of range")
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    number: Quantity,
    hash: B256,
    timestamp: Quantity,
    #[serde(default, deserialize_with = "hint")]
    pub parent_hash: Option<B256>,
    #[serde(default, deserialize_with = "hint")]
    logs_bloom: Option<Box<Bloom>>,
    #[serde(default, deserialize_with = "hint")]
    transactions: Option<Vec<IgnoredAny>>,
    /// Avalanche executes blocks after it has accepted them. Its headers then have this field.
    settled_height: Option<IgnoredAny>,
}

impl Header {
    pub fn block(&self) -> Block {
        Block { number: BlockNumber(self.number.0), hash: self.hash, timestamp: Timestamp(self.timestamp.0) }
    }

    pub fn is_child_of(&self, parent: Block) -> bool {
        let block = self.block();
        self.parent_hash == Some(parent.hash)
            && block.number == parent.number.plus(1)
            && block.timestamp >= parent.timestamp
    }

    pub fn transaction_count(&self) -> Option<usize> {
        self.transactions.as_ref().map(Vec::len)
    }

    /// The bloom of this block's own logs. In a header with `settledHeight` it describes earlier blocks instead.
    fn bloom(&self) -> Option<&Bloom> {
        self.logs_bloom.as_deref().filter(|_| self.settled_height.is_none())
    }

    pub fn bloom_has(&self, item: &[u8]) -> bool {
        self.bloom().is_some_and(|bloom| bloom.contains_input(BloomInput::Raw(item)))
    }

    /// Whether the block's bloom shows that it has more logs than these. `None` if there is no bloom.
    pub fn bloom_exceeds(&self, logs: &[Log]) -> Option<bool> {
        let mut known = Bloom::ZERO;
        logs.iter().for_each(|log| known.accrue_raw_log(log.address, &log.topics));
        self.bloom().map(|bloom| !known.contains(bloom))
    }
}

#[derive(Deserialize)]
pub struct Receipt {
    pub logs: Logs,
}

/// A list of logs, without those that a reorg has removed.
#[derive(Default, Deserialize)]
#[serde(from = "Vec<WireLog>")]
pub struct Logs {
    pub logs: Vec<Log>,
    /// The length of the list as it was sent.
    pub sent: usize,
}

impl From<Vec<WireLog>> for Logs {
    fn from(list: Vec<WireLog>) -> Self {
        Self { sent: list.len(), logs: list.into_iter().filter_map(WireLog::into_log).collect() }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireLog {
    address: Address,
    topics: Vec<B256>,
    data: Bytes,
    block_number: Quantity,
    block_hash: B256,
    transaction_hash: B256,
    transaction_index: Quantity,
    log_index: Quantity,
    #[serde(default, deserialize_with = "hint")]
    block_timestamp: Option<Quantity>,
    #[serde(default, deserialize_with = "hint")]
    removed: Option<bool>,
}

impl WireLog {
    fn into_log(self) -> Option<Log> {
        // Ignore a zero, which some nodes send for "unknown", and a time in milliseconds.
        let timestamp = self.block_timestamp.filter(|time| (1..1 << 32).contains(&time.0));
        (self.removed != Some(true)).then(|| Log {
            block_number: BlockNumber(self.block_number.0),
            tx_index: self.transaction_index.0,
            log_index: self.log_index.0,
            tx_hash: self.transaction_hash,
            block_hash: self.block_hash,
            timestamp: timestamp.map(|time| Timestamp(time.0)),
            address: self.address,
            topics: self.topics,
            data: self.data,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read<T: DeserializeOwned>(value: &Value) -> Option<T> {
        serde_json::from_str(&value.to_string()).ok()
    }

    fn log_with(field: &str, value: Value) -> Option<Log> {
        let mut log = json!({
            "address": Address::ZERO, "topics": [], "data": "0x", "blockNumber": "0x1", "blockHash": B256::ZERO,
            "transactionHash": B256::ZERO, "transactionIndex": 0, "logIndex": "0xfffffffc",
        });
        log[field] = value;
        read::<Logs>(&json!([log]))?.logs.pop()
    }

    #[test]
    fn a_logs_timestamp_is_a_hint() {
        let sent = [json!("0x10"), json!(16), json!("0x0"), Value::Null, json!("soon"), json!(1_795_500_000_000u64)];
        let times = sent.map(|time| log_with("blockTimestamp", time).unwrap().timestamp.map(|time| time.0));
        assert_eq!(times, [Some(16), Some(16), None, None, None, None]);
    }

    #[test]
    fn what_a_row_is_made_of_is_required() {
        assert_eq!(log_with("removed", json!("no")).unwrap().log_index, 0xffff_fffc);
        for field in ["transactionHash", "transactionIndex", "logIndex", "blockHash", "data"] {
            assert_eq!(log_with(field, Value::Null), None, "{field}");
        }
    }

    #[test]
    fn a_bloom_of_earlier_blocks_says_nothing_of_this_one() {
        let mut header =
            json!({ "number": 7, "hash": B256::ZERO, "timestamp": 9, "logsBloom": Bloom::repeat_byte(255) });
        let claims = |json: &Value| read::<Header>(json).map(|read| (read.bloom_has(b"any"), read.bloom_exceeds(&[])));
        assert_eq!(claims(&header), Some((true, Some(true))));
        header["settledHeight"] = json!("0x5");
        assert_eq!(claims(&header), Some((false, None)));
    }

    #[test]
    fn a_header_needs_only_its_number_hash_and_time() {
        let header = json!({
            "number": "0x7", "hash": B256::ZERO, "timestamp": 9, "logsBloom": "0x", "parentHash": 1, "transactions": {},
        });
        let header: Header = read(&header).unwrap();
        assert_eq!((header.block().number.0, header.transaction_count(), header.bloom_exceeds(&[])), (7, None, None));
    }
}
