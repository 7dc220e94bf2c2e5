//! Paces requests to one server. Urgent ones go first, at a rate that is learnt from the server's 429 responses.
//!
//! At each 429 the server's allowance is used up. So the calls accepted between two of them, divided by the time
//! between them, give its rate. We continue just under that rate, and raise it slowly until the next 429.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::heartbeat;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// The tip of the chain.
    Live,
    /// Historical data that other work depends on, so it goes before `Bulk`.
    Backlog,
    Bulk,
    /// Work that nothing waits for.
    Idle,
}

const LANES: usize = 4;
/// The live lane may have this many requests in flight beyond the usual limit.
const LIVE_RESERVE: usize = 4;
/// After this many live requests in a row, one for history is sent, so that a busy tip cannot starve the backfill.
const LIVE_STREAK: usize = 4;
/// After a quiet spell, a burst may use this much of the unused time.
const BURST: Duration = Duration::from_millis(250);
/// A configured limit must hold in every second, so there the burst only makes up for a late timer.
const BURST_AT_CEILING: Duration = Duration::from_millis(10);
const UNDER_THE_LIMIT: f64 = 0.96;
/// One refusal may be a fluke, so the new rate is at least this fraction of the old one.
const SMALLEST_CUT: f64 = 0.7;
const LOWEST_FIRST_GUESS: f64 = 5.0;
const LOWEST_RATE: f64 = 0.1;
/// Idle work uses only this fraction of the rate, so that it never causes a refusal. `IDLE_GUESS` is the rate assumed
/// until one is known.
const IDLE_SHARE: f64 = 0.8;
const IDLE_GUESS: f64 = 20.0;
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const LONGEST_GUESSED_PAUSE: Duration = Duration::from_secs(60);
/// Only the first refusals in a row lower the rate. Later ones are not about our pace, and lengthen the pause instead.
const REFUSALS_THAT_LOWER_RATE: u32 = 3;
/// Firewalls count refused requests, so in a long run of refusals the pause grows to this, even if the server asks for
/// less.
const LONGEST_BACKOFF: Duration = Duration::from_secs(16);
/// The pause after a firewall has blocked us. It doubles while the block lasts.
const FIRST_BLOCKED_PAUSE: Duration = Duration::from_secs(10);
const MOST_BLOCKED_DOUBLINGS: u32 = 4;
/// Calls older than this say nothing about the server's current limit.
const MEMORY: Duration = Duration::from_secs(120);

pub struct Limiter {
    max_in_flight: usize,
    /// Fair locks keep each lane in order of arrival.
    queues: [tokio::sync::Mutex<()>; LANES],
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    ceiling: Option<f64>,
    learnt: Option<f64>,
    /// The end of the last pause.
    resumed_at: Instant,
    counting_since: Instant,
    accepted: f64,
    refusals_in_a_row: u32,
    blocks_in_a_row: u32,
    blocked_until: Instant,
    next_free: Instant,
    next_idle: Instant,
    live_streak: usize,
    in_flight: usize,
    waiting: [usize; LANES],
}

impl State {
    fn rate(&self, now: Instant) -> Option<f64> {
        let calm = now.saturating_duration_since(self.resumed_at).as_secs_f64();
        let probing = self.learnt.map(|rate| rate * (1.0 + 0.01 * calm + 0.002 * calm * calm));
        [probing, self.ceiling].into_iter().flatten().reduce(f64::min)
    }

    fn steady_rate(&self) -> Option<f64> {
        self.rate(self.resumed_at)
    }

    /// Estimates the server's rate, now that it has refused a request of `refused_calls` calls.
    fn learn_rate(&mut self, refused_calls: f64, now: Instant) {
        let (accepted, elapsed) = (self.accepted - refused_calls, (now - self.counting_since).as_secs_f64());
        let rate = match self.rate(now) {
            // The first burst also used an allowance that had built up, which we assume to be one second's worth.
            None => (accepted / (elapsed + 1.0)).max(LOWEST_FIRST_GUESS),
            Some(tried) => (accepted / elapsed.max(1.0))
                .clamp(SMALLEST_CUT * tried.min(2.0 * self.steady_rate().unwrap_or(tried)), tried),
        };
        self.learnt = Some((UNDER_THE_LIMIT * rate).max(LOWEST_RATE));
    }

