//! A queue is the part of one chain's change log that comes after a webhook's position. The sender reads it and moves
//! the position.

use alloy::primitives::{Address, B256};
use serde::Deserialize;
use serde_json::Value;

use super::{FOLLOWED_CHAINS, IS_RETRACTED, MATCHES_FILTER, RETRACTS_A_SENT_EVENT, WebhookId};
use crate::{
    domain::{
        format::TokenLabel,
        ids::{BlockNumber, ChainId, EventId, OrderUid, Timestamp, WallTime},
        ledger::ChangeKind,
    },
    store::{DbError, Sql},
};

pub const EVENTS_AT_ONCE: usize = 100;
/// One statement looks through at most this many entries of the change log, however few of them the webhook wants.
const ENTRIES_AT_ONCE: u64 = 20_000;
const TARGET: &str = "w.id, w.url, w.secret, w.old_secret, w.old_secret_until";

/// Where a webhook's requests go, and what they are signed with.
#[derive(Deserialize)]
pub struct Target {
    pub id: WebhookId,
    pub url: String,
    pub secret: String,
    /// The secret before the last rotation.
    pub old_secret: Option<String>,
    pub old_secret_until: Option<WallTime>,
}

#[derive(Deserialize)]
pub struct Queue {
    #[serde(flatten)]
    pub target: Target,
    pub finalized_only: bool,
    pub chain_id: ChainId,
    /// Every entry up to this one has been delivered or skipped.
    pub position: u64,
    /// The change log's last entry.
    pub newest: u64,
    /// Rises when an operator changes the queue. A sender that read an older version can no longer move the position.
    pub version: u64,
    pub failing: Option<Failing>,
}

/// The event whose delivery keeps failing, and holds up the queue.
#[derive(Clone, Copy, Deserialize)]
pub struct Failing {
    pub sequence: u64,
    pub attempts: u32,
}

pub async fn target(sql: &impl Sql, id: &WebhookId) -> Result<Option<Target>, DbError> {
    Ok(sql.rows(&format!("select {TARGET} from webhook w where id = $1"), &[id]).await?.pop())
}

pub async fn any_is_active(sql: &impl Sql) -> Result<bool, DbError> {
    Ok(sql.execute("select from webhook where is_active limit 1", &[]).await? > 0)
}

/// The queues of active webhooks that are not empty.
pub async fn waiting(sql: &impl Sql) -> Result<Vec<Queue>, DbError> {
    let query = format!(
        "select {TARGET}, finalized_only, q.* from webhook w, lateral (
             select c.chain_id, coalesce(p.sequence, 0) as position, c.sequence as newest,
                    coalesce(p.version, 0) as version, case when p.failing_sequence is not null then
                        json_build_object('sequence', p.failing_sequence, 'attempts', p.attempts) end as failing
             from {FOLLOWED_CHAINS}
         ) q where is_active and position < newest"
    );
    sql.rows(&query, &[]).await
}

/// A row of the `event` view.
#[derive(Deserialize)]
pub struct Event {
    pub chain_id: ChainId,
    pub sequence: u64,
    pub kind: ChangeKind,
    pub key: String,
    pub conditional_order_generator_id: Option<EventId>,
    pub order_uid: Option<OrderUid>,
    pub owner: Option<Address>,
    pub resolved_owner: Option<Address>,
    pub tx_hash: Option<B256>,
    pub block_number: BlockNumber,
    pub timestamp: Timestamp,
    pub data: Value,
    pub retracts: Option<u64>,
}

/// An event that a webhook may have to be sent, with what is needed to decide that and to describe it.
#[derive(Deserialize)]
pub struct QueuedEvent {
    pub event: Event,
    pub sell_token: Option<TokenLabel>,
    pub buy_token: Option<TokenLabel>,
    /// Whether one of the event's tokens is new, and its symbol has not been read yet.
    pub has_unread_token: bool,
    pub matches_filter: bool,
    pub retracts_a_sent_event: bool,
    pub is_retracted: bool,
    /// The newest block that has been read again since it became final.
    pub final_block: Option<BlockNumber>,
}

/// The last entry that one call of [`next_events`] should look at. Sequences have gaps, so the entries are counted.
pub async fn end_of_slice(sql: &impl Sql, queue: &Queue) -> Result<u64, DbError> {
    if queue.newest - queue.position <= ENTRIES_AT_ONCE {
        return Ok(queue.newest);
    }
    let query = format!(
        "select sequence from change_log where chain_id = $1 and sequence > $2 and sequence <= $3
         order by sequence offset {ENTRIES_AT_ONCE} limit 1"
    );
    Ok(sql.column(&query, &[&queue.chain_id, &queue.position, &queue.newest]).await?.pop().unwrap_or(queue.newest))
}

