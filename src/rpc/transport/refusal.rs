//! Classifies a provider's error. Error codes differ between providers, so we mostly go by the message.

use crate::rpc::Cause;

const BATCH: &[&str] = &["batch"];
const QUOTA: &[&str] = &["monthly capacity", "reached the free tier", "quota", "daily request count"];
const RATE: &[&str] =
    &["rate limit", "too many requests", "per second", "request rate", "rate exceeded", "request limit"];
const TOPICS: &[&str] = &["max addresses", "max topics", "too many topics", "too many addresses"];
const RESULTS: &[&str] = &[
    "response size",
    "more than",
    "too many logs",
    "max results",
    "too big",
    "response too large",
    "logs matched",
    "returndata",
];
const NOT_YET: &[&str] = &[
    "beyond current head",
    "invalid block range",
    "header not found",
    "unknown block",
    "not currently canonical",
    "block not found",
    "header for hash not found",
];
const PRUNED: &[&str] =
    &["missing trie node", "historical state", "no state available", "world state unavailable", "pruned"];
const RANGE: &[&str] = &["range", "at most", "too many blocks"];
const TIME: &[&str] = &["timeout", "timed out", "time out", "aborted", "deadline", "cancel"];
const GAS: &[&str] = &["out of gas", "outofgas", "vm execution error", "evm error", "gas required exceeds"];

/// `text` is the error's message and its data, or the whole body where that is not JSON-RPC.
pub fn classify(http_status: u16, code: Option<i64>, text: &str) -> Cause {
    let text = text.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    // A limit on blocks is often worded like a quota or a rate limit.
    let of_blocks = http_status != 429 && says(&["range", " blocks"]);
    // Check for a revert first, because a contract can put any of the phrases below into its revert reason.
    if code == Some(3) || text.starts_with("execution reverted") {
        Cause::Execution
    } else if !of_blocks && (http_status == 402 || says(QUOTA)) {
        Cause::Quota
    } else if !of_blocks && (http_status == 429 || code == Some(429) || says(RATE)) {
        Cause::RateLimited
    } else if !of_blocks && says(BATCH) {
        Cause::BatchTooLarge(last_number(&text))
    } else if says(TOPICS) {
        Cause::TooManyTopics
    } else if says(NOT_YET) {
        Cause::NotYet
    } else if code == Some(4444) || says(PRUNED) {
        Cause::Pruned(None)
    } else if says(TIME) {
        Cause::TimedOut
    } else if says(RESULTS) {
        Cause::TooManyResults { fitting: suggested_span(&text), named: last_number(&text) }
    } else if says(RANGE) {
        Cause::RangeTooWide(suggested_span(&text).or_else(|| last_number(&text)))
    } else if says(GAS) {
        Cause::Execution
    } else if http_status == 413 {
        Cause::TooManyResults { fitting: None, named: None }
    } else {
        Cause::Other
    }
}

/// The length of a range that ends the message as `[0xA, 0xB]` or `range A-B`.
fn suggested_span(text: &str) -> Option<u64> {
    let (first, last) = match text.rsplit_once('[') {
        Some((_, list)) => list.split_once(']')?.0.split_once(',')?,
        None => text.rsplit_once("the range ")?.1.split_whitespace().next()?.split_once('-')?,
    };
    let number = |text: &str| match text.trim().strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => text.trim().parse().ok(),
    };
    number(last)?.checked_sub(number(first)?)?.checked_add(1)
}

fn last_number(text: &str) -> Option<u64> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != ',');
    words.rev().find_map(|word| word.replace(',', "").parse().ok()).filter(|number| *number > 0)
}

#[cfg(test)]
mod tests {
    use super::{Cause::*, *};