    fn pause(&mut self, pause: Duration, now: Instant) {
        (self.accepted, self.counting_since) = (0.0, now);
        self.resumed_at = self.resumed_at.max(now + pause);
        self.next_free = self.resumed_at;
    }
}

impl Limiter {
    pub fn new(max_in_flight: usize) -> Self {
        let now = Instant::now();
        let state = State {
            ceiling: None,
            learnt: None,
            resumed_at: now,
            counting_since: now,
            accepted: 0.0,
            refusals_in_a_row: 0,
            blocks_in_a_row: 0,
            blocked_until: now,
            next_free: now,
            next_idle: now,
            live_streak: 0,
            in_flight: 0,
            waiting: [0; LANES],
        };
        Self { max_in_flight, queues: Default::default(), state: Mutex::new(state), changed: Notify::new() }
    }

    pub fn set_ceiling(&self, per_minute: Option<u32>) {
        // Stay 2% under the limit, so that a burst cannot exceed it in any one minute.
        self.state.lock().ceiling = per_minute.map(|limit| f64::from(limit) / 60.0 * 0.98);
    }

    /// The calls per second that are allowed. `None` if no limit is configured or learnt.
    pub fn rate(&self) -> Option<f64> {
        self.state.lock().rate(Instant::now())
    }

    /// How long nothing may be sent, because of a refusal.
    pub fn pause_left(&self) -> Duration {
        self.state.lock().resumed_at.saturating_duration_since(Instant::now())
    }

    /// Whether anything more urgent than idle work is queueing.
    pub fn is_busy(&self) -> bool {
        self.state.lock().waiting[..Lane::Idle as usize].iter().any(|count| *count > 0)
    }

    /// Waits for the turn of a request that counts as `calls`.
    pub async fn acquire(&self, lane: Lane, calls: usize) -> Permit<'_> {
        let _waiting = Waiting::join(self, lane);
        heartbeat::waiting(async {
            let _first_in_lane = self.queues[lane as usize].lock().await;
            loop {
                let changed = self.changed.notified();
                match self.try_acquire(lane, calls as f64) {
                    Ok(permit) => return permit,
                    Err(Some(free_at)) => drop(tokio::time::timeout_at(free_at, changed).await),
                    Err(None) => changed.await,
                }
            }
        })
        .await
    }

    /// Takes a permit if one is free. Otherwise returns the time to try again, if that is known.
    fn try_acquire(&self, lane: Lane, calls: f64) -> Result<Permit<'_>, Option<Instant>> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let room = match lane {
            // While a firewall blocks us, send one request at a time to see whether the block has ended.
            _ if state.blocks_in_a_row > 0 => 1,
            Lane::Live => self.max_in_flight + LIVE_RESERVE,
            _ => self.max_in_flight,
        };
        let history_waits = state.waiting[Lane::Backlog as usize] + state.waiting[Lane::Bulk as usize] > 0;
        let live_yields = history_waits && state.live_streak >= LIVE_STREAK && state.in_flight < self.max_in_flight;
        let ahead = &state.waiting[usize::from(live_yields).min(lane as usize)..lane as usize];
        if state.in_flight >= room || ahead.iter().any(|count| *count > 0) || live_yields && lane == Lane::Live {
            return Err(None);
        }
        let free_at = if lane == Lane::Idle { state.next_free.max(state.next_idle) } else { state.next_free };
        if free_at > now {
            return Err(Some(free_at));
        }
        if let Some(rate) = state.rate(now) {
            let burst = if state.ceiling == Some(rate) { BURST_AT_CEILING } else { BURST };
            let start = state.next_free.max(now.checked_sub(burst).unwrap_or(now));
            state.next_free = start + Duration::from_secs_f64(calls / rate);
        }
        if lane == Lane::Idle {
            state.next_idle =
                now + Duration::from_secs_f64(calls / (IDLE_SHARE * state.steady_rate().unwrap_or(IDLE_GUESS)));
        }
        // Until the first refusal, only the latest burst says anything about the limit.
        let memory = if state.learnt.is_some() { MEMORY } else { Duration::from_secs(2) };
        if now - state.counting_since > 2 * memory {
            state.accepted *= memory.div_duration_f64(now - state.counting_since);
            state.counting_since = now - memory;
        }
        state.live_streak = if lane == Lane::Live && history_waits { state.live_streak + 1 } else { 0 };
        state.accepted += calls;
        state.in_flight += 1;
        Ok(Permit { limiter: self, sent_at: now, calls, refused: false })
    }
}

