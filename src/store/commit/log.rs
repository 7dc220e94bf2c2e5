//! Writes the change log. A withdrawal (the notice of a deleted row) copies the public row, so it must be written
//! before the deletion.

use super::super::{DbError, Sql, binary::params};
use crate::domain::{ids::ChainId, ledger::LogEntry};

/// For each kind of withdrawal: its name, its table as `r`, and the condition that joins that to a log entry `e`.
const WITHDRAWALS: [(&str, &str, &str); 7] = [
    ("generator_withdrawn", "programmatic_order r", "event_id = e.generator_id"),
    ("part_withdrawn", DISCRETE_ORDERS, "order_uid = e.order_uid"),
    ("candidate_withdrawn", "(select * from part_order where status = 'unconfirmed') r", "order_uid = e.order_uid"),
    (
        "trade_withdrawn",
        "trade r",
        "(order_uid, block_number, log_index, tx_hash) = (e.order_uid, e.block_number, e.log_index, e.tx_hash)",
    ),
    (
        "obstacle_withdrawn",
        "obstacle r",
        "(conditional_order_generator_id, kind, since_block) = (e.generator_id, e.obstacle_kind, e.since_block)",
    ),
    ("schedule_withdrawn", "funding_schedule r", "(id, auth_epoch) = (e.schedule_id, e.auth_epoch)"),
    ("token_withdrawn", "token r", "address = e.token"),
];
/// Discrete orders, with the extra column that a subscriber to `part_order` can select.
const DISCRETE_ORDERS: &str =
    "(select d.*, sort_key from discrete_order d join part_order using (chain_id, order_uid)) r";
/// The copy that a reindex took of a generator which it then did not find again.
const KEPT_GENERATOR: &str = "(select public_row from kept_generator where kind = 'generator_withdrawn' and chain_id = $1 and event_id = e.generator_id)";

pub async fn append(sql: &impl Sql, chain: ChainId, entries: &[LogEntry]) -> Result<(), DbError> {
    let copy =
        |(kind, rows, tie)| format!("when '{kind}' then (select to_json(r) from {rows} where chain_id = $1 and {tie})");
    let withdrawn = match entries.iter().any(|entry| entry.kind.is_withdrawal()) {
        true => format!("coalesce(case kind {} end, {KEPT_GENERATOR})", WITHDRAWALS.map(copy).join(" ")),
        false => "null".into(),
    };
    let statement = format!(
        "insert into change_log
             select $1, sequence, kind, generator_id, order_uid, updated_at_block, revision, recorded_at, {withdrawn},
                    obstacle_kind, since_block, schedule_id, auth_epoch, token, tx_hash, block_number, log_index, claim,
                    owner, resolved_owner, timestamp, data, retracts
             from unnest($2::change_log[]) e"
    );
    sql.execute(&statement, params![chain, entries]).await.map(drop)
}
