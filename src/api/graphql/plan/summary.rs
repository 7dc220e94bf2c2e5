//! Plans a generator's `summary`.

use super::{Fields, Planned, Planning};
use crate::api::{
    graphql::{error::Failure, parse::Selected},
    schema::Table,
};

/// A field of a summary. `T` says how to get the value of a token's field.
pub enum SummaryPart<T> {
    TypeName,
    /// The index is 0 for the sell token and 1 for the buy token.
    Token(usize, Fields<T>),
    /// The fields of a fee: each response key, with the name of its field.
    Fees(Fields<String>),
    Price(String),
    CurrentPart,
    NextPartAt,
    /// A stored value that is returned unchanged.
    Figure(String),
}

impl<'a> Planning<'_, 'a> {
    pub(super) fn summary(&mut self, summary: &Selected<'a>, count: u64) -> Result<Planned, Failure> {
        let mut parts = Fields::new();
        for field in self.operation.inside(summary)? {
            let part = match (field.name, Table::named("token")) {
                ("sellToken" | "buyToken", Some(tokens)) => {
                    SummaryPart::Token((field.name == "buyToken").into(), self.fields(&field, tokens, count)?)
                }
                ("fees", _) => SummaryPart::Fees(self.names(&field)?),
                ("limitPrice" | "averagePrice" | "quotedPrice", _) => SummaryPart::Price(field.name.into()),
                ("currentPart", _) => SummaryPart::CurrentPart,
                ("nextPartAt", _) => SummaryPart::NextPartAt,
                ("__typename", _) => SummaryPart::TypeName,
                (name, _) => SummaryPart::Figure(name.into()),
            };
            parts.push((field.key.into(), part));
        }
        Ok(Planned::Summary(parts))
    }
}
