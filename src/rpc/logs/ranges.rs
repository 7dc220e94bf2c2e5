//! Fetches every log of a range, however the provider makes us split the request. The logs are handed over in portions,
//! so that memory does not grow with the range.

use std::{collections::VecDeque, sync::atomic::Ordering::Relaxed, time::Duration};

use alloy::primitives::B256;

use super::weight::weight;
use super::{single_blocks::ListKind, witness::Witnessed};
use crate::{
    domain::chain::{
        blocks::{Block, BlockRange},
        events::Log,
    },
    net::{Lane, heartbeat},
    rpc::{
        Cause, Endpoint, Estimate, Filter, Kind, Reporter, Rpc, RpcError,
        transport::{
            limits::LARGEST_BATCH,
            send::{ATTEMPTS, pause},
            wire::Logs,
        },
    },
};

/// A node works through a batch one range at a time. After a response that took this long or had this weight, we put
/// fewer ranges into a batch.
const SLOW_ANSWER: Duration = Duration::from_secs(5);
const HEAVY_ANSWER: usize = 5_000;
/// A fetch hands over its logs once their [`weight`] reaches this.
const PORTION_WEIGHT: usize = 5_000;
/// A query that needs more requests than this is better split by the caller, so that each part is committed separately.
const MOST_PIECES: u64 = 32;
/// The places in a batch that are kept for its witnesses (see [`super::witness`]).
const WITNESSES: usize = 2;

#[derive(Clone, Copy)]
pub struct Scan {
    pub lane: Lane,
    /// A recent block of our chain, at or after the end of the queries. The node must show that it has this block.
    pub anchor: Block,
    /// Prefer another endpoint than the usual one, which probably answered the first time.
    pub second_opinion: bool,
}

pub struct Query<'a> {
    pub filter: &'a Filter,
    pub range: BlockRange,
}

/// All the logs of consecutive blocks of one query, in order, or the error that ends that query.
pub struct Portion {
    /// The query's index.
    pub query: usize,
    pub range: BlockRange,
    pub logs: Result<Vec<Log>, RpcError>,
}

/// A part of one query that is still to be fetched.
#[derive(Clone, Copy)]
struct Piece<'a> {
    query: usize,
    range: BlockRange,
    subjects: &'a [B256],
    failures: u32,
    /// The most pieces that may go in one request with this one, including it. It shrinks when a batch fails.
    most_in_request: usize,
}

/// A fetch in progress. It splits its queries into pieces, and hands over their logs as portions.
pub struct Fetch<'a> {
    rpc: &'a Rpc,
    scan: Scan,
    queries: &'a [Query<'a>],
    /// The pieces still to be fetched, in block order.
    pieces: VecDeque<Piece<'a>>,
    /// For each query, the logs that have come and have not been handed over.
    results: Vec<Result<Vec<Log>, RpcError>>,
    /// For each query, the blocks that have not been handed over.
    remaining: Vec<Option<BlockRange>>,
    /// Lists that may have been truncated and are being fetched again in smaller ranges, each with its endpoint and
    /// length. If the smaller ranges hold more logs, the endpoint does truncate.
    doubted: Vec<(&'a Endpoint, Piece<'a>, usize)>,
    /// False once any list of logs has come in a different request from its witness.
    witnessed_together: bool,
    drops_wide_queries: bool,
    /// For a step at the tip, the stored block that it continues from. The first request takes it.
    step_from: Option<Block>,
    reporter: Reporter,
}

impl Rpc {
    fn history_source(&self) -> &Endpoint {
        &self.endpoints[self.history_source.load(Relaxed)]
    }

    /// The widths of the ranges that the next request for history should hold.
    pub fn next_widths(&self) -> Vec<u64> {
        let endpoint = self.history_source();
        let count = ranges_at_once(endpoint);
        let limit = &endpoint.state().range_limit;
        limit.trial().into_iter().chain(std::iter::repeat(limit.width())).take(count).collect()
    }

    /// The most owners that one request for historical logs can filter by.
    pub fn subjects_per_request(&self) -> usize {
        self.history_source().state().limits.topics.max(1)
    }

    /// The endpoint's limit on a range, and the cost of scanning `blocks` with it. `None` until the limit is known.
    pub fn estimate(&self, blocks: u64) -> Option<(u64, Estimate)> {
        let endpoint = self.history_source();
        let (rate, limit) = (endpoint.rate(), &endpoint.state().range_limit);
        limit.is_settled().then(|| (limit.width(), Estimate::of_blocks(blocks, limit.width(), rate)))
    }

