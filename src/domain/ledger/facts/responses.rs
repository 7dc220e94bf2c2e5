//! What the orderbook said of orders.

use super::kind::{FactKind, Removed};
use crate::domain::{
    facts::Facts,
    ledger::{Removal, Store, rows::Rows},
};

pub struct Responses;

impl FactKind for Responses {
    async fn record<S: Store>(store: &S, facts: &Facts, rows: &mut Rows<'_>) -> Result<(), S::Error> {
        let signed = facts.signed_orders.iter().map(|order| order.terms.order_uid);
        let uids = Vec::from_iter(facts.answers.iter().map(|answer| answer.order_uid).chain(signed));
        rows.load_parts(store, &uids).await?;
        for answer in &facts.answers {
            if !rows.apply_response(answer) {
                rows.unplaced.responses.push(*answer);
            }
        }
        rows.unplaced.signed.extend(facts.signed_orders.iter().cloned());
        Ok(())
    }

    /// A response belongs to no block. One that rested on a lost trade is invalidated when that trade is removed.
    async fn remove<S: Store>(_: &S, _: &Removal, _: &mut Rows<'_>) -> Result<Removed, S::Error> {
        Ok(Removed::All)
    }
}
