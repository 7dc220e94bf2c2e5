//! The comparisons that a `where` object can ask for.

use crate::api::schema::Kind;

#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Equality,
    List,
    Order,
    /// `LIKE`, with what goes before and after the value.
    Pattern(&'static str, &'static str),
    AnyCasePattern(&'static str, &'static str),
}

pub struct Operator {
    pub suffix: &'static str,
    pub doc: &'static str,
    pub family: Family,
    pub sql: &'static str,
}

impl Operator {
    pub fn takes_list(&self) -> bool {
        self.family == Family::List
    }

    pub fn is_pattern(&self) -> bool {
        matches!(self.family, Family::Pattern(..) | Family::AnyCasePattern(..))
    }
}

const fn operator(suffix: &'static str, family: Family, sql: &'static str, doc: &'static str) -> Operator {
    Operator { suffix, doc, family, sql }
}

static OPERATORS: [Operator; 20] = {
    use Family::*;
    [
        operator("", Equality, "=", "equals this, or given null is null"),
        operator("_not", Equality, "<>", "is not null and differs from this"),
        operator("_in", List, "= any", "is one of these"),
        operator("_not_in", List, "<> all", "is none of these"),
        operator("_gt", Order, ">", "is above this"),
        operator("_lt", Order, "<", "is below this"),
        operator("_gte", Order, ">=", "is at least this"),
        operator("_lte", Order, "<=", "is at most this"),
        operator("_contains", Pattern("%", "%"), "like", "contains this pattern, in which `%` and `_` are wildcards"),
        operator("_not_contains", Pattern("%", "%"), "not like", "does not contain this pattern"),
        operator("_starts_with", Pattern("", "%"), "like", "starts with this pattern"),
        operator("_ends_with", Pattern("%", ""), "like", "ends with this pattern"),
        operator("_not_starts_with", Pattern("", "%"), "not like", "does not start with this pattern"),
        operator("_not_ends_with", Pattern("%", ""), "not like", "does not end with this pattern"),
        operator("_contains_nocase", AnyCasePattern("%", "%"), "ilike", "contains this pattern, in any case"),
        operator(
            "_not_contains_nocase",
            AnyCasePattern("%", "%"),
            "not ilike",
            "does not contain this pattern, in any case",
        ),
        operator("_starts_with_nocase", AnyCasePattern("", "%"), "ilike", "starts with this pattern, in any case"),
        operator("_ends_with_nocase", AnyCasePattern("%", ""), "ilike", "ends with this pattern, in any case"),
        operator(
            "_not_starts_with_nocase",
            AnyCasePattern("", "%"),
            "not ilike",
            "does not start with this pattern, in any case",
        ),
        operator(
            "_not_ends_with_nocase",
            AnyCasePattern("%", ""),
            "not ilike",
            "does not end with this pattern, in any case",
        ),
    ]
};

pub fn operators(kind: Kind) -> impl Iterator<Item = &'static Operator> {
    OPERATORS.iter().filter(move |operator| match operator.family {
        Family::Equality | Family::List => !matches!(kind, Kind::Json),
        Family::Order => matches!(kind, Kind::Int | Kind::BigInt | Kind::Amount),
        Family::Pattern(..) => matches!(kind, Kind::Text | Kind::Hex | Kind::Uid | Kind::Amount),
        Family::AnyCasePattern(..) => matches!(kind, Kind::Text | Kind::Uid | Kind::Amount),
    })
}
