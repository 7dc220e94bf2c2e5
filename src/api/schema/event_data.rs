//! The keys of an event's `data`. GraphQL's `EventDetails` and OpenAPI's `EventData` are both made from this list.

use super::{
    Column,
    Kind::*,
    events::LOAN_TYPE,
    generators::{ORDER_TYPE, STATE},
    obstacles::CAUSE,
    optional,
    orders::{ORDER_STATUS, STATUS_REASON},
};

/// An object inside an event's `data`, or `data` itself. Which of its keys an event has depends on the event's kind.
pub struct DataObject {
    pub name: &'static str,
    pub doc: &'static str,
    pub values: fn() -> Vec<Column>,
    /// Each key that holds another object, with its meaning.
    pub objects: &'static [(&'static str, &'static DataObject, &'static str)],
}

pub static EVENT_DETAILS: DataObject = DataObject {
    name: "EventDetails",
    doc: "The facts of an event, as they were at the time. Which of them it has depends on its kind.",
    values: || {
        vec![
            optional("orderType", Enum(&ORDER_TYPE), "The generator's type."),
            optional("state", Enum(&STATE), "The generator's state."),
            optional("stateIsEstimate", Boolean, "True if that state is a guess."),
            optional("endedAtIsEstimate", Boolean, "For an ending, true if its time is not known exactly."),
            optional("sellToken", Hex, "The token that is sold."),
            optional("buyToken", Hex, "The token that is bought."),
            optional("status", Enum(&ORDER_STATUS), "The part's status."),
            optional("statusReason", Enum(&STATUS_REASON), "Why the part has that status."),
            optional("statusIsEstimate", Boolean, "True if that status is a guess."),
            optional("cause", Enum(&CAUSE), "What stood in the way of a part that expired."),
            optional("partNumber", Int, "The part's place in its schedule, from 1."),
            optional("validTo", Int, "The last second in which the part can trade. It may pass 2³¹."),
            optional("sellAmount", BigInt, "What a trade sold. For other events, what the part is to sell."),
            optional("buyAmount", BigInt, "What a trade bought. For other events, what the part is to buy."),
            optional(
                "quotedAmount",
                BigInt,
                "What the orderbook's quote promised for the whole part, if we had it by then.",
            ),
            optional("feeAmount", BigInt, "The fee that the order was signed with, which is 0 for today's orders."),
            optional(
                "executedFee",
                BigInt,
                "The fee that the trade really paid, if the orderbook had told us by then.",
            ),
            optional("executedFeeToken", Hex, "The token of `executedFee`."),
            optional("type", Enum(&LOAN_TYPE), "What a flash loan was taken for."),
            optional("kind", Text, "An obstacle's kind. For a retraction, the kind of the event that is taken back."),
            optional("sinceBlock", BigInt, "The block at which the obstacle was first seen."),
            optional("sinceIsEstimate", Boolean, "True if the obstacle was already there at our first check."),
            optional("needed", BigInt, "What the order sells, for a lack of funds."),
            optional("available", BigInt, "The balance or allowance that fell short."),
            optional("detail", Text, "The handler's own words, the address at fault, or how far off the quote was."),
            optional("advice", Text, "Who can do what about the obstacle."),
            optional(
                "reason",
                Text,
                "Why an obstacle closed: `mended` or `order_ended`. For a retraction, `readdressed` if the event follows again with another `resolvedOwner`.",
            ),
        ]
    },
    objects: &[
        ("progress", &EVENT_PROGRESS, "How far the generator has got."),
        ("data", &EVENT_DETAILS, "For a retraction, the facts of the event that is taken back."),
    ],
};

pub static EVENT_PROGRESS: DataObject = DataObject {
    name: "EventProgress",
    doc: "A generator's parts, counted at the time of an event.",
    values: || {
        vec![
            optional("filledParts", Int, "Those that had traded in full."),
            optional("totalParts", Int, "All of them, or for a type without a schedule those so far."),
        ]
    },
    objects: &[],
};
