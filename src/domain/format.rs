//! Amounts, counts and times as people read them.

use std::time::{Duration, UNIX_EPOCH};

use alloy::primitives::{Address, U512};
use serde::Deserialize;

use super::{decimal::with_point, ids::Timestamp, token::is_invisible};

const SIGNIFICANT_DIGITS: usize = 6;
const MOST_SYMBOL_CHARS: usize = 20;
const MONTHS: [&str; 12] = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
/// The last second of the year 9999. A later time has no date in the usual form.
const LAST_DATE: Timestamp = Timestamp(253_402_300_799);

/// What a sentence needs to know of a token.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct TokenLabel {
    pub address: Address,
    pub symbol: Option<String>,
    pub decimals: Option<u32>,
}

/// The tokens of an order. A side is `None` if the order does not fix it.
#[derive(Clone, Debug, Default)]
pub struct Pair {
    pub sell: Option<TokenLabel>,
    pub buy: Option<TokenLabel>,
}

pub fn symbol(token: Option<&TokenLabel>) -> String {
    match token {
        None => "an unknown token".into(),
        Some(TokenLabel { symbol: None, address, .. }) => format!("token {}", short(&format!("{address:#x}"))),
        Some(TokenLabel { symbol: Some(symbol), .. }) => {
            let mut shown = String::from_iter(symbol.chars().take(MOST_SYMBOL_CHARS));
            if shown.len() < symbol.len() {
                shown.push('…');
            }
            outside_text(&shown)
        }
    }
}

/// Makes untrusted text safe to show. Unicode's isolates keep right-to-left text from rearranging the words around it.
pub fn outside_text(text: &str) -> String {
    let visible = String::from_iter(text.chars().filter(|c| !is_invisible(*c)));
    if visible.is_ascii() { visible } else { format!("\u{2068}{visible}\u{2069}") }
}

fn short(hex: &str) -> String {
    format!("{}…{}", &hex[..6], &hex[hex.len() - 6..])
}

/// For example "1,200.5 WXDAI". If the token's decimals are unknown, the amount stays in its smallest units.
pub fn amount(units: U512, token: Option<&TokenLabel>) -> String {
    with_unit(&shortened(&in_whole_tokens(units, token)), token)
}

/// Two amounts of one token. They keep all their digits if they differ and would otherwise read the same.
pub fn amounts_apart(units: [U512; 2], token: Option<&TokenLabel>) -> [String; 2] {
    let shown = units.map(|units| amount(units, token));
    if shown[0] != shown[1] {
        return shown;
    }
    units.map(|units| with_unit(&grouped(&in_whole_tokens(units, token)), token))
}

fn in_whole_tokens(units: U512, token: Option<&TokenLabel>) -> String {
    with_point(&units.to_string(), token.and_then(|token| token.decimals).unwrap_or(0).into())
}

fn with_unit(number: &str, token: Option<&TokenLabel>) -> String {
    let has_decimals = token.is_some_and(|token| token.decimals.is_some());
    format!("{number} {}{}", if has_decimals { "" } else { "units of " }, symbol(token))
}

/// Cuts a decimal number to six significant digits, but keeps its whole part and two digits after the point.
pub fn shortened(number: &str) -> String {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let kept = match whole {
        "0" => fraction.len() - fraction.trim_start_matches('0').len() + SIGNIFICANT_DIGITS,
        _ => SIGNIFICANT_DIGITS.saturating_sub(whole.len()).max(2),
    };
    grouped(without_trailing_zeros(&format!("{whole}.{}", &fraction[..kept.min(fraction.len())])))
}

/// `number` must have a point.
fn without_trailing_zeros(number: &str) -> &str {
    number.trim_end_matches('0').trim_end_matches('.')
}

/// Puts commas between the thousands.
fn grouped(number: &str) -> String {
    let mut text = number.to_owned();
    let whole_digits = number.find('.').unwrap_or(number.len());
    for place in (1..whole_digits).rev().skip(2).step_by(3) {
        text.insert(place, ',');
    }
    text
}

pub fn count(number: u64) -> String {
    grouped(&number.to_string())
}

pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// A positive fraction as a percentage, with three significant digits, or two below 10%.
pub fn percent(fraction: f64) -> String {
    let value = 100.0 * fraction;
    let digits = if fraction < 0.1 { 2.0 } else { 3.0 };
    let places = (digits - 1.0 - value.log10().floor()).clamp(0.0, 20.0) as usize;
    let text = format!("{value:.places$}");
    format!("{}%", grouped(if places == 0 { &text } else { without_trailing_zeros(&text) }))
}

