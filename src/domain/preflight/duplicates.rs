//! Whether an active order of the owner already makes the orders that a new one would.
//!
//! The salt is no part of an order's UID. So two generators that differ only in their salts make the same orders, and
//! each of those trades once.

use super::{Finding, FindingKind, Sibling, plan::Plan};
use crate::domain::{generator::order_types::Input, obstacles::diagnosis::GeneratorToCheck};

/// Of a longer schedule, only this many of the next parts are compared.
const MOST_COMPARED_PARTS: usize = 1_000;

pub(super) fn find<'a>(
    subject: &GeneratorToCheck,
    plan: &Plan,
    mut siblings: impl Iterator<Item = &'a Sibling>,
) -> Option<Finding> {
    let detail = siblings.find_map(|sibling| {
        let share = if shares_every_order(subject, plan, sibling)? { "the same orders" } else { "some of its orders" };
        Some(format!("the order {} already makes {share}", sibling.event_id))
    })?;
    let advice = "The owner can change an amount, a time or the app data, because equal orders trade only once.";
    Some(Finding::new(FindingKind::Duplicate, detail, advice))
}

/// `None` if the two have no order in common.
fn shares_every_order(subject: &GeneratorToCheck, plan: &Plan, sibling: &Sibling) -> Option<bool> {
    // A handler that we do not decode may work the salt into its orders.
    let is_alike = plan.params.is_some() && sibling.static_input == subject.static_input;
    let Some(ours) = &plan.schedule else { return (is_alike || sibling.hash == subject.hash).then_some(true) };

    let cabinet = sibling.start.unwrap_or_default().0;
    let input = Input { static_input: &sibling.static_input, owner: subject.owner, cabinet, constants: &[] };
    let theirs = Plan::of_input(subject.order_type, &input).schedule?;
    if theirs.order_until(ours.first_valid_to())? != ours.part(0).0 {
        return None;
    }
    let compared = ours.unclosed(subject.head.timestamp).take(MOST_COMPARED_PARTS);
    let closing = |index| ours.cadence().map_or(ours.first_valid_to(), |it| it.after(ours.first_valid_to(), index));
    let shared = compared.clone().filter(|index| theirs.closes_at(closing(*index))).count();
    (shared > 0).then_some(shared == compared.count())
}