struct Waiting<'a>(&'a Limiter, Lane);

impl<'a> Waiting<'a> {
    fn join(limiter: &'a Limiter, lane: Lane) -> Self {
        limiter.state.lock().waiting[lane as usize] += 1;
        Self(limiter, lane)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.state.lock().waiting[self.1 as usize] -= 1;
        self.0.changed.notify_waiters();
    }
}

/// Held while a request is in flight.
pub struct Permit<'a> {
    limiter: &'a Limiter,
    sent_at: Instant,
    calls: f64,
    refused: bool,
}

impl Permit<'_> {
    /// Records that the server rate-limited this request. The lanes pause, and the rate is lowered.
    pub fn refused(mut self, retry_after: Option<Duration>) {
        self.refused = true;
        let (mut state, now) = (self.limiter.state.lock(), Instant::now());
        if self.sent_at < state.resumed_at {
            // This request was sent before the current pause began, so its refusal tells us nothing new.
            return;
        }
        let doubled = |times: u32| Duration::from_secs(1 << times.min(6));
        let guessed = doubled(state.refusals_in_a_row).min(LONGEST_GUESSED_PAUSE);
        let mut pause = retry_after.map_or(guessed, |asked| asked.clamp(Duration::from_millis(200), LONGEST_PAUSE));
        match state.refusals_in_a_row.checked_sub(REFUSALS_THAT_LOWER_RATE) {
            None => state.learn_rate(self.calls, now),
            Some(beyond) => pause = pause.max(doubled(beyond).min(LONGEST_BACKOFF)),
        }
        state.refusals_in_a_row = state.refusals_in_a_row.saturating_add(1);
        state.pause(pause, now);
    }

    /// Records that the server's firewall has blocked us. We pause for longer, since more requests would prolong the
    /// block.
    pub fn blocked(mut self, retry_after: Option<Duration>) {
        self.refused = true;
        let (mut state, now) = (self.limiter.state.lock(), Instant::now());
        if self.sent_at < state.blocked_until {
            return;
        }
        if state.blocks_in_a_row == 0 && self.sent_at >= state.resumed_at {
            state.learn_rate(self.calls, now);
        }
        let own = FIRST_BLOCKED_PAUSE * (1 << state.blocks_in_a_row.min(MOST_BLOCKED_DOUBLINGS));
        state.pause(retry_after.unwrap_or_default().clamp(own, LONGEST_PAUSE), now);
        (state.blocks_in_a_row, state.blocked_until) = (state.blocks_in_a_row.saturating_add(1), state.resumed_at);
    }
}

