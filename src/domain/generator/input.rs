//! What a generator's input means, and how its orders will be found.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    order_types::{Input, OrderType, Orders},
    terms::OrderTerms,
};
use crate::domain::{ids::Timestamp, order::Schedule};

/// An input above this size is polled less often, because every poll sends all of it to the node.
pub const LARGE_INPUT_BYTES: usize = 8 << 10;

/// A bound that a generator ran into. `docs/limits.md` says what follows from each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitHit {
    TooManyParts,
    OwnerParts,
    OwnerGenerators,
    ChainParts,
    InputSize,
    MerkleLeaves,
    Gas,
    UnpostedOrders,
    Unchecked,
}

/// The settings that shape what is derived.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rules {
    pub max_precomputed_parts: u32,
    pub read_all_histories: bool,
}

/// What clients are told of a generator's input.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decoding {
    pub decoded_params: Option<Map<String, Value>>,
    pub decode_error: Option<&'static str>,
    pub invalid_reason: Option<&'static str>,
}

#[derive(Default)]
pub struct DecodedInput {
    pub decoding: Decoding,
    pub uses_cabinet: bool,
    pub polled: bool,
    pub needs_history: bool,
    pub plan_limit: Option<LimitHit>,
    /// The parts that count against the budgets, whether or not the budgets let them through.
    pub wanted_parts: u32,
    pub total_parts: u32,
    /// No order of this generator can trade later than this.
    pub alive_until: Timestamp,
    pub schedule: Option<Schedule>,
    pub terms: OrderTerms,
}

impl DecodedInput {
    /// Decodes the input. `flood` is the budget that this generator exceeds, if any.
    pub fn new(order_type: OrderType, input: &Input<'_>, flood: Option<LimitHit>, rules: Rules) -> Self {
        let mut decoded_input = Self::default();
        let orders = match order_type.0.decode.map(|decode| decode(input)) {
            None => Orders::Polled,
            Some(None) => {
                decoded_input.decoding.decode_error = Some("invalid_static_input");
                Orders::Rejected("invalid static input")
            }
            Some(Some(decoded)) => {
                decoded_input.decoding.decoded_params = Some(decoded.params);
                decoded_input.uses_cabinet = decoded.uses_cabinet;
                decoded.orders
            }
        };
        decoded_input.finding(orders, order_type, input, flood, rules)
    }

    /// The result for an input that is known to decode, but was loaded only in part because it is large.
    pub fn polled(order_type: OrderType, input: &Input<'_>, flood: Option<LimitHit>, rules: Rules) -> Self {
        Self::default().finding(Orders::Polled, order_type, input, flood, rules)
    }

    fn finding(
        self,
        orders: Orders,
        order_type: OrderType,
        input: &Input<'_>,
        flood: Option<LimitHit>,
        rules: Rules,
    ) -> Self {
        let mut decoded_input = self;
        decoded_input.terms = match &orders {
            Orders::Precomputed(schedule) => OrderTerms::of_schedule(schedule),
            _ => decoded_input.decoding.decoded_params.as_ref().map(OrderTerms::of_params).unwrap_or_default(),
        };
        match orders {
            Orders::Rejected(reason) => decoded_input.decoding.invalid_reason = Some(reason),
            Orders::Polled => {
                let large = input.static_input.len() > LARGE_INPUT_BYTES;
                decoded_input.plan_limit =
                    flood.filter(|flood| *flood == LimitHit::OwnerGenerators).or(large.then_some(LimitHit::InputSize));
                decoded_input.polled = true;
                decoded_input.alive_until = Timestamp::NEVER;
            }
            Orders::Precomputed(schedule) => {
                let too_many = schedule.count() > rules.max_precomputed_parts;
                decoded_input.wanted_parts = if too_many { 0 } else { schedule.count() };
                decoded_input.plan_limit = too_many.then_some(LimitHit::TooManyParts).or(flood);
                decoded_input.polled = decoded_input.plan_limit.is_some();
                decoded_input.alive_until = schedule.last_valid_to();
                if !decoded_input.polled {
                    decoded_input.total_parts = schedule.count();
                    decoded_input.schedule = Some(*schedule);
                }
            }
        }
        decoded_input.needs_history = decoded_input.polled && (order_type.0.reads_history || rules.read_all_histories);
        decoded_input
    }
}
