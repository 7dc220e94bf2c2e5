//! Evidence that whoever answered for a range of blocks had them. A node that lacks blocks just finds no logs there.
//!
//! Behind a balancer each request may reach another node, so the evidence goes in the same request: the header of a block
//! that we know and that ends the ranges or follows them, and an old log. Many ranges share one such witness.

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

/// Requests that look for a stale or foreign node behind a URL that takes no batches.
const HEAD_SAMPLES: usize = 16;
const CHAIN_SAMPLES: usize = 2;
/// With such a node about, a range is missed once in two to the power of this.
const GOOD_WITNESSES: u32 = 16;
const BAD_WITNESSES: u32 = 100;
/// Once the lists of requests that go side by side weigh this much, the later ones are dropped.
const MOST_WEIGHT_APART: usize = 20_000;
const STALE_NODE_MEMORY: Duration = Duration::from_secs(60);

/// What is known of the nodes behind one URL.
#[derive(Default)]
pub struct Backends {
    sampled: bool,
    /// The lowest head that one of them has, and when it was last seen.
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
        let said = match self {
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
        Err(endpoint.error(GET_LOGS, Cause::NotYet, &said))
    }
}

pub struct Witnessed {
    /// `None` for a list that was dropped to save memory, and is to be asked for again.
    pub lists: Vec<Option<Result<Logs, RpcError>>>,
    /// How long the node worked on them, if they went in one request.
    pub took: Option<Duration>,
}

impl Rpc {
    /// Sends requests for logs, each with the last block that it is about. Fails if a witness does.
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
                lists: self.apart(endpoint, scan, &witnesses, &requests, failures).await?,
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

    /// Without batches a witness speaks only of the URL, so the nodes behind that are sampled too.
    async fn apart(
        &self,
        endpoint: &Endpoint,
        scan: Scan,
        witnesses: &[Witness],
        requests: &[(Call, BlockNumber)],
        failures: u32,
    ) -> Result<Vec<Option<Result<Logs, RpcError>>>, RpcError> {
        // The tip cannot wait for that. Its blocks are read again instead.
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
            (index == 0 || before < MOST_WEIGHT_APART).then_some(list)
        }))
        .await;
        let checked = |last: &BlockNumber| stale_at.is_some_and(|head| head < *last);
        if lists.iter().zip(requests).any(|(list, (_, last))| matches!(list, Some(Ok(_))) && !checked(last)) {
            // A node that is known to lack only later blocks may fail the witness and still have had these.
            let attempts = if stale_at.is_some() { GOOD_WITNESSES } else { 1 };
            let mut verdict = Ok(());
            for _ in 0..attempts {
                verdict = self.check_witnesses(endpoint, witnesses).await;
                if verdict.is_ok() {
                    break;
                }
            }
            verdict.inspect_err(|_| endpoint.state().backends.sampled = false)?;
        }
        Ok(lists)
    }

    async fn check_witnesses(&self, endpoint: &Endpoint, witnesses: &[Witness]) -> Result<(), RpcError> {
        for witness in witnesses {
            let mut answer = self.ask(endpoint, Lane::Live, &witness.call(), 0).await;
            // A null is an answer, and asking again would hide the node that gave it.
            for failures in 1..ATTEMPTS {
                if answer.as_ref().is_err_and(|error| error.cause.is_vague() || error.cause == Cause::RateLimited) {
                    answer = self.ask(endpoint, Lane::Live, &witness.call(), failures).await;
                }
            }
            witness.judge(endpoint, answer).await?;
        }
        Ok(())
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

    /// Sends the request and its witnesses in a random order, again and again. The balancer cannot tell them apart, so
    /// by the time that many witnesses have reached a good node, the request has too. A stale node only leaves logs out.
    async fn outvote_stale_node(
        &self,
        endpoint: &Endpoint,
        lane: Lane,
        witnesses: &[Witness],
        call: &Call,
    ) -> Result<Logs, RpcError> {
        let (mut good, mut bad, mut longest) = (0, 0, None::<Logs>);
        loop {
            if let Some(list) = longest.take_if(|_| good >= GOOD_WITNESSES) {
                return Ok(list);
            }
            let outcome = if fastrand::bool() {
                self.check_witnesses(endpoint, witnesses).await.map(|()| good += 1)
            } else {
                let list = self.ask::<Logs>(endpoint, lane, call, 0).await;
                list.map(|list| longest = longest.take().into_iter().chain([list]).max_by_key(|list| list.sent))
            };
            match outcome {
                Err(error) if matches!(error.cause, Cause::NotYet | Cause::RateLimited) => {
                    bad += 1;
                    if bad >= if good == 0 { GOOD_WITNESSES } else { BAD_WITNESSES } {
                        return Err(error);
                    }
                }
                outcome => outcome?,
            }
        }
    }
}
