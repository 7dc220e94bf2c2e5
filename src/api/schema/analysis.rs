//! The views for statements and analysis, which only SQL has. `schema/analysis.sql` defines them.

use super::{
    Column,
    Kind::*,
    Table, chain_id,
    generators::{ORDER_TYPE, STATE},
    optional, required,
};

fn view(name: &'static str, doc: &'static str, own_columns: Vec<Column>) -> Table {
    let mut columns = vec![
        chain_id(),
        optional("chain", Text, "The chain's name."),
        required("owner", Hex, "The account that holds the order, which may be a proxy or an adapter."),
        optional("resolvedOwner", Hex, "The user behind that account."),
        optional("appCode", Text, "The app that the generator's orders name. Whoever posts them chooses the text."),
        optional("sellToken", Hex, "The token sold."),
        optional("buyToken", Hex, "The token bought."),
        optional("sellSymbol", Text, "The sell token's symbol. Any token can claim any symbol."),
        optional("buySymbol", Text, "The buy token's symbol."),
    ];
    columns.extend(own_columns);
    Table { sql: name, name, plural: name, doc, key: &[], columns, relations: Vec::new(), withdrawals: None }
}

pub fn fill() -> Table {
    let columns = vec![
        optional("time", Time, "The time of its block, once that is known."),
        required("orderType", Text, "Its generator's type, or `FlashLoan`."),
        required("orderUid", Uid, "The order that traded."),
        optional("txHash", Hex, "The settlement. Null while only the orderbook has reported the fill."),
        optional("sellAmount", BigInt, "What was sold, in whole tokens. Null if the token gives no decimals."),
        optional("buyAmount", BigInt, "What was bought, in whole tokens."),
        optional("price", BigInt, "Whole buy tokens for one whole sell token."),
        optional("fee", BigInt, "The whole order's fee on its first fill, and 0 on later ones. Null if unknown."),
        optional("feeSymbol", Text, "The fee token's symbol."),
        required("sellUnits", BigInt, "What was sold, in the token's smallest unit."),
        optional("buyUnits", BigInt, "What was bought, in the token's smallest unit."),
        optional("feeUnits", BigInt, "The fee, in its token's smallest unit."),
        optional("feeToken", Hex, "The token that the fee is in."),
        optional("conditionalOrderGeneratorId", Text, "The `eventId` of its generator. Null for a flash loan."),
        optional("partNumber", Int, "The order's place in its generator's schedule."),
        optional("blockNumber", BigInt, "Its block."),
        optional("logIndex", Int, "The trade's place in its block."),
        optional("blockTimestamp", BigInt, "`time` in Unix seconds."),
        optional("windowStart", BigInt, "When the order could first trade."),
        required("validTo", Int, "The last second in which it could."),
        optional(
            "quotedPrice",
            BigInt,
            "The price that the orderbook's quote at posting promised, after the network fee.",
        ),
        optional(
            "versusQuoteBps",
            BigInt,
            "How much better than that quote it did, in basis points. Negative if worse.",
        ),
    ];
    view("fill", "Each fill of a programmatic order or a flash loan, as a statement lists it.", columns)
}

pub fn order_summary() -> Table {
    let columns = vec![
        required("eventId", Text, "The generator's id."),
        required("orderType", Enum(&ORDER_TYPE), "What kind of order it is."),
        required("state", Enum(&STATE), "Where it stands, in one word."),
        required("stateIsEstimate", Boolean, "Whether that is a guess."),
        required("creationTime", Time, "The time of the block that created it."),
        optional("endedAt", BigInt, "When it ended, in Unix seconds."),
        required("endedAtIsEstimate", Boolean, "Whether that time is an estimate."),
        optional("totalParts", Int, "All its orders, or for a type without a schedule those so far."),
        optional("filledParts", Int, "Those that have traded in full."),
        optional("expiredParts", Int, "Those that have expired."),
        optional("cancelledParts", Int, "Those that were cancelled."),
        optional("remainingParts", Int, "The rest."),
        optional("mayLackParts", Boolean, "Whether its parts from times when it was not watched are missing."),
        optional("startIsEstimate", Boolean, "Whether its start is a guess."),
        optional("startsAt", BigInt, "When its first window opens, or else when it was created."),
        optional("endsAt", BigInt, "The last second in which it can trade."),
        optional("sellAmount", BigInt, "What its parts together are to sell, in smallest units."),
        optional("minBuyAmount", BigInt, "What they are to buy."),
        optional("executedSellAmount", BigInt, "What they have sold."),
        optional("executedBuyAmount", BigInt, "What they have bought."),
        optional("filledFraction", BigInt, "How much of the side that it fixes has traded, from 0 to 1."),
        optional("limitPrice", BigInt, "Its worst price, as whole buy tokens for one whole sell token."),
        optional("averagePrice", BigInt, "The price of all its fills together."),
        optional("surplus", BigInt, "Its gain over the limit: buy tokens, or for a buy order sell tokens saved."),
        optional("fees", Json, "One `{ token, amount }` for each token."),
        optional("partsWithUnknownFee", Int, "The parts that have traded and whose fee is missing from `fees`."),
        optional("quotedParts", Int, "The filled parts that have a quote."),
        optional("quotedPrice", BigInt, "The price that their quotes promised together, after the network fee."),
        optional("versusQuoteBps", BigInt, "How much better than their quotes they did, in basis points."),
    ];
    view("order_summary", "Each generator with its summary.", columns)
}
