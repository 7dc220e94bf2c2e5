//! A token's symbol, name and decimals. Anyone can deploy a token, so these can be anything.

use alloy::{
    primitives::{Address, Bytes},
    sol_types::SolValue,
};
use serde_json::{Map, Value};

use super::{
    chain::{call::CallOutcome, periphery::decimalsCall},
    ids::{BlockNumber, ChainId},
};

/// An order names this address as its buy token to be paid in the chain's own coin. No contract lives there.
pub const NATIVE_COIN: Address = Address::repeat_byte(0xee);
const NATIVE_DECIMALS: u32 = 18;
const MOST_SYMBOL_CHARS: usize = 64;
const MOST_NAME_CHARS: usize = 256;
/// The fields of `decodedParams` that hold a token.
const TOKEN_FIELDS: [&str; 5] = ["sellToken", "buyToken", "tokenA", "tokenB", "tokenIn"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Token {
    pub address: Address,
    pub metadata: Metadata,
    /// The first block in which a generator or a flash loan names the token.
    pub named_block: BlockNumber,
    /// The failed reads so far. `None` once the token has been read, or we have given up.
    pub failed_reads: Option<u32>,
    pub updated_at_block: BlockNumber,
    pub revision: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metadata {
    pub symbol: Option<String>,
    pub name: Option<String>,
    pub decimals: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct TokenRead {
    pub address: Address,
    /// `None` if the node answered for other tokens, and not for this one.
    pub metadata: Option<Metadata>,
}

impl Metadata {
    pub fn of(symbol: &CallOutcome, name: &CallOutcome, decimals: &CallOutcome) -> Self {
        Self {
            symbol: text(symbol, MOST_SYMBOL_CHARS),
            name: text(name, MOST_NAME_CHARS),
            decimals: decimals.value::<decimalsCall>().map(u32::from),
        }
    }

    /// The metadata of the native coin. On a chain that is not built in it has no symbol, but its amounts are still
    /// right.
    pub fn of_native_coin(chain: ChainId) -> Self {
        let (symbol, name) = match chain.0 {
            1 | 4_663 | 8_453 | 42_161 | 57_073 | 59_144 | 11_155_111 => (Some("ETH"), "Ether"),
            56 => (Some("BNB"), "BNB"),
            100 => (Some("xDAI"), "xDAI"),
            137 => (Some("POL"), "POL"),
            9_745 => (Some("XPL"), "Plasma"),
            43_114 => (Some("AVAX"), "Avalanche"),
            _ => (None, "Native coin"),
        };
        Self { symbol: symbol.map(String::from), name: Some(name.into()), decimals: Some(NATIVE_DECIMALS) }
    }

    /// A new reading replaces each field that the token answered. A call can fail for the node's reasons too, so a
    /// missing answer does not erase an earlier one.
    pub fn updated_with(&self, new: Self) -> Self {
        Self {
            symbol: new.symbol.or_else(|| self.symbol.clone()),
            name: new.name.or_else(|| self.name.clone()),
            decimals: new.decimals.or(self.decimals),
        }
    }
}

pub fn named_in(params: &Map<String, Value>) -> impl Iterator<Item = Address> {
    TOKEN_FIELDS.iter().filter_map(|field| params.get(*field)?.as_str()?.parse().ok())
}

/// Decodes a symbol or a name. Early tokens return a zero-padded `bytes32` instead of a string.
fn text(outcome: &CallOutcome, most_chars: usize) -> Option<String> {
    let CallOutcome::Returned(data) = outcome else { return None };
    let bytes = if data.len() == 32 { data.clone() } else { Bytes::abi_decode(data).ok()? };
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(4 * most_chars)]);
    let shown: String = start.chars().filter(|c| !is_invisible(*c)).take(most_chars).collect();
    Some(shown.trim().to_owned()).filter(|shown| !shown.is_empty())
}

/// Whether this is a control character, has no width, or changes the direction of text.
pub fn is_invisible(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

#[cfg(test)]
mod tests {
    use alloy::primitives::{B256, U256};

    use super::*;

    fn returned(value: impl SolValue) -> CallOutcome {
        CallOutcome::Returned(value.abi_encode().into())
    }

    #[test]
    fn a_word_is_text_and_hostile_text_becomes_short_and_visible() {
        let name = format!("a\0\n\u{202e}b{}", "c".repeat(1 << 20));
        let found = Metadata::of(&returned(B256::right_padding_from(b"MKR")), &returned(name), &returned(U256::ZERO));
        let expected = (Some("MKR".into()), Some(format!("ab{}", "c".repeat(254))), Some(0));
        assert_eq!((found.symbol, found.name, found.decimals), expected);
    }

    #[test]
    fn a_later_reading_changes_only_what_the_token_answered() {
        let old = Metadata { symbol: Some("OLD".into()), name: Some("Old".into()), decimals: Some(18) };
        let new = Metadata { symbol: Some("NEW".into()), name: None, decimals: Some(6) };
        assert_eq!(old.updated_with(new.clone()), Metadata { name: old.name.clone(), ..new });
    }

    #[test]
    fn what_a_token_will_not_say_is_null() {
        let silent = CallOutcome::Returned(Bytes::new());
        assert_eq!(Metadata::of(&silent, &CallOutcome::Exhausted, &returned(U256::from(256))), Metadata::default());
    }
}
