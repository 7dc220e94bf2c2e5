//! Estimates when a backlog will be finished, from the recent rate of progress.

use std::{collections::VecDeque, time::Duration};

use crate::domain::ids::WallTime;

const WINDOW: Duration = Duration::from_secs(60);
const SHORTEST_SAMPLE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Default)]
pub struct Backlog {
    pub done: u64,
    pub left: u64,
}

/// Recent readings of the amount of work done, each with its time.
#[derive(Default)]
pub struct Forecast(VecDeque<(WallTime, u64)>);

impl Forecast {
    /// Records a reading and estimates the time left. `None` until progress has been seen. New work that appears
    /// meanwhile does not lower the measured rate.
    pub fn time_left(&mut self, now: WallTime, Backlog { done, left }: Backlog) -> Option<Duration> {
        let Self(readings) = self;
        if left == 0 {
            readings.clear();
            return Some(Duration::ZERO);
        }
        readings.retain(|(time, _)| *time < now);
        readings.push_back((now, done));
        while readings.len() > 2 && readings.pop_front_if(|(time, _)| now.since(*time) > WINDOW).is_some() {}
        let (since, done_then) = readings.front().filter(|(time, _)| now.since(*time) >= SHORTEST_SAMPLE)?;
        let seconds = left.saturating_mul(now.since(*since).as_secs());
        seconds.checked_div(done.saturating_sub(*done_then)).map(Duration::from_secs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_goes_by_the_recent_pace_and_says_nothing_of_a_backlog_that_stands_still() {
        let mut forecast = Forecast::default();
        let readings =
            [(0, 0, 1_000), (10, 100, 900), (20, 200, 2_000), (100, 200, 2_000), (170, 200, 2_000), (171, 2_200, 0)];
        let seconds = readings
            .map(|(time, done, left)| Some(forecast.time_left(WallTime(time), Backlog { done, left })?.as_secs()));
        assert_eq!(seconds, [None, Some(90), Some(200), None, None, Some(0)]);
    }
}
