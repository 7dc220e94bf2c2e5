//! Judges the rows that repeat what a log said: generators and their users, trades and flash loans.

use std::collections::{BTreeMap, BTreeSet};

use super::{Case, Faults};

/// False if the generators are not those that were created, in which case nothing more can be judged.
pub fn judge(case: &Case<'_>, faults: &mut Faults) -> bool {
    let (world, rows) = (case.world, &case.rows);
    let events = || world.blocks.iter().map(|mined| &mined.events);
    let created = BTreeSet::from_iter(case.lives.iter().map(|life| life.id));
    let holders = rows.parts.values().map(|part| &part.generator_id);
    if BTreeSet::from_iter(rows.generators.keys()) != created || !BTreeSet::from_iter(holders).is_subset(&created) {
        faults.add("the generators are not those created", format!("{:?}", rows.generators.keys()));
        return false;
    }
    for life in &case.lives {
        let shed = events().flat_map(|events| &events.mappings).find(|shed| shed.address == life.program.owner);
        let user = shed.map_or(life.program.owner, |shed| shed.owner);
        check!(faults, rows.generators[life.id].resolved_owner == Some(user), "resolvedOwner", "not {user}: {life}");
    }

    let trades = BTreeMap::from_iter(world.trades().map(|trade| ((trade.block_number.0, trade.log_index), trade)));
    for (key, trade) in &trades {
        match rows.trades.get(key) {
            None => faults.add("trade is missing", format!("{trade:?}")),
            Some(row) => check!(faults, row.row == **trade, "trade differs", "{row:?}, not {trade:?}"),
        }
    }
    for (key, row) in &rows.trades {
        let is_true = trades.contains_key(key) && rows.parts.contains_key(&row.order_uid);
        check!(faults, is_true, "trade never happened, or has no part", "{row:?}");
    }

    let loans = events().flat_map(|events| &events.flash_loans);
    let loans = loans.map(|loan| (loan.order_uid, (loan.clone(), world.orderbook.flash_loan_intent(loan.order_uid))));
    let loans = BTreeMap::from_iter(loans);
    check!(faults, rows.flash_loans == loans, "flash loans", "{:?}, not {loans:?}", rows.flash_loans);
    true
}
