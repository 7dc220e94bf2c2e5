//! Prices and amounts in whole tokens, as exact decimal text.

use alloy::primitives::{U512, Uint};
use serde::{Deserialize, Serialize};

/// Holds the product of two sums of amounts.
pub type U1024 = Uint<1024, 16>;

const SIGNIFICANT_DIGITS: u32 = 18;

/// The amount bought for each unit sold, in the tokens' smallest units. It is stored as digits and a power of ten.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price(u64, i64);

impl Price {
    /// `None` if nothing is sold.
    pub fn new(bought: U512, sold: U512) -> Option<Self> {
        // Ten bits are a little over three decimal digits, so this scaling leaves a quotient of 19 to 24 digits.
        let mut exponent = (bought.bit_len() as i64 - sold.bit_len() as i64) * 3 / 10 - 21;
        let scaled = |value, digits: i64| U1024::from(value) * U1024::from(10).pow(U1024::from(digits.max(0)));
        let mut digits: u128 = scaled(bought, -exponent).checked_div(scaled(sold, exponent))?.try_into().ok()?;
        let surplus = digits.checked_ilog10().map_or(0, |log| (log + 1).saturating_sub(SIGNIFICANT_DIGITS));
        let unit = 10_u128.pow(surplus);
        (digits, exponent) = ((digits + unit / 2) / unit, exponent + i64::from(surplus));
        Some(Self(digits.try_into().ok()?, exponent))
    }

    pub fn in_whole_tokens(self, sell_decimals: u8, buy_decimals: u8) -> String {
        with_point(&self.0.to_string(), i64::from(buy_decimals) - i64::from(sell_decimals) - self.1)
    }
}

/// Moves the point `places` to the left, and writes no needless zero.
pub fn with_point(digits: &str, places: i64) -> String {
    let (zeros, places) = ((-places).max(0) as usize, places.max(0) as usize);
    let padded = format!("{digits:0>width$}{:0<zeros$}", "", width = places + 1);
    let (whole, fraction) = padded.split_at(padded.len() - places);
    let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    match fraction.trim_end_matches('0') {
        "" => whole.into(),
        fraction => format!("{whole}.{fraction}"),
    }
}

#[cfg(test)]
mod tests {
    use alloy::primitives::U256;

    use super::*;

    fn price(bought: u128, sold: u128, decimals: [u8; 2]) -> Option<String> {
        Some(Price::new(U512::from(bought), U512::from(sold))?.in_whole_tokens(decimals[0], decimals[1]))
    }

    #[test]
    fn a_price_is_in_whole_tokens_and_rounded_to_eighteen_digits() {
        assert_eq!(price(21 * 10_u128.pow(16), 600_000_000, [6, 18]).unwrap(), "0.00035");
        assert_eq!(price(600_000_000, 21 * 10_u128.pow(16), [18, 6]).unwrap(), "2857.14285714285714");
        assert_eq!(price(2, 3, [0, 0]).unwrap(), "0.666666666666666667");
        assert_eq!(price(10_u128.pow(30) - 1, 10_u128.pow(30), [0, 0]).unwrap(), "1");
        assert_eq!([price(0, 5, [18, 6]), price(5, 0, [18, 6])], [Some("0".into()), None]);
    }

    #[test]
    fn the_extremes_keep_all_eighteen() {
        let most = U512::from(U256::MAX);
        let large = Price::new(most, U512::ONE).unwrap().in_whole_tokens(0, 0);
        assert_eq!(large, format!("115792089237316195{}", "0".repeat(60)));
        let small = Price::new(U512::ONE, most).unwrap().in_whole_tokens(0, 0);
        assert_eq!(small, format!("0.{}863616855509444463", "0".repeat(77)));
    }
}
