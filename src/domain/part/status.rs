//! A part's status and executed amounts. A fill counts as soon as the chain or the orderbook shows it. Once both do,
//! the amounts are the chain's.

use super::{
    Parent, Part,
    state::{OrderState, StatusReason},
};
use crate::domain::orderbook::listing::OrderStatus;

impl OrderState {
    pub(super) fn of(part: &Part, parent: Parent) -> Self {
        let book = part.facts.book;
        let book_sold = book.and_then(|book| book.executed_sell_amount);
        let (sold, bought) = match part.facts.traded {
            // The orderbook can be a partial fill ahead of us.
            Some(traded) if part.filled_on_chain() || Some(traded.sold) >= book_sold => {
                (Some(traded.sold), Some(traded.bought))
            }
            _ => (book_sold, book.and_then(|book| book.executed_buy_amount)),
        };
        let has_traded = sold.is_some_and(|sold| !sold.is_zero());
        let Some((status, status_reason)) = status(part, parent, has_traded) else { return Self::default() };
        // An orderbook that has not seen the trade reports a fee of zero, which is no fact about that trade.
        let fee = book.and_then(|book| book.executed_fee).filter(|fee| !fee.is_zero() || !part.facts.book_is_behind());
        Self {
            status: Some(status),
            status_reason,
            status_is_estimate: parent.cut_is_estimate
                && (status == OrderStatus::Expired || status_reason == Some(StatusReason::ParentRemoved)),
            executed_sell_amount: sold,
            executed_buy_amount: bought,
            executed_fee: fee,
        }
    }
}

/// The status and its reason, or `None` while the part is a candidate.
fn status(part: &Part, parent: Parent, has_traded: bool) -> Option<(OrderStatus, Option<StatusReason>)> {
    use {OrderStatus::*, StatusReason::*};
    let expired = (Expired, Some(if has_traded { PartiallyFilled } else { PostedNotFilled }));
    let (is_closed, never_opens) = (part.facts.closed_block.is_some(), part.never_opens(parent));
    let is_known_unposted = is_closed && part.facts.was_asked_since(part.closes_at(parent)) || never_opens;
    // The orderbook never learns of a removal, so it calls such an order expired once `validTo` has passed.
    let was_surely_cut_short = parent.cut.is_some_and(|unauthorised| unauthorised.by <= part.valid_to());

    Some(match part.facts.book.map(|book| book.status) {
        _ if part.is_filled() => (Fulfilled, Some(Filled)),
        _ if part.facts.invalidated_in.is_some() => (Cancelled, Some(Invalidated)),
        Some(Cancelled) => (Cancelled, Some(CancelledOnOrderbook)),
        Some(Expired) if was_surely_cut_short => (Cancelled, Some(ParentRemoved)),
        Some(Expired) => expired,
        _ if part.is_posted() && !is_closed && !never_opens => (Open, None),
        _ if !part.is_posted() && !is_known_unposted => return None,
        _ if parent.cut.is_some() => (Cancelled, Some(ParentRemoved)),
        _ if part.is_posted() => expired,
        _ => (Expired, Some(NeverPosted)),
    })
}

impl Part {
    /// Whether the part has traded and the orderbook has not given the whole fee. The orderbook writes the fee some
    /// time after the fill, so a zero counts only in a trusted response.
    pub fn has_unknown_fee(&self) -> bool {
        let has_traded = self.state.executed_sell_amount.is_some_and(|sold| !sold.is_zero());
        let has_fee = self.state.executed_fee.is_some_and(|fee| !fee.is_zero() || self.facts.trusted);
        has_traded && (!has_fee || self.facts.book_is_behind())
    }
}
