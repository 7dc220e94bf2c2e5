//! Makes the devnet's node give other replies.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use alloy::primitives::U64;
use cow_indexer::devnet::Chain;
use serde_json::{Value, json};

use super::wait_until;

/// How often a fault has struck. A test in which it never did proves nothing.
#[derive(Clone, Default)]
pub struct Strikes(Arc<AtomicUsize>);

impl Strikes {
    pub fn count(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub fn add(&self, struck: bool) {
        self.0.fetch_add(struck.into(), Relaxed);
    }

    #[track_caller]
    pub fn reach(&self, count: usize) {
        wait_until("the fault has struck", || self.count() >= count);
    }
}

/// Replaces the first endpoint's reply wherever `fault` has another. It gets the call and the true result.
pub fn misbehave(chain: &Chain, fault: impl Fn(&Value, &Value) -> Option<Value> + Send + 'static) -> Strikes {
    let strikes = Strikes::default();
    let counted = strikes.clone();
    chain.tamper_with_rpc(0, move |call, reply| {
        if let Some(mut other) = fault(call, &reply["result"]) {
            other["id"] = call["id"].clone();
            *reply = other;
            counted.add(true);
        }
    });
    strikes
}

pub fn behave(chain: &Chain) {
    chain.tamper_with_rpc(0, |_, _| {});
}

pub fn error(code: i64, message: &str) -> Value {
    json!({ "error": { "code": code, "message": message } })
}

pub fn result(value: impl serde::Serialize) -> Value {
    json!({ "result": value })
}

/// The first and last block of a request for logs by range.
pub fn range(call: &Value) -> Option<(u64, u64)> {
    let bound = |name| serde_json::from_value::<U64>(call["params"][0][name].clone()).ok().map(|number| number.to());
    bound("fromBlock").zip(bound("toBlock"))
}