    /// All the logs of `range` at once. Where they may be many, use [`Self::fetch_logs`].
    pub async fn logs(&self, scan: Scan, filter: &Filter, range: BlockRange) -> Result<Vec<Log>, RpcError> {
        let queries = [Query { filter, range }];
        let (mut fetch, mut logs) = (self.fetch_logs(scan, &queries), Vec::new());
        while let Some(portion) = fetch.next().await {
            logs.extend(portion.logs?);
        }
        Ok(logs)
    }

    /// The queries must be in the order of their blocks. Nothing is sent until a portion is asked for.
    pub fn fetch_logs<'a>(&'a self, scan: Scan, queries: &'a [Query<'a>]) -> Fetch<'a> {
        let whole = |(query, Query { filter, range }): (usize, &'a Query)| Piece {
            query,
            range: *range,
            subjects: &filter.subjects,
            failures: 0,
            most_in_request: usize::MAX,
        };
        Fetch {
            rpc: self,
            scan,
            queries,
            pieces: queries.iter().enumerate().map(whole).collect(),
            results: vec![Ok(Vec::new()); queries.len()],
            remaining: queries.iter().map(|query| Some(query.range)).collect(),
            doubted: Vec::new(),
            witnessed_together: true,
            drops_wide_queries: false,
            step_from: None,
            reporter: self.failures.reporter(Kind::Request),
        }
    }
}

fn ranges_at_once(endpoint: &Endpoint) -> usize {
    match endpoint.witnessed_batch_size() {
        Some(size) => endpoint.state().ranges_at_once.min(size - WITNESSES),
        None => LARGEST_BATCH,
    }
}

impl<'a> Fetch<'a> {
    /// Makes the fetch abandon a query that proves to be far wider than the endpoint's limit. The query then ends
    /// without its last portions, and the caller asks again with the new `next_widths`.
    pub fn dropping_wide_queries(self) -> Self {
        Self { drops_wide_queries: true, ..self }
    }

    /// Makes the anchor's shared multicall the witness of the first request, and has it ask for the hash of `tip`.
    pub fn into_step_from(self, tip: Block) -> Self {
        Self { step_from: Some(tip), ..self }
    }

    /// Whether each list so far came in one request with its witness.
    pub fn was_witnessed_together(&self) -> bool {
        self.witnessed_together
    }

    /// The next portion of any query. Each query's portions come in the order of their blocks.
    pub async fn next(&mut self) -> Option<Portion> {
        self.fill().await;
        (0..self.queries.len()).find_map(|query| self.take_portion(query))
    }

    /// The next portion of every query that has one. Empty once the fetch is over.
    pub async fn next_of_each(&mut self) -> Vec<Portion> {
        self.fill().await;
        (0..self.queries.len()).filter_map(|query| self.take_portion(query)).collect()
    }

    /// Sends requests until everything is fetched, or until enough logs are held and some can be handed over.
    async fn fill(&mut self) {
        while let Some(next) = self.pieces.front().copied() {
            if self.is_full() && (0..self.queries.len()).any(|query| self.finished_blocks(query).is_some()) {
                break;
            }
            self.request(next).await;
        }
        for (endpoint, piece, length) in &self.doubted {
            let (filter, found) = (self.filter(piece), self.results[piece.query].iter().flatten());
            let found = in_order(
                found.filter(|log| piece.range.contains(log.block_number) && filter.matches(log)).cloned().collect(),
            );
            if found.len() > *length {
                self.rpc.note_cut(endpoint, ListKind::ByRange, *length);
            }
        }
        self.doubted.retain(|(_, doubted, _)| {
            self.pieces.iter().any(|piece| piece.query == doubted.query && piece.range.first <= doubted.range.last)
        });
    }

    fn is_full(&self) -> bool {
        self.results.iter().flatten().map(|logs| weight(logs)).sum::<usize>() >= PORTION_WEIGHT
    }

    /// The blocks of the query that are ready to be handed over: those before its first unfetched piece.
    fn finished_blocks(&self, query: usize) -> Option<BlockRange> {
        let remaining = self.remaining[query]?;
        match self.pieces.iter().filter(|piece| piece.query == query).map(|piece| piece.range.first).min() {
            None => Some(remaining),
            Some(pending) => (pending > remaining.first).then(|| BlockRange { last: pending.minus(1), ..remaining }),
        }
    }

