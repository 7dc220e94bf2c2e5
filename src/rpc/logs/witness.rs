//! Checks that the node which answered for a range of blocks really had them. A node that lacks the blocks returns no
//! logs and no error.
//!
//! The evidence is called a *witness*. It is the header of a block that we know, at or after the end of the range, and
//! for history also an old log. Behind a load balancer each request may reach another node, so the witnesses go in the
//! same batch as the ranges.

use std::{cell::Cell, time::Duration};

use futures_util::future::join_all;
use tokio::time::Instant;

use super::depth::OldLog;
use super::weight::weight;
use crate::{
    domain::{chain::blocks::Block, ids::BlockNumber},
    net::{Lane, heartbeat},
    rpc::{
        Call, Cause, Endpoint, Header, Rpc, RpcError, Scan,
        transport::{
            endpoint::RawResult,
            send::ATTEMPTS,
            wire::{GET_LOGS, Logs, Quantity},
        },
    },
};

/// How many requests sample the nodes behind a URL that takes no batches, to find one that is stale or on another
/// chain.
const HEAD_SAMPLES: usize = 16;
const CHAIN_SAMPLES: usize = 2;
/// When a stale node is behind the URL, a request is repeated until this many witnesses have passed. The chance that
/// every repeat reached the stale node is then about 1 in 2^16.
const GOOD_WITNESSES: u32 = 16;
const BAD_WITNESSES: u32 = 100;
/// Bounds the memory of concurrent requests: once their logs weigh this much, later lists are dropped.
const MOST_UNBATCHED_WEIGHT: usize = 20_000;
const STALE_NODE_MEMORY: Duration = Duration::from_secs(60);

/// What is known of the nodes behind one URL.
#[derive(Default)]
pub struct Backends {
    sampled: bool,
    /// The lowest head that any of the nodes has shown, and when a stale node was last seen.
    stale: Option<(BlockNumber, Instant)>,
}

impl Backends {
    pub fn has_node_at(&mut self, head: BlockNumber) {
        self.stale = Some((self.stale.map_or(head, |(known, _)| known.min(head)), Instant::now()));
    }

    fn forget_if_old(&mut self) {
        if self.stale.is_some_and(|(_, seen)| seen.elapsed() > STALE_NODE_MEMORY) {
            *self = Self::default();
        }
    }
}

#[derive(Clone, Copy)]
enum Witness {
    Anchor(Block),
    OldLog(OldLog),
}

impl Witness {
    fn call(self) -> Call {
        match self {
            Self::Anchor(block) => Call::header_at(block.number),
            Self::OldLog(log) => log.call(),
        }
    }

    async fn judge(self, endpoint: &Endpoint, answer: RawResult) -> Result<(), RpcError> {
        let message = match self {
            Self::Anchor(anchor) => match endpoint.decode::<Header>(self.call().method, answer) {
                Ok(header) if header.block() == anchor => return Ok(()),
                Ok(_) => {
                    endpoint.state().chain_checked = false;
                    format!("it is on another branch or chain: its block {} is not ours", anchor.number)
                }
                Err(error) if error.cause == Cause::NotYet => format!("it is behind: it lacks block {}", anchor.number),
                Err(error) => return Err(error),
            },
            Self::OldLog(log) => {
                let shown = match endpoint.decode::<Logs>(GET_LOGS, answer) {
                    Ok(answer) => answer.sent > 0,
                    Err(RpcError { cause: Cause::Pruned(_) | Cause::NotYet, .. }) => false,
                    Err(error) => return Err(error),
                };
                heartbeat::waiting(endpoint.depth.lock()).await.note_old_log(shown);
                if shown {
                    return Ok(());
                }
                endpoint.state().backends.has_node_at(BlockNumber(0));
                format!("a node behind it is pruned: it lacks logs of block {} that another has", log.number)
            }
        };
        Err(endpoint.error(GET_LOGS, Cause::NotYet, &message))
    }
}

