//! Asks polled generators for their current order.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use alloy::primitives::Bytes;

use super::{
    turn::{BlockHandler, Next, SWEEP_SPACING, Turn, all},
    visits::{Among, Visitor},
};
use crate::{
    actors::retry::RetryReason,
    domain::{
        chain::{
            blocks::BlockRange,
            call::CallOutcome,
            contracts::{COMPOSABLE_COW, Params, getTradeableOrderWithSignatureCall},
        },
        facts::Facts,
        generator::{
            facts::Poll,
            input::LimitHit,
            order_types::OrderType,
            poll::{NextPoll, Polled, Verdict},
        },
        ids::{BlockNumber, EventId},
        order::Domain,
        scheduling::priority::{DuePoll, choose_polls},
    },
    net::Lane,
    rpc::{Caller, ContractCall, Reporter, RpcError},
    store::work::{self, PollState, Pollable},
};

/// A poll takes up to about 200,000 gas, and nodes allow a call 50 million.
const POLLS_PER_REQUEST: usize = 200;

#[derive(Default)]
pub struct OrderDiscoveryPoller {
    swept_in: BlockNumber,
    visitor: Visitor,
    /// Generators whose last poll got no response. Each is polled alone, so that it delays no other.
    unanswered: HashSet<EventId>,
    reporter: Option<Reporter>,
}

impl BlockHandler for OrderDiscoveryPoller {
    const NAME: &'static str = "OrderDiscoveryPoller";
    const IDLE_SPACING: Duration = SWEEP_SPACING;

    async fn turn(&mut self, turn: &Turn) -> Result<Next, RetryReason> {
        let created = turn.known_creations().and_then(|created| turn.due_for_a_sweep(created, &mut self.swept_in));
        let Some(created) = created else { return Ok(Next::Wait) };
        let (db, cap) = (&turn.context.db, turn.context.config.caps.generators as usize);
        let due = self.due_polls(turn, created).await?;
        let first_polls = HashSet::<_>::from_iter(
            due.iter()
                .filter(|poll| poll.next_check_block.is_none() && !poll.expensive)
                .map(|poll| poll.event_id.clone()),
        );
        let chosen = choose_polls(due, cap);
        let first_polls_made = chosen.iter().filter(|id| first_polls.contains(*id)).count();
        let due = work::pollable(db, turn.chain, &chosen).await?;
        let (alone, mut usual): (Vec<_>, Vec<_>) = due.into_iter().partition(|generator| {
            generator.limit_hit == Some(LimitHit::Gas) || self.unanswered.contains(&generator.event_id)
        });
        // Anyone can deploy a handler, so unknown ones go last, where they cannot use up the gas of known ones.
        usual.sort_by_key(|generator| generator.order_type == OrderType::UNKNOWN);
        let batches = usual.chunks(POLLS_PER_REQUEST).enumerate().map(|(index, batch)| (batch, index == 0));
        let batches = batches.chain(alone.chunks(1).map(|one| (one, false)));
        let unanswered = RefCell::new(Vec::new());
        let result = all(batches.map(|(batch, share)| poll(turn, batch, share, &unanswered))).await;

        let unanswered = unanswered.into_inner();
        self.unanswered = unanswered.iter().map(|(generator, _)| generator.event_id.clone()).collect();
        let of_known_handler = unanswered.iter().find(|(generator, _)| generator.order_type != OrderType::UNKNOWN);
        self.reporter
            .get_or_insert_with(|| turn.context.rpc().reporter())
            .set(of_known_handler.map(|(_, error)| error));
        result?;
        // Readiness waits for the first polls, so continue with a backlog of them instead of waiting for the next
        // block.
        let has_backlog = first_polls_made > 0 && turn.context.visits().await.never_polled.len() > first_polls_made;
        Ok(match (self.unanswered.is_empty(), has_backlog) {
            (false, _) => Next::Wait,
            (true, true) => Next::Again,
            (true, false) => Next::AwaitBlock,
        })
    }
}

