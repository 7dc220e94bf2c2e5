//! When a posted order counts as held up by the market.

use super::obstacle::{Findings, Particulars};
use crate::domain::{ids::Timestamp, obstacle_kind::ObstacleKind, orderbook::listing::OrderStatus, part::Part};

/// Adds the findings on `price` and `too_small` to all the others. `parts` are those of one generator. Returns the part
/// that is held up, if one is.
///
/// Any other obstacle outranks these two. A generator with several open orders is held up only if all of them miss the
/// market, and the newest then says by how much.
pub fn judge<'a>(findings: &mut Findings, parts: &'a [Part], now: Timestamp) -> Option<&'a Part> {
    let open = parts.iter().filter(|part| part.state.status == Some(OrderStatus::Open) && now <= part.valid_to());
    let outside: Option<Vec<_>> = open.map(|part| Some((part, part.shortfall()?))).collect();
    let newest = outside.into_iter().flatten().max_by_key(|(part, _)| part.available_at());
    let held_up = newest.filter(|_| !findings.any_holds());
    if held_up.is_some() && !findings.judges_all_but(Some(ObstacleKind::NotPosted)) {
        // A call has failed, and may hide an obstacle of the owner's.
        return None;
    }
    findings.rule_out(&ObstacleKind::OF_THE_MARKET);
    let (part, shortfall) = held_up?;
    findings.set(shortfall.kind, Some(Particulars { detail: Some(shortfall.detail), ..Particulars::default() }));
    Some(part)
}
