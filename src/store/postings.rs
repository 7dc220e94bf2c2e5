//! The backup poster's orders and its record of attempts.
//!
//! An attempt is a fact about the orderbook and not about the chain, so neither a reorg nor a reindex removes it.

use alloy::primitives::Address;

use super::{
    DbError, Sql,
    binary::{Columns, from_columns, params, select, select_column, select_with},
};
use crate::domain::{
    generator::input::LARGE_INPUT_BYTES,
    ids::{BlockNumber, ChainId, Epoch, OrderUid, Timestamp},
    posting::{
        Attempt, OrderbookVerdict, Unposted,
        eligibility::{PostingMode, Scope},
        plan::{BUDGET_PERIOD, RecentAttempts},
        reaction::{Outcome, PostAnswer},
        timing::{LEAST_TIME_LEFT, REFUSAL_LIFETIME},
    },
};

/// An SQL condition on `posting`: the row is an [`OrderbookVerdict`].
pub(super) const IS_A_VERDICT: &str = "outcome in ('posted', 'duplicate', 'refused')";
const MOST_UNPOSTED: usize = 5_000;
const DELETED_AT_ONCE: usize = 5_000;

/// The mode that the chain's leader last ran in.
pub async fn mode(sql: &impl Sql, chain: ChainId) -> Result<PostingMode, DbError> {
    let query = "select posting_mode from chain_state where chain_id = $1";
    Ok(select_column(sql, query, params![chain]).await?.pop().unwrap_or_default())
}

/// Records a change of mode. The time is never taken to be before the stored head's.
pub async fn change_mode(sql: &impl Sql, chain: ChainId, mode: PostingMode, at: Timestamp) -> Result<(), DbError> {
    let statement = "update chain_state set posting_mode = $2, posting_since = greatest($3, (head).timestamp + 1)
                     where chain_id = $1";
    sql.execute(statement, params![chain, mode, at]).await.map(drop)
}

/// When the chain was switched to `mode`. `None` if its stored mode is a different one.
pub async fn turned_on_at(sql: &impl Sql, chain: ChainId, mode: PostingMode) -> Result<Option<Timestamp>, DbError> {
    let query = "select posting_since from chain_state where chain_id = $1 and posting_mode = $2";
    Ok(select_column(sql, query, params![chain, mode]).await?.pop())
}

from_columns!(OrderbookVerdict { order_uid timestamp block_number outcome http_status error_type });
from_columns!(Attempt { attempt timestamp outcome });
from_columns!(Unposted {
    order_uid available_at event_id created_at resolved_owner handler is_merkle_leaf has_traded was_refused last_attempt
});

/// The orders that [`Scope::admit`] is to judge. The query narrows by the same scope, so that orders which can never be
/// posted do not fill the limit. Over the limit, owners take turns.
///
/// The first kind of job is that of an open, unlisted order. The second finds windows that have opened by the clock
/// since our head. A stop-loss with an open `condition` is not triggered, and the checks for obstacles keep polling it.
pub async fn unposted(
    sql: &impl Sql,
    chain: ChainId,
    scope: Scope<'_>,
    now: Timestamp,
) -> Result<Vec<Unposted>, DbError> {
    let query = format!(
        "select o.*,
                (select a from posting a where chain_id = $1 and order_uid = o.order_uid order by attempt desc limit 1)
                    as last_attempt,
                coalesce((select outcome = 'refused' from posting
                          where conditional_order_generator_id = o.event_id and timestamp > $4
                          and {IS_A_VERDICT} order by timestamp desc limit 1), false)
                    as was_refused
         from (
             select j.order_uid, p.available_at, g.*, s.*
             from (
                 select order_uid from part_job where chain_id = $1 and queue = 'confirm' and due_at is not null
                 union
                 select order_uid from part_job where chain_id = $1 and wake_at <= $2
             ) j, lateral (
                 select generator_id, valid_to, greatest(opens_at, creation_date) as available_at from part
                 where chain_id = $1 and order_uid = j.order_uid and status is null and valid_to >= $3 offset 0
             ) p, lateral (
                 select event_id, owner, coalesce(resolved_owner, owner) as resolved_owner, handler, order_type,
                        merkle_root is not null as is_merkle_leaf
                 from conditional_order_generator
                 where chain_id = $1 and event_id = p.generator_id and order_status = 'Active' and handler = any($5)
                 and octet_length(static_input) / 2 - 1 <= {LARGE_INPUT_BYTES} offset 0
             ) g, lateral (
                 select block_timestamp as created_at, fulfilled_count > 0 as has_traded
                 from generator_state where chain_id = $1 and event_id = p.generator_id offset 0
             ) s
             where (s.created_at >= $6 and not is_merkle_leaf or owner = any($7) or resolved_owner = any($7))
             and owner <> all($8) and resolved_owner <> all($8) and handler <> all($8) and event_id <> all($9)
             and (order_type = 'TWAP' or not exists (
                 select from obstacle where chain_id = $1 and conditional_order_generator_id = g.event_id
                 and kind = 'condition' and until_block is null offset 0))
             order by row_number() over (partition by resolved_owner order by valid_to), has_traded desc, valid_to
             limit {MOST_UNPOSTED}
         ) o"
    );
    let (earliest_deadline, refused_since) = (now.plus(LEAST_TIME_LEFT), now.minus(REFUSAL_LIFETIME));
    let (handlers, named) = (scope.postable_handlers(), Vec::from_iter(&scope.settings.named_owners));
    let addresses = Vec::from_iter(&scope.settings.skipped_addresses);
    let generators = Vec::from_iter(&scope.settings.skipped_generators);
    let since = scope.turned_on_at;
    select(
        sql,
        &query,
        params![chain, now, earliest_deadline, refused_since, handlers, since, named, addresses, generators],
    )
    .await
}

