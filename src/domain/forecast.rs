//! When a backlog should be gone, going by how it has shrunk of late.

use std::{collections::VecDeque, time::Duration};

use super::ids::WallTime;

const WINDOW: Duration = Duration::from_secs(60);
const SHORTEST_SAMPLE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Forecast {
    /// How much had been done by each time.
    done: VecDeque<(WallTime, u64)>,
    left: u64,
}

impl Forecast {
    /// `None` until it has been seen to move. Work that turns up on the way does not count against the pace.
    pub fn time_left(&mut self, now: WallTime, left: u64) -> Option<Duration> {
        let shrunk = std::mem::replace(&mut self.left, left).saturating_sub(left);
        if left == 0 {
            self.done.clear();
            return Some(Duration::ZERO);
        }
        let done = self.done.back().map_or(0, |(_, done)| done + shrunk);
        self.done.pop_back_if(|(time, _)| *time >= now);
        self.done.push_back((now, done));
        while self.done.len() > 2 && self.done.pop_front_if(|(time, _)| now.since(*time) > WINDOW).is_some() {}
        let (since, done_then) = self.done.front().filter(|(time, _)| now.since(*time) >= SHORTEST_SAMPLE)?;
        left.saturating_mul(now.since(*since).as_secs()).checked_div(done - done_then).map(Duration::from_secs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_goes_by_the_recent_pace_and_says_nothing_of_a_backlog_that_stands_still() {
        let mut forecast = Forecast::default();
        let readings = [(0, 1_000), (10, 900), (20, 2_000), (30, 1_800), (100, 1_800), (170, 1_800), (171, 0)];
        let seconds = readings.map(|(time, left)| Some(forecast.time_left(WallTime(time), left)?.as_secs()));
        assert_eq!(seconds, [None, Some(90), Some(400), Some(180), None, None, Some(0)]);
    }
}
