//! The tables that mirror events.

use super::{ADDRESS_TYPE, Enumeration, Kind::*, Table, chain_id, many, one, optional, pair_and_user, required, stamp};
use crate::domain::ledger::ChangeKind;

static LOAN_SOURCE: Enumeration =
    Enumeration { name: "flashLoanOrderSourceEnum", doc: "Who lent.", labels: || vec![("aave", "Aave V3.")] };

pub static LOAN_TYPE: Enumeration = Enumeration {
    name: "flashLoanOrderTypeEnum",
    doc: "What a flash loan was taken for.",
    labels: || {
        vec![
            ("RepayWithCollateral", "To repay a debt out of its collateral."),
            ("CollateralSwap", "To change one collateral for another."),
            ("DebtSwap", "To change one debt for another."),
        ]
    },
};

static LOAN_KIND: Enumeration = Enumeration {
    name: "flashLoanOrderKindEnum",
    doc: "Which side of an order is fixed.",
    labels: || vec![("sell", "The amount sold."), ("buy", "The amount bought.")],
};

pub fn transaction() -> Table {
    Table {
        sql: "transaction",
        name: "transaction",
        plural: "transactions",
        doc: "A transaction that created a generator, built a proxy or settled a flash loan.",
        key: &["hash"],
        columns: vec![
            required("hash", Hex, "Its hash."),
            chain_id(),
            required("blockNumber", BigInt, "Its block."),
            required("blockTimestamp", BigInt, "The time of its block."),
        ],
        relations: vec![
            many(
                "conditionalOrderGenerators",
                "conditionalOrderGenerator",
                "hash",
                "tx_hash",
                "The generators that it created.",
            ),
            many("flashLoanOrders", "flashLoanOrder", "hash", "tx_hash", "The flash-loan orders that it settled."),
        ],
        withdrawals: None,
    }
}

pub fn owner_mapping() -> Table {
    Table {
        sql: "owner_mapping",
        name: "ownerMapping",
        plural: "ownerMappings",
        doc: "A proxy or an adapter, and the user behind it.",
        key: &["address"],
        columns: vec![
            required("address", Hex, "The proxy or adapter."),
            chain_id(),
            required("owner", Hex, "The user."),
            required("addressType", Enum(&ADDRESS_TYPE), "What `address` is."),
            required("txHash", Hex, "The transaction in which it was first seen."),
            required("blockNumber", BigInt, "That transaction's block."),
            required("resolutionDepth", Int, "0 if an event named the user, 1 if the contract had to be asked."),
        ],
        relations: Vec::new(),
        withdrawals: None,
    }
}

pub fn flash_loan_order() -> Table {
    Table {
        sql: "flash_loan_order",
        name: "flashLoanOrder",
        plural: "flashLoanOrders",
        doc: "An order of an Aave adapter, settled with a flash loan.",
        key: &["orderUid"],
        columns: vec![
            required("orderUid", Uid, "The order's 56-byte UID, in lower case."),
            chain_id(),
            required("adapter", Hex, "The contract that placed it."),
            required("sellToken", Hex, "The token sold."),
            required("buyToken", Hex, "The token bought."),
            required("executedSellAmount", Amount, "What it sold."),
            required("executedBuyAmount", Amount, "What it bought."),
            required("feeAmount", Amount, "The fee in its `Trade` event."),
            required("txHash", Hex, "The transaction that settled it."),
            required("blockNumber", BigInt, "That transaction's block."),
            required("blockTimestamp", BigInt, "The time of that block."),
            required("validTo", Int, "The last second in which it could trade. It may pass 2³¹."),
            optional("owner", Hex, "The user behind the adapter, unless the adapter would not say."),
            optional("receiver", Hex, "Who got the proceeds, by the orderbook."),
            optional("kind", Enum(&LOAN_KIND), "Which side was fixed, by the orderbook."),
            optional("sellAmountIntended", Amount, "The sell amount that it was signed with."),
            optional("buyAmountIntended", Amount, "The buy amount that it was signed with."),
            required("source", Enum(&LOAN_SOURCE), "Who lent."),
            optional("type", Enum(&LOAN_TYPE), "What the loan was for, if the adapter's implementation is known."),
            optional("enrichedAt", BigInt, "The time of the block at which the orderbook's fields were added."),
            required("enrichmentAttempts", Int, "The orderbook's answers that lacked it."),
        ],
        relations: vec![
            one("transaction", "tx_hash", "hash", "The transaction that settled it."),
            one("ownerMapping", "adapter", "address", "Its adapter's mapping."),
        ],
        withdrawals: None,
    }
}

pub fn trade() -> Table {
    Table {
        sql: "trade",
        name: "trade",
        plural: "trades",
        doc: "A fill of a discrete order, from the settlement contract's `Trade` event.",
        key: &["blockNumber", "logIndex", "orderUid", "txHash"],
        columns: [
            chain_id(),
            required("orderUid", Uid, "The order that traded."),
            required("txHash", Hex, "The settlement's transaction."),
            required("blockNumber", BigInt, "Its block."),
            optional("blockTimestamp", BigInt, "The time of its block. Where logs lack it, it is filled in later."),
            required("logIndex", Int, "The event's place in its block. It may pass 2³¹."),
            required("sellAmount", BigInt, "What was sold, the signed fee included."),
            required("buyAmount", BigInt, "What was bought."),
            required("feeAmount", BigInt, "The signed fee that was taken."),
            optional("conditionalOrderGeneratorId", Text, "The `eventId` of the order's generator."),
            stamp(),
        ]
        .into_iter()
        .chain(pair_and_user())
        .collect(),
        relations: vec![one("discreteOrder", "order_uid", "order_uid", "The order that traded.")],
        withdrawals: Some(&[ChangeKind::TradeWithdrawn]),
    }
}
