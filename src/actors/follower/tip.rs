//! Follows the head of the chain.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    false_tip::FalseTip,
    following::{COMMIT_WEIGHT, Following, rest},
    pace::Pace,
};
use crate::{
    actors::{
        retry::{RetryReason, backoff},
        streams::Batch,
    },
    clock,
    domain::{
        chain::{
            blocks::{Block, BlockRange},
            events::Log,
        },
        facts::{Head, Recheck},
        ids::Epoch,
    },
    net::{Lane, heartbeat},
    rpc::{Cause, Filter, Header, Query, RpcError, Scan, weight},
    store::chain::block_at_or_below,
};

/// At the tip we fetch every trade. A gap that exceeds both of these limits is left to the scans of history, which
/// filter trades by owner.
const CATCH_UP_BLOCKS: u64 = 256;
const CATCH_UP_STEPS: u32 = 4;
/// When a chain is followed in steps, we use only heads announced this long ago, since a newer one may not have reached
/// the HTTP endpoint yet.
const PROPAGATION_TIME: Duration = Duration::from_millis(250);
/// A jump of at least `GAP_BLOCKS` blocks counts as downtime if it spans `GAP_TIME` more than a step.
const GAP_BLOCKS: u64 = 3;
const GAP_TIME: Duration = Duration::from_secs(10);

/// What happened last in the tip's loop, which explains why the stored head may be far behind.
#[derive(Clone, Copy, PartialEq)]
enum Since {
    Start,
    Head,
    Reorg,
}

enum TipLogs {
    Fetched {
        logs: Vec<Log>,
        /// False if the logs may be incomplete.
        sure: bool,
    },
    /// They are too many to hold at once.
    TooMany,
}

impl Following {
    /// Follows the head. It returns only when the chain's epoch has been raised by someone else.
    pub(super) async fn follow_tip(&self) -> RetryReason {
        let waits = || backoff(Duration::from_millis(100), Duration::from_secs(3));
        let (mut pace, mut since, mut retries) = (Pace::new(), Since::Start, waits());
        let (mut false_tip, reporter) = (FalseTip::default(), self.context.rpc().reporter());
        loop {
            let (work, asked_at) = (self.health.work(), Instant::now());
            // Compare endpoints at the start too, since one can be stale from the beginning.
            let compare = pace.suspects_freeze(self) || since == Since::Start || reporter.is_failing();
            match heartbeat::isolated(self.step(compare, &mut since, &mut false_tip)).await {
                Ok(new_blocks) => {
                    work.done();
                    reporter.clear();
                    retries = waits();
                    pace.wait(self, asked_at, new_blocks).await;
                }
                Err(RetryReason::Stale) => return RetryReason::Stale,
                Err(reason) => {
                    reporter.set(self.note_failure(reason).as_ref());
                    rest(retries.next().unwrap_or_default()).await;
                }
            }
        }
    }

