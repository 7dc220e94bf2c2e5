//! Finds the addresses, hashes and ids in whatever a user has pasted.

use std::collections::BTreeSet;

use alloy::primitives::{Address, B256};

use super::ids::{EventId, OrderUid};

const MOST_CHARS: usize = 2_000;
/// A URL can hold several ids, such as a token's address and its holder's.
const MOST_TERMS: usize = 4;
const EVENT_ID_DIGITS: usize = 75;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Term {
    Event(EventId),
    Order(OrderUid),
    /// A transaction hash, or a generator's params hash.
    Hash(B256),
    Address(Address),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unsearchable {
    #[error(
        "the text holds nothing to look up. Give an address (40 hex digits), a transaction hash or a params hash (64), \
         an order UID (112) or an event id (75 decimal digits), alone or in a URL of up to {MOST_CHARS} characters"
    )]
    UnknownForm,
    #[error("over the limit on the ids in one lookup, which is {MOST_TERMS}")]
    TooMany,
}

pub fn terms(text: &str) -> Result<Vec<Term>, Unsearchable> {
    if text.len() > 4 * MOST_CHARS || text.chars().count() > MOST_CHARS {
        return Err(Unsearchable::UnknownForm);
    }
    let text = percent_encoding::percent_decode_str(text).decode_utf8_lossy().to_lowercase();
    // A space may separate two ids or break one, so search the text both with and without spaces.
    let readings = [String::from_iter(text.split_whitespace()), text].map(|text| text.replace("0x", "/"));
    let words = readings.iter().flat_map(|text| text.split(|c: char| !c.is_ascii_hexdigit() && c != '-'));
    let found = BTreeSet::from_iter(words.flat_map(terms_in));
    match found.len() {
        0 => Err(Unsearchable::UnknownForm),
        1..=MOST_TERMS => Ok(Vec::from_iter(found)),
        _ => Err(Unsearchable::TooMany),
    }
}

fn terms_in(word: &str) -> Vec<Term> {
    let (id, leaf) = word.split_once('-').unwrap_or((word, ""));
    if id.len() == EVENT_ID_DIGITS && [id, leaf].concat().bytes().all(|byte| byte.is_ascii_digit()) {
        return vec![Term::Event(EventId(word.trim_end_matches('-').into()))];
    }
    let term = |hex: &str| {
        let order = hex.parse().map(Term::Order);
        order.or_else(|_| hex.parse().map(Term::Hash)).or_else(|_| hex.parse().map(Term::Address)).ok()
    };
    word.split('-').filter_map(term).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_found_however_it_was_pasted() {
        let (address, hex) = (Address::repeat_byte(0xab), "ab".repeat(20));
        let pasted = [
            format!("0x{hex}"),
            format!("  0X{}\n", hex.to_uppercase()),
            format!("gno:0x{hex}"),
            format!("base: {} {}", &hex[..20], &hex[20..]),
            format!("face {hex}"),
            format!("https://app.safe.global/home?safe=eth%3A0x{hex}"),
            format!("https://gnosisscan.io/address/0x{hex}#tokentxns"),
        ];
        pasted.iter().for_each(|text| assert_eq!(terms(text), Ok(vec![Term::Address(address)]), "{text}"));

        let order = format!("https://explorer.cow.fi/gc/orders/0x{}?tab=overview", "CD".repeat(56));
        assert_eq!(terms(&order), Ok(vec![Term::Order(OrderUid([0xcd; 56].into()))]));
        assert_eq!(terms(&"12".repeat(32)), Ok(vec![Term::Hash(B256::repeat_byte(0x12))]));
        let leaf = format!("{}-000002", "7".repeat(75));
        assert_eq!(terms(&leaf), Ok(vec![Term::Event(EventId(leaf.as_str().into()))]));
    }

    #[test]
    fn every_id_of_a_sentence_is_found_or_the_sentence_is_refused() {
        let [a, b, c, d, e] = [1, 2, 3, 4, 5].map(Address::repeat_byte);
        for text in [format!("{a} and {b}"), format!("{a} {b} and more"), format!("{a} did not fill {b}")] {
            assert_eq!(terms(&text), Ok(vec![Term::Address(a), Term::Address(b)]), "{text}");
        }
        assert_eq!(terms(&format!("{a} {b} {c} {d} {e}")), Err(Unsearchable::TooMany));
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "vitalik.eth", "0x1234", &"a".repeat(41), &format!("{}{}", "ab".repeat(20), " ".repeat(2_000))]
        {
            assert_eq!(terms(text), Err(Unsearchable::UnknownForm), "{text}");
        }
    }
}
