//! What an operator can do to a webhook.

use alloy::primitives::Address;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{FOLLOWED_CHAINS, WebhookId};
use crate::{
    domain::{
        ids::{ChainId, Timestamp, WallTime},
        ledger::ChangeKind,
    },
    store::{
        Db, DbError, Sql,
        binary::params,
        db::Tx,
        feed::{self, Changed},
    },
};

const MOST_WEBHOOKS: u64 = 1_000;
pub const MOST_OWNERS: usize = 1_000_000;
/// Owners are written in batches of this size, to stay well within a statement's time limit.
const OWNERS_AT_ONCE: usize = 20_000;

#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("there is no such webhook")]
    Unknown,
    #[error("this webhook takes every owner, so there is no list to remove one from")]
    RemovalFromAll,
    #[error(
        "this webhook takes every owner, and a list would stop the events of all the others. \
         If that is what you mean, add --restrict, or \"restrict\": true on the route"
    )]
    AdditionToAll,
    #[error("the webhook does not follow chain {0}, or that chain has never been indexed")]
    ChainNotFollowed(ChainId),
    #[error("each chain has its own sequences, and this webhook follows several: name the chain")]
    ChainNeeded,
    #[error("no such event is failing, so nothing was skipped")]
    NothingToSkip,
    #[error("events are failing on several chains: name the chain or the sequence")]
    SeveralToSkip,
    #[error("over the limit on {0}, which is {1}")]
    OverLimit(&'static str, u64),
    #[error(transparent)]
    Database(#[from] DbError),
}

/// A filter that is `None` lets everything through.
pub struct NewWebhook {
    pub id: WebhookId,
    pub url: String,
    pub secret: String,
    pub chain_ids: Option<Vec<ChainId>>,
    pub kinds: Option<Vec<ChangeKind>>,
    pub owners: Option<Vec<Address>>,
    pub finalized_only: bool,
}

/// Creates the webhook. It gets the events from now on.
pub async fn create(db: &Db, new: &NewWebhook) -> Result<(), EditError> {
    let (tx, NewWebhook { id, url, secret, chain_ids, kinds, owners, finalized_only }) =
        (db.begin("begin").await?, new);
    if tx.execute("select from webhook", &[]).await? >= MOST_WEBHOOKS {
        return Err(EditError::OverLimit("webhooks", MOST_WEBHOOKS));
    }
    let insert = "insert into webhook (id, url, secret, chain_ids, kinds, has_owners, finalized_only)
                  values ($1, $2, $3, $4, $5, $6, $7)";
    tx.execute(insert, &[id, url, secret, chain_ids, kinds, &owners.is_some(), finalized_only]).await?;
    tx.execute("insert into webhook_position select $1, chain_id, sequence from chain_state", &[id]).await?;
    add_owners(&tx, id, owners.as_deref().unwrap_or_default()).await?;
    commit(tx).await
}

/// Changes to a webhook. A field that is `None` or empty changes nothing.
pub struct Edit {
    pub url: Option<String>,
    /// `Some(None)` asks for every kind.
    pub kinds: Option<Option<Vec<ChangeKind>>>,
    pub is_active: Option<bool>,
    pub finalized_only: Option<bool>,
    /// True gives it a list of owners if it has none. False drops its list, so that it takes every owner.
    pub has_owners: Option<bool>,
    pub add_owners: Vec<Address>,
    pub remove_owners: Vec<Address>,
}

pub async fn edit(db: &Db, id: &WebhookId, edit: &Edit) -> Result<(), EditError> {
    let tx = db.begin("begin").await?;
    let Edit { url, kinds, is_active, finalized_only, has_owners, .. } = edit;
    let update = "update webhook set url = coalesce($2, url), kinds = case when $3 then $4 else kinds end,
                      is_active = coalesce($5, is_active), finalized_only = coalesce($6, finalized_only),
                      has_owners = coalesce($7, has_owners)
                  where id = $1 returning has_owners";
    let new_kinds = kinds.clone().flatten();
    let updated =
        tx.column(update, &[id, url, &kinds.is_some(), &new_kinds, is_active, finalized_only, has_owners]).await?;
    match updated[..] {
        [true] => {}
        [false] if !edit.remove_owners.is_empty() => return Err(EditError::RemovalFromAll),
        [false] if !edit.add_owners.is_empty() => return Err(EditError::AdditionToAll),
        [false] => drop(tx.execute("delete from webhook_owner where webhook_id = $1", &[id]).await?),
        _ => return Err(EditError::Unknown),
    }
    for slice in edit.remove_owners.chunks(OWNERS_AT_ONCE) {
        // One lookup for each owner, whatever the planner believes the size of the table to be.
        let delete = "delete from webhook_owner where ctid = any(array(
                          select (select ctid from webhook_owner where webhook_id = $1 and owner = gone) from unnest($2::text[]) gone))";
        tx.execute(delete, params![id.0, slice]).await?;
    }
    add_owners(&tx, id, &edit.add_owners).await?;
    // Don't restart the queues for a change of owners. A wallet adds owners all day, which must not cut a receiver's
    // pause short.
    if url.is_some() || kinds.is_some() || is_active.is_some() || finalized_only.is_some() {
        restart_queues(&tx, id).await?;
    }
    commit(tx).await
}

