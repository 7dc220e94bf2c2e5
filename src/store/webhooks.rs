//! Webhooks, how far each has been delivered, and the events that it is still to get.

use alloy::primitives::Address;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Db, DbError, Sql,
    binary::{from_columns, params, select},
    feed::{self, Changed},
};
use crate::domain::{
    ids::{ChainId, Timestamp, WallTime},
    ledger::ChangeKind,
};

const MOST_WEBHOOKS: u64 = 1_000;
pub const MOST_OWNERS: usize = 1_000_000;
/// Counting a backlog stops here.
const LONGEST_COUNT: u64 = 100_000;
/// Few enough to stay well within a statement's time.
const OWNERS_AT_ONCE: usize = 20_000;

/// Whether the webhook `w` wants the event `e`.
const WANTS: &str = "(w.kinds is null or e.kind = any(w.kinds)) and (not w.has_owners or exists (
    select from webhook_owner where webhook_id = w.id and owner in (e.owner, e.resolved_owner) offset 0))";
/// Each webhook `w` with each chain `c` that it follows, and its position `p` there.
const FOLLOWED: &str = "chain_state c left join webhook_position p on (p.webhook_id, p.chain_id) = (w.id, c.chain_id)
    where (w.chain_ids is null or c.chain_id = any(w.chain_ids))";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Display)]
pub struct WebhookId(pub String);

pub struct NewWebhook {
    pub id: WebhookId,
    pub url: String,
    pub secret: String,
    pub chain_ids: Option<Vec<ChainId>>,
    pub kinds: Option<Vec<ChangeKind>>,
    pub owners: Option<Vec<Address>>,
}

#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("there is no such webhook")]
    Unknown,
    #[error("this webhook takes every owner, so there is no list to remove one from")]
    Unfiltered,
    #[error("over the limit on {0}, which is {1}")]
    OverLimit(&'static str, u64),
    #[error(transparent)]
    Database(#[from] DbError),
}

/// It gets what happens from now on.
pub async fn create(db: &Db, new: &NewWebhook) -> Result<(), EditError> {
    let (tx, NewWebhook { id, url, secret, chain_ids, kinds, owners }) = (db.begin("begin").await?, new);
    if tx.execute("select from webhook", &[]).await? >= MOST_WEBHOOKS {
        return Err(EditError::OverLimit("webhooks", MOST_WEBHOOKS));
    }
    let insert =
        "insert into webhook (id, url, secret, chain_ids, kinds, has_owners) values ($1, $2, $3, $4, $5, false)";
    tx.execute(insert, &[id, url, secret, chain_ids, kinds]).await?;
    tx.execute("insert into webhook_position select $1, chain_id, sequence from chain_state", &[id]).await?;
    if let Some(owners) = owners {
        add_owners(&tx, id, owners).await?;
    }
    feed::announce(&tx, Changed::Rows).await?;
    Ok(tx.commit().await?)
}

async fn add_owners(sql: &impl Sql, id: &WebhookId, owners: &[Address]) -> Result<(), EditError> {
    sql.execute("update webhook set has_owners = true where id = $1", &[id]).await?;
    for slice in owners.chunks(OWNERS_AT_ONCE) {
        let insert = "insert into webhook_owner select $1, unnest($2::text[]) on conflict do nothing";
        sql.execute(insert, params![id.0, slice]).await?;
    }
    let count: Vec<usize> = sql.column("select count(*) from webhook_owner where webhook_id = $1", &[id]).await?;
    if count[..] > [MOST_OWNERS][..] {
        Err(EditError::OverLimit("a webhook's owners", MOST_OWNERS as u64))
    } else {
        Ok(())
    }
}

pub async fn edit(
    db: &Db,
    id: &WebhookId,
    add: &[Address],
    remove: &[Address],
    is_active: Option<bool>,
) -> Result<(), EditError> {
    let tx = db.begin("begin").await?;
    let update = "update webhook set is_active = coalesce($2, is_active) where id = $1";
    if tx.execute(update, &[id, &is_active]).await? == 0 {
        return Err(EditError::Unknown);
    }
    if !remove.is_empty() && tx.execute("select from webhook where id = $1 and has_owners", &[id]).await? == 0 {
        return Err(EditError::Unfiltered);
    }
    for slice in remove.chunks(OWNERS_AT_ONCE) {
        let delete = "delete from webhook_owner where ctid = any(array(
                          select (select ctid from webhook_owner where webhook_id = $1 and owner = gone) from unnest($2::text[]) gone))";
        tx.execute(delete, params![id.0, slice]).await?;
    }
    if !add.is_empty() {
        add_owners(&tx, id, add).await?;
    }
    feed::announce(&tx, Changed::Rows).await?;
    Ok(tx.commit().await?)
}

