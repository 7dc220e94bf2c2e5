//! What every kind of fact implements.

use crate::domain::{
    facts::Facts,
    ledger::{Removal, Store, rows::Rows},
};

/// One kind of fact, with how to record it and how to remove it.
pub trait FactKind {
    async fn record<S: Store>(store: &S, facts: &Facts, rows: &mut Rows<'_>) -> Result<(), S::Error>;

    /// Removes about as many facts as one commit may. The next call must be able to find the rest.
    async fn remove<S: Store>(store: &S, removal: &Removal, rows: &mut Rows<'_>) -> Result<Removed, S::Error>;
}

#[derive(PartialEq)]
pub enum Removed {
    All,
    /// The limit was reached, so more may be left.
    Some,
}

impl Removed {
    pub fn up_to(count: usize, limit: usize) -> Self {
        if count < limit { Self::All } else { Self::Some }
    }
}
