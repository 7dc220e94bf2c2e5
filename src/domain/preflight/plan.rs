//! What an order's input alone says: which parts it has, and whether the contract or the orderbook refuses them.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::{Finding, Stage};
use crate::domain::{
    generator::{
        order_types::{Input, OrderType, Orders},
        terms::OrderTerms,
    },
    ids::Timestamp,
    obstacles::{diagnosis::GeneratorToCheck, flaw::Flaw},
    order::Schedule,
    orderbook::listing::OrderStatus,
};

/// The fields in which polled types give the longest time for which one of their orders is valid.
const VALIDITY_FIELDS: [&str; 2] = ["validityBucketSeconds", "validityPeriod"];

#[derive(Default)]
pub(super) struct Plan {
    /// `None` for a handler whose input we do not decode.
    pub params: Option<Map<String, Value>>,
    /// `None` for an order that only its handler can work out.
    pub schedule: Option<Schedule>,
    pub terms: OrderTerms,
    pub uses_cabinet: bool,
    /// Why the contract refuses the input.
    pub rejection: Option<&'static str>,
}

impl Plan {
    pub fn of(subject: &GeneratorToCheck) -> Self {
        let (owner, cabinet) = (subject.owner, subject.start.unwrap_or_default().0);
        let input = Input { static_input: &subject.static_input, owner, cabinet, constants: &subject.constants };
        Self::of_input(subject.order_type, &input)
    }

    pub fn of_input(order_type: OrderType, input: &Input<'_>) -> Self {
        let Some(decode) = order_type.0.decode else { return Self::default() };
        let Some(decoded) = decode(input) else {
            return Self { rejection: Some("invalid static input"), ..Self::default() };
        };
        let (schedule, rejection) = match decoded.orders {
            Orders::Precomputed(schedule) => (Some(*schedule), None),
            Orders::Rejected(reason) => (None, Some(reason)),
            Orders::Polled => (None, None),
        };
        let mut terms =
            schedule.as_ref().map_or_else(|| OrderTerms::of_params(&decoded.params), OrderTerms::of_schedule);
        terms.count = terms.count.or(order_type.needs_posters_input().then_some(1));
        Self { params: Some(decoded.params), schedule, terms, uses_cabinet: decoded.uses_cabinet, rejection }
    }

    pub fn field<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.params.as_ref()?.get(name)?.as_str()?.parse().ok()
    }

    /// How many parts can still trade. `None` for a type that goes on until it is cancelled.
    pub fn remaining_parts(&self, subject: &GeneratorToCheck, stage: &Stage) -> Option<u32> {
        let now = subject.head.timestamp;
        let settled_early = match stage {
            Stage::Ended => return self.terms.count.map(|_| 0),
            Stage::Planned { .. } => &[][..],
            Stage::Running { settled_early, .. } => settled_early,
        };
        let Some(schedule) = &self.schedule else {
            return self
                .terms
                .count
                .map(|count| if self.terms.ends_at.is_some_and(|end| end < now) { 0 } else { count });
        };
        // The subject's own list also has the parts that a twin holds for it.
        let is_settled = |status| matches!(status, Some(OrderStatus::Fulfilled | OrderStatus::Cancelled));
        let listed = subject.parts.iter().filter(|part| is_settled(part.state.status)).map(|part| part.valid_to());
        let settled = BTreeSet::from_iter(listed.chain(settled_early.iter().copied()));
        let settled = settled.into_iter().filter(|valid_to| *valid_to >= now && schedule.closes_at(*valid_to));
        Some((schedule.unclosed(now).len() - settled.count()) as u32)
    }

    /// A fault in the terms that all of its orders share.
    pub fn flaw_in_terms(&self) -> Option<Flaw> {
        if let Some(schedule) = &self.schedule {
            return Flaw::of_order(&schedule.part(0).0, Timestamp(0));
        }
        let OrderTerms { sell_token, buy_token, sell_amount, buy_amount, .. } = self.terms;
        let flaws = [
            (Flaw::SellsNothing, sell_amount.is_some_and(|amount| amount.is_zero())),
            (Flaw::BuysNothing, buy_amount.is_some_and(|amount| amount.is_zero())),
            (
                Flaw::SameToken,
                sell_token
                    .or(self.field("tokenA"))
                    .is_some_and(|token| Some(token) == buy_token.or(self.field("tokenB"))),
            ),
        ];
        flaws.into_iter().find_map(|(flaw, applies)| applies.then_some(flaw))
    }

    /// A fault in how long its orders are valid, for an order that exists from `exists_from` on.
    pub fn flaw_in_window(&self, exists_from: Timestamp, now: Timestamp) -> Option<Flaw> {
        let validity = VALIDITY_FIELDS.iter().find_map(|field| self.params.as_ref()?.get(*field)?.as_u64());
        if let Some(seconds) = validity {
            // Such an order is posted at least a second after the block that yields it. One that is valid for too long
            // at first can still be posted later.
            return Flaw::of_window(Timestamp(1), Timestamp(seconds), Timestamp(seconds));
        }
        let end = self.terms.ends_at.or(self.field("endTime"))?;
        // The last part has the best chance: no other has more of its window left.
        let opening = self.terms.cadence.map(|cadence| cadence.opening(end)).or(self.terms.starts_at);
        let available_at = opening.unwrap_or_default().max(exists_from);
        Flaw::of_window(available_at, end, available_at.max(now))
    }

    /// Why no order of it can trade, if its input alone tells.
    pub fn refusal(&self, remaining_parts: Option<u32>) -> Option<Finding> {
        if let Some(reason) = self.rejection {
            return Some(Finding::invalid(
                reason,
                "The owner can correct the order's input, which its handler refuses.",
            ));
        }
        if remaining_parts != Some(0) {
            return None;
        }
        Some(if self.uses_cabinet && self.terms.starts_at == Some(Timestamp(0)) {
            let advice = "The owner can give it a start time, or create it with createWithContext, which stores one.";
            Finding::invalid("the order has no start time", advice)
        } else {
            Finding::invalid("no part of the order is left to trade", "The owner can create one with a later deadline.")
        })
    }
}