/// Attempts that are dated far ahead were made under a wrong clock, and must not hold the budgets until then.
pub async fn recent_attempts(sql: &impl Sql, chain: ChainId, now: Timestamp) -> Result<RecentAttempts, DbError> {
    let query =
        "select resolved_owner, count(*) from posting where chain_id = $1 and timestamp between $2 and $3 group by 1";
    let (from, to) = (now.minus(BUDGET_PERIOD), now.plus(BUDGET_PERIOD));
    let read = |row: &Columns<'_>| Ok((row.get::<Address>("resolved_owner")?, row.get::<usize>("count")?));
    Ok(select_with(sql, query, params![chain, from, to], read).await?.into_iter().collect())
}

pub struct NewAttempt<'a> {
    pub order: &'a Unposted,
    pub timestamp: Timestamp,
    /// The block at which the contracts offered the order.
    pub block_number: BlockNumber,
    pub outcome: Outcome,
}

/// Records an attempt before it is made, and gives its number. `None`, with nothing written, if `epoch` is over or an
/// operator has paused, restarted or reindexed the chain. The post must then not be sent.
///
/// Every write of a chain also writes its `chain_state` row, which is how the API knows that a kept answer is stale.
pub async fn begin(sql: &impl Sql, chain: ChainId, epoch: Epoch, new: NewAttempt<'_>) -> Result<Option<u32>, DbError> {
    let statement = "
        with leader as (
            update chain_state set epoch = epoch where chain_id = $1 and epoch = $2 and not paused and command is null
            returning chain_id
        )
        insert into posting (chain_id, order_uid, attempt, conditional_order_generator_id, owner, resolved_owner,
                             timestamp, block_number, outcome)
        select chain_id, $3, (select coalesce(max(attempt), 0) + 1 from posting where chain_id = $1 and order_uid = $3::text),
               $4, $5, $6, $7, $8, $9
        from leader
        returning attempt";
    let NewAttempt { order, timestamp, block_number, outcome } = new;
    let (Unposted { order_uid, event_id, resolved_owner, .. }, owner) = (order, order.order_uid.owner());
    let attempt = select_column(
        sql,
        statement,
        params![chain, epoch, order_uid, event_id, owner, resolved_owner, timestamp, block_number, outcome],
    )
    .await?;
    Ok(attempt.into_iter().next())
}

/// Adds the answer to an attempt. It stays true whoever leads the chain by now, so no epoch is checked.
pub async fn finish(
    sql: &impl Sql,
    chain: ChainId,
    (uid, attempt): (OrderUid, u32),
    outcome: Outcome,
    answer: &PostAnswer,
) -> Result<(), DbError> {
    let statement = "with written as (update chain_state set epoch = epoch where chain_id = $1)
                     update posting set outcome = $4, http_status = $5, error_type = $6, description = $7
                     where chain_id = $1 and order_uid = $2 and attempt = $3";
    let status = answer.http_status.map(u32::from);
    sql.execute(statement, params![chain, uid, attempt, outcome, status, answer.error_type, answer.description])
        .await
        .map(drop)
}

/// Deletes some of the attempts from before `cutoff`, and tells whether it found any.
pub async fn delete_old(sql: &impl Sql, chain: ChainId, cutoff: Timestamp) -> Result<bool, DbError> {
    let statement = format!(
        "with deleted as (
             delete from posting where ctid = any(array(
                 select ctid from posting where chain_id = $1 and timestamp < $2 limit {DELETED_AT_ONCE}))
             returning chain_id
         )
         update chain_state set epoch = epoch where chain_id = $1 and exists (select from deleted)"
    );
    Ok(sql.execute(&statement, params![chain, cutoff]).await? > 0)
}
