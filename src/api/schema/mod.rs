//! The one description of the public tables. GraphQL's types, filters and SQL all come from it.

mod analysis;
mod deletions;
mod event_data;
mod events;
mod generators;
mod obstacles;
mod orders;
mod postings;
mod timeline;

use std::sync::LazyLock;

use crate::domain::ledger::ChangeKind;

#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    /// Lower-case `0x` text, which equality filters match in any case.
    Hex,
    /// Like `Hex`, but with all the filters of text.
    Uid,
    Int,
    BigInt,
    /// A number that GraphQL calls a `String`, as the reference does. It has the filters of both numbers and text.
    Amount,
    /// A `timestamptz`, which only the views for analysis have.
    Time,
    Boolean,
    Json,
    Enum(&'static Enumeration),
}

pub struct Enumeration {
    pub name: &'static str,
    pub doc: &'static str,
    /// Each label and its meaning, in the order of the Postgres type.
    pub labels: fn() -> Vec<(&'static str, &'static str)>,
}

#[derive(Clone)]
pub struct Column {
    pub field: &'static str,
    pub sql: String,
    pub kind: Kind,
    pub nullable: bool,
    pub doc: &'static str,
}

impl Column {
    /// Whether whoever created the order controls the value's size.
    pub fn can_be_large(&self) -> bool {
        matches!(self.field, "staticInput" | "decodedParams")
    }
}

fn required(field: &'static str, kind: Kind, doc: &'static str) -> Column {
    let snake_case = |c: char| c.is_ascii_uppercase().then_some('_').into_iter().chain([c.to_ascii_lowercase()]);
    Column { field, sql: field.chars().flat_map(snake_case).collect(), kind, nullable: false, doc }
}

fn optional(field: &'static str, kind: Kind, doc: &'static str) -> Column {
    Column { nullable: true, ..required(field, kind, doc) }
}

fn chain_id() -> Column {
    required("chainId", Kind::Int, "The chain that the row belongs to.")
}

fn stamp() -> Column {
    required("updatedAtBlock", Kind::BigInt, "A cursor that rises when the row changes. It never falls.")
}

/// What a part or a trade takes from its generator.
fn pair_and_user() -> [Column; 3] {
    [
        optional("sellToken", Kind::Hex, "The token that it sells."),
        optional("buyToken", Kind::Hex, "The token that it buys."),
        optional("resolvedOwner", Kind::Hex, "The user behind its generator."),
    ]
}

/// A join on the chain and on one more column.
pub struct Relation {
    pub field: &'static str,
    /// The GraphQL type on the other side.
    pub target: &'static str,
    pub many: bool,
    pub ours: &'static str,
    pub theirs: &'static str,
    pub doc: &'static str,
}

fn one(target: &'static str, ours: &'static str, theirs: &'static str, doc: &'static str) -> Relation {
    Relation { field: target, target, many: false, ours, theirs, doc }
}

fn many(
    field: &'static str,
    target: &'static str,
    ours: &'static str,
    theirs: &'static str,
    doc: &'static str,
) -> Relation {
    Relation { field, target, many: true, ours, theirs, doc }
}

pub struct Table {
    pub sql: &'static str,
    /// The GraphQL type, and the field that gives one row.
    pub name: &'static str,
    pub plural: &'static str,
    pub doc: &'static str,
    /// The fields that follow `chainId` in the primary key.
    pub key: &'static [&'static str],
    pub columns: Vec<Column>,
    pub relations: Vec<Relation>,
    /// The change log's kinds of entry for a deleted row. `None` if the table cannot be subscribed to.
    pub withdrawals: Option<&'static [ChangeKind]>,
}

impl Table {
    pub fn column(&self, field: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.field == field)
    }

    /// Whether the table's rows are generators.
    pub fn has_summary(&self) -> bool {
        self.key == ["eventId"]
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        ["chainId"].iter().chain(self.key).filter_map(|field| self.column(field))
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        TABLES.iter().find(|table| table.name == name)
    }
}

pub static TABLES: LazyLock<[Table; 15]> = LazyLock::new(|| {
    [
        events::transaction(),
        generators::generator(),
        orders::discrete_order(),
        orders::candidate(),
        events::owner_mapping(),
        events::flash_loan_order(),
        events::trade(),
        orders::part_order(),
        generators::programmatic_order(),
        obstacles::obstacle(),
        obstacles::funding_schedule(),
        obstacles::token(),
        timeline::event(),
        deletions::deletion(),
        postings::posting(),
    ]
});

pub use event_data::{DataObject, EVENT_DETAILS, EVENT_PROGRESS};
static ANALYSIS_VIEWS: LazyLock<[Table; 2]> = LazyLock::new(|| [analysis::fill(), analysis::order_summary()]);

/// All that SQL clients may read: GraphQL's tables, and the views for analysis.
pub fn sql_tables() -> impl Iterator<Item = &'static Table> {
    TABLES.iter().chain(ANALYSIS_VIEWS.iter())
}

pub use generators::ADDRESS_TYPE;
pub use orders::ORDER_STATUS;
pub use timeline::{EVENT_KIND, EVENT_TOKENS};
