//! The limits on request and response size that we have learnt for an endpoint.

use std::time::Duration;

use tokio::time::Instant;

/// Members count against rate limits one by one, so a larger batch saves little and is refused sooner.
pub const LARGEST_BATCH: usize = 20;
const MOST_TOPICS: usize = 1_000;
/// Learnt limits are forgotten after this time, because plans change and a transient error can look like a limit.
/// Learning one again takes only a few requests.
const LIFETIME: Duration = Duration::from_secs(600);
/// No provider caps a list of logs below this.
const SMALLEST_CAP: usize = 5;

pub struct Limits {
    since: Instant,
    pub topics: usize,
    pub batch: usize,
    pub largest_batch_answered: usize,
    /// The largest result that an `eth_call` may have, in bytes.
    pub result_bytes: usize,
    /// Whether the endpoint runs creation code in an `eth_call`.
    pub runs_creation_code: bool,
    pub lists_by_range: ListLengths,
    pub lists_by_hash: ListLengths,
}

impl Limits {
    pub fn new() -> Self {
        Self {
            since: Instant::now(),
            topics: MOST_TOPICS,
            batch: LARGEST_BATCH,
            largest_batch_answered: 1,
            result_bytes: usize::MAX,
            runs_creation_code: true,
            lists_by_range: ListLengths::default(),
            lists_by_hash: ListLengths::default(),
        }
    }

    pub fn forget_if_old(&mut self) {
        if self.since.elapsed() > LIFETIME {
            *self = Self { lists_by_range: self.lists_by_range, lists_by_hash: self.lists_by_hash, ..Self::new() };
        }
    }

    pub fn batch_refused(&mut self, size: usize, stated: Option<u64>) {
        let stated = stated.map(|limit| limit as usize).filter(|limit| *limit < size);
        self.batch = self.batch.min(stated.unwrap_or(size / 2)).max(1);
    }
}

/// Detects lists of logs that an endpoint may have truncated without saying so.
#[derive(Clone, Copy, Default)]
pub struct ListLengths {
    longest: usize,
    cut_at: Option<usize>,
}

impl ListLengths {
    pub fn saw(&mut self, length: usize) {
        self.longest = self.longest.max(length);
    }

    /// Records that a list was truncated at this length. Returns true the first time.
    pub fn was_cut(&mut self, length: usize) -> bool {
        self.cut_at.replace(length).is_none()
    }

    /// Whether the list should be checked. A truncated list is as long as any that the endpoint returns, so we check
    /// each one that equals the longest so far. Those are rare, which keeps this cheap.
    pub fn may_be_cut(&self, length: usize) -> bool {
        length >= self.longest.max(SMALLEST_CAP) || self.looks_cut(length)
    }

    /// Whether the length is round or a known cap. This catches a cap that is new, or that only one of several nodes
    /// has.
    pub fn looks_cut(&self, length: usize) -> bool {
        let is_round = length >= 50 && (length.is_multiple_of(50) || length.is_power_of_two());
        is_round || self.cut_at == Some(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_list_and_round_ones_are_doubted() {
        let mut lists = ListLengths::default();
        lists.saw(777);
        assert_eq!(
            [0, 4, 99, 100, 512, 776, 777].map(|n| lists.may_be_cut(n)),
            [false, false, false, true, true, false, true]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn state_limits_expire_and_a_silent_cap_is_remembered() {
        let mut limits = Limits { topics: 10, result_bytes: 5_000, runs_creation_code: false, ..Limits::new() };
        limits.batch_refused(LARGEST_BATCH, Some(3));
        limits.lists_by_range.was_cut(7);
        let in_force = |limits: &mut Limits| {
            limits.forget_if_old();
            (limits.topics, limits.batch, limits.result_bytes, limits.runs_creation_code)
        };

        tokio::time::advance(LIFETIME / 2).await;
        assert_eq!(in_force(&mut limits), (10, 3, 5_000, false));

        tokio::time::advance(LIFETIME).await;
        assert_eq!(in_force(&mut limits), (MOST_TOPICS, LARGEST_BATCH, usize::MAX, true));
        assert!(limits.lists_by_range.looks_cut(7));

        limits.batch_refused(LARGEST_BATCH, Some(3));
        assert_eq!(in_force(&mut limits).1, 3);
    }
}
