//! The rows that were deleted, for readers who poll.

use super::{Kind::*, Table, chain_id, optional, required};

pub fn deletion() -> Table {
    Table {
        sql: "deletion",
        name: "deletion",
        plural: "deletions",
        doc: "The deletion of a row, as after a reorg. The row may come back later, with a higher `updatedAtBlock`.",
        key: &["sequence", "type"],
        columns: vec![
            chain_id(),
            required("sequence", BigInt, "Rises in the order of a chain's commits, with gaps."),
            required("type", Text, "The GraphQL type of the row, such as `programmaticOrder`, `partOrder` or `trade`."),
            required("key", Json, "The fields of the row's primary key, other than `chainId`."),
            optional(
                "conditionalOrderGeneratorId",
                Text,
                "The `eventId` of the generator that the row was, or belonged to.",
            ),
            optional("resolvedOwner", Hex, "The user behind a generator, a part or a trade."),
            required("updatedAtBlock", BigInt, "When it was deleted, by the same cursor that rows have."),
        ],
        relations: Vec::new(),
        withdrawals: None,
    }
}