pub struct Witnessed {
    /// `None` for a list that was dropped to save memory, and is to be asked for again.
    pub lists: Vec<Option<Result<Logs, RpcError>>>,
    /// How long the request took. `None` if the lists came in separate requests.
    pub took: Option<Duration>,
}

impl Rpc {
    /// Sends requests for logs, each paired with the last block that it covers. Fails if a witness fails.
    pub(in crate::rpc) async fn witnessed(
        &self,
        endpoint: &Endpoint,
        scan: Scan,
        old_log: Option<OldLog>,
        requests: Vec<(Call, BlockNumber)>,
        failures: u32,
    ) -> Result<Witnessed, RpcError> {
        let witnesses = Vec::from_iter([Witness::Anchor(scan.anchor)].into_iter().chain(old_log.map(Witness::OldLog)));
        if endpoint.witnessed_batch_size().is_none() {
            return Ok(Witnessed {
                lists: self.fetch_without_batch(endpoint, scan, &witnesses, &requests, failures).await?,
                took: None,
            });
        }
        let calls = witnesses.iter().map(|witness| witness.call()).chain(requests.into_iter().map(|(call, _)| call));
        let (answers, took) = self.exchange(endpoint, scan.lane, &Vec::from_iter(calls), failures).await?;
        let mut answers = answers.into_iter();
        for (witness, answer) in witnesses.iter().zip(&mut answers) {
            witness.judge(endpoint, answer).await?;
        }
        Ok(Witnessed {
            lists: answers.map(|answer| Some(endpoint.decode(GET_LOGS, answer))).collect(),
            took: Some(took),
        })
    }

    /// Like `witnessed`, for a step from `tip` to `head`. Its witness is the multicall that the handlers need at that head
    /// anyway, which saves a call. `None` if that did not work.
    pub(in crate::rpc) async fn witnessed_step(
        &self,
        endpoint: &Endpoint,
        tip: Block,
        head: Block,
        requests: &[(Call, BlockNumber)],
    ) -> Option<Witnessed> {
        endpoint.witnessed_batch_size()?;
        let (calls, hash_call) = (Vec::from_iter(requests.iter().map(|(call, _)| call.clone())), self.hash_call(tip));
        let (answers, took) = self.witnessed_by_shared_calls(endpoint, head, Vec::from_iter(hash_call), &calls).await?;
        let lists = answers.into_iter().map(|answer| Some(endpoint.decode(GET_LOGS, answer)));
        Some(Witnessed { lists: lists.collect(), took: Some(took) })
    }

    /// Fetches from an endpoint that takes no batches. A witness may then reach another node than the request did, so
    /// we also sample the nodes behind the URL.
    async fn fetch_without_batch(
        &self,
        endpoint: &Endpoint,
        scan: Scan,
        witnesses: &[Witness],
        requests: &[(Call, BlockNumber)],
        failures: u32,
    ) -> Result<Vec<Option<Result<Logs, RpcError>>>, RpcError> {
        // Sampling would delay the tip. Its blocks are read a second time later instead.
        let is_live = scan.lane == Lane::Live;
        endpoint.state().backends.forget_if_old();
        if !is_live && !scan.second_opinion && !endpoint.state().backends.sampled {
            self.sample_backends(endpoint, scan).await?;
        }
        let stale_at = endpoint.state().backends.stale.map(|(head, _)| head).filter(|_| !is_live);
        let received = Cell::new(0);
        let lists = join_all(requests.iter().enumerate().map(async |(index, (call, last))| {
            let list = match stale_at {
                Some(head) if head < *last => self.outvote_stale_node(endpoint, scan.lane, witnesses, call).await,
                _ => self.ask::<Logs>(endpoint, scan.lane, call, failures).await,
            };
            let before = received.replace(received.get() + list.as_ref().map_or(0, |list| weight(&list.logs)));
            // The first list is always kept, so that the fetch makes progress.
            (index == 0 || before < MOST_UNBATCHED_WEIGHT).then_some(list)
        }))
        .await;
        let checked = |last: &BlockNumber| stale_at.is_some_and(|head| head < *last);
        if lists.iter().zip(requests).any(|(list, (_, last))| matches!(list, Some(Ok(_))) && !checked(last)) {
            // The stale node lacks only later blocks. It may fail the witness although it had these, so allow retries.
            let attempts = if stale_at.is_some() { GOOD_WITNESSES } else { 1 };
            for witness in witnesses {
                let mut verdict = self.check_witness(endpoint, *witness).await;
                for _ in 1..attempts {
                    if verdict.is_err() {
                        verdict = self.check_witness(endpoint, *witness).await;
                    }
                }
                verdict.inspect_err(|_| endpoint.state().backends.sampled = false)?;
            }
        }
        Ok(lists)
    }

