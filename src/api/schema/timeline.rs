//! The timeline.

use super::{Enumeration, Kind::*, Relation, Table, chain_id, one, optional, required, stamp};

pub static EVENT_KIND: Enumeration = Enumeration {
    name: "eventKindEnum",
    doc: "What an event tells of.",
    labels: || {
        vec![
            ("created", "A generator was created, or brought back by its owner."),
            ("part_posted", "One of its orders is open on the orderbook."),
            ("part_traded", "One of its orders traded, in full or in part."),
            ("part_expired", "One of its orders expired."),
            ("part_cancelled", "One of its orders was cancelled."),
            ("obstacle_opened", "Something began to keep it from trading."),
            ("obstacle_closed", "That is over."),
            ("completed", "It ended by itself."),
            ("cancelled", "Its owner ended it."),
            ("flash_loan_traded", "A flash-loan order was settled."),
            ("retracted", "An earlier event no longer holds."),
        ]
    },
};

/// The fields of an event's `tokens`.
pub static EVENT_TOKENS: [Relation; 2] = [
    Relation {
        field: "sell",
        target: "token",
        many: false,
        ours: "sell_token",
        theirs: "address",
        doc: "The one sold.",
    },
    Relation {
        field: "buy",
        target: "token",
        many: false,
        ours: "buy_token",
        theirs: "address",
        doc: "The one bought.",
    },
];

pub fn event() -> Table {
    Table {
        sql: "event",
        name: "event",
        plural: "events",
        doc: "Something that happened after indexing began. An event never changes.",
        key: &["sequence"],
        columns: vec![
            chain_id(),
            required("sequence", BigInt, "Rises in the order of a chain's commits, with gaps."),
            required("kind", Enum(&EVENT_KIND), "What happened."),
            required(
                "key",
                Text,
                "Names what happened. It stays the same if the event is issued again, as after a restore, and its retraction has it too.",
            ),
            optional("conditionalOrderGeneratorId", Text, "The `eventId` of the generator that it happened to."),
            optional("orderUid", Uid, "The order that it happened to."),
            optional("owner", Hex, "The account that holds the order."),
            optional("resolvedOwner", Hex, "The user behind that account."),
            optional("txHash", Hex, "The transaction of a creation or a trade."),
            optional("blockNumber", BigInt, "The block in which it happened, or was first seen."),
            optional("timestamp", BigInt, "When it happened, or was first seen."),
            optional("data", Json, "The amounts and the status, or the obstacle."),
            optional("retracts", BigInt, "The `sequence` of the event that this one takes back."),
            optional("sellToken", Hex, "The token that its order sells."),
            optional("buyToken", Hex, "The token that its order buys."),
            stamp(),
        ],
        relations: vec![one(
            "conditionalOrderGenerator",
            "conditional_order_generator_id",
            "event_id",
            "The generator that it happened to.",
        )],
        withdrawals: Some(&[]),
    }
}
