//! Asks polled generators for their current order.

use std::time::Duration;

use alloy::primitives::Bytes;

use super::{BlockHandler, Next, SWEEP_SPACING, Turn, all};
use crate::{
    actors::link::Setback,
    domain::{
        contracts::{COMPOSABLE_COW, Params, getTradeableOrderWithSignatureCall},
        facts::{Facts, Poll},
        order::Domain,
        order_types::OrderType,
        plan::LimitHit,
        poll::{CallOutcome, NextPoll, Polled, Verdict},
    },
    net::Lane,
    rpc::ContractCall,
    store::work::{self, Pollable},
};

/// A poll takes up to about 200,000 gas, and nodes allow a call 50 million.
const POLLS_PER_REQUEST: usize = 200;

#[derive(Default)]
pub struct OrderDiscoveryPoller;

impl BlockHandler for OrderDiscoveryPoller {
    const NAME: &'static str = "OrderDiscoveryPoller";
    const IDLE_SPACING: Duration = SWEEP_SPACING;

    async fn turn(&mut self, turn: &Turn) -> Result<Next, Setback> {
        let cap = turn.link.config.caps.generators;
        let due = work::pollable(&turn.link.db, turn.chain, turn.head, turn.creations_known_from(), cap).await?;
        let (greedy, mut usual): (Vec<_>, Vec<_>) =
            due.into_iter().partition(|generator| generator.limit_hit == Some(LimitHit::Gas));
        // Anyone can deploy a handler. Theirs go last, where they cannot take the gas of those we know.
        usual.sort_by_key(|generator| generator.order_type == OrderType::UNKNOWN);
        let batches = usual.chunks(POLLS_PER_REQUEST).enumerate().map(|(index, batch)| (batch, index == 0));
        all(batches.chain(greedy.chunks(1).map(|alone| (alone, false))).map(|(batch, share)| poll(turn, batch, share)))
            .await?;
        Ok(Next::Wait)
    }
}

async fn poll(turn: &Turn, generators: &[Pollable], share: bool) -> Result<(), Setback> {
    let call = |generator: &Pollable| {
        let Pollable { owner, handler, salt, static_input, proof, .. } = generator;
        let params = Params { handler: *handler, salt: *salt, staticInput: static_input.clone() };
        let call = getTradeableOrderWithSignatureCall {
            owner: *owner,
            params,
            offchainInput: Bytes::new(),
            proof: proof.clone(),
        };
        ContractCall::new(COMPOSABLE_COW, &call)
    };
    let (calls, rpc, head): (Vec<_>, _, _) = (generators.iter().map(call).collect(), turn.link.rpc(), turn.head);
    let outcomes =
        if share { rpc.shared_multicall(head, &calls).await? } else { rpc.multicall(Lane::Live, head, &calls).await? };

    let domain = Domain::of(turn.chain);
    let fact = |(generator, outcome): (&Pollable, CallOutcome)| {
        let verdict = Verdict::of(&outcome);
        let polled = Polled {
            block: head.number,
            tries_before: generator.consecutive_try_next_block,
            limit: generator.limit_hit,
            answer_bytes: if let CallOutcome::Returned(data) | CallOutcome::Reverted(data) = &outcome {
                data.len()
            } else {
                0
            },
            trust_block_hints: !turn.link.config.contracts_see_parent_blocks,
        };
        let order =
            if let Verdict::Tradeable(order) = &verdict { Some(order.terms(domain, generator.owner)) } else { None };
        Poll {
            event_id: generator.event_id.clone(),
            block_number: head.number,
            block_timestamp: head.timestamp,
            next: NextPoll::after(&verdict, &polled),
            exhausted: verdict == Verdict::Exhausted,
            never: if let Verdict::Never(reason) = verdict { Some(reason) } else { None },
            // Some handlers go on returning an order that has expired.
            order: order.filter(|terms| terms.order_uid.valid_to() >= head.timestamp),
        }
    };
    turn.report(Lane::Live, Facts { polls: generators.iter().zip(outcomes).map(fact).collect(), ..Facts::default() })
        .await
}