async fn add_owners(tx: &Tx, id: &WebhookId, owners: &[Address]) -> Result<(), EditError> {
    if owners.is_empty() {
        return Ok(());
    }
    for slice in owners.chunks(OWNERS_AT_ONCE) {
        let insert = "insert into webhook_owner select $1, unnest($2::text[]) on conflict do nothing";
        tx.execute(insert, params![id.0, slice]).await?;
    }
    let count: Vec<usize> = tx.column("select count(*) from webhook_owner where webhook_id = $1", &[id]).await?;
    if count.iter().any(|count| *count > MOST_OWNERS) {
        return Err(EditError::OverLimit("a webhook's owners", MOST_OWNERS as u64));
    }
    Ok(())
}

/// Replaces the secret. Requests are signed with the old one too until `old_secret_until`.
pub async fn rotate_secret(db: &Db, id: &WebhookId, secret: &str, old_secret_until: WallTime) -> Result<(), EditError> {
    let tx = db.begin("begin").await?;
    let update = "update webhook set old_secret = secret, old_secret_until = $3, secret = $2 where id = $1";
    tx.execute(update, &[id, &secret, &old_secret_until]).await?;
    restart_queues(&tx, id).await?;
    commit(tx).await
}

/// The first event to send again.
pub enum ReplayFrom {
    Sequence(u64),
    Time(Timestamp),
}

/// Moves the webhook's position back, on one chain or on all that it follows. It never moves forward.
pub async fn replay(db: &Db, id: &WebhookId, chain: Option<ChainId>, from: ReplayFrom) -> Result<(), EditError> {
    let tx = db.begin("begin").await?;
    restart_queues(&tx, id).await?;
    let followed = format!(
        "select f.chain_id from webhook w, lateral (select c.chain_id from {FOLLOWED_CHAINS}) f
         where w.id = $1 and coalesce(f.chain_id = $2, true)"
    );
    let chains: Vec<ChainId> = tx.column(&followed, &[id, &chain]).await?;
    match (chain, &from) {
        (Some(chain), _) if chains.is_empty() => return Err(EditError::ChainNotFollowed(chain)),
        (None, ReplayFrom::Sequence(_)) if chains.len() > 1 => return Err(EditError::ChainNeeded),
        _ => {}
    }
    for chain in chains {
        let first: Option<u64> = match from {
            ReplayFrom::Sequence(sequence) => Some(sequence),
            ReplayFrom::Time(time) => {
                let query = "select min(sequence) from event where chain_id = $1 and timestamp >= $2";
                tx.column(query, &[&chain, &time]).await?.pop().flatten()
            }
        };
        let update = "update webhook_position set sequence = $3, failing_sequence = null, attempts = 0
                      where webhook_id = $1 and chain_id = $2 and sequence > $3";
        tx.execute(update, &[id, &chain, &first.map(|first| first.saturating_sub(1))]).await?;
    }
    commit(tx).await
}

/// The event that was given up.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all(serialize = "camelCase"))]
#[schema(rename_all = "camelCase")]
pub struct SkippedEvent {
    #[schema(value_type = u32)]
    pub chain_id: ChainId,
    pub sequence: String,
}

/// Skips the one failing event that matches `chain` and `sequence`, so that the events behind it are delivered.
pub async fn skip(
    db: &Db,
    id: &WebhookId,
    chain: Option<ChainId>,
    sequence: Option<u64>,
) -> Result<SkippedEvent, EditError> {
    let tx = db.begin("begin").await?;
    restart_queues(&tx, id).await?;
    let update = "update webhook_position set sequence = failing_sequence, failing_sequence = null, attempts = 0
                  where webhook_id = $1 and chain_id = coalesce($2, chain_id) and failing_sequence = coalesce($3, failing_sequence)
                  returning chain_id, sequence::text";
    let mut skipped: Vec<SkippedEvent> = tx.rows(update, &[id, &chain, &sequence]).await?;
    match (skipped.pop(), skipped.is_empty()) {
        (None, _) => Err(EditError::NothingToSkip),
        (Some(_), false) => Err(EditError::SeveralToSkip),
        (Some(event), true) => commit(tx).await.map(|()| event),
    }
}

pub async fn delete(db: &Db, id: &WebhookId) -> Result<(), EditError> {
    if db.execute("delete from webhook where id = $1", &[id]).await? == 0 {
        return Err(EditError::Unknown);
    }
    // These lists can be long, so delete them outside the transaction, where no delivery waits for them.
    db.execute("delete from webhook_owner where webhook_id = $1", &[id]).await?;
    db.execute("delete from webhook_sent where webhook_id = $1", &[id]).await?;
    Ok(())
}

/// Makes the sender abandon what it is doing for this webhook, including any wait, and read its queues again.
async fn restart_queues(tx: &Tx, id: &WebhookId) -> Result<(), EditError> {
    if tx.execute("select from webhook where id = $1 for no key update", &[id]).await? == 0 {
        return Err(EditError::Unknown);
    }
    let raise = "insert into webhook_position as p (webhook_id, chain_id, sequence, version)
                 select $1, chain_id, 0, 1 from chain_state
                 on conflict (webhook_id, chain_id) do update set version = p.version + 1, next_try_at = null";
    tx.execute(raise, &[id]).await?;
    Ok(())
}

/// Commits with a notification, which wakes the sender in whichever process it runs.
async fn commit(tx: Tx) -> Result<(), EditError> {
    feed::announce(&tx, Changed::Rows).await?;
    Ok(tx.commit().await?)
}
