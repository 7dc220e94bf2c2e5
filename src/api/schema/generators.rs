//! Generators.

use super::{Column, Enumeration, Kind::*, Table, chain_id, many, one, optional, required};
use crate::domain::{generator::order_types::OrderType, ledger::ChangeKind};

pub static ADDRESS_TYPE: Enumeration = Enumeration {
    name: "addressTypeEnum",
    doc: "The kind of contract that stands between a user and an order.",
    labels: || vec![("cowshed_proxy", "A CoWShed proxy."), ("flash_loan_helper", "An Aave flash-loan adapter.")],
};

pub static ORDER_TYPE: Enumeration = Enumeration {
    name: "orderTypeEnum",
    doc: "The kind of programmatic order, told by the address of its handler.",
    labels: || {
        let doc = |known: &OrderType| {
            if *known == OrderType::UNKNOWN {
                "A handler that is not configured."
            } else {
                "The configured handlers of this name."
            }
        };
        OrderType::all().iter().map(|known| (known.0.name, doc(known))).collect()
    },
};

static STATUS: Enumeration = Enumeration {
    name: "orderStatusEnum",
    doc: "Whether a generator can still yield orders.",
    labels: || {
        vec![
            ("Active", "Authorised, and not over."),
            ("Cancelled", "Removed or replaced before it was over."),
            (
                "Completed",
                "All its orders are settled, its last window has closed, or its handler says it never trades again.",
            ),
        ]
    },
};

static FILL_STATUS: Enumeration = Enumeration {
    name: "fillStatusEnum",
    doc: "How much of a precomputed generator has traded.",
    labels: || vec![("none", "Nothing."), ("partial", "Something, but not all."), ("full", "Every order, in full.")],
};

pub static STATE: Enumeration = Enumeration {
    name: "stateEnum",
    doc: "Where a generator stands. It has the first of these that applies.",
    labels: || {
        vec![
            ("invalid", "Its handler would refuse it, or cannot decode its input."),
            ("filled", "Every one of its orders has traded in full."),
            ("cancelled", "Its owner ended it. Some of it may have traded before."),
            ("partially_filled", "It ran out, and some of it traded."),
            ("expired", "It ran out, and nothing traded."),
            ("blocked", "An obstacle is in its way, other than its own condition."),
            ("scheduled", "Its first window is still to come."),
            ("waiting", "Its condition is not met, as with a strike that is not reached."),
            ("trading", "Nothing is known to be in its way."),
        ]
    },
};

