//! The calls that ask ComposableCoW whether generators are authorised, and the reads that their outcomes give.

use alloy::primitives::{B256, U256};

use crate::{
    domain::{
        chain::{
            blocks::Block,
            call::{CallOutcome, ContractCall},
            contracts::{COMPOSABLE_COW, cabinetCall, rootsCall, singleOrdersCall},
        },
        generator::facts::Authorisation,
        ids::Amount,
    },
    store::work::Watched,
};

pub fn calls_for(watched: &[Watched]) -> Vec<ContractCall> {
    let mut calls = Vec::new();
    for &Watched { owner, hash, merkle_root, uses_cabinet, .. } in watched {
        calls.push(match merkle_root {
            None => ContractCall::new(COMPOSABLE_COW, &singleOrdersCall { owner, hash }),
            Some(_) => ContractCall::new(COMPOSABLE_COW, &rootsCall { owner }),
        });
        let key = if merkle_root.is_some() { B256::ZERO } else { hash };
        calls.extend(uses_cabinet.then(|| ContractCall::new(COMPOSABLE_COW, &cabinetCall { owner, key })));
    }
    calls
}

/// The read of each generator at block `at`. One whose calls failed is left out.
pub fn reads_of<'a>(watched: &'a [Watched], outcomes: &[CallOutcome], at: Block) -> Vec<(&'a Watched, Authorisation)> {
    let (mut outcomes, mut reads) = (outcomes.iter(), Vec::new());
    for generator in watched {
        let authorised = outcomes.next().and_then(|outcome| match generator.merkle_root {
            None => outcome.value::<singleOrdersCall>(),
            Some(root) => outcome.value::<rootsCall>().map(|current| current == root),
        });
        let cabinet = generator.uses_cabinet.then(|| outcomes.next()?.value::<cabinetCall>());
        let Some(authorised) = authorised.filter(|_| cabinet != Some(None)) else { continue };
        let read = Authorisation {
            event_id: generator.event_id.clone(),
            authorised,
            // A removal clears the cabinet, so its value then says nothing about the order's start.
            cabinet: cabinet.flatten().filter(|_| authorised).map(|word| Amount(U256::from_be_bytes(word.0))),
            block_number: at.number,
            block_timestamp: at.timestamp,
        };
        reads.push((generator, read));
    }
    reads
}
