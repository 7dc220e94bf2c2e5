//! Describes where each field's value is in a statement's result.

use async_graphql::Pos;

use crate::api::graphql::plan::{self, DetailPart, PagePart, Start, SummaryPart};

/// The SQL expressions that make up one JSON array.
#[derive(Default)]
pub struct Slots(Vec<String>);

impl Slots {
    pub fn add(&mut self, sql: String) -> usize {
        self.0.iter().position(|known| *known == sql).unwrap_or_else(|| {
            self.0.push(sql);
            self.0.len() - 1
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn sql(&self) -> String {
        // A function takes at most 100 arguments. An array has no such limit, but costs a call for each value.
        match self.0.len() {
            ..=100 => format!("json_build_array({})", self.0.join(", ")),
            _ => format!("to_json(array[json_build_array({}) -> 0])", self.0.join(") -> 0, json_build_array(")),
        }
    }
}

pub type Fields<S = Shape> = plan::Fields<S>;

pub enum Shape {
    /// JSON that is known without asking the database.
    Constant(String),
    Slot(usize),
    /// An object whose values are in its parent's slots.
    Inline(Fields),
    /// A slot that holds another row's slots, or null.
    Row(usize, Fields),
    Page(usize, Box<PageShape>),
    Summary(usize, SummaryShape),
    EventText(usize),
    EventDetails(usize, Fields<DetailPart>),
    Failed(String, Pos),
}

/// A summary's slot holds the figures, the chain's time and the two tokens' rows. Each token's row begins with its
/// decimals.
pub struct SummaryShape(pub Fields<SummaryPart<Shape>>);

pub fn type_name(name: &str) -> String {
    format!("\"{name}\"")
}

/// A page's slot holds the count and the rows. For `pageInfo`, one extra row is fetched to show whether more follow.
pub struct PageShape {
    pub fields: Fields<PagePart<Shape>>,
    pub limit: usize,
    pub start: Start,
    /// The slot of each row that holds its sort keys.
    pub cursor_slot: Option<usize>,
}