impl OrderDiscoveryPoller {
    /// The generators that are due, among this block's selection and the newest that were never polled.
    async fn due_polls(&mut self, turn: &Turn, created: BlockRange) -> Result<Vec<DuePoll>, RetryReason> {
        let (context, cap) = (&turn.context, turn.context.config.caps.generators as usize);
        let mut ids = BTreeSet::from_iter(turn.choose(Among::Polled, &mut self.visitor).await?.ids);
        ids.extend(context.visits().await.never_polled.iter().rev().take(cap).cloned());
        let asked = Vec::from_iter(ids.iter().cloned());
        let states = work::poll_states(&context.db, turn.chain, &asked, created, turn.head.timestamp).await?;

        let mut visits = context.visits().await;
        for PollState { poll, .. } in &states {
            ids.remove(&poll.event_id);
            if poll.next_check_block.is_some() {
                visits.never_polled.remove(&poll.event_id);
            }
        }
        drop(visits);
        turn.forget_deleted(&Vec::from_iter(ids)).await?;
        Ok(states.into_iter().filter(|state| state.is_due).map(|state| state.poll).collect())
    }
}

/// Polls the generators and reports the results. One that gets no response stays due, and is added to `unanswered`.
async fn poll<'a>(
    turn: &Turn,
    generators: &'a [Pollable],
    share: bool,
    unanswered: &RefCell<Vec<(&'a Pollable, RpcError)>>,
) -> Result<(), RetryReason> {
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
    let (calls, rpc, head): (Vec<_>, _, _) = (generators.iter().map(call).collect(), turn.context.rpc(), turn.head);
    let mut outcomes = Vec::new();
    let results = match share {
        true => rpc.call_shared(Caller::Polls, head, &calls).await,
        false => rpc.call_each(Lane::Live, head, &calls).await,
    };
    for (generator, result) in generators.iter().zip(rpc.report_read(results)?) {
        match result {
            Ok(outcome) => outcomes.push((generator, outcome)),
            Err(error) => unanswered.borrow_mut().push((generator, error)),
        }
    }

    let domain = Domain::of(turn.chain);
    let fact = |(generator, outcome): (&Pollable, CallOutcome)| {
        let verdict = Verdict::of(&outcome);
        let polled = Polled {
            block: head.number,
            tries_before: generator.consecutive_try_next_block,
            limit: generator.limit_hit,
            answer_bytes: outcome.data().len(),
            trust_block_hints: !turn.context.config.contracts_see_parent_blocks,
        };
        let tradeable = if let Verdict::Tradeable(order) = &verdict { Some(order) } else { None };
        let order = tradeable.map(|order| order.terms(domain, generator.owner));
        Poll {
            event_id: generator.event_id.clone(),
            block_number: head.number,
            block_timestamp: head.timestamp,
            next: NextPoll::after(&verdict, &polled),
            exhausted: verdict == Verdict::Exhausted,
            tokens: tradeable.map(|order| [order.sellToken, order.buyToken]),
            never: if let Verdict::Never(reason) = verdict { Some(reason) } else { None },
            // Some handlers go on returning an order that has expired, or that has nothing left to sell.
            order: order.filter(|terms| terms.order_uid.valid_to() >= head.timestamp && !terms.sell_amount.is_zero()),
        }
    };
    let polls = Vec::from_iter(outcomes.into_iter().map(fact));
    if share {
        let is_due_again = |poll: &&Poll| !poll.exhausted && poll.next.next_check_block <= head.number.plus(1);
        let due = HashSet::<_>::from_iter(polls.iter().filter(is_due_again).map(|poll| &poll.event_id));
        let again = generators.iter().zip(calls).filter(|(generator, _)| due.contains(&generator.event_id));
        rpc.expect_calls(Caller::Polls, again.map(|(_, call)| call).collect());
    }
    turn.report(Lane::Live, Facts { polls, ..Facts::default() }).await
}