pub async fn delete(db: &Db, id: &WebhookId) -> Result<(), EditError> {
    if db.execute("delete from webhook where id = $1", &[id]).await? == 0 {
        return Err(EditError::Unknown);
    }
    // Apart, so that no delivery waits for it.
    Ok(db.execute("delete from webhook_owner where webhook_id = $1", &[id]).await.map(drop)?)
}

/// A webhook as its operator sees it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all(serialize = "camelCase"))]
pub struct Listed {
    id: WebhookId,
    url: String,
    active: bool,
    chain_ids: Option<Vec<ChainId>>,
    kinds: Option<Vec<ChangeKind>>,
    /// Null if it takes every owner.
    owner_count: Option<u64>,
    backlog: u64,
    last_error: Option<String>,
    last_error_at: Option<WallTime>,
}

fn backlog() -> String {
    format!(
        "(select count(*) from (select c.chain_id, coalesce(p.sequence, 0) as delivered from {FOLLOWED}) f, lateral (
              select from event e where chain_id = f.chain_id and sequence > f.delivered
              and sequence <= f.delivered + {LONGEST_COUNT} and {WANTS} offset 0) waiting)"
    )
}

pub async fn list(sql: &impl Sql, only: Option<&WebhookId>) -> Result<Vec<Listed>, DbError> {
    let query = format!(
        "select id, url, is_active as active, chain_ids, kinds, last_error, last_error_at, {} as backlog,
                case when has_owners then (select count(*) from webhook_owner where webhook_id = w.id) end as owner_count
         from webhook w where coalesce(id = $1, true) order by id",
        backlog()
    );
    sql.rows(&query, &[&only]).await
}

/// Over all that are active.
pub async fn total_backlog(sql: &impl Sql) -> Result<u64, DbError> {
    let query = format!("select coalesce(sum({}), 0)::bigint from webhook w where is_active", backlog());
    Ok(sql.column(&query, &[]).await?.pop().unwrap_or_default())
}

pub async fn any_is_active(sql: &impl Sql) -> Result<bool, DbError> {
    Ok(sql.execute("select from webhook where is_active limit 1", &[]).await? > 0)
}

/// The events of one chain that lie after a webhook's position.
pub struct Undelivered {
    pub id: WebhookId,
    pub url: String,
    pub secret: String,
    pub chain_id: ChainId,
    pub delivered: u64,
    pub newest: u64,
}

from_columns!(Undelivered { url secret chain_id delivered newest + id = |row| WebhookId(row.get("id")?), });

pub async fn undelivered(sql: &impl Sql) -> Result<Vec<Undelivered>, DbError> {
    let query = format!(
        "select id, url, secret, f.* from webhook w, lateral (
             select c.chain_id, coalesce(p.sequence, 0) as delivered, c.sequence as newest from {FOLLOWED}
         ) f where is_active and delivered < newest"
    );
    select(sql, &query, &[]).await
}

#[derive(Deserialize)]
pub struct Delivery {
    pub sequence: u64,
    pub kind: ChangeKind,
    pub timestamp: Timestamp,
    /// As GraphQL shows it.
    pub event: Value,
}

/// The first that the webhook wants of those after `after` and up to `up_to`.
pub async fn next_events(
    sql: &impl Sql,
    of: &Undelivered,
    after: u64,
    up_to: u64,
    limit: usize,
) -> Result<Vec<Delivery>, DbError> {
    let query = format!(
        "select e.sequence, kind, timestamp, json_build_object(
                    'chainId', chain_id, 'sequence', sequence::text, 'kind', kind,
                    'conditionalOrderGeneratorId', conditional_order_generator_id, 'orderUid', order_uid, 'owner', owner,
                    'resolvedOwner', resolved_owner, 'txHash', tx_hash, 'blockNumber', block_number::text,
                    'timestamp', timestamp::text, 'data', data, 'retracts', retracts::text) as event
         from webhook w, lateral (
             select * from event e where chain_id = $2 and sequence > $3 and sequence <= $4 and {WANTS} order by sequence limit $5
         ) e where w.id = $1 order by e.sequence"
    );
    sql.rows(&query, &[&of.id, &of.chain_id, &after, &up_to, &limit]).await
}

pub async fn advance(sql: &impl Sql, of: &Undelivered, sequence: u64) -> Result<(), DbError> {
    let statement = "insert into webhook_position as p select id, $2, $3 from webhook where id = $1
                     on conflict (webhook_id, chain_id) do update set sequence = greatest(p.sequence, excluded.sequence)";
    sql.execute(statement, &[&of.id, &of.chain_id, &sequence]).await.map(drop)
}

pub async fn note_failure(
    sql: &impl Sql,
    id: &WebhookId,
    error: &str,
    is_final: bool,
    now: WallTime,
) -> Result<(), DbError> {
    // A long edit holds the row, and the next failure is noted instead.
    let statement = "update webhook set last_error = $2, last_error_at = $3, is_active = is_active and not $4
                     where id = (select id from webhook where id = $1 for no key update skip locked)";
    sql.execute(statement, &[id, &error, &now, &is_final]).await.map(drop)
}