/// The first events after the queue's position and up to `up_to` that match the webhook's filter or are retractions.
pub async fn next_events(sql: &impl Sql, queue: &Queue, up_to: u64) -> Result<Vec<QueuedEvent>, DbError> {
    let label = |address: &str, token: &str| {
        format!(
            "case when {address} is not null then
                 json_build_object('address', {address}, 'symbol', {token}.symbol, 'decimals', {token}.decimals) end"
        )
    };
    let query = format!(
        "select e as event, {sell_token} as sell_token, {buy_token} as buy_token,
                coalesce(0 in (sell.failed_reads, buy.failed_reads), false) as has_unread_token,
                {MATCHES_FILTER} as matches_filter, {RETRACTS_A_SENT_EVENT} as retracts_a_sent_event,
                {IS_RETRACTED} as is_retracted,
                (select greatest(0, least(lower(unverified) - 1, (head).number)) from chain_state
                 where chain_id = $2 and head is distinct from null) as final_block
         from webhook w cross join lateral (
             select * from event e where chain_id = $2 and sequence > $3 and sequence <= $4
             and (e.kind = 'retracted' or {MATCHES_FILTER}) order by sequence limit {EVENTS_AT_ONCE}
         ) e
         left join token sell on sell.chain_id = $2 and sell.address = e.sell_token
         left join token buy on buy.chain_id = $2 and buy.address = e.buy_token
         where w.id = $1 order by e.sequence",
        sell_token = label("e.sell_token", "sell"),
        buy_token = label("e.buy_token", "buy"),
    );
    sql.rows(&query, &[&queue.target.id, &queue.chain_id, &queue.position, &up_to]).await
}

/// Moves the position to `sequence`. `delivered_at` is set if that event was delivered and not just skipped. Returns
/// false if an operator has changed the queue or deleted the webhook meanwhile.
pub async fn advance(
    sql: &impl Sql,
    queue: &Queue,
    sequence: u64,
    delivered_at: Option<WallTime>,
) -> Result<bool, DbError> {
    let statement = "
        with sent as (insert into webhook_sent select $1, $2, $3 where $5::bigint is not null on conflict do nothing)
        insert into webhook_position as p (webhook_id, chain_id, sequence, last_success_at)
        select id, $2::integer, $3::bigint, $5 from webhook where id = $1
        on conflict (webhook_id, chain_id) do update
        set sequence = greatest(p.sequence, $3), last_success_at = coalesce($5, p.last_success_at),
            failing_sequence = case when p.failing_sequence > $3 then p.failing_sequence end,
            attempts = case when p.failing_sequence > $3 then p.attempts else 0 end
        where p.version = $4";
    Ok(sql.execute(statement, &[&queue.target.id, &queue.chain_id, &sequence, &queue.version, &delivered_at]).await?
        > 0)
}

pub struct FailedAttempt<'a> {
    pub sequence: u64,
    pub attempts: u32,
    pub error: &'a str,
    /// The start of the receiver's response.
    pub response: Option<&'a str>,
    pub failed_at: WallTime,
    pub next_try_at: WallTime,
    /// Whether the receiver answered 410 Gone, which turns the webhook off.
    pub turns_off: bool,
}

/// Records a failed delivery. The event counts as sent, because a receiver that fails or times out may still have acted
/// on it.
pub async fn note_failure(sql: &impl Sql, queue: &Queue, failure: &FailedAttempt<'_>) -> Result<(), DbError> {
    let FailedAttempt { sequence, attempts, error, response, failed_at, next_try_at, turns_off } = failure;
    let (Target { id, url, .. }, chain, version) = (&queue.target, &queue.chain_id, &queue.version);
    let of_queue = "
        with sent as (insert into webhook_sent values ($1, $2, $4) on conflict do nothing)
        insert into webhook_position as p
            (webhook_id, chain_id, sequence, failing_sequence, attempts, error, response, next_try_at)
        select id, $2::integer, 0, $4::bigint, $5, $6, $7, $8 from webhook where id = $1
        on conflict (webhook_id, chain_id) do update
        set (failing_sequence, attempts, error, response, next_try_at) = ($4, $5, $6, $7, $8) where p.version = $3";
    sql.execute(of_queue, &[id, chain, version, sequence, attempts, error, response, next_try_at]).await?;
    // Skip the row if a long edit of the owners has locked it. The next failure will be recorded instead.
    let of_webhook = "update webhook set last_error = $3, last_error_at = $4, is_active = is_active and not $5
                      where id = (select id from webhook where id = $1 and url = $2 for no key update skip locked)";
    sql.execute(of_webhook, &[id, url, error, failed_at, turns_off]).await.map(drop)
}