    #[test]
    fn providers_words_are_sorted_by_reaction() {
        let hint = "Based on your parameters, this block range should work:";
        let results = |fitting| TooManyResults { fitting, named: None };
        let cases = [
            (200, "execution aborted (timeout = 5s)".into(), TimedOut),
            (200, "EVM error: request timed out".into(), TimedOut),
            (200, "request limit: the block range may be 2000".into(), RangeTooWide(Some(2_000))),
            (
                400,
                format!("You can make eth_getLogs requests with up to a 500 block range. {hint} [0x64, 0x257]"),
                RangeTooWide(Some(500)),
            ),
            (
                400,
                format!(
                    "Under the Free tier plan, you can make eth_getLogs requests with up to a 10 block range. {hint} [0x0, 0x9]"
                ),
                RangeTooWide(Some(10)),
            ),
            (200, "Log response size exceeded. Please reduce query block range.".into(), results(None)),
            (
                200,
                "query returned more than 10000 results. Try with this block range [0x10, 0x1F].".into(),
                results(Some(16)),
            ),
            (
                200,
                "query returned more than 10000 results. Try with this block range [0x1F, 0x10].".into(),
                results(None),
            ),
            (200, "range 1000000 exceeds limit of 10000".into(), RangeTooWide(Some(10_000))),
            (413, "eth_getLogs is limited to a 10,000 range".into(), RangeTooWide(Some(10_000))),
            (
                200,
                "eth_getLogs and eth_newFilter are limited to a 10,000 blocks range".into(),
                RangeTooWide(Some(10_000)),
            ),
            (200, "block range is too wide".into(), RangeTooWide(None)),
            (200, "Block range is too large".into(), RangeTooWide(None)),
            (200, "ranges over 10000 blocks are not supported on freetier".into(), RangeTooWide(Some(10_000))),
            (200, "Block range limit exceeded.".into(), RangeTooWide(None)),
            (200, "exceed maximum block range: 50000".into(), RangeTooWide(Some(50_000))),
            (200, "please limit the query to at most 1000 blocks".into(), RangeTooWide(Some(1_000))),
            (200, "exceed max addresses or topics per search position".into(), TooManyTopics),
            (200, "query block range exceeds server limit, narrow your filter: 1000".into(), RangeTooWide(Some(1_000))),
            (200, "query returns too many logs, narrow your filter: 20000".into(), results(None)),
            (200, "Too many logs requested. Max logs per response is 20000.".into(), results(None)),
            (200, "query exceeds max block range 100000".into(), RangeTooWide(Some(100_000))),
            (200, "query exceeds max results 20000, retry with the range 100-149".into(), results(Some(50))),
            (200, "Response is too big".into(), results(None)),
            (200, "Requested range exceeds maximum RPC range limit".into(), RangeTooWide(None)),
            (200, "limit exceeded".into(), Other),
            (200, "logs matched by query exceeds limit of 10000".into(), results(None)),
            (200, "no backend is currently healthy to serve traffic".into(), Other),
            (200, "backend response too large".into(), results(None)),
            (
                200,
                "requested too many blocks from 100 to 9000, maximum is set to 2048".into(),
                RangeTooWide(Some(2_048)),
            ),
            (429, "<html>".into(), RateLimited),
            (200, "Your app has exceeded its compute units per second capacity".into(), RateLimited),
            (200, "project ID request rate exceeded".into(), RateLimited),
            (402, String::new(), Quota),
            (429, "Monthly capacity limit exceeded".into(), Quota),
            (200, "You have reached the free tier limit".into(), Quota),
            (200, "block range extends beyond current head block".into(), NotYet),
            (200, "header not found".into(), NotYet),
            (200, "invalid block range params".into(), NotYet),
            (200, "hash 0x12 is not currently canonical".into(), NotYet),
            (200, "batch too large".into(), BatchTooLarge(None)),
            (200, "Number of requests exceeds max batch size".into(), BatchTooLarge(None)),
            (200, "out of gas".into(), Execution),
            (200, "VM execution error.".into(), Execution),
            (200, "EVM error: OutOfGas".into(), Execution),
            (200, "missing trie node 12ab".into(), Pruned(None)),
            (200, "historical state 0x12 is not available".into(), Pruned(None)),
            (200, "No state available for block".into(), Pruned(None)),
            (200, "World state unavailable".into(), Pruned(None)),
            (200, "pruned history unavailable".into(), Pruned(None)),
            (200, "execution reverted: monthly capacity, rate limit".into(), Execution),
        ];
        for (status, text, expected) in cases {
            let cause = match classify(status, Some(-32_005), &text) {
                TooManyResults { fitting, .. } => results(fitting),
                cause => cause,
            };
            assert_eq!(cause, expected, "{text}");
        }
        for text in [
            "Log response size exceeded. Maximum allowed number of requested blocks is 100000",
            "call returned result on length 250000 exceeding --rpc.returndata.limit 100000",
        ] {
            assert_eq!(classify(200, None, text), TooManyResults { fitting: None, named: Some(100_000) });
        }
        assert_eq!(classify(200, Some(429), "slow down"), RateLimited);
    }
}
