//! The forms in which a server may write a time.

use std::time::UNIX_EPOCH;

/// From RFC 3339 with any offset or none, or from a count of seconds, milliseconds, microseconds or nanoseconds.
pub fn unix_seconds(text: &str) -> Option<u32> {
    let text = text.trim().to_ascii_uppercase();
    let seconds = if text.contains('-') { from_calendar(&text)? } else { from_count(&text)? };
    // A zero stands for "unknown" far more often than for 1970.
    u32::try_from(seconds).ok().filter(|seconds| *seconds >= EARLIEST)
}

/// In 2001. From here to the end of `u32`, the number of digits tells the unit.
const EARLIEST: u32 = 1_000_000_000;

fn from_count(text: &str) -> Option<i64> {
    let count: i64 = text.split('.').next()?.parse().ok()?;
    [1, 1_000, 1_000_000, 1_000_000_000].map(|unit| count / unit).into_iter().find(|n| *n <= u32::MAX.into())
}

fn from_calendar(text: &str) -> Option<i64> {
    let (local, rest) = text.split_at_checked("2026-01-31T12:00:00".len()).filter(|_| text.is_ascii())?;
    let local = humantime::parse_rfc3339_weak(local).ok()?.duration_since(UNIX_EPOCH).ok()?.as_secs();
    let zone = rest.trim_start_matches(|c: char| c == '.' || c.is_ascii_digit()).trim_start().replace(':', "");
    let ahead = match zone.split_at_checked(1) {
        _ if matches!(zone.as_str(), "" | "Z" | "UTC") => 0,
        Some((sign @ ("+" | "-"), digits)) if matches!(digits.len(), 2 | 4) => {
            let hhmm: i64 = format!("{sign}{digits:0<4}").parse().ok()?;
            hhmm / 100 * 3_600 + hhmm % 100 * 60
        }
        _ => return None,
    };
    Some(i64::try_from(local).ok()? - ahead)
}

#[cfg(test)]
mod tests {
    use super::unix_seconds;

    #[test]
    fn one_moment_reads_the_same_in_every_form() {
        for text in [
            "2023-11-14T22:13:20Z",
            "2023-11-14T22:13:20.123456789Z",
            "2023-11-14t22:13:20z",
            "2023-11-14 22:13:20",
            "2023-11-14 22:13:20.5 UTC",
            "2023-11-14T22:13:20.123456+00:00",
            "2023-11-15T03:43:20+05:30",
            "2023-11-14T18:43:20-0330",
            "2023-11-14 23:13:20+01",
            "1700000000",
            "1700000000.25",
            "1700000000123",
            "1700000000123456",
        ] {
            assert_eq!(unix_seconds(text), Some(1_700_000_000), "{text}");
        }
    }

    #[test]
    fn what_is_no_plausible_time_is_none() {
        for text in ["", "0", "-1", "soon", "1970-01-01T00:00:00Z", "9999-01-01T00:00:00Z", "2023-11-14T22:13:2é"] {
            assert_eq!(unix_seconds(text), None, "{text}");
        }
    }
}
