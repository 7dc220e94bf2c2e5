//! The backup poster. `domain::posting` has its rules.
//!
//! A turn chooses the orders that are due, asks the orderbook which of them it lacks, gets those from the contracts at
//! the node's newest block, and posts them. Each attempt is recorded before it is sent, and only the chain's leader can
//! write that record.

use std::{collections::HashMap, future::ready, time::Duration};

use futures_util::{StreamExt, stream};
use strum::VariantArray;
use tokio::time::{Instant, timeout};

use super::{
    asking::ask_by_uid,
    turn::{BlockHandler, Next, SWEEP_SPACING, Turn},
};
use crate::{
    actors::{context::ChainContext, retry::RetryReason},
    clock,
    domain::{
        chain::{
            blocks::Block,
            contracts::{COMPOSABLE_COW, Params, SETTLEMENT},
        },
        ids::{OrderUid, Timestamp},
        order::Domain,
        posting::{
            Unposted,
            eligibility::{PostingMode, Scope},
            offer::{Offer, filled_call, offer_call},
            plan::{Plan, Planner},
            reaction::Outcome,
            timing::{self, has_time_left, is_behind},
        },
    },
    metrics::METRICS,
    net::Lane,
    orderbook::PostPermit,
    rpc::ContractCall,
    store::{
        DbError,
        postings::{self, NewAttempt},
        work,
    },
};

/// A turn posts for about this long under a rate limit. Its one `by_uids` request is then a small share of the limit.
const SECONDS_PER_TURN: usize = 10;
/// One `by_uids` request must hold a turn's orders and those that the turn before posted.
const MOST_PER_TURN: usize = 55;
/// Fewer than a chain may have in flight, so that slow posts leave room for its other live requests.
const POSTS_IN_FLIGHT: usize = 6;
/// An order is posted only if the answers of the orderbook and the contracts about it are at most this old.
const OLDEST_CHECK: Duration = Duration::from_secs(30);
const HEAD_WAIT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct BackupPoster {
    planner: Planner,
    /// The next `by_uids` request asks about these too, so that they show as posted without delay.
    just_posted: Vec<OrderUid>,
    gauge: Option<WaitingGauge>,
}

impl BlockHandler for BackupPoster {
    const NAME: &'static str = "BackupPoster";
    const IDLE_SPACING: Duration = SWEEP_SPACING;

    async fn turn(&mut self, turn: &Turn) -> Result<Next, RetryReason> {
        let (db, config, now) = (&turn.context.posting_db, &turn.context.config, now_at(turn.head));
        self.gauge.get_or_insert_with(|| start_metrics(&config.name));
        if config.posting.mode == PostingMode::Off {
            return Ok(Next::Rest(None));
        }
        // A trade or a shed that is not indexed yet could rule an order out.
        let is_indexed = turn.view.coverage.is_enough_to_diagnose(turn.head.number);
        if !is_indexed || is_behind(turn.head, config.step(), now) {
            return Ok(Next::Wait);
        }
        let Some(turned_on_at) = postings::turned_on_at(db, turn.chain, config.posting.mode).await? else {
            return Ok(Next::Wait);
        };

        let scope = Scope { settings: &config.posting, handlers: &config.handlers, turned_on_at };
        let orders = postings::unposted(db, turn.chain, scope, now).await?;
        let recent = postings::recent_attempts(db, turn.chain, now).await?;
        let room = turn.context.orderbook.requests_per_turn().saturating_mul(SECONDS_PER_TURN).min(MOST_PER_TURN);
        let plan = self.planner.plan(&orders, scope, recent, room, now);
        self.gauge.iter().for_each(|gauge| gauge.set(plan.left_waiting));
        self.carry_out(turn, plan).await
    }
}

