//! Decides when to poll for the head: rarely while no block can be due, and often once one is.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::following::Following;

const SHORTEST_POLL: Duration = Duration::from_millis(100);
const LONGEST_POLL: Duration = Duration::from_secs(1);
/// The quick polls after a socket announces a head. The socket's node can be a moment ahead of the one that we poll.
const POLLS_AFTER_A_WAKE: u32 = 3;

/// How often all endpoints' heads are compared, since one can fall behind while it still gives new blocks.
const COMPARE_EVERY: Duration = Duration::from_secs(300);

pub struct Pace {
    advanced_at: Instant,
    woken_at: Option<Instant>,
    polls_owed: u32,
    compared_at: Instant,
}

impl Pace {
    pub fn new() -> Self {
        Self { advanced_at: Instant::now(), woken_at: None, polls_owed: 0, compared_at: Instant::now() }
    }

    /// Whether to compare all endpoints' heads now. That happens soon when no block arrives, and otherwise
    /// occasionally.
    pub fn suspects_freeze(&mut self, following: &Following) -> bool {
        let patience =
            (following.block_interval.get() * 3).max(Duration::from_secs(3)) + following.context.config.step();
        let suspect =
            self.advanced_at.max(self.compared_at).elapsed() > patience || self.compared_at.elapsed() > COMPARE_EVERY;
        if suspect {
            self.compared_at = Instant::now();
        }
        suspect
    }

    /// Waits until the next poll is due. `asked_at` is when the poll that found `new_blocks` was sent.
    pub async fn wait(&mut self, following: &Following, asked_at: Instant, new_blocks: u64) {
        if new_blocks > 0 {
            let sample =
                (asked_at - self.advanced_at).div_f64(new_blocks as f64).min(following.context.config.block_interval());
            let before = following.block_interval.get();
            following.block_interval.set(before.mul_f64(0.7) + sample.mul_f64(0.3));
            (self.advanced_at, self.polls_owed) = (asked_at, 0);
        }
        if !following.context.config.step().is_zero() {
            return tokio::time::sleep_until(asked_at + following.context.config.step()).await;
        }
        let interval = following.block_interval.get();
        // Under a low rate limit, polls use at most half of it.
        let affordable =
            following.context.rpc().rate().map_or(Duration::ZERO, |rate| Duration::from_secs_f64(2.0 / rate));
        let poll = (interval / 4).max(affordable).clamp(SHORTEST_POLL, LONGEST_POLL);
        let socket_works = self.woken_at.is_some_and(|at| at.elapsed() < 3 * interval.max(LONGEST_POLL));
        let wait = if self.polls_owed > 0 {
            self.polls_owed -= 1;
            SHORTEST_POLL
        } else if socket_works {
            interval.mul_f64(1.5).max(LONGEST_POLL)
        } else if new_blocks > 0 && interval > 2 * LONGEST_POLL {
            // Asking slightly earlier each time keeps the polls close behind the blocks. About one in four comes too soon.
            interval.saturating_sub(poll / 16).max(poll).saturating_sub(asked_at.elapsed())
        } else if new_blocks > 0 {
            interval.mul_f64(0.7).max(poll).saturating_sub(asked_at.elapsed())
        } else {
            poll
        };
        if timeout(wait, following.announcements.next()).await.is_ok() {
            (self.woken_at, self.polls_owed) = (Some(Instant::now()), POLLS_AFTER_A_WAKE);
        }
    }
}