pub fn generator() -> Table {
    let status = required("status", Enum(&STATUS), "Whether it can still yield orders.");
    Table {
        sql: "conditional_order_generator",
        name: "conditionalOrderGenerator",
        plural: "conditionalOrderGenerators",
        doc: "A programmatic order registered with ComposableCoW, such as a TWAP. It yields discrete orders.",
        key: &["eventId"],
        columns: vec![
            required(
                "eventId",
                Text,
                "Names the event that created it, and sorts by time. A Merkle leaf adds `-` and its index.",
            ),
            chain_id(),
            required("owner", Hex, "The account that registered it, which may be a proxy."),
            optional(
                "resolvedOwner",
                Hex,
                "The user behind `owner` if that is a known proxy or adapter, and else `owner`.",
            ),
            optional("ownerAddressType", Enum(&ADDRESS_TYPE), "What `owner` is, if it is a known proxy or adapter."),
            required("handler", Hex, "The contract that works out its orders."),
            required("salt", Hex, "Tells apart generators that are otherwise alike."),
            required("staticInput", Hex, "The handler's input, as it was registered."),
            required("hash", Hex, "The hash of handler, salt and input, by which ComposableCoW knows it."),
            required("orderType", Enum(&ORDER_TYPE), "What kind of order it is."),
            Column { sql: "order_status".into(), ..status },
            optional("decodedParams", Json, "The input by field. A TWAP's `t0` is its real start time."),
            optional("decodeError", Text, "`invalid_static_input` if the handler could not decode the input."),
            required("txHash", Hex, "The transaction that created it."),
            required("allCandidatesKnown", Boolean, "Whether all its orders have been computed in advance."),
            optional("nextCheckBlock", BigInt, "The first block at which it is polled again."),
            optional("lastCheckBlock", BigInt, "The block of its last poll or recorded check."),
            optional("lastPollResult", Text, "What the last poll or check found, or why it is no longer active."),
            optional("nextCheckTimestamp", BigInt, "The time before which its handler asked not to be polled."),
            required("consecutiveTryNextBlock", Int, "Polls in a row that gave no order."),
            required("historyBackfilled", Boolean, "Whether its past orders are all attached."),
            required(
                "updatedAtBlock",
                BigInt,
                "A cursor that rises when it or one of its orders changes. It never falls.",
            ),
            optional("additionalData", Json, "For a TWAP, the executed amounts and fees of its parts, summed."),
            optional("merkleRoot", Hex, "The root that authorises it, if it is a leaf of one."),
            optional("fillStatus", Enum(&FILL_STATUS), "How much has traded. Null if it is polled."),
            optional("invalidReason", Text, "Why its handler would refuse it. Such a generator has no orders."),
            optional("limitHit", Text, "The bound of the indexer that it ran into, if any."),
            required("state", Enum(&STATE), "Where it stands, in one word."),
            required(
                "stateIsEstimate",
                Boolean,
                "Whether `state` is a guess: it has not been checked in full, or nobody saw how it ended.",
            ),
            optional("sellToken", Hex, "The token that it sells, if its input fixes that."),
            optional("buyToken", Hex, "The token that it buys, if its input fixes that."),
            optional("endedAt", BigInt, "When it ended. See `endedAtIsEstimate`."),
            required(
                "endedAtIsEstimate",
                Boolean,
                "Whether all that we know of its end is `endedAfter` and `endedBy`.",
            ),
            optional("endedAfter", BigInt, "The earliest time at which it can have ended."),
            optional("endedBy", BigInt, "The latest time at which it can have ended."),
            optional(
                "ordersHeldBy",
                Text,
                "The `eventId` of a twin that yields the same orders, and lists them as its own.",
            ),
        ],
        relations: vec![
            one("transaction", "tx_hash", "hash", "The transaction that created it."),
            many(
                "discreteOrders",
                "discreteOrder",
                "event_id",
                "conditional_order_generator_id",
                "Its orders that were posted or are over.",
            ),
            many(
                "candidateDiscreteOrders",
                "candidateDiscreteOrder",
                "event_id",
                "conditional_order_generator_id",
                "Its orders that are not listed yet.",
            ),
            many(
                "partOrders",
                "partOrder",
                "event_id",
                "conditional_order_generator_id",
                "All its orders, listed or not.",
            ),
            many(
                "obstacles",
                "obstacle",
                "event_id",
                "conditional_order_generator_id",
                "What keeps or has kept it from trading.",
            ),
            many(
                "fundingSchedules",
                "fundingSchedule",
                "event_id",
                "conditional_order_generator_id",
                "The schedules that fund it just in time.",
            ),
            many(
                "events",
                "event",
                "event_id",
                "conditional_order_generator_id",
                "What has happened to it since indexing began.",
            ),
            many(
                "postings",
                "posting",
                "event_id",
                "conditional_order_generator_id",
                "The backup poster's attempts at its orders.",
            ),
        ],
        withdrawals: Some(&[ChangeKind::GeneratorWithdrawn]),
    }
}

pub fn programmatic_order() -> Table {
    let mut table = generator();
    table.columns.extend([
        required("creationDate", BigInt, "The time of the block that created it."),
        required("partOrdersCount", Int, "The number of its orders, listed or not."),
        optional("appCode", Text, "As in its summary, for filtering and sorting."),
        optional("sellAmount", BigInt, "As in its summary: what its parts together are to sell."),
        optional("minBuyAmount", BigInt, "As in its summary: what they are to buy."),
        optional("executedSellAmount", BigInt, "As in its summary: what they have sold."),
        optional("executedBuyAmount", BigInt, "As in its summary: what they have bought."),
    ]);
    Table {
        sql: "programmatic_order",
        name: "programmaticOrder",
        plural: "programmaticOrders",
        doc: "A generator with its creation time and the number of its parts.",
        ..table
    }
}