    async fn check_witness(&self, endpoint: &Endpoint, witness: Witness) -> Result<(), RpcError> {
        let mut answer = self.ask(endpoint, Lane::Live, &witness.call(), 0).await;
        // Retry only on errors. Retrying after a null would hide the stale node that returned it.
        for failures in 1..ATTEMPTS {
            if answer.as_ref().is_err_and(|error| error.cause.is_vague() || error.cause == Cause::RateLimited) {
                answer = self.ask(endpoint, Lane::Live, &witness.call(), failures).await;
            }
        }
        witness.judge(endpoint, answer).await
    }

    async fn sample_backends(&self, endpoint: &Endpoint, scan: Scan) -> Result<(), RpcError> {
        let _one_at_a_time = heartbeat::waiting(endpoint.backends_test.lock()).await;
        if endpoint.state().backends.sampled {
            return Ok(());
        }
        let sample = async |call: Call, count| {
            let answers = join_all((0..count).map(|_| self.ask::<Quantity>(endpoint, scan.lane, &call, 0))).await;
            answers.into_iter().flatten().map(|number| number.0)
        };
        let (chains, heads) =
            tokio::join!(sample(Call::chain_id(), CHAIN_SAMPLES), sample(Call::block_number(), HEAD_SAMPLES));
        chains.into_iter().try_for_each(|chain| self.require_chain(endpoint, chain))?;
        let lowest = heads.min().map(BlockNumber);
        let backends = &mut endpoint.state().backends;
        backends.sampled = lowest.is_some();
        lowest.filter(|head| *head < scan.anchor.number).into_iter().for_each(|head| backends.has_node_at(head));
        Ok(())
    }

    /// Sends the request and its witnesses many times in random order, and keeps the longest list.
    ///
    /// The load balancer cannot tell them apart, so once many witnesses have reached a good node, the request almost
    /// certainly has too. A stale node can only omit logs, so the longest list is the right one.
    async fn outvote_stale_node(
        &self,
        endpoint: &Endpoint,
        lane: Lane,
        witnesses: &[Witness],
        call: &Call,
    ) -> Result<Logs, RpcError> {
        // Each witness is counted alone. A balancer that takes its nodes in turn would never pass two in a row.
        let (mut good, mut bad, mut longest) = (vec![0; witnesses.len()], 0, None::<Logs>);
        loop {
            if let Some(list) = longest.take_if(|_| good.iter().all(|count| *count >= GOOD_WITNESSES)) {
                return Ok(list);
            }
            let chosen = fastrand::usize(..=witnesses.len());
            let outcome = if let Some(witness) = witnesses.get(chosen) {
                self.check_witness(endpoint, *witness).await.map(|()| good[chosen] += 1)
            } else {
                let list = self.ask::<Logs>(endpoint, lane, call, 0).await;
                list.map(|list| longest = longest.take().into_iter().chain([list]).max_by_key(|list| list.sent))
            };
            match outcome {
                Err(error) if matches!(error.cause, Cause::NotYet | Cause::RateLimited) => {
                    bad += 1;
                    let most_for_each = if good.contains(&0) { GOOD_WITNESSES } else { BAD_WITNESSES };
                    if bad >= most_for_each * witnesses.len() as u32 {
                        return Err(error);
                    }
                }
                outcome => outcome?,
            }
        }
    }
}
