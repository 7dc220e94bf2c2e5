//! The tables that both indexers have, and how their rows are read.

use std::collections::{BTreeSet, HashMap, VecDeque};

use anyhow::ensure;
use serde_json::{Value, json};

use super::server::Server;

const PAGE: usize = 500;
pub const EXECUTED: [&str; 3] = ["executedSellAmount", "executedBuyAmount", "executedFee"];

#[derive(Clone, Copy, PartialEq)]
pub enum RowKind {
    Transaction,
    Generator,
    Order,
    Mapping,
    FlashLoan,
}

/// A GraphQL type, and the fields of it that are compared. An indexer's own bookkeeping, such as `updatedAtBlock` and
/// `nextCheckBlock`, says when it did its work and nothing about the order, so that is left out.
struct Source {
    name: &'static str,
    fields: &'static str,
}

pub struct Table {
    pub kind: RowKind,
    pub name: &'static str,
    key: &'static str,
    /// An order that is a candidate on one side can be a discrete order on the other, so those count as one table.
    sources: &'static [Source],
    /// The extra fields that are read for a row that differs: first from the reference, then from a cow-indexer.
    context: [&'static str; 2],
}

const TOTALS_CONTEXT: &str =
    "discreteOrders(limit: 1000) { items { executedSellAmount executedBuyAmount executedFee } }";

pub static TABLES: [Table; 5] = [
    Table {
        kind: RowKind::Generator,
        name: "generators",
        key: "eventId",
        sources: &[Source {
            name: "conditionalOrderGenerator",
            fields: "owner resolvedOwner ownerAddressType handler salt staticInput hash orderType status decodedParams \
                     decodeError txHash additionalData",
        }],
        context: [TOTALS_CONTEXT, TOTALS_CONTEXT],
    },
    Table {
        kind: RowKind::Order,
        name: "orders",
        key: "orderUid",
        sources: &[
            Source {
                name: "discreteOrder",
                fields: "conditionalOrderGeneratorId status sellAmount buyAmount feeAmount validTo creationDate \
                         executedSellAmount executedBuyAmount executedFee",
            },
            Source {
                name: "candidateDiscreteOrder",
                fields: "conditionalOrderGeneratorId sellAmount buyAmount feeAmount validTo creationDate",
            },
        ],
        context: [
            "conditionalOrderGenerator { owner }",
            "statusReason trades(limit: 1000) { items { sellAmount buyAmount } }",
        ],
    },
    Table {
        kind: RowKind::Mapping,
        name: "owner mappings",
        key: "address",
        sources: &[Source { name: "ownerMapping", fields: "owner addressType txHash blockNumber resolutionDepth" }],
        context: ["", ""],
    },
    Table {
        kind: RowKind::FlashLoan,
        name: "flash loans",
        key: "orderUid",
        sources: &[Source {
            name: "flashLoanOrder",
            fields: "adapter sellToken buyToken executedSellAmount executedBuyAmount feeAmount txHash blockNumber \
                     blockTimestamp validTo owner receiver kind sellAmountIntended buyAmountIntended source type",
        }],
        context: ["", ""],
    },
    Table {
        kind: RowKind::Transaction,
        name: "transactions",
        key: "hash",
        sources: &[Source { name: "transaction", fields: "blockNumber blockTimestamp" }],
        context: ["", "conditionalOrderGenerators(limit: 1000) { items { merkleRoot } }"],
    },
];

impl Table {
    /// The fields that differ. Null and zero count as equal in the executed amounts, since both mean "not traded".
    pub fn differing_fields(&self, ours: &Value, theirs: &Value) -> Vec<&'static str> {
        let is_nothing = |value: &Value| value.is_null() || *value == "0";
        let differs = |field: &&str| {
            let (ours, theirs) = (&ours[field], &theirs[field]);
            ours != theirs && !(EXECUTED.contains(field) && is_nothing(ours) && is_nothing(theirs))
        };
        self.sources[0].fields.split_whitespace().filter(differs).collect()
    }

    pub fn generator_of(&self, row: &Value) -> Option<String> {
        let field = if self.kind == RowKind::Generator { "eventId" } else { "conditionalOrderGeneratorId" };
        row[field].as_str().map(str::to_owned)
    }