impl BackupPoster {
    async fn carry_out(&mut self, turn: &Turn, plan: Plan<'_>) -> Result<Next, RetryReason> {
        let (checked_at, has_orders) = (Instant::now(), !plan.to_post.is_empty());
        let lacking = self.lacking(turn, plan.to_post).await?;
        if lacking.is_empty() && plan.to_watch.is_empty() {
            return Ok(Next::again_if(has_orders));
        }

        // Under a long step our own head is old, and an order may have opened or been removed since.
        let latest = turn.context.rpc().latest(false).await?.block();
        let block = if latest.number >= turn.head.number { latest } else { turn.head };
        let now = now_at(block);
        if is_behind(block, Duration::ZERO, now) || is_behind(turn.head, turn.context.config.step(), now) {
            return Ok(Next::Wait);
        }
        let asked = [lacking.as_slice(), &plan.to_watch].concat();
        let mut offers = offers_at(turn, block, &asked).await?;
        for order in asked {
            match offers.contains_key(&order.order_uid) {
                true => self.planner.note_offered(order, now),
                false => self.planner.note_missed(order, block.timestamp, now),
            }
        }

        let offered = lacking.into_iter().filter_map(|order| Some((order, offers.remove(&order.order_uid)?)));
        self.post_all(Batch { turn, block, checked_at }, offered.collect()).await?;
        Ok(Next::Again)
    }

    /// Those of the orders that the orderbook says it does not have.
    async fn lacking<'a>(&mut self, turn: &Turn, orders: Vec<&'a Unposted>) -> Result<Vec<&'a Unposted>, RetryReason> {
        let mut uids = std::mem::take(&mut self.just_posted);
        uids.extend(orders.iter().map(|order| order.order_uid));
        if uids.is_empty() {
            return Ok(orders);
        }
        let absent = ask_by_uid(turn, Lane::Live, &uids).await?;
        let (lacking, others): (Vec<_>, Vec<_>) =
            orders.into_iter().partition(|order| absent.contains(&order.order_uid));
        others.iter().for_each(|order| self.planner.note_missed(order, turn.head.timestamp, now_at(turn.head)));
        Ok(lacking)
    }

    /// Posts begin one after another, in the given order, and then wait for their answers together.
    async fn post_all(&mut self, batch: Batch<'_>, offers: Vec<(&Unposted, Offer)>) -> Result<(), RetryReason> {
        let mut stopped = Ok(());
        let in_time = stream::iter(offers).filter(|(_, offer)| ready(batch.has_time_left(offer)));
        // A failure ends the stream instead of the turn, so that the answers to posts in flight are still recorded.
        let begun = in_time.then(|(order, offer)| batch.begin(order, offer)).scan(&mut stopped, |stopped, begun| {
            ready(begun.unwrap_or_else(|reason| {
                **stopped = Err(reason);
                None
            }))
        });
        let results: Vec<_> = begun.map(|begun| batch.send(begun)).buffer_unordered(POSTS_IN_FLIGHT).collect().await;
        for result in results {
            if let (uid, Outcome::Posted | Outcome::Duplicate) = result? {
                self.just_posted.push(uid);
            }
        }
        stopped
    }
}

fn now_at(newest: Block) -> Timestamp {
    timing::now(clock::now(), newest)
}

/// Those of the orders that the contracts offer at `block`.
async fn offers_at(turn: &Turn, block: Block, orders: &[&Unposted]) -> Result<HashMap<OrderUid, Offer>, RetryReason> {
    let ids = Vec::from_iter(orders.iter().map(|order| order.event_id.clone()));
    let generators = work::pollable(&turn.context.posting_db, turn.chain, &ids).await?;
    let (mut uids, mut calls) = (Vec::new(), Vec::new());
    for order in orders {
        let Some(generator) = generators.iter().find(|generator| generator.event_id == order.event_id) else {
            continue;
        };
        let params =
            Params { handler: generator.handler, salt: generator.salt, staticInput: generator.static_input.clone() };
        uids.push(order.order_uid);
        calls.push(ContractCall::new(COMPOSABLE_COW, &offer_call(generator.owner, params, generator.proof.clone())));
        calls.push(ContractCall::new(SETTLEMENT, &filled_call(order.order_uid)));
    }
    let (results, domain) =
        (turn.context.rpc().call_untrusted(Lane::Live, block, &calls, false).await?, Domain::of(turn.chain));
    let offers = uids.into_iter().zip(results.chunks(2)).filter_map(|(uid, pair)| match pair {
        [Ok(offered), Ok(filled)] => Some((uid, Offer::of(uid, domain, offered, filled)?)),
        _ => None,
    });
    Ok(offers.collect())
}

/// The checks that all the posts of one turn rely on.
#[derive(Clone, Copy)]
struct Batch<'a> {
    turn: &'a Turn,
    /// The block at which the contracts offered the orders.
    block: Block,
    checked_at: Instant,
}

