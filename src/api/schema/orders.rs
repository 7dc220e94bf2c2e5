//! Discrete orders and candidates.

use super::{
    Column, Enumeration, Kind::*, Relation, Table, chain_id, many, obstacles::cause, one, optional, pair_and_user,
    required, stamp,
};
use crate::domain::ledger::ChangeKind;

pub static ORDER_STATUS: Enumeration = Enumeration {
    name: "discreteOrderStatusEnum",
    doc: "Where a discrete order stands.",
    labels: || {
        vec![
            ("open", "It can still trade, and may have done so in part."),
            ("fulfilled", "It has traded in full."),
            ("unfilled", "Never used. It is kept for clients that name it."),
            ("expired", "Its window closed before it traded in full."),
            ("cancelled", "It was withdrawn, or its generator was."),
        ]
    },
};

pub static STATUS_REASON: Enumeration = Enumeration {
    name: "statusReasonEnum",
    doc: "Why an order ended as it did.",
    labels: || {
        vec![
            ("filled", "It traded in full."),
            ("partially_filled", "It expired after trading in part."),
            ("never_posted", "Nobody posted it to the orderbook while its window was open."),
            ("posted_not_filled", "It was posted, and no solver traded it."),
            ("parent_removed", "Its generator was removed or replaced before its window closed."),
            ("invalidated", "Its owner invalidated it on chain."),
            ("cancelled_on_orderbook", "It was cancelled through the orderbook."),
        ]
    },
};

fn columns(status: Option<Column>) -> Vec<Column> {
    let identity = [
        required("orderUid", Uid, "The order's 56-byte UID, in lower case."),
        chain_id(),
        required("conditionalOrderGeneratorId", Text, "The `eventId` of its generator."),
    ];
    let terms = [
        required("sellAmount", Amount, "What it sells, or at most sells, in the token's smallest unit."),
        required("buyAmount", Amount, "What it buys, or at least buys, in the token's smallest unit."),
        required("feeAmount", Amount, "The fee that it was signed with."),
        optional("validTo", Int, "The last second in which it can trade. It may pass 2³¹."),
        required(
            "creationDate",
            BigInt,
            "When its generator was created or, for a polled type, when it was found or posted.",
        ),
    ];
    let place = [
        required(
            "creationDateIsEstimate",
            Boolean,
            "Whether the orderbook gave no time, so that `creationDate` is a guess.",
        ),
        optional("partNumber", Int, "Its place in its generator's schedule, from 1. Null if there is none."),
        optional("windowStart", BigInt, "When it can first trade: by its schedule, or else its `creationDate`."),
    ];
    identity.into_iter().chain(status).chain(terms).chain(pair_and_user()).chain(place).collect()
}

fn executed() -> [Column; 4] {
    [
        optional("executedSellAmount", BigInt, "What it has sold."),
        optional("executedBuyAmount", BigInt, "What it has bought."),
        optional(
            "executedFee",
            BigInt,
            "The fees that the orderbook reports, which can follow a fill by some seconds.",
        ),
        optional("executedFeeToken", Hex, "The token that those fees are in, by the orderbook."),
    ]
}

fn quoted_amount() -> Column {
    optional(
        "quotedAmount",
        BigInt,
        "What the orderbook's quote at posting promised after the network fee: buy tokens for a sell order, and sell tokens for a buy order. Null without a quote.",
    )
}

fn status_reason() -> Column {
    optional("statusReason", Enum(&STATUS_REASON), "Why it ended as it did. Null until it has.")
}

fn status_is_estimate() -> Column {
    optional("statusIsEstimate", Boolean, "Whether we cannot tell if it expired or was cancelled with its generator.")
}

fn generator() -> Relation {
    one("conditionalOrderGenerator", "conditional_order_generator_id", "event_id", "The generator that yielded it.")
}

fn trades() -> Relation {
    many("trades", "trade", "order_uid", "order_uid", "Its fills on chain.")
}

pub fn discrete_order() -> Table {
    let mut columns = columns(Some(required("status", Enum(&ORDER_STATUS), "Where it stands.")));
    columns.extend(executed());
    columns.extend([
        optional("promotedAt", BigInt, "The time of the block at which it stopped being a candidate."),
        required("updatedAtBlock", BigInt, "A cursor that rises when the order changes. It never falls."),
        status_reason(),
        status_is_estimate(),
        cause(),
        quoted_amount(),
    ]);
    Table {
        sql: "discrete_order",
        name: "discreteOrder",
        plural: "discreteOrders",
        doc: "An order of a generator that was posted, has traded or is over.",
        key: &["orderUid"],
        columns,
        relations: vec![generator(), trades()],
        withdrawals: Some(&[ChangeKind::PartWithdrawn]),
    }
}

pub fn candidate() -> Table {
    let mut columns = columns(None);
    columns.push(optional("possibleValidAfterTimestamp", BigInt, "When its window opens, for a part of a TWAP."));
    Table {
        sql: "candidate_discrete_order",
        name: "candidateDiscreteOrder",
        plural: "candidateDiscreteOrders",
        doc: "An order whose UID is known, and that the orderbook does not list yet.",
        key: &["orderUid"],
        columns,
        relations: vec![generator()],
        withdrawals: None,
    }
}

pub fn part_order() -> Table {
    let mut columns =
        columns(Some(required("status", Text, "A discrete order's status, or `unconfirmed` for a candidate.")));
    columns.extend(executed());
    columns.extend([
        status_reason(),
        status_is_estimate(),
        required("sortKey", Text, "Sorts a generator's parts in the order of its schedule."),
        cause(),
        quoted_amount(),
        stamp(),
    ]);
    Table {
        sql: "part_order",
        name: "partOrder",
        plural: "partOrders",
        doc: "A discrete order or a candidate.",
        key: &["orderUid"],
        columns,
        relations: vec![generator(), trades()],
        withdrawals: Some(&[ChangeKind::PartWithdrawn, ChangeKind::CandidateWithdrawn]),
    }
}
