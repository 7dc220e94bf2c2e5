//! A generator's summary. The ledger stores its figures, and a reader adds what depends on the time and the tokens.

use std::collections::BTreeMap;

use alloy::primitives::{Address, U512};
use serde::{Deserialize, Serialize};

use super::{GeneratorState, GeneratorStatus, terms::OrderTerms};
use crate::domain::{
    decimal::{Price, U1024},
    ids::{Amount, Timestamp},
    order::{Cadence, OrderKind},
};

/// The stored figures. They have the names that clients see and, except for the prices, the same form.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub total_parts: u64,
    pub filled_parts: u64,
    pub expired_parts: u64,
    pub cancelled_parts: u64,
    pub remaining_parts: u64,
    pub may_lack_parts: bool,
    pub starts_at: String,
    pub start_is_estimate: bool,
    pub ends_at: Option<String>,
    pub sell_amount: Option<String>,
    pub min_buy_amount: Option<String>,
    pub executed_sell_amount: Option<String>,
    pub executed_buy_amount: Option<String>,
    pub filled_fraction: Option<f64>,
    pub limit_price: Option<Price>,
    pub average_price: Option<Price>,
    pub quoted_parts: u64,
    pub quoted_price: Option<Price>,
    pub versus_quote_bps: Option<f64>,
    pub surplus: Option<String>,
    pub fees: Vec<Fee>,
    /// Parts that have traded and whose fee is missing from `fees`, in whole or in part.
    pub parts_with_unknown_fee: u64,
    pub app_code: Option<String>,
    /// Set while the generator is active and has a schedule.
    pub windows: Option<Windows>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fee {
    pub token: Address,
    pub amount: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Windows {
    start: Timestamp,
    cadence: Cadence,
    /// The number of parts under earlier starts.
    earlier: u32,
}

impl Windows {
    pub fn current_part(&self, now: Timestamp) -> Option<u32> {
        let index = self.cadence.opened(self.start, now).checked_sub(1)?;
        let is_open = now <= self.cadence.closing(self.cadence.after(self.start, index));
        is_open.then(|| self.earlier.saturating_add(index + 1))
    }

    pub fn next_part_at(&self, now: Timestamp) -> Option<Timestamp> {
        let opened = self.cadence.opened(self.start, now);
        (opened < self.cadence.count).then(|| self.cadence.after(self.start, opened))
    }
}

impl Figures {
    pub fn of(state: &GeneratorState) -> Self {
        let (terms, tally, (status, _)) = (state.terms, &state.tally, state.status());
        // Count the parts that are not written or polled yet too. They end in the same way as their generator.
        let is_all_written = state.expanded && !state.schedule.polled;
        let planned = state.planned_parts();
        let unwritten =
            planned.filter(|_| !is_all_written).map_or(0, |planned| planned.saturating_sub(tally.order_count));
        let missed = state.missed_windows.min(unwritten);
        let ended_as = |ending| if state.schedule.polled && status == ending { unwritten - missed } else { 0 };
        let total_parts = tally.order_count + unwritten;
        let expired_parts = tally.expired_count + missed + ended_as(GeneratorStatus::Completed);
        let cancelled_parts = tally.cancelled_count + ended_as(GeneratorStatus::Cancelled);

        let together = |each: Option<Amount>| Some(U512::from(each?.0) * U512::from(planned.unwrap_or(1)));
        let (to_sell, to_buy) = (together(terms.sell_amount), together(terms.buy_amount));
        // Show a sum only if the token is fixed, since it could otherwise mix several tokens.
        let (sold, bought) = (terms.sell_token.map(|_| tally.sold), terms.buy_token.map(|_| tally.bought));
        let quoted = terms.sell_token.and(terms.buy_token).map(|_| tally.quoted);
        let fixed = if terms.kind == Some(OrderKind::Buy) { bought.zip(to_buy) } else { sold.zip(to_sell) };
        // A fee in no known token cannot be listed. We do not count the parts that have one, but there is at least one.
        let has_unlisted_fee = tally.fees_by_token.iter().any(|fee| fee.token.or(terms.sell_token).is_none());
        let text = |amount: Option<U512>| amount.map(|amount| amount.to_string());
        let start = terms.starts_at.unwrap_or(state.block_timestamp);
        let first_opening =
            state.schedule.part_ranges.first().zip(terms.cadence).map(|(s, c)| c.opening(s.first_valid_to));
        Self {
            total_parts,
            filled_parts: tally.fulfilled_count,
            expired_parts,
            cancelled_parts,
            remaining_parts: total_parts.saturating_sub(tally.fulfilled_count + expired_parts + cancelled_parts),
            may_lack_parts: state.may_lack_parts(),
            starts_at: first_opening.unwrap_or(start).to_string(),
            start_is_estimate: state.start_is_estimate(),
            ends_at: terms.ends_at.map(|time| time.to_string()),
            sell_amount: text(to_sell),
            min_buy_amount: text(to_buy),
            executed_sell_amount: text(sold),
            executed_buy_amount: text(bought),
            filled_fraction: fixed.filter(|(_, all)| !all.is_zero()).map(|(done, all)| fraction(done, all)),
            limit_price: to_buy.zip(to_sell).and_then(|(to_buy, to_sell)| Price::new(to_buy, to_sell)),
            average_price: bought.zip(sold).and_then(|(bought, sold)| Price::new(bought, sold)),
            quoted_parts: tally.quoted.quoted_count,
            quoted_price: quoted.and_then(|quoted| Price::new(quoted.promised_bought, quoted.promised_sold)),
            versus_quote_bps: quoted.and_then(|quoted| quoted.gain_in_bps()),
            surplus: surplus(&terms, tally.sold, tally.bought),
            fees: fees(state, &terms),
            parts_with_unknown_fee: tally.unknown_fee_count.max(has_unlisted_fee.into()),
            app_code: state.app_code.clone(),
            windows: windows(state, &terms, start).filter(|_| status == GeneratorStatus::Active),
        }
    }
}

fn fraction(done: U512, all: U512) -> f64 {
    f64::from(done.min(all)) / f64::from(all)
}

/// The gain over the limit price. The limit is rounded as the settlement contract rounds it, in the owner's favour.
fn surplus(terms: &OrderTerms, sold: U512, bought: U512) -> Option<String> {
    let [to_sell, to_buy] = [terms.sell_amount?, terms.buy_amount?].map(|amount| U1024::from(amount.0));
    let [sold, bought] = [sold, bought].map(U1024::from);
    let (more, less) = match terms.kind? {
        OrderKind::Sell => (bought, (!to_sell.is_zero()).then(|| (sold * to_buy).div_ceil(to_sell))?),
        OrderKind::Buy => ((bought * to_sell).checked_div(to_buy)?, sold),
    };
    Some(format!("{}{}", if more < less { "-" } else { "" }, more.abs_diff(less)))
}

/// The fees by token. A fee whose token the orderbook does not name is in the sell token.
fn fees(state: &GeneratorState, terms: &OrderTerms) -> Vec<Fee> {
    let mut totals = BTreeMap::<Address, U512>::new();
    for fee in &state.tally.fees_by_token {
        if let Some(token) = fee.token.or(terms.sell_token) {
            *totals.entry(token).or_default() += fee.amount;
        }
    }
    totals.into_iter().map(|(token, amount)| Fee { token, amount: amount.to_string() }).collect()
}

fn windows(state: &GeneratorState, terms: &OrderTerms, start: Timestamp) -> Option<Windows> {
    let count = terms.count?;
    let open_seconds = terms.ends_at?.0.checked_sub(start.0)?.try_into().ok()?;
    let cadence = terms.cadence.unwrap_or(Cadence { interval_seconds: u32::MAX, open_seconds, count });
    Some(Windows { start, cadence, earlier: state.schedule.total_parts().saturating_sub(count) })
}

#[cfg(test)]
mod tests;