impl Drop for Permit<'_> {
    fn drop(&mut self) {
        let mut state = self.limiter.state.lock();
        state.in_flight -= 1;
        if !self.refused && self.sent_at >= state.resumed_at {
            (state.refusals_in_a_row, state.blocks_in_a_row) = (0, 0);
        }
        drop(state);
        self.limiter.changed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use futures_util::future::{join, join_all};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn no_minute_exceeds_the_ceiling_and_live_work_overtakes_a_backlog() {
        let limiter = Limiter::new(8);
        limiter.set_ceiling(Some(100));
        let sent = RefCell::new(Vec::new());
        let send = async |lane| {
            let _permit = limiter.acquire(lane, 1).await;
            sent.borrow_mut().push((Instant::now(), lane));
        };
        let late_live = async {
            tokio::time::sleep(Duration::from_secs(30)).await;
            let before = sent.borrow().len();
            send(Lane::Live).await;
            assert_eq!(sent.borrow()[before].1, Lane::Live);
        };
        join(join_all((0..400).map(|_| send(Lane::Backlog))), late_live).await;

        let sent = sent.into_inner();
        assert!(sent.windows(101).all(|run| run[100].0 - run[0].0 >= Duration::from_secs(60)));
        assert!(sent[400].0 - sent[0].0 < Duration::from_secs(250));
    }

    #[tokio::test(start_paused = true)]
    async fn no_second_exceeds_a_ceiling_of_five() {
        let limiter = Limiter::new(8);
        limiter.set_ceiling(Some(300));
        tokio::time::sleep(Duration::from_secs(5)).await;
        let sent = join_all((0..30).map(async |_| limiter.acquire(Lane::Live, 1).await.sent_at)).await;
        assert!(sent.windows(6).all(|run| run[5] - run[0] >= Duration::from_secs(1)));
    }

    /// Runs sixteen clients for two minutes, and ends each request with `refuse`. Returns the number of requests sent.
    async fn shut_out(limiter: &Limiter, refuse: fn(Permit<'_>)) -> usize {
        let sent = Cell::new(0);
        let client = async |_| {
            loop {
                let permit = limiter.acquire(Lane::Backlog, 1).await;
                sent.set(sent.get() + 1);
                tokio::time::sleep(Duration::from_millis(300)).await;
                refuse(permit);
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(120), join_all((0..16).map(client))).await;
        sent.get()
    }

    #[tokio::test(start_paused = true)]
    async fn a_block_is_waited_out_with_single_requests() {
        let limiter = Limiter::new(8);
        assert_eq!(shut_out(&limiter, |permit| permit.blocked(None)).await, 8 + 3);
        drop(limiter.acquire(Lane::Live, 1).await);
        assert_eq!(join_all((0..8).map(|_| limiter.acquire(Lane::Live, 1))).await.len(), 8);
    }

    #[tokio::test(start_paused = true)]
    async fn an_endless_run_of_refusals_thins_out_and_leaves_a_usable_rate() {
        let limiter = Limiter::new(8);
        assert!(shut_out(&limiter, |permit| permit.refused(Some(Duration::from_secs(1)))).await < 25);
        assert!(limiter.rate() > Some(2.0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_busy_tip_does_not_starve_history() {
        let limiter = Limiter::new(8);
        limiter.set_ceiling(Some(100));
        let sent = RefCell::new(Vec::new());
        let send = async |lane| {
            let _permit = limiter.acquire(lane, 1).await;
            sent.borrow_mut().push(lane);
        };
        join_all([Lane::Live; 25].into_iter().chain([Lane::Backlog]).map(send)).await;
        assert!(sent.borrow()[..=LIVE_STREAK + 1].contains(&Lane::Backlog));
    }

    #[tokio::test(start_paused = true)]
    async fn the_rate_settles_just_under_an_unknown_limit() {
        for limit in [20.0, 100.0] {
            let limiter = Limiter::new(8);
            let started = Instant::now();
            let (tokens, refilled) = (Cell::new(limit), Cell::new(started));
            let (accepted, refused) = (Cell::new(0.0), Cell::new(0.0));
            let client = async || {
                while started.elapsed() < Duration::from_secs(60) {
                    let permit = limiter.acquire(Lane::Backlog, 1).await;
                    let idle = refilled.replace(Instant::now()).elapsed().as_secs_f64();
                    tokens.set(f64::min(limit, tokens.get() + idle * limit));
                    let allowed = tokens.get() >= 1.0;
                    tokens.set(tokens.get() - f64::from(allowed));
                    tokio::time::sleep(Duration::from_millis(40)).await;
                    if allowed {
                        accepted.set(accepted.get() + 1.0);
                    } else {
                        refused.set(refused.get() + 1.0);
                        permit.refused(Some(Duration::from_secs(1)));
                    }
                }
            };
            join_all((0..16).map(|_| client())).await;
            assert!(accepted.get() > 0.9 * 60.0 * limit, "{limit}: {accepted:?}");
            assert!(refused.get() < 0.03 * accepted.get(), "{limit}: {refused:?}");
        }
    }
}
