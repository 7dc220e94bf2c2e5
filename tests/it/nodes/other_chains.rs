//! Nodes that speak of another chain, or of blocks that do not exist.

use alloy::primitives::{U64, keccak256};
use cow_indexer::devnet::Chain;
use serde_json::{Value, json};

use super::{GENERATORS, filled_twap, is_indexed};
use crate::{
    harness::tamper::{behave, misbehave, range, result},
    harness::{Stage, wait_until},
};

/// A header of a chain that shares no block with ours.
fn invented(number: u64, time: u32) -> Value {
    let hash = |number: u64| keccak256(number.to_be_bytes());
    result(
        json!({ "number": number, "hash": hash(number), "parentHash": hash(number.wrapping_sub(1)), "timestamp": time }),
    )
}

/// The endpoint has invented blocks from `first` to `head`, without logs.
fn pretend(chain: &Chain, chain_id: u64, first: u64, head: u64) {
    let now = chain.now();
    misbehave(chain, move |call, _| match call["method"].as_str()? {
        "eth_chainId" => Some(result(U64::from(chain_id))),
        "eth_blockNumber" => Some(result(U64::from(head))),
        "eth_getLogs" => range(call).is_none_or(|(_, last)| last >= first).then(|| result(json!([]))),
        "eth_getBlockByNumber" => {
            let number = serde_json::from_value::<U64>(call["params"][0].clone()).map_or(head, |number| number.to());
            (number >= first).then(|| invented(number, now))
        }
        _ => None,
    });
}

#[test]
fn another_chain_behind_the_url_replaces_no_row() {
    let stage = Stage::new();
    let (chain, old) = (&stage.gnosis, filled_twap(&stage, "alice"));
    chain.mine(1_100);
    let indexer = stage.index();

    // A gateway may give the right id for the wrong node.
    for (chain_id, head, words) in [(1, 50_000, "chain id 1"), (1, 500, "chain id 1"), (100, 50_000, "another chain")] {
        pretend(chain, chain_id, 0, head);
        indexer.answers("/readyz", 503, words);
        assert_eq!(stage.db.number(GENERATORS), 1);
        behave(chain);
        indexer.answers("/readyz", 200, "");
    }

    is_indexed(&stage, &old);
    is_indexed(&stage, &filled_twap(&stage, "bob"));
    assert_eq!(stage.db.number("select reorgs from chain_state"), 0);
}

#[test]
fn a_false_head_near_or_far_is_given_up() {
    let stage = Stage::new();
    let (chain, old) = (&stage.gnosis, filled_twap(&stage, "alice"));
    let indexer = stage.index();

    for (lead, owner) in [(10, "bob"), (300_000, "carol")] {
        let claimed = chain.head() + lead;
        pretend(chain, 100, chain.head() + 1, claimed);
        wait_until("the false head is stored", || indexer.get("/status").1.contains(&format!("\"number\":{claimed},")));
        behave(chain);

        is_indexed(&stage, &filled_twap(&stage, owner));
        stage.caught_up();
    }
    is_indexed(&stage, &old);
    indexer.answers("/readyz", 200, "");
}