    fn take_portion(&mut self, query: usize) -> Option<Portion> {
        let range = self.finished_blocks(query)?;
        self.remaining[query] = BlockRange::new(range.last.plus(1), self.queries[query].range.last);
        let logs = match &mut self.results[query] {
            Ok(logs) => Ok(in_order(logs.extract_if(.., |log| log.block_number <= range.last).collect())),
            Err(error) => Err(error.clone()),
        };
        Some(Portion { query, range, logs })
    }

    fn filter(&self, piece: &Piece) -> Filter {
        self.queries[piece.query].filter.with_subjects(piece.subjects)
    }

    /// Sends one request, for `next` and for the pieces that can share a batch with it.
    async fn request(&mut self, next: Piece<'a>) {
        let Self { rpc, scan, .. } = *self;
        // A second read can only add logs, so for recent blocks it needs no proof that the node has history.
        let is_recent = scan.anchor.number.since(next.range.first) <= 4 * rpc.config.finality_depth();
        let history =
            BlockRange::new(next.range.first, scan.anchor.number).filter(|_| !(scan.second_opinion && is_recent));
        let (endpoint, old_log) = match rpc.pick(scan.second_opinion, history).await {
            Ok(picked) => picked,
            Err(error) => return self.give_up(next.query, error),
        };
        let is_proven = || {
            let limit = &endpoint.state().range_limit;
            limit.is_proven(next.range.count().min(limit.width()))
        };
        let mut width_trial = None;
        if scan.lane != Lane::Live && !is_proven() {
            width_trial = Some(heartbeat::waiting(endpoint.width_trial.lock()).await).filter(|_| !is_proven());
        }

        if self.drops_wide_queries
            && is_proven()
            && next.range.count() > MOST_PIECES * endpoint.state().range_limit.width()
        {
            rpc.history_source.store(endpoint.number - 1, Relaxed);
            (self.remaining[next.query], self.results[next.query]) = (None, Ok(Vec::new()));
            return self.pieces.retain(|piece| piece.query != next.query);
        }

        let group = self.take_group(endpoint);
        let request = |piece: &Piece| (self.filter(piece).in_range(piece.range), piece.range.last);
        let (requests, mut again) = (Vec::from_iter(group.iter().map(request)), Vec::new());
        let mut witnessed = None;
        if let Some(tip) = self.step_from.take().filter(|_| old_log.is_none()) {
            witnessed = rpc.witnessed_step(endpoint, tip, scan.anchor, &requests).await;
        }
        let witnessed = match witnessed {
            Some(witnessed) => Ok(witnessed),
            None => rpc.witnessed(endpoint, scan, old_log, requests, next.failures).await,
        };
        match witnessed {
            Ok(witnessed) => {
                self.note_answer(endpoint, &group, &witnessed);
                for (piece, list) in group.into_iter().zip(witnessed.lists) {
                    again.extend(match list {
                        None => vec![piece],
                        Some(Ok(list)) => self.accept(endpoint, piece, list).await,
                        Some(Err(error)) => self.refused(endpoint, piece, error, true).await,
                    });
                }
            }
            Err(error) => again = self.failed_together(endpoint, group, error).await,
        }
        drop(width_trial);

        let failures = again.iter().map(|piece| piece.failures).max().filter(|failures| *failures > next.failures);
        again.into_iter().rev().for_each(|piece| self.pieces.push_front(piece));
        self.pieces.retain(|piece| self.results[piece.query].is_ok());
        if let Some(failures) = failures {
            pause(failures).await;
        }
    }