/// An attempt that is on record and has not been sent.
struct Begun<'a> {
    offer: Offer,
    attempt: u32,
    /// `None` in a dry run, which sends nothing.
    permit: Option<PostPermit<'a>>,
}

impl<'a> Batch<'a> {
    fn has_time_left(self, offer: &Offer) -> bool {
        has_time_left(offer.uid.valid_to(), now_at(self.newest_block()))
    }

    fn newest_block(self) -> Block {
        let head = self.turn.context.view().head;
        head.filter(|head| head.timestamp > self.block.timestamp).unwrap_or(self.block)
    }

    /// `None` if the turn must end, because its checks have grown old or an operator has stopped the chain.
    async fn begin(self, order: &Unposted, offer: Offer) -> Result<Option<Begun<'a>>, RetryReason> {
        let Turn { context, view, chain, .. } = self.turn;
        let (permit, outcome) = match context.config.posting.mode {
            PostingMode::Backup => (Some(context.orderbook.permit_to_post().await), Outcome::Unanswered),
            PostingMode::DryRun | PostingMode::Off => (None, Outcome::DryRun),
        };
        if self.checked_at.elapsed() > OLDEST_CHECK || !self.has_time_left(&offer) {
            return Ok(None);
        }
        let new =
            NewAttempt { order, timestamp: now_at(self.newest_block()), block_number: self.block.number, outcome };
        let attempt = postings::begin(&context.posting_db, *chain, view.epoch, new).await?.ok_or(RetryReason::Stale)?;
        Ok(Some(Begun { offer, attempt, permit }))
    }

    async fn send(self, Begun { offer, attempt, permit }: Begun<'a>) -> Result<(OrderUid, Outcome), DbError> {
        let Turn { context, chain, .. } = self.turn;
        let answer = match permit {
            Some(permit) => Some(context.orderbook.post(permit, &offer).await),
            None => None,
        };
        let outcome = answer.as_ref().map_or(Outcome::DryRun, |answer| Outcome::of(answer, attempt));
        let (name, label): (_, &str) = (&context.config.name, outcome.into());
        METRICS.postings.add(&[("chain", name), ("outcome", label)], 1);
        let error_type = answer.as_ref().and_then(|answer| answer.error_type.as_deref());
        tracing::info!(chain = name, uid = %offer.uid, attempt, outcome = label, error_type, "attempt to post an order");
        if let Some(answer) = &answer {
            postings::finish(&context.posting_db, *chain, (offer.uid, attempt), outcome, answer).await?;
        }
        Ok((offer.uid, outcome))
    }
}

/// Records the chain's mode if it has changed. A leader does this before anything else, even on a paused chain.
pub async fn record_posting_mode(context: &ChainContext) -> Result<(), DbError> {
    let (chain, mode) = (context.config.id, context.config.posting.mode);
    if postings::mode(&context.posting_db, chain).await? == mode {
        return Ok(());
    }
    // The node's head keeps a clock of ours that is behind from making old generators seem new.
    let latest = timeout(HEAD_WAIT, context.rpc().latest(false)).await.ok().and_then(Result::ok);
    let after_the_head = latest.map(|header| header.block().timestamp.next()).unwrap_or_default();
    let now = Timestamp::from(clock::system_time()).max(after_the_head);
    tracing::info!(chain = context.config.name, ?mode, since = %now, "the backup poster's mode has changed");
    postings::change_mode(&context.posting_db, chain, mode, now).await
}

/// Every series starts at zero, so that Prometheus sees the first attempt as an increase.
fn start_metrics(chain: &str) -> WaitingGauge {
    for outcome in Outcome::VARIANTS {
        METRICS.postings.add(&[("chain", chain), ("outcome", outcome.into())], 0);
    }
    let gauge = WaitingGauge { chain: chain.into() };
    gauge.set(0);
    gauge
}

/// Falls to zero when the poster stops, because a process that no longer leads the chain has nothing waiting.
struct WaitingGauge {
    chain: String,
}

impl WaitingGauge {
    fn set(&self, orders: usize) {
        METRICS.postings_waiting.set(&[("chain", &self.chain)], orders as i64);
    }
}

impl Drop for WaitingGauge {
    fn drop(&mut self) {
        self.set(0);
    }
}
