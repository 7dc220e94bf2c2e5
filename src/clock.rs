//! The process's clock. `domain` and `store` do not read it: they are told the time.
//!
//! The machine's wall clock can jump by any amount in either direction. So it is read once, at the start, and from then
//! on the time is counted by the monotonic clock. The count is corrected only when the wall clock and a chain's newest
//! block agree that it is wrong, as they do after a suspend, or when the wall clock was wrong at the start.
//!
//! Until that correction the time can be wrong. Whatever cannot be undone, such as deleting a row or trusting an answer
//! for good, must therefore also go by the chain's time: see [`WallTime::at_most`].

use std::{
    sync::LazyLock,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use parking_lot::Mutex;

use crate::domain::{chain::blocks::Block, ids::WallTime};

/// The newest block of a live chain is this close to the true time.
const AGREEMENT: Duration = Duration::from_secs(60);
/// A smaller difference between the two clocks is not corrected.
const SMALLEST_STEP: Duration = Duration::from_secs(2);

struct Clock {
    started: Instant,
    /// The best known time of that start.
    started_at: SystemTime,
}

static CLOCK: LazyLock<Mutex<Clock>> =
    LazyLock::new(|| Mutex::new(Clock { started: Instant::now(), started_at: SystemTime::now() }));

impl Clock {
    fn now(&self) -> SystemTime {
        self.started_at + self.started.elapsed()
    }

    /// Adopts the `wall` clock's time if the `block`'s time supports it. Returns the size of the correction.
    fn check(&mut self, wall: SystemTime, block: SystemTime) -> Option<Duration> {
        let (ours, wall_error) = (self.now(), distance(wall, block));
        let step = distance(ours, wall);
        if step < SMALLEST_STEP || wall_error > AGREEMENT || wall_error >= distance(ours, block) {
            return None;
        }
        self.started_at = wall - self.started.elapsed();
        Some(step)
    }
}

fn distance(a: SystemTime, b: SystemTime) -> Duration {
    a.duration_since(b).unwrap_or_else(|earlier| earlier.duration())
}

pub fn now() -> WallTime {
    system_time().into()
}

pub fn system_time() -> SystemTime {
    CLOCK.lock().now()
}

/// When the process first read the time. It is corrected along with the clock.
pub fn started_at() -> SystemTime {
    CLOCK.lock().started_at
}

/// If our time and the wall clock differ, lets a chain's newest block decide between them.
pub fn check_against(head: Block) {
    let step = CLOCK.lock().check(SystemTime::now(), UNIX_EPOCH + Duration::from_secs(head.timestamp.0));
    if let Some(step) = step {
        tracing::info!(seconds = step.as_secs(), "following a change of the machine's clock, which a chain confirms");
    }
}

/// The age of a chain's newest block. A process that only serves sees blocks nowhere else, so it checks the clock here.
pub fn age_of(head: Block) -> Duration {
    check_against(head);
    now().since(head.timestamp.roughly_by_the_wall())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRUE_TIME: i64 = 1_800_000_000;
    const ERRORS: [i64; 6] = [-TRUE_TIME, -8 * 3_600, -300, 300, 8 * 3_600, 100 * 365 * 86_400];

    /// Takes each clock's error in seconds, and returns ours after the check.
    fn error_after_check(ours: i64, wall: i64, block: i64) -> i64 {
        let time = |error: i64| UNIX_EPOCH + Duration::from_secs((TRUE_TIME + error).unsigned_abs());
        let mut clock = Clock { started: Instant::now(), started_at: time(ours) };
        clock.check(time(wall), time(block));
        WallTime::from(clock.now() + Duration::from_millis(100)).0.cast_signed() - TRUE_TIME
    }

    #[test]
    fn neither_the_wall_clock_nor_a_block_moves_the_time_alone() {
        for error in ERRORS {
            assert_eq!([error_after_check(0, error, -12), error_after_check(0, 0, error)], [0, 0], "{error}");
        }
    }

    #[test]
    fn together_they_correct_it() {
        for error in ERRORS {
            assert_eq!(error_after_check(error, 0, -12), 0, "{error}");
        }
    }
}
