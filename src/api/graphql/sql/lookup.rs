//! The conditions of `lookup`. Each collects keys from indexes first, so that no sort order can make Postgres scan a
//! table.

use serde_json::json;

use super::statement::Statement;
use crate::{api::schema::Table, domain::lookup::Term};

const ANY_CHAIN: &str = "chain_id = any(array(select chain_id from chain_state))";

impl Statement {
    pub(super) fn named_by(&mut self, table: &Table, alias: &str, terms: &[Term]) -> String {
        let mut sources = Vec::new();
        for term in terms {
            let value = match term {
                Term::Event(_) if !table.has_summary() => continue,
                Term::Event(id) => json!(id),
                Term::Order(uid) => json!(uid),
                Term::Hash(hash) => json!(hash),
                Term::Address(address) => json!(address),
            };
            let value = self.placeholder(value);
            sources.extend(if table.has_summary() { generators(term, &value) } else { flash_loans(term, &value) });
        }
        match (sources.join(" union "), table.has_summary()) {
            (sources, _) if sources.is_empty() => "false".into(),
            (sources, true) => format!("{alias}.event_id = any(array({sources}))"),
            (sources, false) => format!("{alias}.ctid = any(array({sources}))"),
        }
    }
}

fn generators(term: &Term, value: &str) -> Vec<String> {
    let by = |column| format!("select event_id from conditional_order_generator where {column} = {value}");
    match term {
        Term::Event(_) => vec![by("event_id")],
        Term::Address(_) => vec![by("owner"), by("resolved_owner")],
        Term::Order(_) => vec![format!("select generator_id from part where {ANY_CHAIN} and order_uid = {value}")],
        Term::Hash(_) => {
            let settled = format!(
                "select (select generator_id from part where chain_id = m.chain_id and order_uid = m.order_uid)
                 from matched_trade m where tx_hash = {value}"
            );
            vec![by("tx_hash"), by("hash"), settled]
        }
    }
}

fn flash_loans(term: &Term, value: &str) -> Vec<String> {
    let by = |column: &str| format!("select ctid from flash_loan_order where {column} = {value}");
    match term {
        Term::Event(_) => Vec::new(),
        Term::Address(_) => vec![by("owner"), by("adapter")],
        Term::Order(_) => vec![by(&format!("{ANY_CHAIN} and order_uid"))],
        Term::Hash(_) => vec![by("tx_hash")],
    }
}
