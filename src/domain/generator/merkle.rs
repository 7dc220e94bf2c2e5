//! The generators that a `MerkleRootSet` event publishes.

use alloy::{
    primitives::{B256, Bytes, U256, keccak256},
    sol_types::SolValue,
};

use crate::domain::chain::contracts::{LIKE_SOLIDITY, Leaf, Params, Proof};

pub const MAX_LEAVES: usize = 1_000;
/// No real tree is deep enough to need a longer proof.
const MAX_PROOF_LENGTH: usize = 64;
/// The `location` that says that the leaves are in the event.
const EMITTED: U256 = U256::ONE;

#[derive(Debug, Default)]
pub struct Published {
    /// Each leaf, with its index in the event.
    pub leaves: Vec<(usize, Leaf)>,
    pub truncated: bool,
}

/// The leaves that ComposableCoW would accept under `root`, each once.
pub fn published(root: B256, proof: &Proof) -> Published {
    if proof.location != EMITTED {
        return Published::default();
    }
    // The contract prescribes no layout, and data in one can happen to decode as the other, so try both.
    [as_tuples, as_byte_strings]
        .into_iter()
        .filter_map(|layout| layout(&proof.data))
        // Refuse inputs that add up to more than the event, as overlapping offsets would allow.
        .filter(|leaves| {
            leaves.iter().flatten().map(|leaf| leaf.params.staticInput.len()).sum::<usize>() <= proof.data.len()
        })
        .map(|leaves| verified(root, leaves))
        .find(|published| !published.leaves.is_empty())
        .unwrap_or_default()
}

fn as_tuples(data: &[u8]) -> Option<Vec<Option<Leaf>>> {
    let leaves = Vec::<Leaf>::abi_decode_with_config(data, LIKE_SOLIDITY).ok()?;
    Some(leaves.into_iter().map(Some).collect())
}

fn as_byte_strings(data: &[u8]) -> Option<Vec<Option<Leaf>>> {
    let items = Vec::<Bytes>::abi_decode_with_config(data, LIKE_SOLIDITY).ok()?;
    let leaf = |item: &Bytes| {
        let (proof, params) = <(Vec<B256>, Params)>::abi_decode_params_with_config(item, LIKE_SOLIDITY).ok()?;
        Some(Leaf { proof, params })
    };
    Some(items.iter().map(leaf).collect())
}

fn verified(root: B256, leaves: Vec<Option<Leaf>>) -> Published {
    let truncated = leaves.len() > MAX_LEAVES;
    let mut seen = std::collections::HashSet::new();
    let leaves = leaves
        .into_iter()
        .take(MAX_LEAVES)
        .enumerate()
        .filter_map(|(index, leaf)| Some((index, leaf?)))
        // Given an empty proof, the contract ignores the root and looks for a single order.
        .filter(|(_, leaf)| (1..=MAX_PROOF_LENGTH).contains(&leaf.proof.len()))
        .filter(|(_, leaf)| {
            let hash = leaf.params.hash();
            leaf.proof.iter().copied().fold(keccak256(hash), parent) == root && seen.insert(hash)
        })
        .collect();
    Published { leaves, truncated }
}

pub fn parent(a: B256, b: B256) -> B256 {
    keccak256([a.min(b), a.max(b)].concat())
}