/// Formats the share of something that is not complete. It is never rounded up to 100%.
pub fn incomplete_share(fraction: f64) -> String {
    match fraction {
        0.999_95.. => "over 99.99%".into(),
        0.999.. => format!("{}%", without_trailing_zeros(&format!("{:.2}", 100.0 * fraction))),
        _ => percent(fraction),
    }
}

/// For example "3 Feb 2026, 14:05:09 UTC".
pub fn time(time: Timestamp) -> String {
    let iso = iso_time(time);
    let month = iso[5..7].parse::<usize>().map_or("", |month| MONTHS[month - 1]);
    format!("{} {month} {}, {} UTC", iso[8..10].trim_start_matches('0'), &iso[..4], &iso[11..19])
}

/// For example "2026-02-03T14:05:09Z".
pub fn iso_time(time: Timestamp) -> String {
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time.min(LAST_DATE).0)).to_string()
}

/// In the largest unit of which there are at least two, rounded down.
pub fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let units = [("year", 31_536_000), ("day", 86_400), ("hour", 3_600), ("minute", 60)];
    let (unit, size) = units.into_iter().find(|(_, size)| seconds >= 2 * size).unwrap_or(("second", 1));
    counted(seconds / size, unit)
}

/// In the largest unit that divides it, so 5,400 seconds are "90 minutes".
pub fn exact_duration(seconds: u64) -> String {
    let units = [("day", 86_400), ("hour", 3_600), ("minute", 60)];
    let (unit, size) = units.into_iter().find(|(_, size)| seconds.is_multiple_of(*size)).unwrap_or(("second", 1));
    counted(seconds / size, unit)
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn token(symbol: &str, decimals: u32) -> TokenLabel {
        TokenLabel { address: Address::repeat_byte(0xab), symbol: Some(symbol.into()), decimals: Some(decimals) }
    }

    #[test]
    fn an_amount_is_in_whole_tokens_if_the_decimals_are_known() {
        let usdc = token("USDC", 6);
        let shown = [0_u64, 1, 1_200_500_000, 123_456_789_129_999].map(|units| amount(U512::from(units), Some(&usdc)));
        assert_eq!(shown, ["0 USDC", "0.000001 USDC", "1,200.5 USDC", "123,456,789.12 USDC"]);
        let silent = TokenLabel { address: usdc.address, ..TokenLabel::default() };
        assert_eq!(amount(U512::from(100_000), Some(&silent)), "100,000 units of token 0xabab…ababab");
    }

    #[test]
    fn amounts_that_differ_never_read_the_same() {
        let shown = amounts_apart([200_000_000, 200_000_001].map(U512::from), Some(&token("USDC", 6)));
        assert_eq!(shown, ["200 USDC", "200.000001 USDC"]);
    }

    #[test]
    fn a_strangers_text_is_short_and_cannot_rearrange_the_sentence() {
        assert_eq!(symbol(Some(&token("שקל", 0))), "\u{2068}שקל\u{2069}");
        assert_eq!(symbol(Some(&token(&"A".repeat(21), 0))), format!("\u{2068}{}…\u{2069}", "A".repeat(20)));
        assert_eq!(outside_text("a\u{1b}[2J\n\u{202e}b"), "a[2Jb");
    }

    #[test]
    fn an_incomplete_share_is_neither_all_nor_nothing() {
        let shown = [1e-7, 0.012_34, 0.4, 0.998_9, 0.999_6, 0.999_96, 1.0].map(incomplete_share);
        assert_eq!(shown, ["0.00001%", "1.2%", "40%", "99.9%", "99.96%", "over 99.99%", "over 99.99%"]);
        assert_eq!([percent(1.0), percent(25.0)], ["100%", "2,500%"]);
    }

    #[test]
    fn times_are_in_utc() {
        assert_eq!(time(Timestamp(1_770_127_509)), "3 Feb 2026, 14:05:09 UTC");
        assert_eq!(time(Timestamp(u64::MAX)), "31 Dec 9999, 23:59:59 UTC");
        assert_eq!([1, 119, 120].map(Duration::from_secs).map(duration), ["1 second", "119 seconds", "2 minutes"]);
    }
}
