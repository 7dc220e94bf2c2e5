//! When a posted order counts as held up by the market.

use super::obstacle::{Findings, ObstacleKind, Particulars};
use crate::domain::{ids::Timestamp, orderbook::listing::OrderStatus, part::Part};

/// Adds the findings on `price` and `too_small` to all the others. `parts` are those of one generator.
///
/// Any other obstacle outranks these two. A generator with several open orders is held up only if all of them miss the
/// market, and the newest then says by how much.
pub fn judge(findings: &mut Findings, parts: &[Part], now: Timestamp) {
    let is_open = |part: &&Part| part.state.status == Some(OrderStatus::Open) && now <= part.valid_to();
    let mut open = Vec::from_iter(parts.iter().filter(is_open));
    open.sort_by_key(|part| part.available_at());
    let shortfalls = open.iter().map(|part| part.shortfall()).collect::<Option<Vec<_>>>();
    match shortfalls.and_then(|mut all| all.pop()).filter(|_| !findings.any_holds()) {
        None => findings.rule_out(&ObstacleKind::OF_THE_MARKET),
        // A call has failed, and may hide an obstacle of the owner's.
        Some(_) if !findings.judges_all_but(Some(ObstacleKind::NotPosted)) => {}
        Some(shortfall) => {
            findings.rule_out(&ObstacleKind::OF_THE_MARKET);
            findings
                .set(shortfall.kind, Some(Particulars { detail: Some(shortfall.detail), ..Particulars::default() }));
        }
    }
}
