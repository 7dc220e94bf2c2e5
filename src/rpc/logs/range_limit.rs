//! Learns how many blocks an endpoint scans in one request. It goes by which widths succeed, since error messages often
//! don't state the limit.

use crate::rpc::Cause;

/// The number of successes before a wider range is tried: while we search for the limit, and after it is found.
const SEARCHING: u32 = 2;
const SETTLED: u32 = 300;
/// A width that has worked before is abandoned after this many refusals in a row.
const REFUSALS_TO_DOUBT: u32 = 12;

#[derive(Debug)]
pub struct RangeLimit {
    ceiling: u64,
    width: u64,
    widest_answered: u64,
    narrowest_refused: Option<u64>,
    answers: u32,
    refusals: u32,
}

impl RangeLimit {
    pub fn new(ceiling: u64) -> Self {
        let ceiling = ceiling.max(1);
        Self { ceiling, width: ceiling, widest_answered: 0, narrowest_refused: None, answers: 0, refusals: 0 }
    }

    pub fn width(&self) -> u64 {
        self.width
    }

    pub fn is_proven(&self, width: u64) -> bool {
        width <= self.widest_answered
    }

    /// Whether the limit is known to within a sixteenth.
    pub fn is_settled(&self) -> bool {
        self.is_proven(self.width)
            && (self.width == self.ceiling
                || self.narrowest_refused.is_some_and(|refused| refused <= self.width + (self.width / 16).max(1)))
    }

    /// A wider range to try once, if a trial is due. The user's plan may have changed, or we may have mistaken a
    /// transient error for a limit.
    pub fn trial(&self) -> Option<u64> {
        let (patience, wider) = match self.narrowest_refused {
            _ if self.is_settled() => (SETTLED, 2 * self.width),
            Some(refused) => (SEARCHING, self.width.midpoint(refused)),
            None => (SEARCHING, 2 * self.width),
        };
        Some(wider.min(self.ceiling)).filter(|wider| *wider > self.width && self.answers >= patience)
    }

    /// How many of `wanted` blocks to ask for now.
    pub fn take(&mut self, wanted: u64) -> u64 {
        match self.trial().filter(|trial| wanted >= *trial) {
            Some(trial) => {
                self.answers = 0;
                trial
            }
            None => wanted.min(self.width),
        }
    }

    pub fn answered(&mut self, width: u64) {
        self.widest_answered = self.widest_answered.max(width);
        if width >= self.width {
            (self.width, self.answers, self.refusals) = (width, self.answers.saturating_add(1), 0);
            self.narrowest_refused = self.narrowest_refused.filter(|refused| *refused > width);
        }
    }

    /// Records a refusal and narrows the range. Returns false, without narrowing, if this width has worked before:
    /// these particular blocks probably just have many logs.
    pub fn refused(&mut self, width: u64, cause: Cause) -> bool {
        if self.is_proven(width) {
            self.refusals += u32::from(width >= self.width);
            if !matches!(cause, Cause::RangeTooWide(_)) && self.refusals < REFUSALS_TO_DOUBT {
                return false;
            }
            self.widest_answered = 0;
        }
        let plausible = |named: &u64| (self.widest_answered.max(1)..width).contains(named);
        let named = match cause {
            Cause::RangeTooWide(named) => named.filter(plausible),
            Cause::TooManyResults { fitting, named } => fitting.filter(plausible).or(named.filter(plausible)),
            _ => None,
        };
        match (named, cause) {
            (Some(cap), Cause::RangeTooWide(_)) => (self.width, self.narrowest_refused) = (cap, Some(cap + 1)),
            _ if width > self.width => {
                self.narrowest_refused = Some(self.narrowest_refused.map_or(width, |known| known.min(width)));
            }
            _ => {
                (self.width, self.narrowest_refused) =
                    (named.unwrap_or(width / 2).max(self.widest_answered).max(1), None)
            }
        }
        (self.answers, self.refusals) = (0, 0);
        true
    }

    /// Starts the search again after even a single block was refused, since the refusals were then not about width.
    pub fn forget_if_unproven(&mut self) {
        if self.widest_answered == 0 {
            *self = Self::new(self.ceiling);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counts the requests needed to scan a thousand times `cap` blocks.
    fn requests(limit: &mut RangeLimit, cap: u64, cause: Cause) -> u64 {
        let (mut left, mut count) = (1_000 * cap, 0);
        while left > 0 {
            let width = limit.take(left);
            count += 1;
            if width <= cap {
                limit.answered(width);
                left -= width;
            } else {
                limit.refused(width, cause);
            }
        }
        count
    }

    #[test]
    fn any_cap_in_any_words_costs_a_tenth_more_at_most() {
        for cap in [1, 10, 777, 2_048, 10_000, 99_999] {
            let results = |named| Cause::TooManyResults { fitting: None, named };
            let causes =
                [Cause::RangeTooWide(Some(cap)), Cause::RangeTooWide(None), Cause::Unreachable, Cause::TimedOut];
            for cause in causes.into_iter().chain([None, Some(cap), Some(25), Some(20_000)].map(results)) {
                let count = requests(&mut RangeLimit::new(100_000), cap, cause);
                assert!(count <= 1_100, "{count} requests for {cap}, {cause:?}");
            }
        }
    }

    #[test]
    fn a_cap_is_followed_down_and_up() {
        let mut limit = RangeLimit::new(100_000);
        for cap in [50_000, 1_000, 60_000] {
            requests(&mut limit, cap, Cause::Other);
            assert!((cap * 9 / 10..=cap).contains(&limit.width()), "{cap}: {limit:?}");
        }
    }

    #[test]
    fn one_busy_range_narrows_no_other() {
        let mut limit = RangeLimit::new(100_000);
        limit.answered(100_000);
        assert!(!limit.refused(100_000, Cause::TooManyResults { fitting: Some(5), named: None }));
        assert_eq!(limit.width(), 100_000);
    }
}