    /// Takes the pieces for one request, cut to the endpoint's limits. A range wider than any that the endpoint has
    /// answered is sent alone.
    fn take_group(&mut self, endpoint: &Endpoint) -> Vec<Piece<'a>> {
        // Once the fetch holds enough logs, request only the first piece, which is holding up the hand-over.
        let (mut group, mut room) = (Vec::<Piece>::new(), if self.is_full() { 1 } else { ranges_at_once(endpoint) });
        let state = &mut *endpoint.state();
        while let Some(piece) = self.pieces.pop_front() {
            let wanted = piece.range.count();
            let width =
                if group.is_empty() { state.range_limit.take(wanted) } else { wanted.min(state.range_limit.width()) };
            room = room.min(if state.range_limit.is_proven(width) { piece.most_in_request } else { 1 });
            let is_older = group.first().is_some_and(|first| piece.range.first < first.range.first);
            if group.len() >= room || is_older {
                self.pieces.push_front(piece);
                break;
            }
            let (range, later) = piece.range.split(width);
            let (subjects, others) = piece.subjects.split_at(piece.subjects.len().min(state.limits.topics));
            later.into_iter().for_each(|range| self.pieces.push_front(Piece { range, ..piece }));
            if !others.is_empty() {
                self.pieces.push_front(Piece { range, subjects: others, ..piece });
            }
            group.push(Piece { range, subjects, ..piece });
        }
        group
    }

    fn note_answer(&mut self, endpoint: &Endpoint, group: &[Piece], witnessed: &Witnessed) {
        self.witnessed_together &= witnessed.took.is_some();
        let (state, mut count) = (&mut *endpoint.state(), 0);
        for (piece, list) in group.iter().zip(&witnessed.lists) {
            let Some(Ok(list)) = list else { continue };
            state.range_limit.answered(piece.range.count());
            state.limits.lists_by_range.saw(list.sent);
            count += weight(&list.logs);
            if self.scan.lane != Lane::Live && !self.scan.second_opinion {
                self.rpc.history_source.store(endpoint.number - 1, Relaxed);
            }
        }
        let took = witnessed.took.unwrap_or_default();
        if took > SLOW_ANSWER || count > HEAVY_ANSWER {
            state.ranges_at_once = state.ranges_at_once.min(group.len().div_ceil(2));
        } else if took < SLOW_ANSWER / 2 && count < HEAVY_ANSWER / 2 {
            state.ranges_at_once = state.ranges_at_once.max(2 * group.len()).min(LARGEST_BATCH);
        }
    }

    /// Keeps the list of logs. If it may be truncated, returns smaller pieces to fetch instead.
    async fn accept(&mut self, endpoint: &'a Endpoint, piece: Piece<'a>, mut list: Logs) -> Vec<Piece<'a>> {
        list.logs.retain(|log| piece.range.contains(log.block_number));
        let logs = if list.logs.is_empty() || !endpoint.lists(ListKind::ByRange, |lists| lists.may_be_cut(list.sent)) {
            Ok(list.logs)
        } else if piece.range.count() == 1 {
            self.rpc.complete(endpoint, ListKind::ByRange, &self.filter(&piece), list).await
        } else {
            self.doubted.push((endpoint, piece, list.sent));
            return shorter_lists(piece.range, &list.logs).map(|range| Piece { range, ..piece }).collect();
        };
        self.keep(endpoint, piece, logs)
    }

    fn keep(&mut self, endpoint: &Endpoint, piece: Piece<'a>, logs: Result<Vec<Log>, RpcError>) -> Vec<Piece<'a>> {
        match logs.and_then(|logs| endpoint.readable(self.queries[piece.query].filter, logs)) {
            Ok(mut logs) => {
                self.results[piece.query].iter_mut().for_each(|found| found.append(&mut logs));
                Vec::new()
            }
            Err(error) => self.retry(endpoint, vec![piece], error),
        }
    }

    /// Handles the failure of a whole request or of its witness. Returns the pieces to send again.
    async fn failed_together(
        &mut self,
        endpoint: &'a Endpoint,
        group: Vec<Piece<'a>>,
        error: RpcError,
    ) -> Vec<Piece<'a>> {
        self.reporter.failed(&error);
        let was_batched = endpoint.witnessed_batch_size().is_some();
        match error.cause {
            // The endpoint's batch limit has just been lowered, so the next batch will be smaller.
            Cause::BatchTooLarge(_) if group.iter().all(|piece| piece.failures < 2 * ATTEMPTS) => {
                return group.into_iter().map(|piece| Piece { failures: piece.failures + 1, ..piece }).collect();
            }
            Cause::RateLimited | Cause::NotYet | Cause::Unreadable => return self.retry(endpoint, group, error),
            cause if cause.is_lasting() => return self.retry(endpoint, group, error),
            cause if cause.is_vague() && self.rpc.check_health(endpoint).await.is_err() => {
                return self.retry(endpoint, group, error);
            }
            _ if was_batched && endpoint.witnessed_batch_size().is_none() => return group,
            // Without a batch, only the witness can have failed.
            _ if !was_batched => return self.retry(endpoint, group, error),
            _ => {}
        }
        if let [piece] = group[..] {
            return self.refused(endpoint, piece, error, false).await;
        }
        if matches!(error.cause, Cause::TimedOut | Cause::TooManyResults { .. }) {
            endpoint.state().ranges_at_once = group.len() / 2;
        }
        let most_in_request = group.len().div_ceil(4);
        group.into_iter().map(|piece| Piece { most_in_request, ..piece }).collect()
    }

    /// Handles an error about one piece, and returns the pieces to send instead. `witnessed` says whether the node is
    /// known to have the piece's blocks.
    async fn refused(
        &mut self,
        endpoint: &'a Endpoint,
        piece: Piece<'a>,
        error: RpcError,
        witnessed: bool,
    ) -> Vec<Piece<'a>> {
        self.reporter.failed(&error);
        let (width, is_old) =
            (piece.range.count(), self.scan.anchor.number.since(piece.range.last) > self.rpc.config.lagging_blocks());
        let cause = match error.cause {
            // Some providers answer "invalid block range" to a range that is too wide.
            Cause::NotYet if witnessed && is_old && piece.failures > 0 => Cause::Other,
            Cause::BatchTooLarge(_) | Cause::Execution => Cause::Other,
            cause => cause,
        };
        let fitting = match cause {
            Cause::TooManyTopics if piece.subjects.len() > 1 => {
                endpoint.state().limits.topics = piece.subjects.len() / 2;
                return vec![piece];
            }
            Cause::Unreachable if witnessed && self.rpc.check_health(endpoint).await.is_err() => {
                return self.retry(endpoint, vec![piece], error);
            }
            Cause::TooManyResults { fitting, .. } => fitting,
            Cause::RangeTooWide(_) | Cause::TimedOut | Cause::Unreachable | Cause::Other => None,
            _ => return self.retry(endpoint, vec![piece], error),
        };
        if width > 1 {
            if endpoint.state().range_limit.refused(width, cause) {
                return vec![piece];
            }
            let (first, rest) = piece.range.split(fitting.filter(|fitting| *fitting < width).unwrap_or(width / 2));
            return [first].into_iter().chain(rest).map(|range| Piece { range, ..piece }).collect();
        }

        // Even a single block was refused. It must not be skipped, so get its logs from receipts or another endpoint.
        let filter = self.filter(&piece);
        let logs = self.rpc.logs_of_busy_block(endpoint, &filter, piece.range.first, None, error).await;
        let again = self.keep(endpoint, piece, logs.clone());
        if let Err(error) = logs {
            endpoint.rest(&error, true);
            if self.results[piece.query].is_err() {
                endpoint.state().range_limit.forget_if_unproven();
            }
        }
        again
    }

    /// Returns the pieces to be sent again unchanged, perhaps to another endpoint. Ends a query that has failed too
    /// often.
    fn retry(&mut self, endpoint: &Endpoint, mut group: Vec<Piece<'a>>, error: RpcError) -> Vec<Piece<'a>> {
        self.reporter.failed(&error);
        let others = self.rpc.endpoints.len() as u32 - 1;
        if error.cause != Cause::RateLimited || others > 0 {
            endpoint.failed(&error);
        }
        let attempts = match self.scan.lane {
            _ if error.cause.is_lasting() => 1,
            // Give up early: the head may have been reorged, and the follower's next step starts from the new one.
            Lane::Live => 2,
            _ => ATTEMPTS,
        };
        for piece in group.iter_mut().filter(|_| error.cause != Cause::RateLimited) {
            piece.failures += 1;
            if piece.failures >= attempts + others {
                self.give_up(piece.query, error.clone());
            }
        }
        group
    }

    /// Ends a query with an error. Unless the error is specific to that query's blocks, the other queries end too.
    fn give_up(&mut self, query: usize, error: RpcError) {
        if !matches!(error.cause, Cause::Pruned(_) | Cause::Unreadable | Cause::CutShort) {
            self.pieces.iter().for_each(|piece| self.results[piece.query] = Err(error.clone()));
        }
        self.results[query] = Err(error);
        self.pieces.retain(|piece| self.results[piece.query].is_ok());
    }
}

/// Splits `range` so that each part holds fewer of `logs` than the whole, or is a single block. If `logs` was complete,
/// the shorter lists will not be suspected of truncation.
fn shorter_lists(range: BlockRange, logs: &[Log]) -> impl Iterator<Item = BlockRange> + use<> {
    let mut blocks: Vec<_> = logs.iter().map(|log| log.block_number).collect();
    blocks.sort();
    let middle = blocks.get(blocks.len() / 2).copied().unwrap_or(range.first);
    let mut starts = vec![range.first];
    starts.extend((blocks.first() < Some(&middle) || blocks.last() == Some(&middle)).then_some(middle));
    starts.extend((blocks.first() == Some(&middle)).then_some(middle.plus(1)));
    starts.push(range.last.plus(1));
    starts.dedup();
    Vec::from_iter(starts.windows(2).filter_map(|pair| BlockRange::new(pair[0], pair[1].minus(1)))).into_iter()
}

pub fn in_order(mut logs: Vec<Log>) -> Vec<Log> {
    logs.sort();
    logs.dedup();
    logs
}
