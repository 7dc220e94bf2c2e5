//! A span of time as a person types it: dates, times or Unix seconds.

use crate::domain::ids::Timestamp;

const DAY_SECONDS: u64 = 86_400;
/// A larger number is surely a count of milliseconds.
const MOST_SECONDS: u64 = 999_999_999_999;
const DATE_LENGTH: usize = "2026-03-31".len();

/// Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period {
    pub from: Timestamp,
    pub to: Timestamp,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "it must be a date such as 2026-03-31, a time such as 2026-03-31T12:00:00Z, or Unix seconds (not milliseconds)"
)]
pub struct NotATime;

impl Period {
    pub const ALL_TIME: Self = Self { from: Timestamp(0), to: Timestamp(MOST_SECONDS) };

    /// A date stands for its whole day in UTC, and anything else for one second.
    pub fn named_by(text: &str) -> Result<Self, NotATime> {
        let text = text.trim().to_ascii_uppercase();
        let (from, length) = if text.bytes().all(|byte| byte.is_ascii_digit()) {
            (unix_seconds(&text), 1)
        } else if text.len() == DATE_LENGTH {
            (calendar_time(&format!("{text}T00:00:00")), DAY_SECONDS)
        } else {
            (calendar_time(&text), 1)
        };
        from.map(|from| Self { from: Timestamp(from), to: Timestamp(from + length - 1) }).ok_or(NotATime)
    }
}

/// "2026" and "20260331" are refused: as seconds they would lie in 1970, which nobody means.
fn unix_seconds(digits: &str) -> Option<u64> {
    let is_date = matches!(digits.len(), 4 | 6 | 8) && digits.starts_with("20");
    digits.parse().ok().filter(|seconds| *seconds <= MOST_SECONDS && !is_date)
}

/// RFC 3339. Without a zone, the time is in UTC.
fn calendar_time(text: &str) -> Option<u64> {
    let (local, rest) = text.split_at_checked("2026-03-31T12:00:00".len()).filter(|_| text.is_ascii())?;
    let local = Timestamp::from(humantime::parse_rfc3339_weak(local).ok()?).0;
    let zone = rest.strip_prefix('.').map_or(rest, |rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
    if matches!(zone, "" | "Z") {
        return Some(local);
    }
    let (sign, offset) = zone.split_at(1);
    let offset = Timestamp::from(humantime::parse_rfc3339(&format!("1970-01-01T{offset}:00Z")).ok()?).0;
    match sign {
        // A URL's query turns a plus that is not escaped into a space.
        "+" | " " => local.checked_sub(offset),
        "-" => Some(local + offset),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(text: &str) -> Result<(u64, u64), NotATime> {
        Period::named_by(text).map(|period| (period.from.0, period.to.0))
    }

    #[test]
    fn a_date_is_a_whole_day_and_a_time_is_one_second() {
        assert_eq!(seconds("2023-11-14"), Ok((1_699_920_000, 1_700_006_399)));
        let times = ["1700000000", "2023-11-14t22:13:20.000z", "2023-11-14 22:13:20", "2023-11-14T17:13:20-05:00"];
        for text in times.into_iter().chain(["2023-11-15T03:43:20+05:30", "2023-11-15T03:43:20 05:30"]) {
            assert_eq!(seconds(text), Ok((1_700_000_000, 1_700_000_000)), "{text}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for text in
            ["", "2026", "20260331", "1700000000000", "31/03/2026", "2026-02-30", "2026-03-31T12:00:00 CET", "-5"]
        {
            assert_eq!(seconds(text), Err(NotATime), "{text}");
        }
    }
}
