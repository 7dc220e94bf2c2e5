//! What stands between an order and its trade: obstacles, funding schedules and tokens.

use super::{Column, Enumeration, Kind::*, Relation, Table, chain_id, one, optional, required, stamp};
use crate::domain::ledger::ChangeKind;

const KINDS: [(&str, &str); 13] = [
    ("balance", "The owner holds too little of the sell token, and no funding schedule makes up for it."),
    ("allowance", "The owner lets the VaultRelayer spend too little of the sell token."),
    ("fallback_handler", "The owner is a Safe without an extensible fallback handler."),
    ("domain_verifier", "The owner is a Safe that does not have ComposableCoW verify its orders."),
    ("swap_guard", "The owner's swap guard rejects the order."),
    ("signature", "The owner rejects the order's signature for some other reason."),
    ("condition", "The handler yields no order, and not because of its schedule."),
    ("funder_balance", "The owner's funder holds too little of the sell token."),
    ("funder_allowance", "The owner's funder lets the poller spend too little of the sell token."),
    ("not_posted", "The order could trade, and nobody has posted it to the orderbook in good time."),
    (
        "too_small",
        "The orderbook's quote at posting missed the order's limit, with a fee of over 5% of the amount sold.",
    ),
    ("price", "The orderbook's quote at posting missed the order's limit."),
    ("refused", "The orderbook refused the order when the backup poster posted it."),
];

static KIND: Enumeration =
    Enumeration { name: "obstacleKindEnum", doc: "What keeps an order from trading.", labels: || KINDS.into() };

pub static CAUSE: Enumeration = Enumeration {
    name: "causeEnum",
    doc: "What stood in the way of an order that expired.",
    labels: || {
        let others = [
            ("no_obstacle", "Its window was watched and nothing did, so no solver offered its price."),
            ("unobserved", "Too little of its window was watched to tell."),
        ];
        KINDS.into_iter().chain(others).collect()
    },
};

static SCHEDULE_STATUS: Enumeration = Enumeration {
    name: "fundingScheduleStatusEnum",
    doc: "Whether a funding schedule can still be pulled from.",
    labels: || vec![("live", "It can."), ("revoked", "Its funder has ended it.")],
};

pub fn cause() -> Column {
    optional(
        "cause",
        Enum(&CAUSE),
        "If it expired, the kind of obstacle that lasted longest in its window, or else how its quote missed its limit.",
    )
}

fn generator(doc: &'static str) -> Relation {
    one("conditionalOrderGenerator", "conditional_order_generator_id", "event_id", doc)
}

pub fn obstacle() -> Table {
    Table {
        sql: "obstacle",
        name: "obstacle",
        plural: "obstacles",
        doc: "A stretch of time in which one thing kept an active generator from trading.",
        key: &["conditionalOrderGeneratorId", "kind", "sinceBlock"],
        columns: vec![
            chain_id(),
            required("conditionalOrderGeneratorId", Text, "The `eventId` of the generator."),
            required("kind", Enum(&KIND), "What stood in its way."),
            required("sinceBlock", BigInt, "The block at which it was first seen."),
            required("sinceTimestamp", BigInt, "The time of that block."),
            required(
                "sinceIsEstimate",
                Boolean,
                "Whether it may have begun earlier, because no check came just before.",
            ),
            optional("untilBlock", BigInt, "The block at which it was seen gone, or its generator ended."),
            optional("untilTimestamp", BigInt, "The time of that block. Both are null while it lasts."),
            optional("sellToken", Hex, "The token that `needed` and `available` count."),
            optional("needed", BigInt, "What the order sells, for a lack of funds."),
            optional("available", BigInt, "The balance or allowance that fell short, as last read."),
            optional("detail", Text, "The handler's own words, the address at fault, or how far off the quote was."),
            required("advice", Text, "Who can do what about it."),
            stamp(),
        ],
        relations: vec![generator("The generator that it held up.")],
        withdrawals: Some(&[ChangeKind::ObstacleWithdrawn]),
    }
}

pub fn funding_schedule() -> Table {
    Table {
        sql: "funding_schedule",
        name: "fundingSchedule",
        plural: "fundingSchedules",
        doc: "A registration with ComposableCowPoller, under which a funder pays for each order just in time.",
        key: &["id", "authEpoch"],
        columns: vec![
            chain_id(),
            required(
                "id",
                Hex,
                "The poller's name for it. It is not unique, since it returns in each later epoch: key a client's cache by `chainId`, `id` and `authEpoch` (in Apollo, with `keyFields`).",
            ),
            required("authEpoch", BigInt, "How often its id had been revoked before."),
            required("poller", Hex, "The contract that it is registered with."),
            required("owner", Hex, "The account that gets the funds."),
            required("funder", Hex, "The account that pays. The owner need not have agreed."),
            required("paramsHash", Hex, "The `hash` of the generator that it is for."),
            optional("conditionalOrderGeneratorId", Text, "The `eventId` of that generator, once there is one."),
            required("status", Enum(&SCHEDULE_STATUS), "Whether it can still be pulled from."),
            required("pulledAmount", BigInt, "What the funder has paid under it."),
            stamp(),
        ],
        relations: vec![generator("The generator that it funds.")],
        withdrawals: Some(&[ChangeKind::ScheduleWithdrawn]),
    }
}

pub fn token() -> Table {
    Table {
        sql: "token",
        name: "token",
        plural: "tokens",
        doc: "A token that a generator, an order or a flash loan names. It describes itself, and may lie.",
        key: &["address"],
        columns: vec![
            chain_id(),
            required("address", Hex, "Its contract."),
            optional("symbol", Text, "Its symbol, if it gives one."),
            optional("name", Text, "Its name, if it gives one."),
            optional("decimals", Int, "The digits of an amount that follow the point, if it says."),
            stamp(),
        ],
        relations: Vec::new(),
        withdrawals: Some(&[ChangeKind::TokenWithdrawn]),
    }
}