    /// Polls for the head and advances to it. Returns the number of new blocks, or 0 just after a start or a reorg.
    async fn step(
        &self,
        compare_endpoints: bool,
        since: &mut Since,
        false_tip: &mut FalseTip,
    ) -> Result<u64, RetryReason> {
        if !compare_endpoints
            && *since == Since::Head
            && let Some(new_blocks) = self.step_by_socket().await?
        {
            return Ok(new_blocks);
        }
        let header = self.context.rpc().latest(compare_endpoints).await?;
        let (head, stored) = (header.block(), self.context.view().head);
        let mut logs = None;
        if let Some(tip) = stored {
            let tip_is_false = false_tip.is_shown_by(head, tip);
            let is_plain_step = *since == Since::Head
                && !self.context.config.step().is_zero()
                && (2..=self.longest_catch_up()).contains(&head.number.since(tip.number));
            if is_plain_step {
                // The request for the logs can also show that the head descends from our tip, so it goes first.
                self.context.rpc().find_hash_source(tip, head).await;
                logs = Some(self.tip_logs(&header, BlockRange { first: tip.number.plus(1), last: head.number }).await);
            }
            if tip_is_false || self.orphan.get().is_some() || self.contradicts(&header, tip).await? {
                logs = None;
                if !self.unwind(tip, head, tip_is_false).await? {
                    return Ok(0);
                }
                *since = if *since == Since::Start { Since::Start } else { Since::Reorg };
            } else if tip.number.since(head.number) > self.context.config.lagging_blocks() {
                let said = format!("it is behind: its head is block {}, and we have block {}", head.number, tip.number);
                return Err(self.context.rpc().blame_head(Cause::NotYet, &said).into());
            }
        }

        self.observe(head);
        let view = self.context.view();
        let new_blocks = view.head.map_or(u64::MAX, |tip| head.number.since(tip.number));
        // A commit whose reply was lost can move the tip while we fetch.
        let logs = logs.filter(|_| view.head == stored);
        // At a start, commit the head even if it is the stored one. That tells `/ready` that it is current.
        if new_blocks > 0 || *since == Since::Start && view.head == Some(head) {
            let long_ago = view
                .head
                .is_some_and(|tip| head.timestamp.since(tip.timestamp) >= GAP_TIME + self.context.config.step());
            let unwatched = *since == Since::Start || *since == Since::Head && long_ago;
            let after_gap = new_blocks > self.longest_catch_up() || new_blocks >= GAP_BLOCKS && unwatched;
            self.advance(view.epoch, &header, new_blocks, after_gap, logs.transpose()?).await?;
        }
        let watched = std::mem::replace(since, Since::Head) == Since::Head;
        Ok(if watched { new_blocks } else { 0 })
    }

    /// Advances to a head that the socket announced, and gives the number of new blocks. `None` if the head must be
    /// polled for after all.
    async fn step_by_socket(&self) -> Result<Option<u64>, RetryReason> {
        let (view, step) = (self.context.view(), self.context.config.step());
        let Some(tip) = view.head.filter(|_| self.orphan.get().is_none()) else { return Ok(None) };
        let Some(header) = self.announcements.descendant_of(tip, step.min(PROPAGATION_TIME)) else { return Ok(None) };
        let (head, new_blocks) = (header.block(), header.block().number.since(tip.number));
        // Leave a long gap to the polling path, which decides whether it was downtime.
        if new_blocks > self.longest_catch_up()
            || new_blocks >= GAP_BLOCKS && head.timestamp.since(tip.timestamp) >= GAP_TIME + step
        {
            return Ok(None);
        }
        match self.advance(view.epoch, &header, new_blocks, false, None).await {
            Ok(()) => {
                self.observe(head);
                Ok(Some(new_blocks))
            }
            Err(RetryReason::Rpc(_)) => Ok(None),
            Err(reason) => Err(reason),
        }
    }

    /// Uses a head to check our clock and to measure the time between blocks.
    fn observe(&self, head: Block) {
        clock::check_against(head);
        if let Some(interval) = self.interval_meter.borrow_mut().observe(head) {
            self.context.config.measured_interval.set(interval);
        }
    }

    fn longest_catch_up(&self) -> u64 {
        let config = &self.context.config;
        config.blocks_in(config.step() * CATCH_UP_STEPS).max(CATCH_UP_BLOCKS)
    }

    /// Whether `header` is on another branch than our `tip`. A lower head on our branch is a node that lags.
    async fn contradicts(&self, header: &Header, tip: Block) -> Result<bool, RetryReason> {
        let head = header.block();
        let stored = match head.number < tip.number {
            true => block_at_or_below(&self.context.db, self.context.config.id, head.number).await?,
            false => Some(tip),
        };
        Ok(match stored {
            None => false,
            Some(stored) if stored.number == head.number => stored.hash != head.hash,
            Some(stored) if stored.number.plus(1) == head.number && header.parent_hash == Some(stored.hash) => false,
            Some(stored) => !self.context.rpc().is_ancestor(stored, head).await?,
        })
    }

