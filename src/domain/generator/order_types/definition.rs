//! What the file of an order type defines, and what its decoder takes and returns.

use alloy::primitives::{Address, B256, Bytes, I256, U256};
use serde_json::{Map, Value};

use crate::domain::order::Schedule;

pub struct Definition {
    /// The name that clients see, and that is stored.
    pub name: &'static str,
    /// The name in the config. It differs from `name` for a second layout of the same public type.
    pub config_name: &'static str,
    /// The decoder. It returns `None` for input that the handler could not decode either.
    pub decode: Option<fn(&Input<'_>) -> Option<Decoded>>,
    /// Argument-less functions of the handler whose answers `decode` needs.
    pub constants: &'static [&'static str],
    /// Whether the orderbook history of its owners is read by default.
    pub reads_history: bool,
}

impl Definition {
    pub(super) const fn opaque(name: &'static str) -> Self {
        Self { name, config_name: name, decode: None, constants: &[], reads_history: true }
    }

    pub(super) const fn decoded(name: &'static str, decode: fn(&Input<'_>) -> Option<Decoded>) -> Self {
        Self { decode: Some(decode), ..Self::opaque(name) }
    }
}

pub struct Input<'a> {
    pub static_input: &'a [u8],
    pub owner: Address,
    /// The generator's word in ComposableCoW's cabinet, or its creation time until that is read.
    pub cabinet: U256,
    pub constants: &'a [B256],
}

pub struct Decoded {
    pub params: Map<String, Value>,
    pub orders: Orders,
    pub uses_cabinet: bool,
}

impl Decoded {
    pub(super) fn new(params: Map<String, Value>, orders: Orders) -> Self {
        Self { params, orders, uses_cabinet: false }
    }
}

pub enum Orders {
    Polled,
    Precomputed(Box<Schedule>),
    /// The contract would refuse these parameters, for this reason.
    Rejected(&'static str),
}

impl From<Schedule> for Orders {
    fn from(schedule: Schedule) -> Self {
        Self::Precomputed(Box::new(schedule))
    }
}

/// How a Solidity value appears in `decodedParams`.
pub trait Param {
    fn json(&self) -> Value;
}

macro_rules! params {
    ($($kind:ty),* => |$value:ident| $json:expr) => {
        $(impl Param for $kind {
            fn json(&self) -> Value {
                let $value = self;
                $json.into()
            }
        })*
    };
}

params!(Address, B256, Bytes => |value| alloy::hex::encode_prefixed(value));
params!(U256, I256 => |value| value.to_string());
params!(u32, bool => |value| *value);
