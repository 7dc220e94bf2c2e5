//! The schema's types that are not tables: a generator's summary, and the result of `lookup`.

use async_graphql::dynamic::{Field, Object, SchemaBuilder, TypeRef};

use super::schema::{argument, field, page_field};
use crate::api::schema::Table;

const BIG_INT: &str = "BigInt";

pub fn summary_field() -> Field {
    let doc = "Its progress and prices. Null if it was deleted, and for a moment after an upgrade.";
    field("summary", TypeRef::named("Summary"), doc)
}

pub fn lookup_field() -> Field {
    let text = "An address, a transaction hash, an order UID, a params hash or an event id, in any case or in a URL.";
    field("lookup", TypeRef::named_nn("Lookup"), "Finds the orders that some pasted text names, on every chain.")
        .argument(argument("text", TypeRef::named_nn(TypeRef::STRING), text))
}

pub fn register(schema: SchemaBuilder) -> SchemaBuilder {
    let found = [("generators", "programmaticOrder"), ("flashLoanOrders", "flashLoanOrder")].into_iter();
    let found = found.filter_map(|(name, table)| {
        Some(page_field(name, Table::named(table)?, TypeRef::named_nn, "Newest first, unless `orderBy` is given."))
    });
    let fee = Object::new("Fee")
        .description("What the orderbook has charged in one token.")
        .field(field("token", TypeRef::named_nn(TypeRef::STRING), "The token's address."))
        .field(field("amount", TypeRef::named_nn(BIG_INT), "In its smallest unit."));
    let lookup = found.fold(Object::new("Lookup").description("What a text names."), Object::field);
    schema.register(lookup).register(fee).register(summary())
}

fn summary() -> Object {
    let (count, some) = (|| TypeRef::named_nn(TypeRef::INT), |name: &str| TypeRef::named(name));
    let flag = || TypeRef::named_nn(TypeRef::BOOLEAN);
    let fields = [
        ("sellToken", some("token"), "The token that it sells."),
        ("buyToken", some("token"), "The token that it buys."),
        ("totalParts", count(), "All its orders, or for a type without a schedule those so far."),
        ("filledParts", count(), "Those that have traded in full."),
        ("expiredParts", count(), "Those that have expired, some perhaps after trading in part."),
        ("cancelledParts", count(), "Those that were cancelled."),
        ("remainingParts", count(), "The rest."),
        ("partsWithUnknownFee", count(), "Those that have traded and whose fee is not in `fees`, or not all of it."),
        ("mayLackParts", flag(), "Whether its parts from times when it was not watched are missing."),
        ("currentPart", some(TypeRef::INT), "The number of the part whose window is open, by the chain's time."),
        ("nextPartAt", some(BIG_INT), "When another window opens."),
        ("startsAt", some(BIG_INT), "When its first window opens, or else when it was created."),
        ("startIsEstimate", flag(), "Whether that is a guess, as are `endsAt`, `t0` and its parts' numbers."),
        ("endsAt", some(BIG_INT), "The last second in which it can trade."),
        ("sellAmount", some(BIG_INT), "What its parts together are to sell, or at most sell."),
        ("minBuyAmount", some(BIG_INT), "What they are to buy, or at least buy."),
        ("executedSellAmount", some(BIG_INT), "What they have sold."),
        ("executedBuyAmount", some(BIG_INT), "What they have bought."),
        ("filledFraction", some(TypeRef::FLOAT), "How much of the side that it fixes has traded, from 0 to 1."),
        ("limitPrice", some(TypeRef::STRING), "Its worst price, as buy tokens for one sell token, to 18 digits."),
        ("averagePrice", some(TypeRef::STRING), "The price of all its fills together, in the same way."),
        ("quotedParts", count(), "The filled parts that the orderbook had a quote for when they were posted."),
        ("quotedPrice", some(TypeRef::STRING), "The price that those quotes promised together, after the network fee."),
        (
            "versusQuoteBps",
            some(TypeRef::FLOAT),
            "How much better than their quotes those parts did, in basis points. Negative if worse.",
        ),
        (
            "surplus",
            some(BIG_INT),
            "Its gain over the limit: buy tokens, or for a buy order sell tokens that were saved.",
        ),
        ("fees", TypeRef::named_nn_list_nn("Fee"), "One sum for each token."),
        ("appCode", some(TypeRef::STRING), "The app that its orders name. Whoever posts them chooses the text."),
    ];
    let doc =
        "A generator's progress. Amounts are in smallest units. A field is null where its type has no such thing.";
    let summary = Object::new("Summary").description(doc);
    fields.into_iter().fold(summary, |summary, (name, kind, doc)| summary.field(field(name, kind, doc)))
}