    /// Commits the head with the logs of the new blocks. `fetched` has those logs if they were fetched already.
    async fn advance(
        &self,
        epoch: Epoch,
        header: &Header,
        new_blocks: u64,
        after_gap: bool,
        fetched: Option<TipLogs>,
    ) -> Result<(), RetryReason> {
        let (head, config) = (header.block(), &self.context.config);
        let last = |blocks: u64| BlockRange { first: head.number.plus(1).minus(blocks.max(1)), last: head.number };
        let jumps = new_blocks > self.longest_catch_up();
        let range = last(if jumps { 1 } else { new_blocks });
        if jumps && self.context.rpc().proven_block(head.number).await? != head {
            return Err(head_changed());
        }
        // A head and its logs are committed together. If the logs are too many, they are left to the scans of history.
        let fetched = match fetched {
            Some(fetched) => fetched,
            None => self.tip_logs(header, range).await?,
        };
        let (mut logs, sure, sources) = match fetched {
            TipLogs::Fetched { logs, sure } if weight(&logs) <= COMMIT_WEIGHT => (logs, sure, self.all_sources()),
            _ => (Vec::new(), true, Vec::new()),
        };
        if logs.iter().any(|log| log.block_number == head.number && log.block_hash != head.hash) {
            return Err(head_changed());
        }
        self.context.rpc().note_head(head.number);
        logs.iter_mut().filter(|log| log.block_hash == head.hash).for_each(|log| log.timestamp = Some(head.timestamp));

        let batch = Batch { logs, lane: Lane::Live, has_all_trades: true };
        let (mut facts, failure) = self.read(batch, &sources, range).await?;
        failure.into_iter().for_each(|reason| self.health.failed(reason));
        facts.heads.push(Head { block: head, after_gap });
        let not_final = if jumps { last(new_blocks.min(config.finality_depth())) } else { range };
        facts.rechecks.push(Recheck::Unverified(not_final));
        if jumps {
            facts.rechecks.push(Recheck::Doubtful(last(config.lagging_blocks())));
            // Store a hash below the head. Without one, even the smallest reorg would find no common ancestor.
            facts.blocks.push(self.context.rpc().proven_block(not_final.first).await?);
        } else if !sure {
            facts.rechecks.push(Recheck::Doubtful(range));
        }
        self.context.write(epoch, Lane::Live, facts).await.map(drop)
    }

    /// Fetches the logs of `range`, which ends at `header`.
    async fn tip_logs(&self, header: &Header, range: BlockRange) -> Result<TipLogs, RetryReason> {
        let (rpc, filter, head) = (self.context.rpc(), self.context.reader.everything(), header.block());
        if range.count() == 1 {
            let logs = rpc.logs_of_blocks(Lane::Live, &filter, &[head], head.number).await?;
            let sure = !logs.is_empty() || !bloom_promises(header, &filter);
            return Ok(TipLogs::Fetched { logs, sure });
        }
        // Use the head as the witness. Otherwise a block of a newer branch could be stored, and would hide the fork
        // below it.
        let queries = [Query { filter: &filter, range }];
        let mut fetch = rpc.fetch_logs(Scan { lane: Lane::Live, anchor: head, second_opinion: false }, &queries);
        if let Some(tip) = self.context.view().head.filter(|_| !self.context.config.step().is_zero()) {
            fetch = fetch.into_step_from(tip);
        }
        Ok(match fetch.next().await.filter(|portion| portion.range == range) {
            Some(portion) => TipLogs::Fetched { logs: portion.logs?, sure: fetch.was_witnessed_together() },
            None => TipLogs::TooMany,
        })
    }
}

fn head_changed() -> RetryReason {
    RpcError::not_yet("the head changed while its logs were fetched").into()
}

/// Whether the bloom says that the block may have our logs. We never skip a block because of its bloom, but we do read
/// it again if the bloom suggests logs and none came.
fn bloom_promises(header: &Header, filter: &Filter) -> bool {
    filter.addresses.iter().any(|address| header.bloom_has(address.as_slice()))
        && filter.events.iter().any(|event| header.bloom_has(event.as_slice()))
}
