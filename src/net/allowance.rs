//! An allowance of so many a minute, which refuses instead of waiting.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const MINUTE: Duration = Duration::from_secs(60);

/// Takes one from an allowance of `a_minute`, or fails with the time until it has one again.
pub fn spend(spent_until: &Mutex<Instant>, a_minute: u32) -> Result<(), Duration> {
    let (mut spent_until, now) = (spent_until.lock(), Instant::now());
    let next = (*spent_until).max(now) + MINUTE / a_minute;
    if let Some(wait) = (next - now).checked_sub(MINUTE).filter(|wait| !wait.is_zero()) {
        return Err(wait);
    }
    *spent_until = next;
    Ok(())
}