    pub async fn read_in_context(
        &self,
        server: &Server,
        chain: u64,
        keys: &[String],
    ) -> anyhow::Result<HashMap<String, Value>> {
        let mut rows = HashMap::new();
        // Read the first source last, so that its row wins. Only it has the context's fields.
        for (index, source) in self.sources.iter().enumerate().rev() {
            let context = if index == 0 { self.context[usize::from(!server.is_reference)] } else { "" };
            let fields = format!("{} {context}", source.fields);
            rows.extend(read_by_keys(server, source.name, self.key, &fields, chain, keys).await?);
        }
        Ok(rows)
    }
}

/// What a cow-indexer knows about these generators, which explains differences in them and in their orders.
pub async fn generators(ours: &Server, chain: u64, ids: BTreeSet<String>) -> anyhow::Result<HashMap<String, Value>> {
    let fields = r#"orderType status lastPollResult decodedParams merkleRoot invalidReason ownerAddressType fillStatus
                    events(limit: 1, orderBy: "timestamp", orderDirection: "desc") { items { timestamp } }"#;
    read_by_keys(ours, "conditionalOrderGenerator", "eventId", fields, chain, &Vec::from_iter(ids)).await
}

async fn read_by_keys(
    server: &Server,
    name: &str,
    key: &str,
    fields: &str,
    chain: u64,
    keys: &[String],
) -> anyhow::Result<HashMap<String, Value>> {
    if keys.is_empty() {
        return Ok(HashMap::new());
    }
    let limit = keys.len();
    let query = format!(
        "query ($where: {name}Filter) {{ page: {name}s(where: $where, limit: {limit}) {{ items {{ {key} {fields} }} }} }}"
    );
    let filter = json!({ "chainId": chain, format!("{key}_in"): keys });
    Ok(keyed(&mut server.ask(&query, json!({ "where": filter })).await?, key).collect())
}

fn keyed(answer: &mut Value, key: &str) -> impl Iterator<Item = (String, Value)> {
    let items = answer.pointer_mut("/page/items").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default();
    items.into_iter().filter_map(move |row| Some((row[key].as_str()?.to_owned(), row)))
}

/// The rows of one table on one server, in the order of their keys.
pub struct Rows<'a> {
    server: &'a Server,
    table: &'static Table,
    chain: u64,
    /// One for each of the table's sources.
    pages: Vec<Page>,
}

#[derive(Default)]
struct Page {
    rows: VecDeque<(String, Value)>,
    last_key: String,
    cursor: Value,
    is_last: bool,
}

impl<'a> Rows<'a> {
    pub fn new(server: &'a Server, table: &'static Table, chain: u64) -> Self {
        Self { server, table, chain, pages: table.sources.iter().map(|_| Page::default()).collect() }
    }

    pub async fn next_key(&mut self) -> anyhow::Result<Option<String>> {
        let key = self.table.key;
        for (page, Source { name, fields }) in self.pages.iter_mut().zip(self.table.sources) {
            if !page.rows.is_empty() || page.is_last {
                continue;
            }
            let query = format!(
                "query ($chain: Int, $after: String) {{ page: {name}s(where: {{ chainId: $chain }}, after: $after, limit: {PAGE}) {{
                     items {{ {key} {fields} }} pageInfo {{ endCursor }}
                 }} }}"
            );
            let mut answer = self.server.ask(&query, json!({ "chain": self.chain, "after": page.cursor })).await?;
            for (key, row) in keyed(&mut answer, key) {
                ensure!(
                    key > page.last_key,
                    "a server does not list its {} in the order of their keys",
                    self.table.name
                );
                page.last_key.clone_from(&key);
                page.rows.push_back((key, row));
            }
            // The reference can drop a page's last row and deny that more follow, so only an empty page is the end.
            (page.is_last, page.cursor) = (page.rows.is_empty(), answer["page"]["pageInfo"]["endCursor"].clone());
        }
        Ok(self.pages.iter().filter_map(|page| Some(&page.rows.front()?.0)).min().cloned())
    }

    /// The next row if it has this key, and otherwise null.
    pub fn take(&mut self, key: &str) -> Value {
        let found = self.pages.iter_mut().filter_map(|page| page.rows.pop_front_if(|(next, _)| next == key));
        Vec::from_iter(found).into_iter().next().map(|(_, row)| row).unwrap_or_default()
    }
}
