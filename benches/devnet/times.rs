//! The median and the maximum of a list of measured times.

use std::time::Duration;

#[derive(derive_more::Display)]
#[display("{median:>10.1?} as a median, {slowest:.1?} at most")]
pub struct Times {
    pub median: Duration,
    pub slowest: Duration,
}

impl Times {
    pub fn of(times: impl IntoIterator<Item = Duration>) -> Self {
        let mut times = Vec::from_iter(times);
        times.sort();
        Self { median: times[times.len() / 2], slowest: times[times.len() - 1] }
    }
}
