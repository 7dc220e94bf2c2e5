//! The first step of a commit: each kind of fact is stored or removed, and what it affects is marked as due.

mod authorisations;
mod blocks;
mod budgets;
mod creations;
mod flash_loans;
mod funding;
mod kind;
mod mappings;
mod observations;
mod owners;
mod polls;
mod responses;
mod roots;
mod tokens;
mod trades;
mod transactions;

use kind::{FactKind, Removed};
pub(super) use owners::mark_stale;

use super::{GeneratorFilter, Store, rows::Rows};
use crate::domain::facts::Facts;

/// Makes `record` and `remove` from one list, so that no kind can be in one and missing from the other.
macro_rules! fact_kinds {
    ($($kind:ty,)*) => {
        pub(super) async fn record<S: Store>(store: &S, facts: &Facts, rows: &mut Rows<'_>) -> Result<(), S::Error> {
            $(<$kind>::record(store, facts, rows).await?;)*
            Ok(())
        }

        /// Takes the next slice of the chain's removal, if it has one.
        pub(super) async fn remove<S: Store>(store: &S, rows: &mut Rows<'_>) -> Result<(), S::Error> {
            let Some(removal) = rows.chain.removal.clone() else { return Ok(()) };
            $(if <$kind>::remove(store, &removal, rows).await? == Removed::Some {
                return Ok(());
            })*
            rows.chain.removal = None;
            Ok(())
        }
    };
}

// A kind may rely on those before it: a creation reads its owner's mapping, and a trade needs its generator.
fact_kinds! {
    blocks::Heads,
    transactions::Transactions,
    mappings::Mappings,
    flash_loans::FlashLoans,
    roots::Roots,
    creations::Creations,
    blocks::Coverage,
    trades::Trades,
    authorisations::Authorisations,
    polls::Polls,
    responses::Responses,
    owners::OwnerHistories,
    funding::Funding,
    observations::Observations,
    tokens::TokenReads,
}

/// Takes the next slice of a pass over all generators, which recomputes each one's user, roots and budgets. Such a pass
/// follows a change of the settings, or a fact that affects more generators than one commit may load.
pub(super) async fn replan<S: Store>(store: &S, rows: &mut Rows<'_>) -> Result<(), S::Error> {
    let Some(after) = rows.chain.replan_after.take() else { return Ok(()) };
    let limit = rows.policy.generators_per_commit();
    let ids = rows.generators.select(store, &GeneratorFilter::After(after), limit).await?;
    rows.chain.replan_after = ids.get(limit - 1).cloned();
    mappings::resolve_owners(store, &ids, rows).await?;
    roots::follow(store, &ids, rows).await?;
    budgets::recount(store, &ids, rows).await?;
    ids.iter().for_each(|id| rows.edit_schedule_facts(id, |_| {}));
    Ok(())
}
