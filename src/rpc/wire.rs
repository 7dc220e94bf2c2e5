//! JSON-RPC as providers really send it.

use alloy::primitives::{Address, B256, Bloom, Bytes, U64};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use crate::domain::{
    blocks::Block,
    events::Log,
    ids::{BlockNumber, Timestamp},
};

/// Anything above is no real height, index or time, and would not fit Postgres's integers.
const LARGEST_QUANTITY: u64 = 1 << 53;

#[derive(Clone, Debug, Serialize)]
pub struct Call {
    pub method: &'static str,
    pub params: Value,
}

impl Call {
    pub fn header(tag: impl Serialize) -> Self {
        Self { method: "eth_getBlockByNumber", params: json!([tag, false]) }
    }

    pub fn header_at(number: BlockNumber) -> Self {
        Self::header(quantity(number))
    }
}

pub fn quantity(number: BlockNumber) -> String {
    format!("{:#x}", number.0)
}

#[derive(Serialize)]
pub struct Request<'a> {
    pub jsonrpc: &'static str,
    pub id: usize,
    #[serde(flatten)]
    pub call: &'a Call,
}

#[derive(Deserialize)]
pub struct Response<'a> {
    #[serde(default)]
    pub id: Value,
    #[serde(borrow)]
    pub result: Option<&'a RawValue>,
    pub error: Option<Value>,
}

/// Hex or a plain number.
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
    pub parent_hash: B256,
    pub logs_bloom: Option<Box<Bloom>>,
    pub transactions: Option<Vec<serde::de::IgnoredAny>>,
}

#[derive(Deserialize)]
pub struct Receipt {
    pub logs: Vec<WireLog>,
}

impl Header {
    pub fn block(&self) -> Block {
        Block { number: BlockNumber(self.number.0), hash: self.hash, timestamp: Timestamp(self.timestamp.0) }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WireLog {
    address: Address,
    topics: Vec<B256>,
    data: Bytes,
    block_number: Quantity,
    block_hash: B256,
    block_timestamp: Option<Quantity>,
    transaction_hash: Option<B256>,
    transaction_index: Option<Quantity>,
    log_index: Quantity,
    removed: Option<bool>,
}

impl WireLog {
    pub fn into_log(self) -> Option<Log> {
        (self.removed != Some(true)).then(|| Log {
            block_number: BlockNumber(self.block_number.0),
            tx_index: self.transaction_index.unwrap_or_default().0,
            log_index: self.log_index.0,
            tx_hash: self.transaction_hash.unwrap_or_default(),
            block_hash: self.block_hash,
            // Some nodes send a zero in place of nothing.
            timestamp: self.block_timestamp.filter(|time| time.0 > 0).map(|time| Timestamp(time.0)),
            address: self.address,
            topics: self.topics,
            data: self.data,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_logs_timestamp_may_be_hex_a_number_zero_or_absent() {
        let timestamp = |value: Value| {
            let log = json!({
                "address": Address::ZERO, "topics": [], "data": "0x", "blockNumber": "0x1", "blockHash": B256::ZERO,
                "logIndex": "0xfffffffc", "blockTimestamp": value,
            });
            let log = serde_json::from_value::<WireLog>(log).unwrap().into_log().unwrap();
            assert_eq!(log.log_index, 0xffff_fffc);
            log.timestamp.map(|time| time.0)
        };
        assert_eq!(
            [json!("0x10"), json!(16), json!("0x0"), Value::Null].map(timestamp),
            [Some(16), Some(16), None, None]
        );
    }
}
