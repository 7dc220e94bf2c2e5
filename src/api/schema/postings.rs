//! The backup poster's record.

use super::{Enumeration, Kind::*, Table, chain_id, one, optional, required};

static OUTCOME: Enumeration = Enumeration {
    name: "postingOutcomeEnum",
    doc: "How an attempt to post an order ended.",
    labels: || {
        vec![
            ("dry_run", "Nothing was sent, because the poster only records what it would post."),
            ("unanswered", "No answer has been recorded, so the orderbook may or may not have taken the order."),
            ("posted", "The orderbook took the order."),
            ("duplicate", "The orderbook already had the order."),
            ("failed", "A passing fault kept the orderbook from taking it."),
            ("refused", "The orderbook refused it."),
        ]
    },
};

pub fn posting() -> Table {
    Table {
        sql: "posting",
        name: "posting",
        plural: "postings",
        doc: "An attempt of this indexer's backup poster to post an order. No reorg or reindex removes it.",
        key: &["orderUid", "attempt"],
        columns: vec![
            chain_id(),
            required("orderUid", Uid, "The order."),
            required("attempt", Int, "Its place among the order's attempts, from 1."),
            required("conditionalOrderGeneratorId", Text, "The `eventId` of the order's generator."),
            required("owner", Hex, "The account that holds the order."),
            required("resolvedOwner", Hex, "The user behind that account."),
            required("timestamp", BigInt, "When the attempt began."),
            required("blockNumber", BigInt, "The block at which the order and its signature were read."),
            required("outcome", Enum(&OUTCOME), "How it ended."),
            optional("httpStatus", Int, "The status of the orderbook's response."),
            optional("errorType", Text, "The orderbook's name for its error."),
            optional("description", Text, "The orderbook's own words, or why no answer came."),
        ],
        relations: vec![one(
            "conditionalOrderGenerator",
            "conditional_order_generator_id",
            "event_id",
            "The order's generator, unless a reorg has removed it.",
        )],
        withdrawals: None,
    }
}
